"""Writing the files of Google's word2vec and of DMTK's skip-gram mixture."""

import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lightning_lm.io import storage
from lightning_lm.models.embeddings.huffman import Paths


def _numbers(row: np.ndarray, binary: bool) -> bytes:
    """Nine digits give every float32 back exactly."""
    return (
        row.astype("<f4").tobytes() if binary else (("%.9g " * len(row)) % tuple(row.tolist()))[:-1].encode()
    )


def _write(output: storage.Location, header: Iterable[int], lines: Iterable[bytes]) -> None:
    with storage.atomic_file(output) as file:
        file.write(" ".join(map(str, header)).encode() + b"\n")
        file.writelines(line + b"\n" for line in lines)


def write_word2vec(output: storage.Location, words: Sequence[str], vectors: np.ndarray, binary: bool) -> None:
    rows = zip(words, vectors, strict=True)
    _write(output, vectors.shape, (word.encode() + b" " + _numbers(row, binary) for word, row in rows))


def write_mixture(
    output: storage.Location,
    words: Sequence[str],
    starts: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    paths: Paths,
    binary: bool,
) -> None:
    """`rows` hold a prior and a vector. The node vectors and the tree go beside `output`."""

    def senses() -> Iterator[bytes]:
        for word, own in zip(words, np.split(rows, starts[1:-1]), strict=True):
            parts = [f"{word} {len(own)}{' ' * binary}".encode(), *(_numbers(row, binary) for row in own)]
            yield (b"" if binary else b"\n").join(parts)

    def tree() -> Iterator[bytes]:
        for word, start, stop in zip(words, paths.starts[:-1], paths.starts[1:], strict=True):
            bits = (paths.signs[start:stop] < 0).astype(int)
            yield " ".join(map(str, [word, stop - start, *bits, *paths.nodes[start:stop]])).encode()

    _write(f"{os.fspath(output)}.nodes", nodes.shape, (_numbers(row, binary) for row in nodes))
    _write(f"{os.fspath(output)}.tree", [len(words)], tree())
    _write(output, (len(words), len(rows), nodes.shape[1]), senses())
