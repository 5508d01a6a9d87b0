"""Reading word vectors: word2vec's text and binary files, fastText's .vec and GloVe's text."""

import logging
import re
from array import array
from collections.abc import Iterator
from itertools import count, islice
from typing import IO

import numpy as np
import torch

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.streams import Input
from lightning_lm.models.embeddings.settings import Word2VecSettings
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MAX_SIZE = 65_536  # numbers in a vector
MAX_LINE = 4_000_000  # bytes in a line of a text file
MAX_WORD = 10_000  # bytes in a word
#: A word as the file spells it, and its vector.
Rows = Iterator[tuple[bytes, np.ndarray]]

_BOM = b"\xef\xbb\xbf"
_NUMBER = rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t]*\r?\n")
_ENDS_IN_A_FRACTION = re.compile(rb"\s[-+]?\d*+\.\d++(?:[eE][-+]?\d+)?$")
_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")


def convert(source: Foreign, *, max_words: int | None = None, encoding: str = "utf-8") -> StoredModel | None:
    """`max_words` keeps only the first words, which in most files are the commonest."""
    if storage.is_folder(source.location) or source.pickled is not None:
        return None
    file, where = Input(source.location), source.location
    head = file.head.removeprefix(_BOM)
    _refuse_other_forms(head, where)
    header = _HEADER.match(head)
    if not header and not _starts_as_text(head, numbers=2):
        return None
    if max_words is not None:
        check_at_least(1, max_words=max_words)

    with file.open() as stream:
        lines = _lines(stream, where)
        if header:
            next(lines)
            announced, size = int(header[1]), int(header[2])
        else:
            announced, size = None, _size_of_first_vector(file)
        if not 0 < size <= MAX_SIZE:
            raise UserError(f"{where} has {size:,} numbers for a word. The limits are 1 and {MAX_SIZE:,}.")
        if header and not _starts_as_text(head[header.end() :], numbers=min(size, 2)):
            rows = _binary_rows(stream, size, where)
        else:
            rows = _text_rows(lines, size, where)
        spellings, vectors = _collect(islice(rows, max_words), size, where)
    if announced is not None and len(spellings) != min(announced, max_words or announced):
        raise UserError(
            f"{where} announces {announced:,} words and holds {len(spellings):,}. Copy it again, or if it "
            f"is whole, read the first words with max_words={min(announced, len(spellings))}."
        )

    kept = _usable_words(spellings, encoding, where)
    if len(kept) < len(vectors):
        vectors = vectors[list(kept.values())]
    settings = Word2VecSettings(
        embedding_size=size,
        vocabulary=Vocabulary(list(kept), np.zeros(len(kept))).to_bytes(),
        lowercase=all(word == word.lower() for word in kept),
    )
    card = Card("word2vec", settings.card_arguments(), task="word vectors")
    return StoredModel.of_network(card, {"vectors.values": torch.from_numpy(vectors)})


def _refuse_other_forms(head: bytes, where: str) -> None:
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and _starts_as_text(head.replace(b"\0", b""), numbers=1):
        raise UserError(f"{where} is in UTF-16. Save it as UTF-8.")
    if head.startswith(_FASTTEXT_MAGIC):
        raise UserError(
            f"{where} is a whole fastText model, and only its word vectors can be used here. Give the .vec "
            "file that fastText writes beside it, or make one with gensim: "
            "gensim.models.fasttext.load_facebook_vectors(PATH).save_word2vec_format('vectors.vec')"
        )
    if re.match(rb"(?s)\x80.{1,16}gensim\.", head):
        raise UserError(
            f"{where} is a pickle that gensim saved, and loading it could run code. Where you trust it, "
            "write its vectors with gensim: KeyedVectors.load(PATH).save_word2vec_format('vectors.vec'). "
            "A whole Word2Vec or FastText model has them as .wv."
        )


def _starts_as_text(content: bytes, numbers: int) -> bool:
    """Whether the first line has that many numbers after a word, which may hold spaces or be blank."""
    start = rb"[\r\n]*[^\x00-\x08\n]*?(?:(?<![ \t])[ \t]++%s){%d}(?:\s|$)" % (_NUMBER, numbers)
    return re.match(start, content) is not None


