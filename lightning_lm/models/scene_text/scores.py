"""Word accuracy and edit distances."""

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from lightning_lm.models.scene_text.protocol import ScoringProtocol, composed

SUMS = 7


def counts(protocol: ScoringProtocol, reading: str | None, label: str) -> list[float]:
    """One image's part of the sums that `summary` takes. An unreadable image has no reading."""
    ours, true = protocol.pair(reading or "", label)
    distance = Levenshtein.distance(ours, true)
    correct = reading is not None and not distance
    likeness = 1 - distance / max(len(ours), len(true)) if ours and true else 0
    exact = reading is not None and composed(reading) == composed(label)
    return [1, correct, likeness, distance, len(true), reading is None, exact]


def summary(sums: Sequence[float]) -> dict[str, float | int]:
    images, correct, likeness, distance, characters, unreadable, exact = sums
    return {
        "word_accuracy": correct / max(images, 1),
        "exact_accuracy": exact / max(images, 1),
        "normalized_edit_distance": likeness / max(images, 1),
        "character_error_rate": distance / max(characters, 1),
        "images": int(images),
        "unreadable_images": int(unreadable),
    }
