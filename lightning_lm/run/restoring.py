"""Trained state goes back after `setup`, as Lightning does with a checkpoint: that hook may build layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_lm.core.data import BaseData
from lightning_lm.core.weights import set_weights, weights_of
from lightning_lm.errors import UserError
from lightning_lm.run.settings import EvaluationSettings
from lightning_lm.store.card import Card
from lightning_lm.store.pickles import read_pickle
from lightning_lm.store.runs import Run

Load = Callable[[LightningModule], None]


class Restore(Callback):
    """Calls `load` once `setup` and `configure_model` have run, and gives the data module its state."""

    def __init__(self, load: Load | None, data_state: dict[str, Any] | None = None) -> None:
        self.load, self.data_state = load, data_state

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if self.data_state is not None:
            trainer.datamodule.load_state_dict(self.data_state)  # type: ignore[attr-defined]
        if self.load is not None:  # No hook of a callback comes before the strategy casts the weights.
            vars(trainer.strategy)["setup"] = partial(_load_and_set_up, self.load)


def _load_and_set_up(load: Load, trainer: Trainer) -> None:
    del trainer.strategy.setup
    load(trainer.lightning_module)
    trainer.strategy.setup(trainer)


def present_weights(module: LightningModule) -> Load | None:
    """What takes a module back to its weights of now, if it has a `setup` that could change them."""
    if not is_overridden("setup", module):
        return None
    weights = {name: tensor.clone() for name, tensor in weights_of(module).items()}
    return partial(set_weights, weights=weights, strict=False)


def data_state(
    data: LightningDataModule | None, settings: EvaluationSettings, card: Card
) -> dict[str, Any] | None:
    """What a user's data module saved in training. It may be private, so only checkpoints hold it."""
    if isinstance(data, BaseData) or not is_overridden("load_state_dict", data):
        return None
    kind, paths = type(data), [settings.checkpoint]
    if not settings.checkpoint.endswith(".ckpt"):
        paths = run.checkpoints() if (run := Run.around(settings.checkpoint)) else []
    if paths:
        return read_pickle(paths[-1], settings.trust_code).get(kind.__qualname__)
    if any(entry.get("data") == kind.__name__ for entry in card.scores):
        raise UserError(
            f"{kind.__name__} keeps a state from training, which only the run's checkpoints hold. Give the "
            "run or one of them as checkpoint=, or a data module of another class that needs no such state."
        )
    return None
