"""From bytes to text, naming the line where that fails."""

import codecs
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TextIO

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io.streams import Input

logger = logging.getLogger(__name__)

MAX_RECORD = 64_000_000  # characters in one row of a table
MAX_LINE = 128_000_000  # characters in one line of plain text; text8 is one line of 100 million
_BLOCK = 1 << 20
_MOST_DETECTED = 16_000_000  # bytes, so that a corpus need not fit in memory


class TextFile:
    """An input read as text. Only CR, LF and CRLF end a line. A line that begins a comment is blank."""

    def __init__(self, source: Input, encoding: str | None, comments: tuple[str, ...] = ()) -> None:
        self.source = source
        self._comments = comments
        self.name = source.name
        self.encoding, self.marked = _encoding_of(source, encoding)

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


def _encoding_of(source: Input, named: str | None) -> tuple[str, bool]:
    """Also whether it has a byte-order mark. That is proof, so one data.encoding= can serve mixed files."""
    with source.open() as file:
        content = file.read(_MOST_DETECTED)
    if content.startswith(codecs.BOM_UTF8):  # chardet overlooks it if a later byte is broken.
        return "utf-8", True
    if b"\0" not in content:  # Of ASCII, chardet says cp1252 or UTF-7, and would garble the rest.
        with suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(content, final=len(content) < _MOST_DETECTED)
            return named or "utf-8", False
    chardet = import_extra("chardet")
    result = chardet.detect(content, max_bytes=_MOST_DETECTED, prefer_superset=True, compat_names=False)
    found = result["encoding"] or "utf-8"
    if found in ("utf-16", "utf-32"):
        return found, True
    if named is None and found != "utf-8":
        logger.warning(
            "%s is not UTF-8, so it is read as %s. If not, set data.encoding=.", source.name, found
        )
    return named or found, False
