"""Random numbers and batches that depend only on their place in the run, so that no such state is stored."""

import importlib
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.lightning_internals.resumption import (
    Resumption,
    batches_fetched,
    end_workers,
    sampler_generators,
    unfinished_work,
)

# The second number of a place keeps the seeds of these apart. A training step has 0.
_LOADING, _EPOCH_START, _VALIDATION, _EPOCH_END = 1, 2, 3, 4


def _mixed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@runtime_checkable
class Stateful(Protocol):
    """How a loader tells Lightning that it keeps its own place."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class ExactResume(Callback):
    """Makes `fit(ckpt_path=...)` go on bit for bit as if it had never stopped, also in mid-epoch.

    It seeds Python's, NumPy's and torch's generators before every step. A loader that does not keep its own
    place is read again from the start of the epoch, and the batches that are done are passed over.

    Args:
        seed: By default torch's, as `seed_everything` left it. A checkpoint's own takes its place.
    """

    def __init__(self, seed: int | None = None) -> None:
        if seed is not None:
            check_at_least(0, seed=seed)
        self.seed = seed
        self._replayed: list[bool] = []  # for each training loader that is being set up
        self._set_up_in = 0  # the epoch
        self._first_seeds: dict[torch.Generator, int] = {}  # of the samplers' own generators
        self._validated = False

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if self.seed is None:
            self.seed = trainer.strategy.broadcast(torch.initial_seed())
        self._replayed = []
        lightning_internals.wrap_loaders(trainer, partial(self._seeded, trainer))

    def _seeded(self, trainer: Trainer, loader: object) -> object:
        if not trainer.training or isinstance(loader, SeededLoader):
            return loader
        if self._set_up_in != trainer.current_epoch:
            self._replayed, self._set_up_in = [], trainer.current_epoch
        self._replayed.append(not isinstance(loader, Stateful))
        if isinstance(loader, Stateful):
            return loader
        own = {
            each: self._first_seeds.setdefault(each, each.initial_seed())
            for each in sampler_generators(loader)
        }
        return SeededLoader(loader, trainer, partial(self._seed_host, trainer), len(self._replayed) - 1, own)

    def _seed_host(self, trainer: Trainer, *place: int) -> int:
        assert self.seed is not None
        seed = _mixed(self.seed, trainer.global_rank, trainer.current_epoch, *place)
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would queue work for absent devices
        return seed

    def _seed_all(self, trainer: Trainer, *place: int) -> None:
        seed, device = self._seed_host(trainer, *place), trainer.lightning_module.device
        if device.type == "xla":
            importlib.import_module("torch_xla").manual_seed(seed)
        elif device.type != "cpu":
            torch.manual_seed(seed)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._seed_all(trainer, 0, _EPOCH_START)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        self._replayed = []
        self._seed_all(trainer, index)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._validated = False
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._seed_all(trainer, trainer.global_step, _VALIDATION)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validated = True

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._seed_all(trainer, 0, _EPOCH_END)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["accumulation"] = trainer.accumulate_grad_batches
        unfinished = unfinished_work(trainer, self._validated)
        metrics = trainer.callback_metrics if unfinished else {}  # which that work may monitor
        checkpoint["exact_resume"] = {"seed": self.seed, "unfinished": unfinished, "metrics": dict(metrics)}

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        state = checkpoint.get("exact_resume", {})
        self.seed = state.get("seed", self.seed)
        accumulation = checkpoint.get("accumulation")
        Resumption(
            trainer, accumulation, state.get("unfinished"), state.get("metrics", {}), self._must_replay
        ).install()

    def _must_replay(self) -> bool:
        if len(set(self._replayed)) > 1:
            raise UserError(
                "Some training loaders have a state_dict and some have none, so they cannot resume together "
                "in the middle of an epoch. Use loaders of one kind, or a checkpoint from an epoch's end."
            )
        return any(self._replayed)


class SeededLoader:
    """A loader whose order and random augmentations are the same whenever an epoch is read."""

    def __init__(
        self,
        loader: Any,
        trainer: Trainer,
        seed: Callable[..., int],
        number: int,
        generators: dict[torch.Generator, int],
    ) -> None:
        self._loader, self._trainer, self._seed, self._generators = loader, trainer, seed, generators
        self._kind = (_LOADING, number) if number else (_LOADING,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        start = batches_fetched(self._trainer)  # the shorter of two loaders starts again
        seed = self._seed(start, *self._kind)
        for own, first_seed in self._generators.items():  # Ranks that the user seeded alike stay alike.
            own.manual_seed(_mixed(first_seed, self._trainer.current_epoch, start))
        if isinstance(generator := getattr(self._loader, "generator", None), torch.Generator):
            generator.manual_seed(seed)
        end_workers(self._loader)  # persistent ones would keep their generators
        for index, batch in enumerate(self._loader, start + 1):
            yield batch
            self._seed(index, *self._kind)  # for a data set that draws as it loads

    # These two tell Lightning that the loader resumes.

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
