"""Bags of words: UCI, Matrix Market, and libsvm with its kin. Every id and count is checked."""

import logging
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.corpus import cached_corpus
from lightning_lm.io.decoding import TextFile
from lightning_lm.io.sources import STDIN, Source, anchored, describe, expand, expand_paths, is_hub, walk
from lightning_lm.io.streams import Input
from lightning_lm.io.tables.column_names import is_number
from lightning_lm.io.tables.folders import is_folder
from lightning_lm.io.tables.options import BAG_FORMATS
from lightning_lm.tasks.words.corpus import MappedWords, WordCorpus
from lightning_lm.tasks.words.word_lists import read_word_list, word_list_beside

log = logging.getLogger(__name__)

MAX_LINE = 16_000_000  # characters
#: A bag is spread out into its tokens. It may have so many, and so many more for each entry.
MAX_TOKENS, MAX_TOKENS_AN_ENTRY = 10_000_000, 1_000
#: How many more documents than entries a bag may have.
MAX_EMPTY_DOCUMENTS = 1_000_000

_FILES_LOOKED_AT = 10
_UCI_START = re.compile(r"(\d+\n){3}\d+\s+-?\d+\s+\S+(\n|$)")
_PAIR = re.compile(r"(-?\d+|qid):[-+]?[\d.]+([eE][-+]?\d+)?")
_BAGS = "a bag of words is in one of the layouts " + ", ".join(BAG_FORMATS)

#: A document from 0, a word from 0, and its count.
Entry = tuple[int, int, int]


def bag_format(source: Source, stated: str | None) -> str | None:
    """Which kind of bag the source is, if any. Counts in any other layout are refused."""
    if stated is not None:
        return stated if stated in BAG_FORMATS else None
    kinds: dict[str, str | None] = {}
    for location in expand(source)[:_FILES_LOOKED_AT]:
        if not isinstance(location, str) or location == STDIN or is_hub(location):
            continue
        if is_folder(location):
            for file in islice(walk(location), _FILES_LOOKED_AT):
                if kind := _kind_of(file):
                    raise UserError(f"{file} is a bag of words ({kind}). Name that file, not its folder.")
        else:
            kinds[location] = _kind_of(location)
    if len(set(kinds.values())) > 1:
        listed = ", ".join(f"{location} is {kind or 'text'}" for location, kind in kinds.items())
        raise UserError(f"The files of one source must be of one kind, but {listed}.")
    return next(iter(kinds.values()), None)


