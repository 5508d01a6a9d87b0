"""A teacher's embeddings at a student's width."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Projection:
    """Onto the first principal components. A student that is the wider one gets zeros for the rest."""

    mean: np.ndarray  # [teacher's width]
    basis: np.ndarray  # [teacher's width, student's width]

    @classmethod
    def fit(cls, embeddings: np.ndarray, width: int) -> Self:
        mean = embeddings.mean(0)
        centred = embeddings - mean
        components = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :width]
        # A component's sign is arbitrary, and must not change when a run resumes on another machine.
        largest = np.take_along_axis(components, np.abs(components).argmax(0)[None], axis=0)
        return cls(mean, np.pad(components * np.sign(largest), [(0, 0), (0, width - components.shape[1])]))

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return (embeddings - self.mean) @ self.basis