def _lines(stream: IO[bytes], where: str) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    for number in count(1):
        line = stream.readline(MAX_LINE + 1)
        if not line:
            return
        if len(line) > MAX_LINE:
            raise UserError(f"{where}, line {number}: this is longer than the limit of {MAX_LINE:,} bytes.")
        line = line.removeprefix(_BOM) if number == 1 else line
        if line.strip():
            yield number, line


def _size_of_first_vector(file: Input) -> int:
    """GloVe's files have no header, so the numbers that end the first line are counted."""
    with file.open() as stream:
        _, line = next(_lines(stream, file.name))
    if b"\r" in line.strip():
        raise UserError(f"The lines of {file.name} end in carriage returns. Save it with LF or CRLF.")
    cells = line.split()
    if not line[:1].isspace():
        del cells[0]  # The word may be a number.
    size = 0
    while cells and re.fullmatch(_NUMBER, cells.pop()):
        size += 1
    return size


def _text_rows(lines: Iterator[tuple[int, bytes]], size: int, where: str) -> Rows:
    for number, line in lines:
        cells = line.rsplit(None, size)
        if len(cells) == size and line[:1].isspace():
            cells.insert(0, b"")  # The word is itself a space.
        word = cells[0].strip()
        try:
            if _ENDS_IN_A_FRACTION.search(word):  # "windows 7" can be a word, but hardly "tea 0.25".
                raise ValueError("too many numbers")
            vector = np.frombuffer(array("f", map(float, cells[1:])), np.float32).reshape(size)
        except ValueError as error:
            raise UserError(f"{where}, line {number}: expected a word and {size} numbers.") from error
        yield word, vector


def _binary_rows(stream: IO[bytes], size: int, where: str) -> Rows:
    held, place = b"", 0
    while True:
        space = held.find(b" ", place)
        if space < 0 and len(held) - place > MAX_WORD:
            raise UserError(f"{where} has a word that is longer than the limit of {MAX_WORD:,} bytes.")
        if space < 0 or space + 4 * size >= len(held):
            if more := stream.read(1 << 20):
                held, place = held[place:] + more, 0
                continue
            if held[place:].strip():
                raise UserError(f"{where} ends in the middle of a vector. Copy it again.")
            return
        word = held[place:space].lstrip(b"\r\n")  # Some writers end a vector with a line break.
        if b"\0" in word or b"\n" in word:
            raise UserError(
                f"{where} is not word2vec's binary format, or one of its words holds a space, which that "
                "format cannot hold. Save the vectors as text."
            )
        yield word, np.frombuffer(held, "<f4", size, space + 1)
        place = space + 1 + 4 * size


def _collect(rows: Rows, size: int, where: str) -> tuple[list[bytes], np.ndarray]:
    spellings, values = [], bytearray()
    for word, vector in rows:
        spellings.append(word)
        if len(word) > MAX_WORD:
            raise UserError(f"In {where}, word {len(spellings)} is over the limit of {MAX_WORD:,} bytes.")
        if not np.isfinite(vector).all():
            raise UserError(f"In {where}, the vector of word {len(spellings)} is not finite.")
        values += vector.tobytes()
    return spellings, np.frombuffer(values, np.float32).reshape(-1, size)


def _usable_words(spellings: list[bytes], encoding: str, where: str) -> dict[str, int]:
    """Each word with its row. Those that are blank, repeated or cut within a letter are reported."""
    kept: dict[str, int] = {}
    blank, repeated, undecodable = [], [], []
    for row, spelling in enumerate(spellings):
        try:
            word = spelling.decode(encoding)
        except UnicodeError:  # Google's word2vec cuts long words at any byte.
            undecodable.append(row)
            continue
        except LookupError as error:
            raise UserError(f"Unknown encoding '{encoding}'. Common ones are utf-8 and latin-1.") from error
        if not word:
            blank.append(row)
        elif kept.setdefault(word, row) != row:
            repeated.append(row)
    if len(undecodable) > max(1, sum(not word.isascii() for word in kept)):
        raise UserError(
            f"In {where}, word {undecodable[0] + 1} is not {encoding}. "
            "Give the file's encoding, as in encoding=latin-1."
        )
    if not kept:
        raise UserError(f"{where} holds no vectors.")
    reasons = {
        "is blank": blank,
        "repeats an earlier one": repeated,
        f"is not {encoding} (encoding= names another)": undecodable,
    }
    for reason, rows in reasons.items():
        if rows:
            log.warning("%s: word %d %s. Such words left out: %d.", where, rows[0] + 1, reason, len(rows))
    return kept
