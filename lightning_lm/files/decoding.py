"""From bytes to text: finding the encoding, and naming the line where it fails."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from lightning_lm.errors import UserError
from lightning_lm.files.streams import Input

logger = logging.getLogger(__name__)

MAX_RECORD = 64_000_000  # characters in one row of a table
MAX_LINE = 128_000_000  # characters in one line of plain text; text8 is one line of 100 million
_BLOCK = 1 << 20
_MARKS = {  # UTF-32 first: its little-endian mark begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# What other code pages look like when read as cp1252: unassigned bytes, whole words of accented letters,
# a sign or an accented capital after a small letter within a word, or a word that ends in a rare capital.
_NOT_WESTERN = re.compile(
    r"\ufffd|[À-ÿ]{4}|[^\x00-\x7f…–—“”‘’«»•\xa0]{5}|[a-z][À-ÖØ-ÞŠŽŒŸ]"
    r"|[A-Za-z][¡-¬¯-³¶¸¹¼-¿ƒ†‡ˆ‰‚„˜][a-zà-ÿ]"
)


class Text:
    """An input read as text. Only CR, LF and CRLF end a line."""

    def __init__(self, source: Input, encoding: str | None) -> None:
        self.source = source
        self.name = source.name
        marked = next((name for mark, name in _MARKS.items() if source.head.startswith(mark)), None)
        # A byte-order mark is proof, so one data.encoding= can serve a list of mixed files.
        self.encoding = marked or encoding or _wide_encoding(source.head) or _narrow_encoding(source)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self._open("strict") as file:
                yield file
        except UnicodeError as error:
            raise UserError(
                f"{self.name}, line {self._first_bad_line()}: this is not valid {self.encoding}. "
                "Mend the line, or name the file's encoding with data.encoding=."
            ) from error

    def lines(self, limit: int = MAX_RECORD) -> Iterator[str]:
        """Every line, with its ending."""
        with self.open() as file:
            for number, line in enumerate(iter(partial(file.readline, limit + 2), ""), 1):
                if len(line) > limit and len(line.rstrip("\r\n")) > limit:
                    raise too_long(f"{self.name}, line {number}", limit)
                yield line

    def first_lines(self) -> list[str]:
        """Enough of the start to tell the layout by. A very long line is cut, and is the last."""
        lines: list[str] = []
        room = 4 * _BLOCK
        with self.open() as file:
            while len(lines) < 500 and (line := file.readline(room)):
                lines.append(line)
                room -= len(line)
        return lines

    @contextmanager
    def _open(self, errors: str) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self.source.open() as file:
            yield io.TextIOWrapper(file, encoding, errors, newline="")

    def _first_bad_line(self) -> int:
        codecs.register_error("lightning_lm.mark", lambda error: ("\udfff", error.end))  # type: ignore[attr-defined]
        number = 1
        try:
            with self._open("lightning_lm.mark") as file:
                while (piece := file.readline(_BLOCK)) and "\udfff" not in piece:
                    number += piece.endswith(("\n", "\r"))
        except UnicodeError:  # UTF-16 with no byte-order mark fails before any handler is asked.
            pass
        return number


def too_long(place: str, limit: int = MAX_RECORD) -> UserError:
    return UserError(f"{place}: this record is longer than the limit of {limit:,} characters. Split it.")


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 with no mark: the high byte of every ASCII character is zero."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 40, 4 * min(even, odd), 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _narrow_encoding(source: Input) -> str:
    """Judge by the first stretch that is not ASCII, however late it comes."""
    with source.open() as file:
        while (block := file.read(_BLOCK)) and block.isascii():
            pass
        block += file.read(_BLOCK)
    # A last character that the end of the block cuts in two is no fault; one that the file's end cuts is.
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(block, len(block) < _BLOCK)
    try:
        text.encode()
        return "utf-8"
    except UnicodeEncodeError:
        bad = len(re.findall(r"[\udc80-\udcff]", text))
        good = len(re.findall(r"[^\x00-\x7f\udc80-\udcff]", text))
    western = not _NOT_WESTERN.search(block.decode("cp1252", "replace"))
    # Western text is next to never valid UTF-8 by chance, though East Asian text often is in part.
    if good >= bad or (good and western):
        return "utf-8"  # Reading it then names the broken line.
    encoding = "cp1252" if western else _guess(source, block)
    logger.warning("%s is not UTF-8, so it is read as %s. If not, set data.encoding=.", source.name, encoding)
    return encoding


def _guess(source: Input, block: bytes) -> str:
    from charset_normalizer import from_bytes

    sample = b"\n".join(line for line in block.splitlines()[:-1] or [block] if not line.isascii())
    best = from_bytes(sample[: 1 << 16].rpartition(b"\n")[0] or sample).best()
    with source.open() as file:
        lines = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
        number = next(n for n, line in enumerate(lines, 1) if re.search(r"[\udc80-\udcff]", line))
    hint = f" It may be {best.encoding}." if best else ""
    raise UserError(
        f"{source.name}, line {number}: this is not UTF-8, and its encoding is unclear.{hint} "
        "Name it with data.encoding=, or save the file as UTF-8."
    )
