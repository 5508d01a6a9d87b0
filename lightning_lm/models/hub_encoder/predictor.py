"""Using a fine-tuned Hub encoder."""

from typing import Any, cast

import numpy as np
import safetensors.torch

from lightning_lm.io.storage import Location
from lightning_lm.models.hub_encoder.network import HubNetwork, output_layer
from lightning_lm.models.hub_encoder.pooling import POOLING_KEY
from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.models.hub_encoder.tokenizer import PROMPT_KEY, HubTokenizer, lowering_capitals
from lightning_lm.store import huggingface
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.transformer_runner import (
    TransformerRunner,
    calibrated_weights,
    write_huggingface,
)


class HubPredictor(ClassifierPredictor):
    network: HubNetwork
    runner: TransformerRunner
    settings: HubSettings

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> HubNetwork:
        return HubNetwork(HubSettings.of(arguments))

    def build_runner(self) -> TransformerRunner:
        return TransformerRunner(self.network, self.forward)

    @staticmethod
    def in_backbone(network: HubNetwork, name: str) -> bool:
        """The body's pooler, where it has one, serves only the head."""
        body = next(prefix for prefix, part in network.named_modules() if part is network.body())
        return name.startswith((f"{body}.", "pooling.")) and ".pooler." not in name

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: the top layer's state at the first token, or a sentence encoder's pooling."""
        return self.encoder.run(self.runner.features, texts, batch_size)

    def _onnx_notes(self) -> dict[str, Any]:
        return super()._onnx_notes() | {"lower_capitals": self.settings.lower_capitals}

    def export_huggingface(self, output: Location) -> None:
        """A folder for `AutoModelForSequenceClassification` and `AutoTokenizer`, once it is checked."""
        write_huggingface(self, output, self._huggingface_files)

    def _huggingface_files(self) -> huggingface.Files:
        settings, model = self.settings, self.network.model
        tokenizer = cast(HubTokenizer, self.encoder.tokenizer)
        segmented = getattr(model.config, "type_vocab_size", 0) > 1
        weights = calibrated_weights(model, output_layer(model), settings.calibration_temperature)
        config = settings.encoder_config
        config.pop(PROMPT_KEY, None)  # their tokenizer adds no prompt, and their model has no Dense module
        if self.network.pooling.dense:
            del config[POOLING_KEY]
        config |= {"architectures": [type(model).__name__], **huggingface.task_config(self.card.arguments)}
        vocabulary = lowering_capitals(settings.tokenizer) if settings.lower_capitals else settings.tokenizer
        return {
            huggingface.CONFIG: config,
            "model.safetensors": safetensors.torch.save(weights, {"format": "pt"}),
            "tokenizer.json": vocabulary,
            huggingface.TOKENIZER_CONFIG: {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "pad_token": tokenizer.backend.id_to_token(tokenizer.pad_id),
                **huggingface.tokenizer_config(settings.max_length, settings.truncation, segmented),
            },
        }
