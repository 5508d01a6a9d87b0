"""Training on the parameter server: an ordinary module's weights, and the tables that a module owns."""

import socket
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.utilities.rank_zero import rank_zero_only as fabric_rank_zero_only
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.paramserver.server import ParameterServer
from lightning_lm.paramserver.table import Table
from lightning_lm.paramserver.worker import Worker, share, start_gather
from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.lightning_internals.evaluation import evaluate_exactly
from lightning_lm.plugins.parameter_server.group import process_group
from lightning_lm.plugins.parameter_server.launch import Launcher
from lightning_lm.plugins.parameter_server.weights import SharedGradients, SharedWeights
from lightning_lm.store import large_tables

_LONGEST_VOTE = 20  # steps


class ParameterServerStrategy(ParallelStrategy):
    """Trains on as many CPU workers as the Trainer has `devices`, with Ray between them.

    Under BSP the result is DDP's. A `Table` in the module moves to the shards while the Trainer runs.

    Args:
        staleness: How many steps a worker may be ahead of the slowest: 0 is BSP, more is SSP, None is ASP.
        shards: How many processes hold the tables.
        address: "local" for a private Ray on this machine, else a cluster's "HOST:PORT" or "auto".
        memory_mb: What a worker may spend on each of the module's tables.
        timeout: Seconds after which a silent process ends the job.
    """

    strategy_name = "parameter_server"
    is_distributed = True
    _worker: Worker | None

    def __init__(
        self,
        staleness: int | None = 0,
        *,
        shards: int = 1,
        address: str = "local",
        memory_mb: float = 1024,
        timeout: float = 30,
    ) -> None:
        if address is None:
            raise UserError("address must be 'local', 'auto' or the HOST:PORT of Ray's head.")
        self._settings: dict[str, Any] = {"staleness": staleness, "shards": shards, "address": address}
        self._settings |= {"memory_mb": memory_mb, "timeout": timeout}
        ParameterServer(**self._settings)  # refuses bad arguments before anything is started
        super().__init__()
        self.staleness, self.num_nodes = staleness, 1
        self._ray_launcher: Launcher | None = None
        self._leave_job()

    def close(self) -> None:
        """End the workers and a private Ray now, and not only when this process ends."""
        if self._ray_launcher is not None:
            self._ray_launcher.close()

    # Processes

    def set_world_ranks(self) -> None:
        """The Trainer calls this once it knows its hardware. Ranks are dealt out later, by Ray."""
        if not isinstance(self.accelerator, CPUAccelerator) or self.num_nodes != 1:
            raise UserError(
                "The parameter server's workers are CPU processes, which Ray places. "
                "Set the accelerator to cpu, num_nodes to 1, and devices to the number of workers."
            )

    @property
    def launcher(self) -> Any:
        if self._ray_launcher is None:
            here = self.world_size if self._settings["address"] == "local" else 1
            self._ray_launcher = Launcher(ParameterServer(self.world_size, **self._settings), here)
        return self._ray_launcher

    @property
    def root_device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def world_size(self) -> int:
        return len(self.parallel_devices or ())

    @property
    def global_rank(self) -> int:
        return self._worker.rank if self._worker else 0

    @property
    def local_rank(self) -> int:
        return self._machines[: self.global_rank].count(self._machines[self.global_rank])

    @property
    def node_rank(self) -> int:
        return list(dict.fromkeys(self._machines)).index(self._machines[self.global_rank])

    @contextmanager
    def working_as(self, worker: Worker, trainer: Trainer) -> Iterator[None]:
        """Surrounds a call of the Trainer, on every worker."""
        self._worker, self._machines = worker, worker.gather(socket.gethostname())
        rank_zero_only.rank = fabric_rank_zero_only.rank = worker.rank  # type: ignore[attr-defined]
        try:
            with process_group(worker), lightning_internals.without_sigterm_broadcast(trainer):
                yield
        finally:
            self._leave_job()

    def _leave_job(self) -> None:
        self._worker = None
        self._machines = [""]
        self._gradients: SharedGradients | None = None
        self._weights: SharedWeights | None = None
        self._votes: deque[Callable[[], list[Any]]] = deque()
        self._accumulating = False

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_ray_launcher": None}

    # Setting up

    def setup(self, trainer: Trainer) -> None:
        module = trainer.lightning_module
        assert self._worker is not None
        if self.staleness != 0 and self.precision_plugin.precision not in ("32-true", "64-true"):
            raise UserError("Half precision needs all workers in step. Set staleness to 0, or use fp32.")
        self._copy_from_first([*module.parameters(), *module.buffers()])
        share(self._worker, [each for each in module.modules() if isinstance(each, Table)])
        if self.world_size > 1:
            evaluate_exactly(trainer)
        super().setup(trainer)

    def on_train_start(self) -> None:
        self.barrier()  # the first step sees what the module's own hooks put into its tables
        super().on_train_start()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Share the parameters that are trained. A callback may freeze or thaw some in mid-run."""
        assert self._worker is not None and self.lightning_module is not None
        trained = [each for each in self.lightning_module.parameters() if each.requires_grad]
        shared = self._gradients or self._weights
        known = shared.parameters if shared else []
        if self.world_size == 1 or not trained or list(map(id, trained)) == list(map(id, known)):
            return
        if self.staleness == 0:
            self._gradients = SharedGradients(self._worker, trained)
        else:
            self._agree()
            self._weights = SharedWeights(self._worker, trained)

    def model_to_device(self) -> None:
        assert self.model is not None
        self.model.to(self.root_device)

    @torch.no_grad()
    def _copy_from_first(self, tensors: list[Tensor]) -> None:
        if tensors and self.world_size > 1:
            for own, first in zip(tensors, self.broadcast([each.detach() for each in tensors]), strict=True):
                own.copy_(first)

    # A step

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        output = super().training_step(*args, **kwargs)
        assert self.lightning_module is not None
        if output is None and next(self.lightning_module.parameters(), None) is None:
            return torch.zeros((), requires_grad=True)  # tables have no loss, but Lightning insists on one
        return output

    @contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        self._accumulating = True
        try:
            yield
        finally:
            self._accumulating = False

    def pre_backward(self, closure_loss: Tensor) -> None:
        if self._gradients is not None and not self._accumulating:
            # As in DDP, the backward pass ends with the averaging: a precision plugin may clip at once.
            average, engine = self._gradients.average, torch.autograd.Variable._execution_engine
            closure_loss.register_hook(lambda gradient: engine.queue_callback(average))

    def optimizer_step(self, *args: Any, **kwargs: Any) -> Any:
        result = super().optimizer_step(*args, **kwargs)
        if self._weights is not None:
            self._weights.exchange()
        return result

    # Where all workers must hold the same model

    def _agree(self) -> None:
        assert self.lightning_module is not None
        if self._weights is not None and self._worker is not None:
            self._weights.agree(self._worker)
        else:
            self.barrier()
        self._copy_from_first(list(self.lightning_module.buffers()))

    def on_validation_start(self) -> None:
        self._agree()

    def on_validation_end(self) -> None:
        self.barrier()  # a callback of the first worker may have been reading the tables

    def on_train_end(self) -> None:
        self._agree()

    # Checkpoints. The first worker writes the file, and the shards the parts of large tables.

    def lightning_module_state_dict(self) -> dict[str, Any]:
        self._agree()
        if not self.is_global_zero:
            return {}
        with large_tables.left_out(self._large_tables().values()):
            return super().lightning_module_state_dict()

    def _large_tables(self) -> dict[str, large_tables.StorableTable]:
        assert self.lightning_module is not None
        return large_tables.large_tables(self.lightning_module)

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        if self.is_global_zero:
            with large_tables.parts_beside(filepath, checkpoint, self._large_tables()) as whole:
                super().save_checkpoint(whole, filepath, storage_options)

    def remove_checkpoint(self, filepath: Any) -> None:
        super().remove_checkpoint(filepath)
        if self.is_global_zero:
            storage.remove(large_tables.folder_beside(filepath))

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        if not self.is_global_zero:
            return self.broadcast(None)
        checkpoint = super().load_checkpoint(checkpoint_path, weights_only)
        large_tables.find_checkpoint_parts(checkpoint, checkpoint_path)
        assert self.lightning_module is not None
        tables = tuple(large_tables.tables_of(self.lightning_module))
        state = {
            name: value for name, value in checkpoint["state_dict"].items() if not name.startswith(tables)
        }
        self.broadcast({**checkpoint, "state_dict": state})
        return checkpoint

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        super().load_model_state_dict(checkpoint, strict and self.is_global_zero)

    # Joint calls. Outside a call of the Trainer there is only this process.

    def barrier(self, name: str | None = None) -> None:
        """Also ends the clock of every table: reads then hold all that was written before."""
        if self._worker is not None:
            self._worker.barrier()

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        if self._worker is None:
            return obj
        values = start_gather(self._worker, "broadcast", obj if self.global_rank == src else None)()
        return obj if self.global_rank == src else values[src]

    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        if sync_grads:
            raise UserError("The parameter server's all_gather carries no gradients. Use DDP for this loss.")
        parts = self._gather("all_gather", tensor)
        if any(part.shape != tensor.shape for part in parts):
            raise UserError(
                f"all_gather needs equal sizes, but the ranks have {[list(part.shape) for part in parts]}, "
                "as no row is repeated in evaluation. Use torchmetrics.CatMetric."
            )
        return torch.stack(parts)

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        name = str(getattr(reduce_op, "name", reduce_op or "sum")).lower()
        check_choice("reduction", name, ("sum", "mean", "avg", "min", "max"))
        parts = torch.stack(self._gather("reduce", tensor))
        if name in ("min", "max"):
            return parts.amin(0) if name == "min" else parts.amax(0)
        return parts.sum(0) if name == "sum" else parts.sum(0) / len(parts)

    def count_votes(self, votes: list[bool]) -> list[bool]:
        """Whether any worker said yes to each question, a few steps ago. Call it once a step.

        `reduce` would give today's votes, but by making every step a barrier.
        """
        assert self._worker is not None
        self._votes.append(start_gather(self._worker, "vote", votes))
        delay = _LONGEST_VOTE if self.staleness is None else self.staleness + 1
        if len(self._votes) <= delay:
            return [False] * len(votes)
        result = [any(question) for question in zip(*self._votes.popleft()(), strict=True)]
        if any(result):
            self._votes.clear()  # the later ones were cast before anyone could act on this
        return result

    def _gather(self, purpose: str, tensor: Tensor) -> list[Tensor]:
        tensor = tensor.detach().clone()  # a view would be pickled with all of its base
        return [tensor] if self._worker is None else start_gather(self._worker, purpose, tensor)()
