"""What word vectors are asked about: words, or vectors."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_lm.errors import UserError

#: A word or a vector.
Query = str | ArrayLike


class UnknownWord(UserError, KeyError):
    """Also a KeyError, which is what callers of `model[word]` catch."""

    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would add quotes


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def as_vector(query: ArrayLike, size: int) -> np.ndarray:
    wanted = f"Give a word, or a vector of {size} finite numbers that are not all zero."
    try:
        vector = np.asarray(query, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(wanted) from error
    if vector.shape not in ((size,), (1, size)):
        raise UserError(f"{wanted} This has the shape {vector.shape}.")
    if not (vector.any() and np.isfinite(vector).all()):
        raise UserError(wanted)
    return vector.reshape(-1)


def as_queries(queries: Any) -> list[Query]:
    """One word or vector, or several of them."""
    if isinstance(queries, str) or not isinstance(queries, Iterable):
        return [queries]
    items = list(queries)
    if items and isinstance(items[0], Real):
        return [items]
    return items
