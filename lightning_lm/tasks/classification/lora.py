"""Training a LoRA adapter in place of a classifier's backbone, and storing only what was trained."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.construction import own_methods
from lightning_lm.core.weights import eval_view, set_weights
from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.io.storage import Location
from lightning_lm.store.adapters import DOWN, UP, plain_name, reference
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import from_checkpoint
from lightning_lm.store.runs import CARD_KEY
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.classification.settings import TransformerSettings

#: LoRA's alpha, as a multiple of its rank.
SCALE = 2
#: Where a checkpoint has weights. The second is Lightning's `WeightAveraging`'s.
_WEIGHTS = {"state_dict", "current_model_state"}


class LoraModule(ClassificationModule):
    """With `lora`, peft wraps each linear layer of the backbone. Without it, this class changes nothing."""

    settings: TransformerSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        #: The card's `adapter`, where the base was read, and the names of the tensors that it supplies.
        self._adapter: dict[str, Any] = {}
        self._base_source = ""
        self._from_base: set[str] = set()

    def add_adapter(self, body: Sequence[nn.Module]) -> None:
        """Call it after `use_network`, with the parts of the backbone that the logits depend on."""
        if not (rank := self.settings.lora_rank):
            return
        peft, inside = import_extra("peft", "hf"), {layer for part in body for layer in part.modules()}
        layers = [k for k, v in self.network.named_modules() if v in inside and isinstance(v, nn.Linear)]
        if not layers:
            raise UserError("This encoder has no nn.Linear layers to adapt. Leave out model.lora.rank.")
        head = [value for name, value in self.named_parameters() if not name.startswith(self._backbone)]
        config = peft.LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=layers)
        peft.inject_adapter_in_model(config, self.network)
        for parameter in head:
            parameter.requires_grad_(True)

    # Building

    @classmethod
    def from_stored(cls, model: StoredModel, where: object = "The checkpoint", **arguments: Any) -> Self:
        """A model with a `card.adapter` is a checkpoint that goes on. Any other becomes the base."""
        module = super().from_stored(model, where, **arguments)
        rank = module.settings.lora_rank
        if model.card.adapter:
            module._use_base(model.card.adapter, model)
        elif rank and model.source:
            files = [k for k in cls.Settings.files() if module.hparams[k] == model.card.arguments.get(k)]
            module._use_base(reference(model, files) | {"rank": rank, "alpha": SCALE * rank}, model)
            module._base_source = model.source
        return module

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        weights = super().adapt_weights(model)
        if not self.settings.lora_rank:
            return weights
        own = self.state_dict()
        names = {plain_name(name): name for name in own}
        fresh = {name: value for name, value in own.items() if name.endswith((DOWN, UP))}  # UP is zero
        return fresh | {names.get(name, name): value for name, value in weights.items()}

    def _use_base(self, adapter: dict[str, Any], model: StoredModel) -> None:
        given = {name for name in model.weights.keys() - model.own_names if name.startswith(self._backbone)}
        self._adapter, self._from_base = adapter, given
        self._note_unfrozen()

    def _note_unfrozen(self) -> None:
        """A tensor that a user has unfrozen is no longer the base's, even if it is frozen again."""
        parameters = self.named_parameters(remove_duplicate=False)
        self._from_base &= {plain_name(name) for name, value in parameters if not value.requires_grad}

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _Unfrozen(self)]

    # Storing

    def _trained(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        self._note_unfrozen()
        return {name: value for name, value in weights.items() if plain_name(name) not in self._from_base}

    def stored(self) -> StoredModel:
        if not self._adapter:  # with no base to name, any adapter is merged
            return ClassificationModule.stored(self._merged() if self.settings.lora_rank else self)
        model, taken = super().stored(), self._adapter.get("arguments", ())
        arguments = {name: value for name, value in model.card.arguments.items() if name not in taken}
        card = replace(model.card, arguments=arguments, adapter=self._adapter)
        return StoredModel(card, self._trained(model.weights))

    def restore(self, model: StoredModel) -> None:
        set_weights(self, model.weights, strict=not self._adapter)
        self.update_settings(**self.Settings.fitted(model.card.arguments))

    def save_pretrained(
        self, folder: Location, *, dtype: torch.dtype | None = None, overwrite: bool = True
    ) -> None:
        """Write a model folder. With `lora`, it holds the adapter and the head, and names their base."""
        if self._base_source and storage.is_within(storage.join(self._base_source, "model"), folder):
            raise UserError(f"{folder} holds the base of this adapter. Choose another folder.")
        super().save_pretrained(folder, dtype=dtype, overwrite=overwrite)

    def checkpoint_state(self) -> dict[str, Any]:
        state = super().checkpoint_state()
        return state | {CARD_KEY: state[CARD_KEY] | {"adapter": self._adapter}} if self._adapter else state

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self._adapter and not own_methods(self, "on_load_checkpoint"):  # which may not put the base back
            for key in checkpoint.keys() & _WEIGHTS:
                checkpoint[key] = self._trained(checkpoint[key])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if not (adapter := checkpoint.get(CARD_KEY, {}).get("adapter")):
            return
        if not self.settings.lora_rank:
            raise UserError(f"The checkpoint is an adapter's, and needs model.lora.rank={adapter['rank']}.")
        state: dict[str, Any] = self.state_dict()
        if adapter != self._adapter:
            self._use_base(adapter, model := from_checkpoint(checkpoint, ""))
            state = {name: model.weights.get(plain_name(name)) for name in state}
        self._from_base -= set(map(plain_name, checkpoint["state_dict"]))
        frozen = {name: value for name, value in state.items() if plain_name(name) in self._from_base}
        for key in checkpoint.keys() & _WEIGHTS:
            checkpoint[key] = frozen | checkpoint[key]

    # Predicting

    def _merged(self) -> Self:
        """A view in which each of peft's layers is a plain one, with the adapter as it is now."""
        view, wrapper = eval_view(self), import_extra("peft", "hf").tuners.lora.LoraLayer
        for name, part in list(view.named_modules()):
            if isinstance(part, wrapper):
                layer = part.base_layer
                weight = nn.Parameter(layer.weight + part.get_delta_weight("default"), requires_grad=False)
                layer._parameters = layer._parameters | {"weight": weight}
                view.set_submodule(name, layer)
        view.settings = self.settings.replace(lora=None)
        return view

    def predictor(self) -> Any:
        return ClassificationModule.predictor(self._merged() if self.settings.lora_rank else self)


class _Unfrozen(ModuleCallback[LoraModule]):
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module._note_unfrozen()
