"""How a sentence-transformers model makes one vector from its tokens' states."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.errors import UserError

#: The key of the stored config that holds the arguments of `Pooling`.
POOLING_KEY = "sentence_pooling"
ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)}


class Pooling(nn.Module):
    """States [B, L, W], padded on the right, to one vector a row. No loss reaches its weights.

    Args:
        dense: Each layer after the pooling, as its `shape` (inputs, outputs, bias) and its `activation`.
        width: How many of a vector's first numbers are kept.
    """

    def __init__(
        self,
        modes: Sequence[str] = ("cls",),
        normalize: bool = False,
        dense: Sequence[Mapping[str, Any]] = (),
        width: int | None = None,
    ) -> None:
        super().__init__()
        self.modes, self.normalize, self.width = modes, normalize, width
        self.dense = nn.Sequential()
        for layer in dense:
            self.dense.append(nn.Sequential(nn.Linear(*layer["shape"]), ACTIVATIONS[layer["activation"]]()))
        self.requires_grad_(False)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        vectors = self.dense(torch.cat([_pooled(mode, states, mask.unsqueeze(2)) for mode in self.modes], 1))
        return (F.normalize(vectors, dim=1) if self.normalize else vectors)[:, : self.width]


def _pooled(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    counts = mask.sum(1).clamp(min=1)  # [B, 1]
    match mode:
        case "cls":
            return states[:, 0]
        case "max":
            return states.masked_fill(~mask, -torch.inf).amax(1)
        case "mean":
            return (states * mask).sum(1) / counts
        case "mean_sqrt_len_tokens":
            return (states * mask).sum(1) / counts.sqrt()
        case "weightedmean":
            positions = mask.cumsum(1) * mask
            return (states * positions).sum(1) / positions.sum(1).clamp(min=1)
        case "lasttoken":
            return states[torch.arange(len(states)), counts[:, 0] - 1]
    raise UserError(f"There is no pooling named '{mode}'.")
