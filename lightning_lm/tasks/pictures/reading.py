"""Whole pictures to lines of text, by any detector and any recognizer."""

from dataclasses import dataclass

import numpy as np

MAX_PIXELS = 4_200_000  # A larger picture is scaled down for the detector.


@dataclass(frozen=True)
class Region:
    box: np.ndarray
    score: float