def _kind_of(location: str) -> str | None:
    if not storage.filesystem(location)[0].isfile(storage.absolute(location)):
        return None  # A pipe can be read only once.
    with Input(location).open() as file:
        # The evidence is all in ASCII, which this also finds in UTF-16.
        start = file.read(1 << 16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").decode("latin-1")
    if start.lstrip().lower().startswith("%%matrixmarket"):
        return "matrix_market"
    lines = list(islice(filter(None, map(_content, start.splitlines())), 200))
    if _UCI_START.match("\n".join(lines)):
        return "uci"

    cells = []
    for line in lines:
        first, *others = line.split()
        is_label = re.fullmatch(r"[\w.+-]+|[\d,]+|\|\w*", first, re.ASCII) is not None
        cells += others if is_label else [first, *others]
    if sum(_PAIR.fullmatch(cell) is not None for cell in cells) > 0.6 * len(cells):
        return "libsvm"
    named_counts = sum(re.fullmatch(r"[^:]+:[\d.]+", cell) is not None for cell in cells) > 0.6 * len(cells)
    if named_counts or _is_matrix(lines):
        raise UserError(
            f"{location} holds counts, as in {lines[-1][:40]!r}, but {_BAGS} (data.format=). "
            "If it is plain text, set data.format=text."
        )
    return None


def _is_matrix(lines: list[str]) -> bool:
    """Whether rows of one width hold only numbers, but for a header and each row's name."""
    rows = [re.split(r"[\s,;]+", line)[1:] for line in lines[1:-1]]
    widths = set(map(len, rows))
    return len(widths) == 1 and widths.pop() >= 2 and all(is_number(cell) for row in rows for cell in row)


def _content(line: str) -> str:
    """A line without its comment."""
    return "" if line.startswith("%") else line.partition("#")[0].strip()


def prepare_bag(source: Source, kind: str, vocabulary: Source | None, encoding: str | None) -> WordCorpus:
    files = [Input(location) for location in expand_paths(source)]
    if vocabulary is None:
        vocabulary = word_list_beside(files[0].location, kind)
    word_file = expand_paths(vocabulary)[0]
    log.info("Reading %s as a bag of words (%s), with the words of %s.", describe(source), kind, word_file)

    def documents() -> Iterator[bytes]:
        words = read_word_list(word_file, encoding)
        for file in files:
            yield from _Bag(TextFile(file, encoding), len(words)).documents(kind)
        yield "\n".join(words).encode()

    settings = [anchored(source), kind, anchored(word_file), encoding]
    return MappedWords(cached_corpus(describe(source), settings, [*files, Input(word_file)], documents, True))


def check_first_id(source: Source, stated: str | None, corpus: WordCorpus) -> None:
    """libsvm and svmlight look alike, and only a word 0 shows that the ids start there."""
    if stated is None and bag_format(source, None) == "libsvm" and not corpus.counts[0]:
        raise UserError(
            f"No document of {describe(source)} has word 0. Set data.format=svmlight if its ids start at 1, "
            "or data.format=libsvm if they start at 0."
        )


class _Bag:
    """One pass over one file, whose word list has `words` words."""

    def __init__(self, text: TextFile, words: int) -> None:
        self.text, self.words = text, words
        self.line = self.entries = self.tokens = 0

    def documents(self, kind: str) -> Iterator[bytes]:
        """Each document as its tokens' int32 word numbers."""
        if kind == "uci":
            return self._uci()
        if kind == "matrix_market":
            return self._matrix_market()
        return self._pairs(first_id=int(kind == "svmlight"))

    def _rows(self) -> Iterator[list[str]]:
        for number, line in enumerate(self.text.lines(MAX_LINE), 1):
            self.line = number
            if cells := _content(line).split():
                yield cells

    def _pairs(self, first_id: int) -> Iterator[bytes]:
        for cells in self._rows():
            if ":" not in cells[0]:
                del cells[0]  # libsvm's label, or LDA-C's number of pairs
            tokens = array("i")
            for cell in cells:
                word, colon, count = cell.partition(":")
                if not colon:
                    raise self._error(f"expected a word's id, a colon and a count, not '{cell[:40]}'.")
                if first_id == 0 and word == str(self.words):
                    raise self._error(
                        f"word ids are 0 to {self.words - 1}, not {word}. "
                        "If they start at 1, set data.format=svmlight."
                    )
                if word != "qid":
                    tokens += array("i", [self._id("word", word, first_id, self.words)]) * self._count(count)
            yield tokens.tobytes()

    def _uci(self) -> Iterator[bytes]:
        rows = self._rows()
        documents, words, announced = self._sizes([cell for cells in islice(rows, 3) for cell in cells])
        self._check_words(words)
        return self._grouped(self._triples(rows, documents, announced, by_word=False), documents)

    def _matrix_market(self) -> Iterator[bytes]:
        banner = next(filter(str.strip, self.text.lines(MAX_LINE)), "").lower().split()
        if banner[2:3] != ["coordinate"] or banner[4:] != ["general"]:
            raise UserError(
                f"{self.text.name} must start with: %%MatrixMarket matrix coordinate real general"
            )
        rows = self._rows()
        documents, words, announced = self._sizes(next(rows, []))
        by_word = words != self.words and documents == self.words  # R's tm has a row for each word.
        if by_word:
            documents, words = words, documents
        self._check_words(words)
        if banner[3] == "pattern":
            rows = ([*cells, "1"] for cells in rows)

        numbers = array("q")  # The entries may come in any order, so they are held and sorted.
        for entry in self._triples(rows, documents, announced, by_word):
            numbers.extend(entry)
        entries = np.array(numbers).reshape(-1, 3)
        return self._grouped(entries[np.argsort(entries[:, 0], kind="stable")], documents)

    def _triples(
        self, rows: Iterator[list[str]], documents: int, announced: int, by_word: bool
    ) -> Iterator[Entry]:
        for cells in rows:
            if len(cells) != 3:
                raise self._error("expected a document, a word and a count.")
            document, word, count = cells
            if by_word:
                document, word = word, document
            yield (
                self._id("document", document, 1, documents),
                self._id("word", word, 1, self.words),
                self._count(count),
            )
        if self.entries != announced:
            raise UserError(
                f"{self.text.name} announces {announced:,} entries and holds {self.entries:,}. Copy it again."
            )

    def _grouped(self, entries: Iterable[Entry], documents: int) -> Iterator[bytes]:
        current, tokens = 0, array("i")
        for document, word, count in entries:
            if document < current:
                raise self._error("the entries must be in the order of their documents.")
            if document > current:
                self._check_documents(document)
                yield tokens.tobytes()
                yield from (b"" for _ in range(current + 1, document))
                current, tokens = document, array("i")
            tokens += array("i", [word]) * int(count)
        self._check_documents(documents)
        yield tokens.tobytes()
        yield from (b"" for _ in range(current + 1, documents))

    def _sizes(self, cells: list[str]) -> list[int]:
        if len(cells) != 3 or not all(re.fullmatch(r"\d{1,15}", cell) for cell in cells):
            raise UserError(f"{self.text.name} must start with the numbers of documents, words and entries.")
        return list(map(int, cells))

    def _check_words(self, words: int) -> None:
        if words != self.words:
            raise UserError(
                f"{self.text.name} announces {words:,} words, and its word list has {self.words:,}."
            )

    def _check_documents(self, documents: int) -> None:
        if documents > self.entries + MAX_EMPTY_DOCUMENTS:
            raise UserError(
                f"{self.text.name} has {documents:,} documents for {self.entries:,} entries, which is over "
                f"the limit of {MAX_EMPTY_DOCUMENTS:,} empty documents. Number the documents from 1."
            )

    def _id(self, what: str, cell: str, first: int, size: int) -> int:
        number = _whole_number(cell) - first
        if not 0 <= number < size:
            raise self._error(f"expected a {what} from {first} to {first + size - 1}, not {cell[:40]}.")
        return number

    def _count(self, cell: str) -> int:
        count = _whole_number(cell)
        if count < 0:
            raise self._error(
                f"a count is a whole number of at least 0, not '{cell[:40]}'. "
                "A topic model needs raw counts, not weights such as TF-IDF."
            )
        self.entries += 1
        self.tokens += count
        if self.tokens > MAX_TOKENS + MAX_TOKENS_AN_ENTRY * self.entries:
            raise self._error(
                f"the counts add up to more than the limit of {MAX_TOKENS:,} tokens and "
                f"{MAX_TOKENS_AN_ENTRY:,} for each entry. Scale them down."
            )
        return count

    def _error(self, problem: str) -> UserError:
        return UserError(f"{self.text.name}, line {self.line}: {problem}")


def _whole_number(cell: str) -> int:
    """The value of "3", "3.0" or "3e0"; -1 for what is no whole number."""
    try:
        number = float(cell)
    except ValueError:
        return -1
    return int(number) if number.is_integer() else -1
