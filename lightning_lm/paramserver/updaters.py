"""How a shard turns the deltas that it is sent into new values."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lightning_lm.errors import UserError, check_at_least


class Updater:
    """Subclass this for a rule of your own. Each row must be treated on its own, as shards split them."""

    #: How many arrays of the table's shape the rule keeps. They start at zero, and are saved in snapshots.
    states: ClassVar[int] = 0

    def update(self, values: np.ndarray, deltas: np.ndarray, states: list[np.ndarray]) -> None:
        """Change `values` and `states` in place. All are [rows that were sent a delta, width]."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Updater):
    """x -= lr g"""

    lr: float

    def __post_init__(self) -> None:
        check_at_least(0.0, lr=self.lr)

    def update(self, values: np.ndarray, deltas: np.ndarray, states: list[np.ndarray]) -> None:
        values -= self.lr * deltas


@dataclass(frozen=True)
class Momentum(Updater):
    """m = momentum m + (1 - momentum) g, then x -= lr m"""

    lr: float
    momentum: float = 0.9
    states = 1

    def __post_init__(self) -> None:
        check_at_least(0.0, lr=self.lr, momentum=self.momentum)
        if self.momentum >= 1:
            raise UserError(f"momentum must be below 1, not {self.momentum}.")

    def update(self, values: np.ndarray, deltas: np.ndarray, states: list[np.ndarray]) -> None:
        (mean,) = states
        mean += (1 - self.momentum) * (deltas - mean)
        values -= self.lr * mean


@dataclass(frozen=True)
class AdaGrad(Updater):
    """G += g², then x -= lr g / √(G + eps)"""

    lr: float
    eps: float = 1e-6
    states = 1

    def __post_init__(self) -> None:
        check_at_least(0.0, lr=self.lr)
        check_at_least(1e-30, eps=self.eps)

    def update(self, values: np.ndarray, deltas: np.ndarray, states: list[np.ndarray]) -> None:
        (squares,) = states
        squares += deltas * deltas
        values -= self.lr * deltas / np.sqrt(squares + self.eps)


class Replace(Updater):
    """x = d. Under BSP a row then holds the sum of what the workers sent in the last clock."""

    def update(self, values: np.ndarray, deltas: np.ndarray, states: list[np.ndarray]) -> None:
        values[:] = deltas
