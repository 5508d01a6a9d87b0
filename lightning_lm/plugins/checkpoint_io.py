"""The one way in which a run's checkpoints are written and read."""

from typing import Any

import torch
from lightning.pytorch.plugins.io import CheckpointIO

from lightning_lm.io import storage
from lightning_lm.store.pickles import read_pickle


class AtomicCheckpointIO(CheckpointIO):
    """Writes whole files or none, to disk or a URL, and loads without running code."""

    def __init__(self) -> None:
        super().__init__()
        #: Checkpoints that were read already, by path. Each is handed over once.
        self.preloaded: dict[str, dict[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "preloaded": {}}  # the parameter server sends each worker a copy of the Trainer

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with storage.atomic_file(path) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # after a failed write, torch fails again as it closes the archive
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = None
    ) -> dict[str, Any]:
        return self.preloaded.pop(path, None) or read_pickle(path)

    def remove_checkpoint(self, path: Any) -> None:
        storage.remove(path)
