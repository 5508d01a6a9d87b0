"""From bytes to text, naming the line where that fails."""

import codecs
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TextIO

import chardet

from lightning_lm.errors import UserError
from lightning_lm.io.streams import Input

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


class TextFile:
    """An input read as text. Only CR, LF and CRLF end a line. A line that begins a comment is blank."""

    def __init__(self, source: Input, encoding: str | None, comments: tuple[str, ...] = ()) -> None:
        self.source = source
        self._comments = comments
        self.name = source.name
        marked = next((name for mark, name in _MARKS.items() if source.head.startswith(mark)), None)
        # A byte-order mark is proof, so one data.encoding= can serve a list of mixed files.
        self.encoding = marked or encoding or _detect(source)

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
                yield "\n" if line.startswith(self._comments) else line

    def first_lines(self) -> list[str]:
        """Enough of the start to tell the layout by. A very long line is cut, and is the last."""
        lines: list[str] = []
        room = 4 * _BLOCK
        with self.open() as file:
            while len(lines) < 500 and (line := file.readline(room)):
                lines.append("\n" if line.startswith(self._comments) else line)
                room -= len(line)
        return lines

    @contextmanager
    def _open(self, errors: str) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self.source.open() as file:
            yield io.TextIOWrapper(file, encoding, errors, newline="")

    def _first_bad_line(self) -> int:
        codecs.register_error("lightning_lm.mark", lambda error: ("\udfff", error.end))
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


def _detect(source: Input) -> str:
    """chardet's answer for the stretches that are not ASCII, however late they come."""
    with source.open() as file:
        blocks = (block for block in iter(partial(file.read, 1024), b"") if not block.isascii())
        sample = b"".join(islice(blocks, 64)) or source.head
    if sample.isascii() and b"\0" not in sample:  # The call would take longer than reading a small file.
        return "utf-8"
    result = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    encoding = result["encoding"]
    if encoding is None or encoding in ("ascii", "utf-8"):
        return "utf-8"
    logger.warning("%s is not UTF-8, so it is read as %s. If not, set data.encoding=.", source.name, encoding)
    return encoding
