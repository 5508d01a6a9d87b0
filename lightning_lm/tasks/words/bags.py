"""Bags of words: UCI's `docword` files, and LightLDA's libsvm-like ones. Every id and count is checked."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.corpus import cached_corpus
from lightning_lm.io.decoding import MAX_LINE, Text
from lightning_lm.io.sources import STDIN, Source, anchored, describe, expand, is_hub
from lightning_lm.io.streams import Input
from lightning_lm.io.tables.options import BAG_FORMATS
from lightning_lm.tasks.words.corpus import MappedWords, WordCorpus

_LARGEST_COUNT = 10**8
_STARTS = {
    "uci": rb"(\s*\d+[ \t]*\r?\n){3}\s*\d+[ \t]+-?\d+[ \t]+\S+\s",
    "libsvm": rb"(\S*[ \t]*\r?\n)*\S*([ \t]+\d+:\d+)+[ \t]*(\r?\n|\Z|[ \t]\d*:?\Z)",
}


def bag_format(source: Source, stated: str | None) -> str | None:
    """Which kind of bag the source's first file is, if any."""
    if stated is not None:
        return stated if stated in BAG_FORMATS else None
    first = expand(source)[0]
    if first == STDIN or is_hub(first) or not storage.filesystem(first)[0].isfile(storage.absolute(first)):
        return None
    head = Input(first).head.removeprefix(b"\xef\xbb\xbf")
    kind = next((kind for kind, start in _STARTS.items() if re.match(start, head)), None)
    return None if kind == "libsvm" and re.search(rb"[ \t][A-Za-z]", head) else kind  # "Matthew 5:3" and more


def prepare_bag(source: Source, kind: str, vocabulary: str | None, encoding: str | None) -> WordCorpus:
    files = [Input(location) for location in expand(source)]
    word_file = vocabulary or _word_file_beside(files[0].location, kind)

    def documents() -> Iterator[bytes]:
        words = read_word_list(word_file, encoding)
        for file in files:
            lines = ((n, line.split()) for n, line in enumerate(Text(file, encoding).lines(MAX_LINE), 1))
            yield from (_uci if kind == "uci" else _libsvm)(lines, file.name, len(words))
        yield "\n".join(words).encode()

    settings = [anchored(source), kind, anchored(word_file), encoding]
    return MappedWords(cached_corpus(describe(source), settings, [*files, Input(word_file)], documents, True))


def _word_file_beside(location: str, kind: str) -> str:
    folder, _, name = storage.absolute(location).rpartition("/")
    names = [n for n in storage.names_in(folder) if n != name and re.search(r"^vocab|\.dict(\.gz)?$", n)]
    parts = set(name.split(".")) - {"docword", "txt", "gz", "libsvm"}
    names = [n for n in names if parts & set(n.split("."))] or names
    fitting = [n for n in names if (".dict" in n) == (kind == "libsvm")] or names
    if len(fitting) != 1:
        raise UserError(
            f"{location} is a bag of words ({kind}). Name its word list with data.vocabulary=FILE."
        )
    return storage.join(folder, fitting[0])


def read_word_list(location: str, encoding: str | None) -> list[str]:
    """A word on each line, or LightLDA's `id<TAB>word<TAB>count`. A skipped id is named by itself."""
    lines = [line.strip() for line in Text(Input(expand(location)[0]), encoding).lines()]
    while lines and not lines[-1]:
        lines.pop()
    numbered = bool(lines) and re.fullmatch(r"\d+\t[^\t]+(\t\d+)?", lines[0]) is not None
    words: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        found = re.fullmatch(r"(\d{1,8})\t([^\t]+)(\t\d+)?", line) if numbered else None
        if not line or (numbered and (not found or int(found[1]) in words)):
            expected = "a new id, a word and a count, with tabs between" if numbered else "a word"
            raise UserError(f"{location}, line {number}: expected {expected}.")
        words |= {int(found[1]): found[2]} if found else {number - 1: line}
    if not words:
        raise UserError(f"{location} holds no words.")
    if repeated := [word for word, count in Counter(words.values()).items() if count > 1]:
        raise UserError(f"{location} lists '{repeated[0]}' twice. Give each id a word of its own.")
    return [words.get(number, f"<{number}>") for number in range(max(words) + 1)]


def _tokens(word: str, count: str, words: int, first_id: int, where: str, line: int) -> bytes:
    if not (word.isdecimal() and first_id <= int(word) < words + first_id):
        raise UserError(
            f"{where}, line {line}: word ids are {first_id} to {words + first_id - 1}, not {word}."
        )
    if not (count.isdecimal() and 0 < int(count) <= _LARGEST_COUNT):
        raise UserError(
            f"{where}, line {line}: a count is a whole number from 1 to {_LARGEST_COUNT:,}, not '{count}'."
        )
    return array("i", [int(word) - first_id]).tobytes() * int(count)


def _libsvm(lines: Iterator[tuple[int, list[str]]], where: str, words: int) -> Iterator[bytes]:
    for number, cells in lines:
        if cells:
            pairs = (cell.partition(":") for cell in cells[":" not in cells[0] :])  # after the label, if any
            yield b"".join(_tokens(word, count, words, 0, where, number) for word, _, count in pairs)


def _uci(lines: Iterator[tuple[int, list[str]]], where: str, words: int) -> Iterator[bytes]:
    lines = ((number, cells) for number, cells in lines if cells)
    header = [next(lines, (0, []))[1] for _ in range(3)]
    if not all(len(cells) == 1 and cells[0].isdecimal() for cells in header):
        raise UserError(
            f"{where} must start with the numbers of documents, words and entries, one on a line."
        )
    documents, announced_words, announced = (int(cells[0]) for cells in header)
    if announced_words != words:
        raise UserError(f"{where} announces {announced_words:,} words, and its word list has {words:,}.")
    current, entries = 1, 0
    held: list[bytes] = []
    for number, cells in lines:
        if len(cells) != 3 or not cells[0].isdecimal() or not 1 <= int(cells[0]) <= documents:
            raise UserError(
                f"{where}, line {number}: expected a document from 1 to {documents}, a word and a count."
            )
        if int(cells[0]) < current:
            raise UserError(f"{where}, line {number}: the entries must be in the order of their documents.")
        while current < int(cells[0]):
            yield b"".join(held)
            current, held = current + 1, []
        held.append(_tokens(cells[1], cells[2], words, 1, where, number))
        entries += 1
    if entries != announced:
        raise UserError(f"{where} announces {announced:,} entries and holds {entries:,}. Copy it again.")
    yield b"".join(held)
    yield from (b"" for _ in range(current, documents))
