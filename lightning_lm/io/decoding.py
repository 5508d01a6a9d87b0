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
# What other code pages look like when read as cp1252: unassigned bytes, Turkish, Hungarian and Czech
# letters, whole words of accented letters, an accented capital after a small letter, or a sign within a word.
_NOT_WESTERN = re.compile(
    r"[\ufffdýðþ]|õ(?!e)|ì[a-z]|[À-ÿ]{4}|[^\x00-\x7f…–—“”‘’«»•\xa0]{5}|[a-z][À-ÖØ-ÞŠŽŒŸ]"
    r"|[A-Za-z][¡-¬¯-³¶¸¹¼-¿ƒ†‡ˆ‰‚„˜][a-zà-ÿ]"
)
# A cp1252 letter before closing punctuation, as in Spaß“, is valid UTF-8 by chance.
_CHANCE = re.compile(
    rb"[\xc4-\xdf][\x85\x91-\x97\xa0\xab\xbb]|[\xe0\xe1\xe3-\xef][\x85\x91-\x97\xa0\xab\xbb]{2}"
)
_LATIN = ["cp1250", "cp1252", "cp1254", "cp1257", "mac_roman", "cp850"]
_OTHER_ENCODINGS = [*_LATIN, "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_OTHER_ENCODINGS += ["cp932", "euc_jp", "gb18030", "cp950", "cp949"]
_ESCAPED = re.compile(r"[\udc80-\udcff]")


class Text:
    """An input read as text. Only CR, LF and CRLF end a line. A line that begins a comment is blank."""

    def __init__(self, source: Input, encoding: str | None, comments: tuple[str, ...] = ()) -> None:
        self.source = source
        self._comments = comments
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


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 with no mark: the high byte of every ASCII character is zero."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 40, 4 * min(even, odd), 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _narrow_encoding(source: Input) -> str:
    """UTF-8 if the first stretch that is not ASCII is valid, however late it comes."""
    block = next((block for block in _blocks(source) if not block.isascii()), b"")
    try:
        block.decode()
        return "utf-8"
    except UnicodeError:
        pass
    good = bad = chance = 0
    for other in _blocks(source):
        valid = other.decode(errors="ignore")
        good += len(valid) - len(valid.encode("ascii", "ignore"))
        bad += len(other) - len(valid.encode())
        chance += len(_CHANCE.findall(other))
    high = len(block) - len(block.decode("ascii", "ignore"))
    western = len(_NOT_WESTERN.findall(block.decode("cp1252", "replace"))) <= high // 50
    # Any real UTF-8 amid Western text means a mixed file. East Asian text is often valid UTF-8 in part.
    if good - chance >= bad or good > 2 * bad or (western and good > chance):
        return "utf-8"  # Reading it then names the broken line.
    encoding = "cp1252" if western else _guess(source, block)
    logger.warning("%s is not UTF-8, so it is read as %s. If not, set data.encoding=.", source.name, encoding)
    return encoding


def _blocks(source: Input) -> Iterator[bytes]:
    """Blocks that do not end within a UTF-8 character."""
    with source.open() as file:
        rest = b""
        while more := file.read(_BLOCK):
            block = rest + more
            cut = re.search(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z", block[-3:]) if len(more) == _BLOCK else None
            rest = cut[0] if cut else b""
            yield block[: len(block) - len(rest)]
        yield rest


def _guess(source: Input, block: bytes) -> str:
    """Another alphabet's encoding, where there is enough text to be sure. Latin ones are too much alike."""
    from charset_normalizer import from_bytes

    sample = b"\n".join([line for line in block.splitlines() if not line.isascii()][:500])
    matches = from_bytes(sample, cp_isolation=_OTHER_ENCODINGS)
    best = matches.best()
    if best and best.encoding not in _LATIN and sum(byte > 127 for byte in sample) >= 200:
        rivals = [match for match in matches if str(match) != str(best) and not best < match]
        if best.chaos < 0.1 and (best.coherence > 0.1 or best.multi_byte_usage > 0) and not rivals:
            return best.encoding
    with source.open() as file:
        lines = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
        number = next(n for n, line in enumerate(lines, 1) if _ESCAPED.search(line))
    hint = f" It may be {best.encoding}." if best else ""
    raise UserError(
        f"{source.name}, line {number}: this is not UTF-8, and its encoding is unclear.{hint} "
        "Name it with data.encoding=, or save the file as UTF-8."
    )
