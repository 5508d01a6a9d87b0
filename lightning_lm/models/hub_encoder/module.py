"""Any encoder of the transformers library as a text classifier."""

from typing import Any, ClassVar

from lightning_lm.errors import UserError
from lightning_lm.models.hub_encoder.convert import FILES
from lightning_lm.models.hub_encoder.network import HubConfig, HubNetwork, output_layer
from lightning_lm.models.hub_encoder.tokenizer import HubTokenizer
from lightning_lm.signatures import from_arguments
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK
from lightning_lm.tasks.classification.sequence_classification import TransformerModule


class TextClassifier(TransformerModule):
    """Start it with `TextClassifier.for_data(data, "hf:OWNER/NAME")`, or with `from_pretrained`.

    Args:
        config: The content of the encoder's `config.json`.
        tokenizer: The content of its `tokenizer.json`. With both in hand, a saved model needs no Hub.
    """

    family = "text_classifier"
    architecture = tuple(FILES)
    file_arguments: ClassVar[dict[str, str]] = FILES
    network: HubNetwork

    def __init__(self, config: bytes | None = None, tokenizer: bytes | None = None, **task: Any) -> None:
        super().__init__(**task)
        if not (isinstance(config, bytes) and isinstance(tokenizer, bytes)):
            raise UserError(
                "TextClassifier starts from an encoder. Set init_from=hf:OWNER/NAME, or a folder."
            )
        self.record_arguments(config=config, tokenizer=tokenizer)
        self.tokenizer = HubTokenizer.from_arguments(self.hparams)
        network = HubNetwork(from_arguments(HubConfig, self.hparams), len(self.labels.names))
        self.use_network(network, backbone=[network.model.base_model, network.pooling])

    def on_fit_start(self) -> None:
        if self.device.type == "xla" and self.hparams["activation_checkpointing"]:
            raise UserError(
                "On a TPU only XLNet has activation_checkpointing. Lower data.batch_size instead."
            )

    def output_layer(self) -> str:
        return f"model.{output_layer(self.network.model)}."

    def new_weights(self, start: Card) -> tuple[str, ...]:
        pooler = f"{NETWORK}model.{self.network.model.base_model_prefix}.pooler."  # it serves only the head
        return (*super().new_weights(start), pooler)
