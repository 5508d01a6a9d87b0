"""The settings that follow from the size of a text."""

import math

EPOCHS, MOST_EPOCHS = 3, 40
SUBSAMPLE = 1e-4
NGRAMS = (3, 6)
OLD_WORD_RATE = 0.02


def fitted_epochs(tokens: int) -> int:
    """3 from 13 million tokens on, and 15 at 700,000. With too few, all vectors still point the same way."""
    return min(max(round(12_500 / math.sqrt(max(tokens, 1))), EPOCHS), MOST_EPOCHS)


def fitted_subsample(tokens: int) -> float:
    """1e-4 from 3 million tokens on. A smaller text can spare fewer of its words."""
    return float(f"{SUBSAMPLE * math.sqrt(max(3e6 / max(tokens, 1), 1)):.1g}")


def fitted_buckets(words: int) -> int:
    """At most fastText's 2 million, which would make even a small model's folder 800 MB."""
    return min(max(4 * words, 10_000), 2_000_000)
