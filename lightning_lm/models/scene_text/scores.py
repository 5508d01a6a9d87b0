"""Word accuracy and edit distances."""

import unicodedata
from collections.abc import Sequence

from lightning_lm.models.scene_text.charset import ALPHANUMERIC, Charset


def edit_distance(a: str, b: str) -> int:
    """Levenshtein's."""
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        diagonal, row[0] = row[0], i
        for j, y in enumerate(b, 1):
            diagonal, row[j] = row[j], min(row[j] + 1, row[j - 1] + 1, diagonal + (x != y))
    return row[-1]


class Protocol:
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
        reading, label = (unicodedata.normalize("NFC", text) for text in (reading, label))
        if self.case_sensitive:
            return reading, label
        reading, label = reading.lower(), label.lower()
        # With nothing left of the label, reading nothing would be right.
        return (self._keep(reading), self._keep(label)) if self._keep(label) else (reading, label)

    def _keep(self, text: str) -> str:
        return "".join(
            c for c in text if c in self._kept or self._kept.issuperset(unicodedata.normalize("NFD", c))
        )

    def counts(self, reading: str | None, label: str) -> list[float]:
        """One image's part of the sums that `summary` takes. An unreadable image has no reading."""
        ours, true = self.pair(reading or "", label)
        distance = 0 if ours == true else edit_distance(ours, true)
        correct = reading is not None and not distance
        likeness = 1 - distance / max(len(ours), len(true)) if ours and true else 0
        return [1, correct, likeness, distance, len(true), reading is None]


SUMS = 6


def summary(sums: Sequence[float]) -> dict[str, float | int]:
    images, correct, likeness, distance, characters, unreadable = sums
    return {
        "word_accuracy": correct / max(images, 1),
        "normalized_edit_distance": likeness / max(images, 1),
        "character_error_rate": distance / max(characters, 1),
        "images": int(images),
        "unreadable_images": int(unreadable),
    }
