"""Any encoder of the transformers library as a text classifier."""

from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.models.hub_encoder.network import HubNetwork, output_layer
from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.models.hub_encoder.tokenizer import HubTokenizer
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK
from lightning_lm.tasks.classification.sequence_classification import TransformerModule


class TextClassifier(TransformerModule):
    """Start it with `TextClassifier.for_data(data, "hf:OWNER/NAME")`, or with `from_pretrained`."""

    family = "text_classifier"
    Settings = HubSettings
    settings: HubSettings
    network: HubNetwork

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.tokenizer = HubTokenizer(self.settings)
        network = HubNetwork(self.settings)
        self.use_network(network, backbone=[network.model.base_model, network.pooling])
        self.add_adapter([network.model.base_model])

    def on_fit_start(self) -> None:
        if self.device.type == "xla" and self.settings.activation_checkpointing:
            raise UserError(
                "On a TPU only XLNet has activation_checkpointing. Lower data.batch_size instead."
            )

    def output_layer(self) -> str:
        return f"model.{output_layer(self.network.model)}."

    def new_weights(self, start: Card) -> tuple[str, ...]:
        pooler = f"{NETWORK}model.{self.network.model.base_model_prefix}.pooler."  # it serves only the head
        return (*super().new_weights(start), pooler)
