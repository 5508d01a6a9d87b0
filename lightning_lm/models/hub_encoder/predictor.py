"""Using a fine-tuned Hub encoder."""

import json
from typing import Any

import safetensors.torch

from lightning_lm.models.hub_encoder.exported import ExportedHubEncoder
from lightning_lm.models.hub_encoder.network import HubNetwork, output_layer
from lightning_lm.models.hub_encoder.pooling import POOLING_KEY
from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.models.hub_encoder.tokenizer import PROMPT_KEY, HubTokenizer
from lightning_lm.store import huggingface
from lightning_lm.tasks.classification.sequence_predictor import TransformerPredictor


class HubPredictor(TransformerPredictor):
    network: HubNetwork
    exported_class = ExportedHubEncoder

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> HubNetwork:
        return HubNetwork(HubSettings.of(arguments))

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> HubTokenizer:
        return HubTokenizer(HubSettings.of(arguments))

    def huggingface_files(self) -> huggingface.Files:
        arguments, model = self.card.arguments, self.network.model
        tokenizer = self.build_tokenizer(arguments)
        segmented = getattr(model.config, "type_vocab_size", 0) > 1
        weights = self.calibrated_weights(model, output_layer(model))
        config = json.loads(arguments["config"])
        config.pop(PROMPT_KEY, None)  # their tokenizer adds no prompt, and their model has no Dense module
        if self.network.pooling.dense:
            del config[POOLING_KEY]
        config |= {"architectures": [type(model).__name__], **huggingface.task_config(arguments)}
        return {
            huggingface.CONFIG: config,
            "model.safetensors": safetensors.torch.save(weights, {"format": "pt"}),
            "tokenizer.json": arguments["tokenizer"],
            huggingface.TOKENIZER_CONFIG: {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "pad_token": tokenizer.backend.id_to_token(tokenizer.pad_id),
                **huggingface.tokenizer_config(tokenizer.max_length, tokenizer.truncation, segmented),
            },
        }
