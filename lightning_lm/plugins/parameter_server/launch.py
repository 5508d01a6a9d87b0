"""Running a Trainer's call on every worker. The caller's process is the first; the others get a copy."""

import io
import os
import pickle
from collections.abc import Callable
from typing import Any

import torch
from lightning.fabric.utilities.seed import reset_seed
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities import CombinedLoader

from lightning_lm.paramserver.server import ParameterServer
from lightning_lm.paramserver.table import Table, blank_copy
from lightning_lm.paramserver.worker import Worker
from lightning_lm.store.families import FAMILIES

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")
_kept_data: list[LightningDataModule] = []  # in a worker's process, the data module of its last call


class Launcher:
    """The workers stay from one call to the next, as from `fit` to `test`, until `close`."""

    is_interactive_compatible = True

    def __init__(self, server: ParameterServer, workers_here: int) -> None:
        self._server, self._workers_here = server, workers_here
        self._last_data: list[Any] = []

    def launch(self, function: Callable[..., Any], *args: Any, trainer: Trainer, **kwargs: Any) -> Any:
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(
                max(1, min(torch.get_num_threads(), (os.cpu_count() or 1) // self._workers_here))
            )
        data = next(
            (each for each in (*args, *kwargs.values()) if isinstance(each, LightningDataModule)), None
        )
        now, before, self._last_data = _identity(data), self._last_data, []
        unchanged = len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True))
        call = _Call(trainer, function, args, kwargs, data, unchanged)
        result = self._server.run(_run, call, keep_tables=trainer.default_root_dir)[0]
        self._last_data = _identity(data)
        return result

    def kill(self, signal_number: int) -> None:
        """Lightning passes SIGTERM on with this. The workers end when the first one does."""

    def close(self) -> None:
        self._last_data = []
        self._server.close()


def _identity(data: LightningDataModule | None) -> list[Any]:
    return [data, *vars(data).values()] if data is not None else []


class _Call:
    """A copy of it has empty tables and no data loaders.

    A data module that is `unchanged` since the last call is not sent again. Each worker has its own,
    set up for its own machine.
    """

    def __init__(
        self, trainer: Trainer, function: Any, args: Any, kwargs: Any, data: Any, unchanged: bool
    ) -> None:
        self.trainer, self.function, self.args, self.kwargs = trainer, function, args, kwargs
        self.data, self.unchanged = data, unchanged
        self.threads, self.families = torch.get_num_threads(), FAMILIES
        self.seeds = {name: os.environ.get(name) for name in _SEED_VARIABLES}

    def __reduce__(self) -> tuple[Any, ...]:
        from ray import cloudpickle

        kept = self.data if self.unchanged else None
        given = {id(each) for each in (*self.args, *self.kwargs.values())}

        class Pickler(cloudpickle.CloudPickler):
            def reducer_override(self, item: Any) -> Any:
                if isinstance(item, Table):
                    return pickle.loads, (cloudpickle.dumps(blank_copy(item)),)
                if item is kept is not None:
                    return _kept, ()
                if isinstance(item, CombinedLoader) and id(item) not in given:
                    return type(None), ()
                return super().reducer_override(item)

        Pickler(buffer := io.BytesIO()).dump(vars(self))
        return _received, (buffer.getvalue(),)


def _kept() -> LightningDataModule:
    return _kept_data[0]


def _received(content: bytes) -> _Call:
    call = object.__new__(_Call)
    vars(call).update(pickle.loads(content))
    _kept_data[:] = [call.data]
    torch.set_num_threads(call.threads)
    FAMILIES.update(call.families)  # a user may have registered one
    for name, value in call.seeds.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    return call


def _run(worker: Worker, call: _Call) -> Any:
    reset_seed()
    with call.trainer.strategy.working_as(worker, call.trainer):  # type: ignore[attr-defined]
        result = call.function(*call.args, **call.kwargs)
    return result if worker.rank == 0 else None
