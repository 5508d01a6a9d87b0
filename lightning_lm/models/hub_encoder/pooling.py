"""How a sentence-transformers model makes one vector from its tokens' states."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.store import huggingface
from lightning_lm.store.foreign import Foreign

log = logging.getLogger(__name__)
#: The key of the stored config that holds the arguments of `pool`.
POOLING_KEY = "sentence_pooling"
#: Each mode's flag in a pooling config, in the order in which their vectors are joined.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def read_pooling(source: Foreign) -> dict[str, Any] | None:
    """The arguments of `pool`, if the folder is a sentence-transformers model."""
    if "modules.json" not in source.names:
        return None
    where = storage.join(source.location, "modules.json")
    try:
        listed = json.loads(storage.read_bytes(where))
        folders = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{where} is not a list of sentence-transformers modules: {error}") from error
    if others := folders.keys() - {"Transformer", "Pooling", "Normalize"}:
        log.warning("embed leaves out these modules of %s: %s", source.location, ", ".join(sorted(others)))
    if "Pooling" not in folders:
        return None
    folder = storage.join(source.location, folders["Pooling"])
    config = huggingface.read_json(Foreign(folder), huggingface.CONFIG)
    modes = config.get("pooling_mode") or [mode for mode, flag in _FLAGS.items() if config.get(flag)]
    if isinstance(modes, str):
        modes = [modes]
    if not modes or not set(modes) <= _FLAGS.keys():
        log.warning("%s names no known pooling, so embed takes the first token.", folder)
        return None
    return {"modes": modes, "normalize": "Normalize" in folders}


def pool(states: Tensor, mask: Tensor, modes: Sequence[str] = ("cls",), normalize: bool = False) -> Tensor:
    """States [B, L, W], padded on the right, to vectors [B, W * modes]."""
    joined = torch.cat([_pooled(mode, states, mask.unsqueeze(2)) for mode in modes], dim=1)
    return F.normalize(joined, dim=1) if normalize else joined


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
