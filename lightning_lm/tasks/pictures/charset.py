"""The characters that a model can read, in class order."""

import os
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

from lightning_lm.errors import UserError
from lightning_lm.io.decoding import TextFile
from lightning_lm.io.streams import Input

ALPHANUMERIC = string.digits + string.ascii_lowercase
CASE_SENSITIVE = string.digits + string.ascii_letters + string.punctuation
PRINTABLE = CASE_SENSITIVE + " "
_LETTERS = "àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿăąćčďđęěğĺľłńňőœŕřśşšţťůűźżžșț"
#: Also the letters of Western and Central Europe, and the common currency signs and marks.
LATIN = PRINTABLE + _LETTERS + _LETTERS.upper() + "ßıİ€£¥¢₹₽₩§©®™°±×÷«»¿¡•·–—‘’“”„µ²³½¼¾"


class Charset:
    """With `repeats`, a character may have several classes, as in some converted models."""

    def __init__(self, characters: str, repeats: bool = False) -> None:
        if not isinstance(characters, str) or not characters:
            raise UserError(f"charset must be a string of characters, not {characters!r}.")
        repeated = "".join(character for character, count in Counter(characters).items() if count > 1)
        if repeated and not repeats:
            raise UserError(f"charset repeats {repeated!r}. Give each character once.")
        self.characters = characters
        self._positions = {character: position for position, character in enumerate(characters)}
        self._one_case = characters in (characters.lower(), characters.upper())

    def __len__(self) -> int:
        return len(self.characters)

    def spell(self, text: str) -> str:
        """`text` as this charset writes it: in its case, if it has only one, and with its form of accents."""
        if all(character in self._positions for character in text):
            return text
        return "".join(map(self._spell_character, unicodedata.normalize("NFC", text)))

    def _spell_character(self, character: str) -> str:
        cases = (character, character.lower(), character.upper()) if self._one_case else (character,)
        forms = (unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD"))
        return next((form for form in forms if all(part in self._positions for part in form)), character)

    def missing(self, text: str) -> str:
        """The characters of `text` that cannot be spelled."""
        return "".join(dict.fromkeys(c for c in self.spell(text) if c not in self._positions))

    def encode(self, text: str) -> list[int]:
        return [self._positions[character] for character in self.spell(text)]

    def decode(self, positions: Iterable[int]) -> str:
        return "".join(self.characters[position] for position in positions)


def read_charset(charset: str) -> str:
    """The characters themselves, or those of the file that `charset` names.

    A file has one character on each line, as PaddleOCR's and mmocr's do, or all of them on one line.
    """
    if not os.path.isfile(charset):
        if charset.endswith(".txt"):
            raise UserError(f"model.charset names the file {charset}, which does not exist.")
        return charset
    lines = [line.rstrip("\r\n") for line in TextFile(Input(charset), None).lines()]
    if len(list(filter(None, lines))) > 1:
        for number, line in enumerate(lines, 1):
            if len(line) > 1:
                raise UserError(f"{charset}, line {number}: expected one character, not {line[:20]!r}.")
    return "".join(lines)


def characters_of(labels: Iterable[str]) -> str:
    """Every character that the labels use, in code order."""
    return "".join(sorted({c for label in labels for c in unicodedata.normalize("NFC", label)}))
