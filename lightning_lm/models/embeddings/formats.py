"""Writing the files of Google's word2vec and of DMTK's skip-gram mixture."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.models.embeddings.huffman import Paths
from lightning_lm.models.embeddings.matrices import Matrix

log = logging.getLogger(__name__)


def _without_spaces(words: Sequence[str]) -> list[str]:
    """A space ends a word in these files, so a phrase is joined by underscores, as word2vec's are."""
    spelled: dict[str, str] = {}
    for word in words:
        spelling = re.sub(r"\s", "_", word, flags=re.ASCII)
        if spelling in spelled:
            raise UserError(
                f"This format cannot hold a space in a word, so {spelled[spelling]!r} and {word!r} would "
                f"both be written as {spelling!r}. Rename one of them in the data."
            )
        spelled[spelling] = word
    if changed := [word for spelling, word in spelled.items() if spelling != word]:
        log.warning(
            "%r is written with underscores for its spaces. Such words: %d.", changed[0], len(changed)
        )
    return list(spelled)


def _numbers(row: np.ndarray, binary: bool) -> bytes:
    if binary:
        return row.astype("<f4").tobytes()
    template = " ".join(["%.9g"] * len(row))  # Nine digits give every float32 back exactly.
    return (template % tuple(row.tolist())).encode()


def _write(output: storage.Location, header: Iterable[int], lines: Iterable[bytes]) -> None:
    with storage.atomic_file(output) as file:
        file.write(" ".join(map(str, header)).encode() + b"\n")
        file.writelines(line + b"\n" for line in lines)


def write_word2vec(output: storage.Location, words: Sequence[str], vectors: Matrix, binary: bool) -> None:
    rows = zip(_without_spaces(words), vectors, strict=True)
    _write(output, vectors.shape, (word.encode() + b" " + _numbers(row, binary) for word, row in rows))


def write_mixture(
    output: storage.Location,
    words: Sequence[str],
    starts: np.ndarray,
    rows: Iterator[np.ndarray],
    nodes: Matrix,
    paths: Paths,
    binary: bool,
) -> None:
    """`rows` hold a prior and a vector. The node vectors and the tree go beside `output`."""
    words = _without_spaces(words)

    def senses() -> Iterator[bytes]:
        for word, count in zip(words, np.diff(starts), strict=True):
            name, numbers = f"{word} {count}".encode(), [_numbers(row, binary) for row in islice(rows, count)]
            if binary:
                yield name + b" " + b"".join(numbers)
            else:
                yield b"\n".join([name, *numbers])

    def tree() -> Iterator[bytes]:
        for word, start, stop in zip(words, paths.starts[:-1], paths.starts[1:], strict=True):
            bits = (paths.signs[start:stop] < 0).astype(int)
            yield " ".join(map(str, [word, stop - start, *bits, *paths.nodes[start:stop]])).encode()

    _write(f"{os.fspath(output)}.nodes", nodes.shape, (_numbers(row, binary) for row in nodes))
    _write(f"{os.fspath(output)}.tree", [len(words)], tree())
    _write(output, (len(words), starts[-1], nodes.shape[1]), senses())
