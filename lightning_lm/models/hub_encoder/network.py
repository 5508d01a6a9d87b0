"""A sequence classifier of the transformers library, built from its config alone."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_lm.errors import UserError, import_extra
from lightning_lm.models.hub_encoder.pooling import POOLING_KEY, Pooling
from lightning_lm.models.hub_encoder.settings import HubSettings

_ATTENTION_DROPOUT = ("attention_probs_dropout_prob", "attention_dropout", "attn_pdrop")


def _inert(settings: Any) -> Any:
    """Without the keys through which a config names code: its own classes, Hub kernels, a quantizer."""
    if not isinstance(settings, dict):
        return settings
    named = ("auto_map", "custom_pipelines", "quantization_config", "transformers_weights")
    return {
        key: _inert(value)
        for key, value in settings.items()
        if key not in named and not key.startswith("_") and "_implementation" not in key
    }


def build_config(settings: dict[str, Any]) -> Any:
    """The config object of an architecture that the installed transformers itself can classify with."""
    transformers, kind = import_extra("transformers", "hf"), settings.get("model_type")
    known = kind in transformers.CONFIG_MAPPING
    if (
        not known
        or transformers.CONFIG_MAPPING[kind] not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    ):
        raise UserError(
            f"transformers {transformers.__version__} has no text classifier of the type '{kind}', and a "
            "model's own code is never run. Choose another encoder, or upgrade transformers."
        )
    return transformers.CONFIG_MAPPING[kind].from_dict(_inert(settings))


def position_limit(model: Any) -> int | None:
    """The most tokens that a model's position table covers."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if isinstance(table, nn.Embedding):  # RoBERTa and its kin count from past the padding id
        return table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)
    return getattr(model.config, "max_position_embeddings", None)


def output_layer(model: Any) -> str:
    """The name of the head's last linear layer, which has one row a label. The head may be declared first."""
    layers = [name for name, part in model.named_modules() if isinstance(part, nn.Linear)]
    return [name for name in layers if not name.startswith(f"{model.base_model_prefix}.")][-1]


class HubNetwork(nn.Module):
    def __init__(self, settings: HubSettings) -> None:
        super().__init__()
        self.pooling = Pooling(**settings.encoder_config.get(POOLING_KEY, {}))
        config = build_config(settings.encoder_config)
        config.num_labels = len(settings.classes.names)
        if settings.attention_dropout is not None:
            if not (keys := [key for key in _ATTENTION_DROPOUT if hasattr(config, key)]):
                raise UserError(f"{config.model_type} models have no attention_dropout.")
            config.update(dict.fromkeys(keys, settings.attention_dropout))
        classifier = import_extra("transformers", "hf").AutoModelForSequenceClassification
        self.model = classifier.from_config(config, trust_remote_code=False, dtype=torch.float32)
        if (limit := position_limit(self.model)) and settings.max_length > limit:
            raise UserError(f"This encoder reads at most {limit} tokens. Set model.max_length={limit}.")
        if settings.activation_checkpointing:
            if not self.model.supports_gradient_checkpointing:
                raise UserError(f"{config.model_type} models have no activation_checkpointing.")
            self.model.activation_checkpointing_enable({"use_reentrant": False})

    def _arguments(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        arguments = {"input_ids": batch["ids"], "attention_mask": batch["mask"].long()}
        segmented = getattr(self.model.config, "type_vocab_size", 0) > 1
        return {**arguments, "token_type_ids": batch["segments"]} if segmented else arguments

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Logits [B, outputs]."""
        return self.model(**self._arguments(batch), return_dict=True).logits

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        """The top layer's state at the first token [B, width], or a sentence encoder's own pooling."""
        states = self.body()(**self._arguments(batch), return_dict=True).last_hidden_state
        return self.pooling(states, batch["mask"])

    def body(self) -> Any:
        """T5's decoder cannot run on the text alone, so its features are its encoder's."""
        body = self.model.base_model
        return body.encoder if "t5" in self.model.config.model_type else body

    def stages(self) -> list[nn.Module]:
        """The embeddings, then each layer. ALBERT's layers share their weights, so it has only the first."""
        body, count = self.body(), getattr(self.model.config, "num_hidden_layers", None)
        stacks = [part for part in body.modules() if isinstance(part, nn.ModuleList) and len(part) == count]
        return [
            body.embeddings if hasattr(body, "embeddings") else body.get_input_embeddings(),
            *(stacks[0] if stacks else ()),
        ]
