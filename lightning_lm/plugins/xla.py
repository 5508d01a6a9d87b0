"""TPUs, through Lightning's XLA strategies. torch-xla is imported only once one of these is used."""

import logging
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import XLAAccelerator
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.io import XLACheckpointIO
from lightning.pytorch.strategies import XLAStrategy
from lightning_utilities.core.apply_func import apply_to_collection
from torchmetrics import Metric

from lightning_lm.errors import UserError
from lightning_lm.plugins.checkpoint_io import AtomicCheckpointIO
from lightning_lm.plugins.lightning_internals.evaluation import evaluate_exactly

#: The release that `make test-xla` runs. torch-xla does not follow every release of torch.
XLA_RELEASE = "2.9.0"
_work: list[Callable[[int], None]] = []  # inherited by the forks, so that no model is pickled
_ranks: set[int] = set()  # those of this process, if it is one of the forks; two on a TPU v2 or v3


def count_cores() -> int:
    """The TPU cores of this machine. Counting them does not claim them."""
    handlers = list(logging.root.handlers)
    try:
        import torch_xla  # noqa: F401
    except ImportError as error:
        raise UserError(
            f"hardware=tpu needs torch-xla, and the one release of torch that it fits ({error}). On a TPU "
            f'machine, run: pip install torch=={XLA_RELEASE} "torch-xla[tpu]=={XLA_RELEASE}". Anywhere else, '
            "use hardware=auto."
        ) from error
    logging.root.handlers = handlers  # the import adds one, which would repeat every message
    if not XLAAccelerator.is_available():
        raise UserError(
            "This machine has no TPU. In Colab, choose one under Runtime > Change runtime type. "
            "Anywhere else, use hardware=auto."
        )
    return XLAAccelerator.auto_device_count()


class XLAMixedPrecision(XLAPrecision):
    """Products in bf16 on fp32 weights. Lightning's "bf16-true" would round small updates away."""

    def __init__(self, bf16: bool = True) -> None:
        super().__init__()
        self.bf16 = bf16

    def forward_context(self) -> AbstractContextManager[Any]:
        return torch.autocast("xla", torch.bfloat16, enabled=self.bf16)

    def post_backward(self, tensor: torch.Tensor, module: Any) -> torch.Tensor:
        """Run each batch by itself. Otherwise every sequence of accumulated shapes is a graph to compile."""
        import torch_xla

        torch_xla.sync()
        return super().post_backward(tensor, module)


class XLAAtomicCheckpointIO(AtomicCheckpointIO, XLACheckpointIO):
    """Lightning's XLA strategies take only an `XLACheckpointIO`."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        super().save_checkpoint(apply_to_collection(checkpoint, torch.Tensor, torch.Tensor.cpu), path)


class EveryCoreXLAStrategy(XLAStrategy):
    """For a job that `on_every_core` runs from start to finish, as DDP's ranks do.

    Lightning's own launcher forks anew for each of fit, validate and test, and loses what callbacks learned.
    """

    @property
    def launcher(self) -> None:
        return None

    @property
    def _launched(self) -> bool:
        return _is_launched()

    @_launched.setter
    def _launched(self, value: bool) -> None:
        pass

    @property
    def world_size(self) -> int:
        return len(self.parallel_devices or ())

    def setup(self, trainer: Trainer) -> None:
        """Metrics cover all cores' rows. Lightning and torchmetrics pool only through torch.distributed."""
        evaluate_exactly(trainer, _gather_objects)
        for part in trainer.lightning_module.modules():
            if isinstance(part, Metric) and part.dist_sync_fn is None:
                part.dist_sync_fn, part.distributed_available_fn = _gather_states, _is_launched
        super().setup(trainer)

    def process_dataloader(self, dataloader: Any) -> Any:
        """Our loaders read their place from the Trainer, so no thread may run ahead of it."""
        return dataloader

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        """The stock way puts every byte on the device as a float."""
        return _gather_objects(obj if self.global_rank == src else None)[src]


def _gather_objects(mine: Any) -> list[Any]:
    """Every core's object, by files on the one host."""
    import torch_xla.core.xla_model as xm

    with tempfile.NamedTemporaryFile() as own:
        pickle.dump(mine, own)
        own.flush()
        paths = xm.rendezvous("written", os.fsencode(own.name))
        everyones = [pickle.loads(Path(os.fsdecode(path)).read_bytes()) for path in paths]
        xm.rendezvous("read")
    return everyones


def _gather_states(state: torch.Tensor, group: Any = None) -> list[torch.Tensor]:
    return [each.to(state.device) for each in _gather_objects(state.cpu()) if each.numel()] or [state]


def _is_launched() -> bool:
    return bool(_ranks)


def on_every_core(work: Callable[[int], None]) -> None:
    """Run `work(rank)` for each core, in forked processes that let go of the TPU when they end."""
    import torch_xla

    _work.append(work)
    try:
        torch_xla.launch(_run_on_core, start_method="fork")
    finally:
        _work.clear()


def _run_on_core(rank: int) -> None:
    _ranks.add(rank)
    _work[0](rank)
