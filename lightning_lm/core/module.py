"""What every family's LightningModule shares: its card, its optimizer and its scores."""

import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.parsing import collect_init_args

from lightning_lm.core.optimization import Schedule, build_optimizer, optimizer_class
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.signatures import check_keywords, keywords
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of
from lightning_lm.store.folder import StoredModel, check_free, write_folder
from lightning_lm.store.loader import open_model, refuse_subclass
from lightning_lm.store.runs import CARD_KEY

log = logging.getLogger(__name__)


class BaseModule(LightningModule):
    """One task on one plain network, `self.network`. Constructor arguments are recorded for the card.

    Args:
        optimizer: `name` (adam by default) and that optimizer's arguments, such as `lr`.
        schedule: `name`, `warmup`, `total_steps` and `final_ratio`.
    """

    #: The row of the family table, and the other families whose weights can start this one.
    family: ClassVar[str]
    starts_from: ClassVar[tuple[str, ...]] = ()
    #: Arguments that belong to the weights. With `init_from`, the checkpoint's values win over the recipe's.
    architecture: ClassVar[tuple[str, ...]] = ()
    #: Arguments that hold a file's bytes, and the file's name in a model folder.
    file_arguments: ClassVar[dict[str, str]] = {}
    #: What throughput is counted in; see `batch_units`.
    throughput_unit: ClassVar[str] = "samples"
    #: Whether several processes can train it.
    distributable: ClassVar[bool] = True
    #: Whether its batches come in only a few shapes on a TPU, which compiles a program for each.
    few_shapes: ClassVar[bool] = False
    #: The validation score that picks the best weights, and "min" or "max".
    monitor: tuple[str, str] = ("loss", "min")
    task_name: str = ""

    network: Any

    def __init__(
        self, optimizer: dict[str, Any] | None = None, schedule: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        with warnings.catch_warnings():  # about the objects that are taken out again below
            warnings.filterwarnings(
                "ignore", "Attribute .* (is an instance of `nn.Module`|removed from hparams)"
            )
            self.save_hyperparameters(logger=False)
        # Lightning keeps what the outermost constructor was given. What a subclass passed on is what counts.
        for given in reversed(collect_init_args(sys._getframe(), [], classes=(BaseModule,))):
            self.hparams.update({name: _made_plain(value) for name, value in given.items()})
        optimizer, schedule = self.hparams["optimizer"], self.hparams["schedule"]
        self.optimizer_settings = dict(optimizer or {})
        optimizer_class(self.optimizer_settings)
        check_keywords(Schedule, schedule or {}, "schedule.")
        self.schedule = Schedule(**(schedule or {}))
        #: The latest results of "val" and "test", and of "train" where a family has any.
        self.scores: dict[str, dict[str, Any]] = {}
        self._origin: Card | None = None
        # A checkpoint must open with the safe loader, so a user's objects are only noted by name.
        self._objects = {k: _name_of(v) for k, v in self.hparams.items() if not _is_plain(v)}
        for name in self._objects:
            del self.hparams[name]
        self._objects.pop("optimizer", None)

    def has_trainer(self) -> bool:
        try:
            return self.trainer is not None
        except RuntimeError:
            return False

    # Building

    @classmethod
    def arguments_from_data(cls, data: Any, arguments: dict[str, Any], start: Card | None) -> dict[str, Any]:
        """Fill in what only the data can tell (labels, a charset). `start` is the card of `init_from`."""
        return arguments

    @classmethod
    def for_data(cls, data: Any, init_from: Location | StoredModel | None = None, **arguments: Any) -> Self:
        """A module that fits a data module, untrained or starting from a checkpoint."""
        if init_from is None:
            return cls(**cls.arguments_from_data(data, arguments, None))
        start = init_from if isinstance(init_from, StoredModel) else open_model(init_from)
        return cls.from_stored(start, "init_from", **cls.arguments_from_data(data, arguments, start.card))

    @classmethod
    def from_pretrained(cls, checkpoint: Location, **arguments: Any) -> Self:
        """Load a path, URL, zoo name or `hf:` id, ready to train. `arguments` replace the card's."""
        return cls.from_stored(open_model(checkpoint), where=checkpoint, **arguments)

    @classmethod
    def from_stored(cls, model: StoredModel, where: object = "The checkpoint", **arguments: Any) -> Self:
        card = model.card
        if card.family != cls.family and card.family not in cls.starts_from:
            raise UserError(f"{where} is of the family {card.family}, which {cls.__name__} cannot load.")
        missing = {name: kind for name, kind in card.objects.items() if name not in arguments}
        ours = _is_ours(cls)
        refuse_subclass(replace(card, model_class=card.model_class if ours else None, objects=missing), where)
        accepted = keywords(cls)
        names = card.arguments if card.family == cls.family else cls.architecture
        stored = {k: v for k, v in card.arguments.items() if k in names and (not accepted or k in accepted)}
        module = cls._construct(stored, arguments)
        module.load_weights(model)
        module._origin = card
        return module

    @classmethod
    def _construct(cls, stored: dict[str, Any], arguments: dict[str, Any]) -> Self:
        try:
            return cls(**{**stored, **arguments})
        except TypeError as error:  # a subclass that sets an argument itself must not be given it as well
            fixed = re.search(r"multiple values for (?:keyword )?argument '(\w+)'", str(error))
            if not fixed or fixed[1] not in stored:
                raise
            return cls._construct({k: v for k, v in stored.items() if k != fixed[1]}, arguments)

    @classmethod
    def trained(cls, model: StoredModel, where: object, **arguments: Any) -> Self:
        """For scoring and predicting: `arguments` reinterpret the weights, and none may start untrained."""
        check_keywords(cls, arguments, "model.")
        plain = {name: value for name, value in arguments.items() if _is_plain(value)}
        card = replace(model.card, arguments={**model.card.arguments, **plain})
        module = cls.from_stored(StoredModel(card, model.weights), where, **arguments)
        if module._untrained:
            raise UserError(f"{where} has no {module._untrained[0]}. Train it first, with init_from={where}")
        return module

    def adapt_weights(self, model: StoredModel) -> dict[str, torch.Tensor]:
        """The stored tensors that apply here. A family drops or remaps those of a head that changed."""
        return dict(model.weights)

    def load_weights(self, model: StoredModel) -> None:
        weights, own = self.adapt_weights(model), _without_updater_state(self.state_dict())
        tables = tuple(f"{n}." for n, part in self.named_modules() if hasattr(part, "checks_own_state"))
        for name in sorted(weights.keys() & own.keys()):
            if weights[name].shape != own[name].shape and not name.startswith(tables):
                raise UserError(
                    f"The checkpoint's {name} is {list(weights[name].shape)}, and this model's is "
                    f"{list(own[name].shape)}. Leave out the model settings that change its size."
                )
        self.load_state_dict(weights, strict=False)
        if dropped := sorted(_without_updater_state(model.weights).keys() - (weights.keys() & own.keys())):
            log.warning("Not taken from the checkpoint: %s", ", ".join(dropped))
        self._untrained = sorted(own.keys() - weights.keys())
        if self._untrained:
            log.warning("Starting untrained: %s", ", ".join(self._untrained))

    # Storing

    def card(self) -> Card:
        arguments = {k: _made_plain(v) for k, v in self.hparams.items() if k not in ("optimizer", "schedule")}
        origin = self._origin or Card(self.family)
        return Card(
            family=self.family,
            arguments=arguments,
            task=self.task_name,
            model_class=None if _is_ours(type(self)) else _name_of(type(self)),
            objects=dict(self._objects),
            files={name: {"argument": argument} for argument, name in self.file_arguments.items()},
            license=origin.license,
            data_credit=origin.data_credit,
        )

    def stored(self) -> StoredModel:
        precision = self.trainer.precision_plugin if self.has_trainer() else None
        full_state = getattr(precision, "full_state_dict", torch.nn.Module.state_dict)
        weights = _without_updater_state(full_state(self))
        return StoredModel(self.card(), {name: value.detach().cpu() for name, value in weights.items()})

    def restore(self, model: StoredModel) -> None:
        """Go back to an earlier `stored()` of this very module."""
        self.load_state_dict(model.weights)

    def save_pretrained(
        self, folder: Location, *, dtype: torch.dtype | None = None, overwrite: bool = True
    ) -> None:
        """Write a model folder. `dtype=torch.float16` halves its size."""
        check_free(folder, overwrite)
        write_folder(folder, self.stored(), dtype)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CARD_KEY] = self.card().to_dict()

    def predictor(self) -> Any:
        """What `lightning_lm.load` gives, on this module's own weights. Puts the module in eval mode."""
        return family_of(self.family).part("predictor")(self.eval().network, self.card(), self)

    # Training

    def parameter_groups(self) -> Iterable[Any]:
        """Parameters, or groups of them. A group's `lr_scale` multiplies the rate."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.parameter_groups(), self.optimizer_settings)
        factor: Callable[[int], float] = self.schedule.factor(self.trainer.estimated_stepping_batches)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def batch_units(self, batch: Any) -> int:
        """How many of `throughput_unit` a batch holds; by default, the rows of its first tensor."""
        values = batch.values() if isinstance(batch, dict) else batch
        return next((len(value) for value in values if torch.is_tensor(value) and value.ndim), 0)

    def memory_remedies(self, training: bool) -> list[str]:
        """Its own ways out of a lack of memory, each to follow an "Or"."""
        return []

    # Scoring

    def evaluation_step(self, batch: Any) -> None:
        """Add one validation or test batch to the metrics."""
        raise NotImplementedError

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        """Compute the metrics over all processes, and reset them. Values are plain data."""
        raise NotImplementedError

    def pictures(self) -> dict[str, Any]:
        """Matplotlib figures for the run folder, by file name."""
        return {}

    def sample(self) -> str | None:
        """Something to show when training ends."""
        return None

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        if batch is not None:  # a process with no rows of its own still takes one step
            self.evaluation_step(batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        if batch is not None:
            self.evaluation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def _report(self, stage: str) -> None:
        self.scores[stage] = self.evaluation_results(stage)
        for name, value in self.scores[stage].items():
            if isinstance(value, float):
                self.log(f"{stage}_{name}", value, prog_bar=name == self.monitor[0])


def _without_updater_state(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A parameter-server table keeps its optimizer's state beside its values."""
    return {name: value for name, value in state.items() if ".updater_state_" not in name}


def _is_ours(kind: type) -> bool:
    if kind.__module__.startswith("lightning_lm."):
        return True
    return kind is family_of(kind.family).part("module")  # type: ignore[attr-defined]


def _name_of(value: Any) -> str:
    value = getattr(value, "func", value)
    kind = value if hasattr(value, "__qualname__") else type(value)
    return f"{kind.__module__}.{kind.__qualname__}"


def _made_plain(value: Any) -> Any:
    """NumPy values and config containers, as Python's own."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_made_plain(key): _made_plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_made_plain(item) for item in value]
    return value


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(_is_plain(item) for pair in value.items() for item in pair)
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str, bytes)
