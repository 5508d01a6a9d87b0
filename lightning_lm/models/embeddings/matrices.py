"""Rows that are computed from a table: as an array, or on demand where the table is too large for that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lightning_lm.paramserver.table import Table

_NUMBERS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class StreamedMatrix:
    """Can be indexed by rows, iterated and multiplied like an array. `read` gives the rows of some ids."""

    shape: tuple[int, int]
    read: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | ArrayLike) -> np.ndarray:
        if isinstance(rows, slice):
            return self.read(np.arange(*rows.indices(len(self))))
        ids = np.asarray(rows, np.int64)
        return self.read(ids.reshape(-1)).reshape(*ids.shape, self.shape[1])

    def blocks(self) -> Iterator[np.ndarray]:
        step = _NUMBERS_AT_ONCE // self.shape[1]
        return (self[start : start + step] for start in range(0, len(self), step))

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for block in self.blocks() for row in block)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        return np.concatenate([block @ other for block in self.blocks()])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.concatenate(list(self.blocks()), dtype=dtype)


Matrix = np.ndarray | StreamedMatrix


def matrix_of(table: Table, shape: tuple[int, int], read: Callable[[np.ndarray], np.ndarray]) -> Matrix:
    """Streamed if `table`, on which `read` draws, is large and not in this process."""
    if table.is_large() and not table.nbytes:
        return StreamedMatrix(shape, read)
    return np.require(read(np.arange(shape[0])), requirements="W")
