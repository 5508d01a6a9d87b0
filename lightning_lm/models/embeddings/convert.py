"""Reading word vectors: word2vec's text and binary files, fastText's .vec and GloVe's text."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np
import torch

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.streams import Input
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
_NUMBER = rb"[ \t]+[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_HEADER, _BOM = re.compile(rb"(\d+)[ \t]+(\d+)[ \t]*\r?\n"), b"\xef\xbb\xbf"


def convert(source: Foreign, *, max_words: int | None = None, encoding: str = "utf-8") -> StoredModel | None:
    """`max_words` keeps only the first words, which in most files are the commonest."""
    if storage.is_folder(source.location):
        return None
    with storage.open_binary(source.location) as raw:
        if raw.read(2) == b"PK":
            return None
    file, where = Input(source.location), source.location
    head = file.head.removeprefix(_BOM)
    if not (header := _HEADER.match(head)) and not re.match(rb"\S+(?:%s){2}" % _NUMBER, head):
        return None
    check_at_least(1, max_words=1 if max_words is None else max_words)
    with file.open() as stream:
        first = stream.readline().removeprefix(_BOM)
        count, size = (int(header[1]), int(header[2])) if header else (None, len(first.split()) - 1)
        if size == 0 or count == 0:
            raise UserError(f"{where} holds no vectors.")
        if not header:
            rows = _text_rows(chain([first], stream), size, where, 1)
        elif re.match(rb"\S+(?:%s){%d}(?:\s|$)" % (_NUMBER, min(size, 2)), head[header.end() :]):
            rows = _text_rows(stream, size, where, 2)
        else:
            rows = _binary_rows(stream, size, where)
        found: dict[str, np.ndarray] = {}
        total = 0
        for total, (word, vector) in enumerate(islice(rows, max_words), 1):
            if not np.isfinite(vector).all():
                raise UserError(f"In {where}, the vector of word {total} is not finite.")
            try:
                found.setdefault(word.decode(encoding), vector)
            except (UnicodeDecodeError, LookupError) as error:
                raise UserError(
                    f"In {where}, word {total} is not {encoding}. Give its encoding, as in encoding=latin-1."
                ) from error
    if count is not None and total != min(count, max_words or count):
        raise UserError(f"{where} announces {count:,} words and holds {total:,}. Copy it again.")
    if repeated := total - len(found):
        log.warning("%s repeats %d words. The first vector of each is kept.", where, repeated)
    lowercase = all(word == word.lower() for word in found)
    vocabulary = Vocabulary(list(found), np.zeros(len(found))).to_bytes()
    arguments = {"embedding_size": size, "vocabulary": vocabulary, "lowercase": lowercase}
    weights = {"vectors.values": torch.from_numpy(np.stack(list(found.values())))}
    return StoredModel.of_network(Card("word2vec", arguments, task="word vectors"), weights)


def _text_rows(
    lines: Iterator[bytes], size: int, where: str, first: int
) -> Iterator[tuple[bytes, np.ndarray]]:
    for number, line in enumerate(lines, first):
        if line.isspace():
            continue
        word, *cells = line.rstrip().rsplit(None, size)
        try:
            vector = np.array(list(map(float, cells)), np.float32).reshape(size)
            if re.search(rb"%s$" % _NUMBER, word) and b"." in word.split()[-1]:
                raise ValueError("more numbers than announced")
        except ValueError as error:
            raise UserError(f"{where}, line {number}: expected a word and {size} numbers.") from error
        yield word, vector


def _binary_rows(stream: IO[bytes], size: int, where: str) -> Iterator[tuple[bytes, np.ndarray]]:
    held, place = b"", 0
    while True:
        space = held.find(b" ", place)
        if space < 0 or space + 4 * size >= len(held):
            if more := stream.read(1 << 20):
                held, place = held[place:] + more, 0
                continue
            if held[place:].strip():
                raise UserError(f"{where} ends in the middle of a vector. Copy it again.")
            return
        vector = np.frombuffer(held, "<f4", size, space + 1).astype(np.float32)
        yield held[place:space].lstrip(b"\r\n"), vector  # some writers end a vector with a line break
        place = space + 1 + 4 * size
