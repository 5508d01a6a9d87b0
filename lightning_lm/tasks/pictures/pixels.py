"""Pictures as a network's input."""

from collections.abc import Sequence

import numpy as np


def scaled_batch(images: Sequence[np.ndarray]) -> np.ndarray:
    """8-bit pixels [H, W, channels] as [batch, channels, H, W] from -1 to 1, with channels last in memory."""
    return (np.stack(images).astype(np.float32) / 127.5 - 1).transpose(0, 3, 1, 2)
