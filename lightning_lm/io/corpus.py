"""Documents encoded once into a cached file, and memory-mapped from there.

The file holds the documents' bytes, zeros up to a multiple of 8, the int64 offsets, and their count.
"""

import hashlib
import logging
import os
import shutil
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import Source, anchored, describe
from lightning_lm.io.tables.cells import cell_at, string_list
from lightning_lm.io.tables.columns import columns_by_part
from lightning_lm.io.tables.memory_rows import MemoryPart
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import PlainText, TableReader, find_inputs
from lightning_lm.io.texts import texts_and_rows

logger = logging.getLogger(__name__)

_VERSION = 3  # Raise it when the layout changes, or what the readers make of a file.


class Corpus:
    """Document i is `data[offsets[i] : offsets[i + 1]]`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        size = path.stat().st_size
        count = int(np.fromfile(path, np.int64, count=1, offset=size - 8)[0])
        start = size - 8 * (count + 1)
        self.offsets = np.memmap(path, np.int64, "r", offset=start, shape=(count,))
        if self.offsets[0] != 0 or not 0 <= start - self.offsets[-1] < 8:
            raise ValueError(f"{path} is not a whole corpus.")
        self.data = np.memmap(path, np.uint8, "r", shape=(int(self.offsets[-1]),))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def documents(self) -> Iterator[bytes]:
        data = memoryview(self.data)  # type: ignore[arg-type]
        return (bytes(data[start:stop]) for start, stop in pairwise(self.offsets))

    def __reduce__(self) -> tuple[type["Corpus"], tuple[Path]]:
        return Corpus, (self.path,)  # A spawned process maps the file; it is not sent a copy.


def prepare_corpus(
    source: Source,
    options: ReadOptions = NO_OPTIONS,
    *,
    encode: Callable[[str], bytes] = str.encode,
    encode_tokens: Callable[[list[str]], bytes] | None = None,
    encoding_key: str = "utf-8",
    appendix: Callable[[], bytes] | None = None,
) -> Corpus:
    """A document for each table row or line of text. `encoding_key` stands for `encode` in the cache.

    With `encode_tokens`, a cell may hold a list of tokens in place of a text.
    `appendix` makes one more document at the end, from what `encode` has learned.
    """
    name, inputs = describe(source), find_inputs(source, options)

    def documents() -> Iterator[bytes]:
        yield from _documents(TableReader(name, inputs, options), options, encode, encode_tokens)
        if appendix:
            yield appendix()

    # Tables in memory have no path, so their content tells them apart.
    contents = [item.fingerprint() for item in inputs if isinstance(item, MemoryPart)]
    return cached_corpus(
        name, [contents or anchored(source), options, encoding_key], inputs, documents, bool(appendix)
    )


def cached_corpus(
    name: str,
    settings: list[Any],
    inputs: Iterable[Any],
    documents: Callable[[], Iterable[bytes]],
    appendix: bool,
) -> Corpus:
    """There is one folder for each of `settings`, so that changed `inputs` replace their older corpus."""
    content = _digest((os.path.basename(item.name), item.fingerprint()) for item in inputs)
    with _locked(_digest([_VERSION, *settings])) as folder:
        path = folder / f"{content}.bin"
        with suppress(OSError, ValueError, IndexError, OverflowError):  # Absent or damaged: make it again.
            corpus = Corpus(path)
            logger.info("Reading %s from the cache: %s.", name, _size(corpus, appendix))
            return corpus
        for stale in [*folder.glob("*.bin"), *folder.glob(f".*{storage.PARTIAL}")]:
            stale.unlink()
        with storage.atomic_file(path) as file, storage.on_disk(folder, "LIGHTNING_LM_CACHE"):
            if not _write(documents(), file, folder):
                raise UserError(f"{name} holds no text.")
        corpus = Corpus(path)
    logger.info("Prepared %s: %s.", name, _size(corpus, appendix))
    return corpus


@contextmanager
def _locked(name: str) -> Iterator[Path]:
    try:
        folder = storage.cache_folder("corpora") / name
        folder.mkdir(exist_ok=True)
        with FileLock(folder / "lock"):
            yield folder
    except OSError as error:
        raise UserError(
            f"Cannot cache the corpus: {error}. Set LIGHTNING_LM_CACHE to another folder."
        ) from error


def _documents(
    table: TableReader,
    options: ReadOptions,
    encode: Callable[[str], bytes],
    encode_tokens: Callable[[list[str]], bytes] | None,
) -> Iterator[bytes]:
    for part, columns in columns_by_part(
        table, options, labels=False, pairs=False, tokens=bool(encode_tokens)
    ):
        if isinstance(part, PlainText):
            yield from (encode(text) for _, text in part.lines())
            continue
        for _, text, row in texts_and_rows(part, columns):
            if encode_tokens and (tokens := string_list(cell_at(row, columns.text))) is not None:
                yield encode_tokens(tokens)
            else:
                yield encode(text)


def _write(documents: Iterable[bytes], file: IO[bytes], scratch: Path) -> int:
    """Write a corpus, and give the number of bytes in its documents."""
    size, offsets = 0, array("q", [0])
    with tempfile.TemporaryFile(dir=scratch) as index:
        for document in documents:
            size += file.write(document)
            offsets.append(size)
            if len(offsets) == 1 << 16:
                index.write(offsets)
                del offsets[:]
        index.write(offsets)
        index.write(array("q", [index.tell() // 8]))
        index.seek(0)
        file.write(bytes(-size % 8))
        shutil.copyfileobj(index, file)
    return size


def _digest(items: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(items)).encode()).hexdigest()[:32]


def _size(corpus: Corpus, appendix: bool) -> str:
    return f"{len(corpus) - appendix:,} documents, {len(corpus.data):,} bytes"
