"""XLNet as a classifier of texts or pairs of texts."""

from typing import Any, ClassVar

from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.models.xlnet.network import ARCHITECTURE, XLNet, XLNetConfig
from lightning_lm.models.xlnet.tokenizer import VOCABULARY, XLNetTokenizer, read_vocabulary, train_vocabulary
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.sequence_classification import TransformerModule

VOCAB_SIZE = 32000


class XLNetClassifier(TransformerModule):
    """The defaults are XLNet-Base. Other arguments are those of the task, such as `max_length`.

    Args:
        tokenizer: A SentencePiece model: its path, or its content. Where there is none and no checkpoint,
            `for_data` trains one of up to `vocab_size` pieces.
        inner_size: The width of the feed-forward layers; by default four times `hidden_size`.
        activation: "gelu", "gelu_tanh", "relu" or "silu".
        max_distance: Tokens further apart than this count as this far apart.
        token_dropout: The share of a training row's tokens that attention may not see.
    """

    family = "xlnet"
    architecture = (*ARCHITECTURE, "tokenizer", "lowercase")
    file_arguments: ClassVar[dict[str, str]] = {"tokenizer": VOCABULARY}
    network: XLNet
    tokenizer: XLNetTokenizer

    def __init__(
        self,
        tokenizer: bytes | Location | None = None,
        *,
        lowercase: bool = False,
        vocab_size: int = VOCAB_SIZE,
        hidden_size: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        inner_size: int | None = None,
        activation: str = "gelu",
        norm_eps: float = 1e-12,
        max_distance: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        token_dropout: float = 0.0,
        **task: Any,
    ) -> None:
        super().__init__(**task)
        config = XLNetConfig(
            vocab_size=vocab_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            num_heads=num_heads,
            inner_size=inner_size,
            activation=activation,
            norm_eps=norm_eps,
            max_distance=max_distance,
            dropout=dropout,
            attention_dropout=attention_dropout,
            token_dropout=token_dropout,
            activation_checkpointing=self.hparams["activation_checkpointing"],
        )
        if tokenizer is not None:
            tokenizer = read_vocabulary(tokenizer)
        self.record_arguments(tokenizer=tokenizer, lowercase=lowercase, **vars(config))
        self.tokenizer = XLNetTokenizer.from_arguments(self.hparams)
        network = XLNet(config, len(self.labels.names))
        self.use_network(network, backbone=network.stages())

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = super().arguments_from_data(data, arguments, start)
        if start is not None:
            return {k: v for k, v in arguments.items() if k != "tokenizer" or v is not None}
        if arguments.get("tokenizer") is None:
            if not isinstance(data, TextClassificationData):
                raise UserError("With a data module of your own, XLNet needs model.tokenizer or init_from.")
            file, size = data.file("train", arguments["pairs"]), arguments.get("vocab_size", VOCAB_SIZE)
            texts = [*file.texts, *(file.pairs or ())]
            vocabulary = train_vocabulary(texts, size, arguments.get("lowercase", False))
        else:
            vocabulary = read_vocabulary(arguments["tokenizer"])
        return {**arguments, "tokenizer": vocabulary, "vocab_size": len(XLNetTokenizer(vocabulary).pieces)}

    def piece_texts(self) -> list[str]:
        return self.tokenizer.piece_texts()

    def start_from_embeddings(self, embeddings: Tensor) -> None:
        """Set the word table from a vector for each of `piece_texts`."""
        self.network.start_from_embeddings(embeddings)

    def output_layer(self) -> str:
        return "output."
