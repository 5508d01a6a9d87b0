"""What every family's LightningModule shares: its card, its optimizer and its scores."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities import AttributeDict
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lightning_lm.core.arguments import import_name, is_plain, loggable, made_plain
from lightning_lm.core.callbacks import CheckpointState, ModuleCallback, Scoring
from lightning_lm.core.construction import (
    arguments_of_call,
    call_arguments,
    repeatable,
    replaced_settings,
    show_settings,
    stored_arguments,
    takes_settings,
)
from lightning_lm.core.data import BaseData
from lightning_lm.core.optimization import build_optimizer, optimizer_class, parse_schedule, scheduler_config
from lightning_lm.core.prediction import Prediction, as_predictions
from lightning_lm.core.settings import TRAINING, ModelSettings
from lightning_lm.core.sizes import size_guard
from lightning_lm.core.weights import eval_view, set_weights, start_from, stored_model
from lightning_lm.errors import UserError
from lightning_lm.io.outputs import check_output
from lightning_lm.io.storage import Location
from lightning_lm.store.base_model import open_base
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of, how_to_train
from lightning_lm.store.folder import StoredModel, check_model_folder, write_folder
from lightning_lm.store.loader import refuse_subclass
from lightning_lm.store.runs import CARD_KEY
from lightning_lm.store.upgrade import upgrade_card

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class BaseModule(LightningModule):
    """One task on one plain network, `self.network`. Any of Lightning's hooks can be overridden.

    A family declares its arguments in `Settings`, and reads them from `self.settings`. Those and a subclass's
    own are also in `hparams` and in the card. `settings=` gives many at once; named arguments win over it.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    #: The row of the family table, and the other families whose weights can start this one.
    family: ClassVar[str]
    starts_from: ClassVar[tuple[str, ...]] = ()
    #: The validation score that picks the best weights, and "min" or "max".
    monitor: tuple[str, str] = ("loss", "min")
    task_name: str = ""

    network: nn.Module
    settings: ModelSettings
    #: The arguments of the outermost constructor.
    _given: dict[str, Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "pictures" in vars(cls):
            raise UserError(f"Rename {cls.__name__}.pictures to figures.")
        if {"Settings", "__init__"} <= vars(cls).keys() and cls.__module__.startswith("lightning_lm."):
            show_settings(cls, cls.Settings)

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        module = super().__new__(cls)
        module._given = arguments_of_call(cls, positional, named)
        return module

    def __init__(self, *leading: Any, settings: Mapping[str, Any] | None = None, **arguments: Any) -> None:
        super().__init__()
        if len(leading) > len(self.Settings.positional):
            raise UserError(f"{type(self).__name__} takes only {self.Settings.positional} by position.")
        arguments = dict(**dict(zip(self.Settings.positional, leading, strict=False)), **arguments)
        settings = dict(settings or {})
        self.settings = self.Settings(**settings | arguments)
        #: The names in `settings=` that a subclass has set otherwise.
        self.replaced_settings = replaced_settings(type(self), settings, arguments)
        self._objects: dict[str, Any] = {}
        self._record(self._given)
        self.save_hyperparameters({})
        self.optimizer_settings = self.settings.optimizer or {}
        optimizer_class(self.optimizer_settings)
        self.schedule = parse_schedule(self.settings.schedule or {})
        if "learning_rate" not in self.hparams:  # `Tuner.lr_find` would prefer this name to a subclass's
            self.lr = self.optimizer_settings.get("lr")
        #: The latest results of "val" and "test", and of "train" where a family has any.
        self.scores: dict[str, dict[str, Any]] = {}
        #: The tensors that the starting model did not supply.
        self.untrained: list[str] = []
        self._origin = Card("")
        self._batch_predictor: Any = None

    # Arguments

    def update_settings(self, **values: Any) -> None:
        """For what a constructor works out, or training fits."""
        self.settings = self.settings.replace(**values)
        self._record(dict(self.settings))

    def _record(self, arguments: Mapping[str, Any]) -> None:
        """A checkpoint must open with the safe loader, so a user's objects are kept out of `hparams`."""
        for name, value in made_plain(arguments).items():
            if is_plain(value):
                self.hparams[name] = value
                self._objects.pop(name, None)
            else:
                self.hparams.pop(name, None)
                self._objects[name] = loggable(value)

    def save_hyperparameters(self, *args: Any, **options: Any) -> None:
        """A subclass may call this. The settings stand, and its objects are taken out again."""
        recorded = dict(self.hparams)
        with warnings.catch_warnings(action="ignore"):  # about those objects
            super().save_hyperparameters(*args, **options)
        self.hparams.pop("settings", None)
        self._record({**self.hparams, **recorded, **dict(self.settings)})

    @property
    def hparams_initial(self) -> AttributeDict:
        """What loggers get."""
        arguments = {**self.hparams, **self._objects}
        return AttributeDict({k: loggable(v) for k, v in arguments.items() if not k.startswith("_")})

    # The Trainer

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        """Bring in `required_callbacks`, which an override of `configure_callbacks` would lose."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is None or trainer.lightning_module is not self:
            return
        others = [each for each in trainer.callbacks if not isinstance(each, ModuleCallback)]  # type: ignore[attr-defined]
        trainer.callbacks = [*self.required_callbacks(), *others]  # type: ignore[attr-defined]
        self._hand_collator_to(trainer.datamodule)  # type: ignore[attr-defined]

    def has_trainer(self) -> bool:
        try:
            return isinstance(self.trainer, Trainer)  # under Fabric it is a stand-in
        except RuntimeError:
            return False

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [Scoring(self), CheckpointState(self)]

    def collator(self) -> Any:
        """What turns a list of examples into one batch: the `collate_fn` for a DataLoader of your own."""
        return None

    def _hand_collator_to(self, data: LightningDataModule | None) -> None:
        if isinstance(data, BaseData) and (collator := self.collator()) is not None:
            data.attach(collator)

    # Building

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        """Fill in what only the data can tell (labels, a charset). `start` is the card of `init_from`."""
        return arguments

    @classmethod
    def for_data(
        cls,
        data: LightningDataModule | None,
        init_from: Location | StoredModel | None = None,
        **arguments: Any,
    ) -> Self:
        """A module that fits a data module, untrained or starting from a checkpoint."""
        if init_from is None:
            arguments = cls.arguments_from_data(data, arguments, None)
            with size_guard(cls):
                module = cls(**call_arguments(cls, cls.Settings, arguments, {}))
        else:
            start = init_from if isinstance(init_from, StoredModel) else open_base(init_from)
            arguments = cls.arguments_from_data(data, arguments, start.card)
            module = cls.from_stored(start, "init_from", **arguments)
        module._hand_collator_to(data)
        return module

    @classmethod
    def from_pretrained(cls, checkpoint: Location, **arguments: Any) -> Self:
        """Load a path, URL, zoo name or `hf:` id, ready to train. `arguments` replace the card's."""
        return cls.from_stored(open_base(checkpoint), where=checkpoint, **arguments)

    @classmethod
    def from_stored(cls, model: StoredModel, where: object = "The checkpoint", **arguments: Any) -> Self:
        card = model.card
        if card.family != cls.family and card.family not in cls.starts_from:
            raise UserError(
                f"{where} is of the family {card.family}, which {cls.__name__} cannot load. "
                + how_to_train(card.family)
            )
        missing = {name: kind for name, kind in card.objects.items() if name not in arguments}
        subclass = None if is_users(cls) else card.model_class
        refuse_subclass(replace(card, model_class=subclass, objects=missing), where)
        with size_guard(cls, model.weights):
            module = cls(**stored_arguments(cls, cls.Settings, card, card.family == cls.family, arguments))
        weights, new = module.adapt_weights(model), module.new_weights(card)
        module.untrained = start_from(module, weights, set(model.weights), new)
        module._origin = card
        if card.model_class and not takes_settings(cls):
            module.update_settings(**cls.Settings.fitted(card.arguments | arguments))
        return module

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """The stored tensors that apply here. A family drops or remaps those of a head that changed."""
        return dict(model.weights)

    def new_weights(self, start: Card) -> tuple[str, ...]:
        """How the names begin of the network's tensors that a starting model may lack, such as a head's."""
        return ()

    # Storing

    def card(self) -> Card:
        names = {*self._given, *self.Settings.model_fields} - {*self.Settings.marked(TRAINING)}
        return Card(
            family=self.family,
            arguments=made_plain({k: v for k, v in self.hparams.items() if k in names}),
            task=self.task_name,
            model_class=import_name(type(self)) if is_users(type(self)) else None,
            model_arguments=repeatable(self._given, self.Settings) if is_users(type(self)) else {},
            objects={k: str(v) for k, v in self._objects.items() if k in names},
            files={name: {"argument": argument} for argument, name in self.Settings.files().items()},
            license=self._origin.license,
            data_credit=self._origin.data_credit,
            base=self._origin.base,
        )

    def stored(self) -> StoredModel:
        return stored_model(self, self.card())

    def restore(self, model: StoredModel) -> None:
        """Go back to an earlier `stored()` of this very module."""
        set_weights(self, model.weights)
        self.update_settings(**self.Settings.fitted(model.card.arguments))

    def save_pretrained(
        self, folder: Location, *, dtype: torch.dtype | None = None, overwrite: bool = True
    ) -> None:
        """Write a model folder. `dtype=torch.float16` halves its size."""
        check_model_folder(folder)
        check_output(folder, overwrite)
        write_folder(folder, self.stored(), dtype)

    def checkpoint_state(self) -> dict[str, Any]:
        """What a checkpoint needs beside the weights. All processes call it."""
        card = self.card()
        if not card.model_class:
            return {CARD_KEY: card.to_dict()}
        # `load_from_checkpoint` calls the class with these.
        values = {k: v for k, v in self.hparams.items() if k in {*self._given, *self.Settings.model_fields}}
        arguments = call_arguments(type(self), self.Settings, values, card.model_arguments)
        return {CARD_KEY: card.to_dict(), self.CHECKPOINT_HYPER_PARAMS_KEY: arguments}

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        """Take up what `checkpoint_state` gave. It may be called twice."""

    # Lightning calls no callback for a weights-only checkpoint, or in `load_from_checkpoint`.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if CARD_KEY not in checkpoint:
            checkpoint.update(self.checkpoint_state())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if CARD_KEY in checkpoint:
            self._origin = upgrade_card(Card.from_dict(checkpoint[CARD_KEY], "The checkpoint"))
            if not takes_settings(type(self)):
                self.update_settings(**self.Settings.fitted(self._origin.arguments))
        self.load_checkpoint_state(checkpoint)

    # Training

    def parameter_groups(self) -> Iterable[Any]:
        """Parameters, or groups of them. A group's `lr_scale` multiplies the rate."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = dict(self.optimizer_settings)
        if isinstance(vars(self).get("lr"), float):
            settings["lr"] = self.lr
        optimizer = build_optimizer(self.parameter_groups(), settings)
        scheduler = scheduler_config(self.schedule, optimizer, self.trainer, self.monitor)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    # Scoring

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch is not None:  # under Lightning's own DDP, a process with no rows still takes one step
            self.evaluation_step(batch)

    test_step = validation_step

    def evaluation_step(self, batch: Any) -> None:
        """Add one validation or test batch to the metrics."""
        step = "test_step" if self.trainer.testing else "validation_step"
        raise UserError(f"{type(self).__name__} cannot score a batch. Give it a {step}.")

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        """The metrics over all processes, as plain data. It is empty if no batch was added to them."""
        return {}

    def figures(self) -> dict[str, "Figure"]:
        """Matplotlib figures for the run folder, by file name."""
        return {}

    # Predicting

    def predictor(self) -> Any:
        """What `lightning_lm.load` gives, on this module's own weights. The module's mode is left alone."""
        view = eval_view(self)
        return family_of(self.family).part("predictor")(view.network, self.card(), view)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> list[Prediction]:
        """A `Prediction` for each row of a batch of raw inputs."""
        if batch_idx == 0 or self._batch_predictor is None:
            self._batch_predictor = None  # or the new one would keep the old one alive
            self._batch_predictor = self.predictor()
        return as_predictions(self._batch_predictor.predict(batch))


def is_users(kind: type[BaseModule]) -> bool:
    """Whether this is a user's class, and not the one that its family is registered with."""
    ours = kind.__module__.startswith("lightning_lm.")
    return not ours and kind is not family_of(kind.family).part("module")


show_settings(BaseModule, ModelSettings)
