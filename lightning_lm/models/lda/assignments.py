"""Every token's topic as a checkpoint holds it: in the order of the text, so that any workers can go on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from lightning_lm.core.gathering import gather_rows
from lightning_lm.io.parts import INDEX, Parts, can_see, large_bytes, marker_in, scratch_folder, write_part
from lightning_lm.plugins import ParameterServerStrategy
from lightning_lm.store.large_tables import as_tensor

_TOKENS_IN_A_PART = 1 << 22


class Collector:
    """Files that workers wrote stay until the next call, by when a checkpoint has linked or copied them."""

    def __init__(self) -> None:
        self._written: Parts | None = None

    def collect(self, module: LightningModule, own: dict[int, np.ndarray], tokens: int) -> dict[str, Any]:
        """All workers call it, each with its blocks' topics by the place of their first token."""
        trainer, strategy = module.trainer, module.trainer.strategy
        # The first worker decides, since the others' environments may hold another limit.
        if isinstance(strategy, ParameterServerStrategy) and strategy.broadcast(4 * tokens > large_bytes()):
            folder = _shared_folder(module)
            if folder is not None:
                parts = _write(module, folder, own, tokens)
                self._written = parts.temporary() if trainer.is_global_zero else None
                return {INDEX: as_tensor(parts)}
        places = torch.tensor([(start, len(topics)) for start, topics in own.items()]).reshape(-1, 2)
        joined = np.concatenate([np.zeros(0, np.uint32), *own.values()]).view(np.int32)
        places = gather_rows(module, places.long())
        blocks = gather_rows(module, torch.from_numpy(joined)).split(places[:, 1].tolist())
        return {"topics": torch.cat([blocks[number] for number in places[:, 0].argsort()])}


def read_topics(state: Mapping[str, Any], start: int, stop: int) -> np.ndarray:
    """A copy of those of the tokens from `start` up to `stop`."""
    if INDEX not in state:
        return state["topics"].numpy().view(np.uint32)[start:stop].copy()
    index, topics = Parts.from_array(state[INDEX].numpy()), np.empty(stop - start, np.uint32)
    for part in index.parts:
        first, last = max(start, part.start), min(stop, part.stop)
        if first < last:
            stored = index.read(part)["topics"]
            topics[first - start : last - start] = stored[first - part.start : last - part.start]
    return topics


def _shared_folder(module: LightningModule) -> str | None:
    """A new folder in the Trainer's, if all workers can reach that."""
    strategy, root = module.trainer.strategy, module.trainer.default_root_dir
    if module.trainer.is_global_zero:
        with marker_in(root) as marker:
            folder = strategy.broadcast((scratch_folder(root), marker))[0]
            seen = gather_rows(module, torch.ones(1))
    else:
        folder, marker = strategy.broadcast(("", ""))
        seen = gather_rows(module, torch.tensor([float(can_see(marker))]))
    return folder if seen.all() else None


def _write(module: LightningModule, folder: str, own: dict[int, np.ndarray], tokens: int) -> Parts:
    written = []
    for start, topics in own.items():
        for first in range(0, len(topics), _TOKENS_IN_A_PART):
            piece = topics[first : first + _TOKENS_IN_A_PART]
            written.append(
                write_part(folder, range(start + first, start + first + len(piece)), {"topics": piece})
            )
    strategy = module.trainer.strategy
    parts = [part for rank in range(module.trainer.world_size) for part in strategy.broadcast(written, rank)]
    return Parts(folder, tokens, parts)
