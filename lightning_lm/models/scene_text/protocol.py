"""How a reading is compared with its label."""

import unicodedata

from lightning_lm.tasks.pictures.charset import ALPHANUMERIC, Charset


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


class ScoringProtocol:
    """What counts when a reading is compared with its label.

    By default that is the field's usual 36 characters, 0-9 and a-z in either case, and also any letters of
    other alphabets that the model has.
    """

    def __init__(self, charset: Charset, case_sensitive: bool = False) -> None:
        self.case_sensitive = case_sensitive
        self._kept = {
            c for c in ALPHANUMERIC + charset.characters.lower() if unicodedata.category(c)[0] in "LMN"
        }

    def pair(self, reading: str, label: str) -> tuple[str, str]:
        reading, label = composed(reading), composed(label)
        if self.case_sensitive:
            return reading, label
        reading, label = reading.lower(), label.lower()
        if not self._keep(label):  # With nothing left of the label, reading nothing would be right.
            return reading, label
        return self._keep(reading), self._keep(label)

    def _keep(self, text: str) -> str:
        return "".join(
            c for c in text if c in self._kept or self._kept.issuperset(unicodedata.normalize("NFD", c))
        )
