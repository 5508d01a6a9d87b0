"""XLNet as a classifier of texts or pairs of texts."""

from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.models.xlnet.network import XLNet
from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.models.xlnet.tokenizer import XLNetTokenizer, read_pieces, read_vocabulary, train_vocabulary
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.sequence_classification import TransformerModule

#: Only these are checked before the constructor, since a subclass may yet set others.
_OF_THE_VOCABULARY = ("tokenizer", "vocab_size", "lowercase", "pairs")


class XLNetClassifier(TransformerModule):
    """The defaults are XLNet-Base."""

    family = "xlnet"
    Settings = XLNetSettings
    settings: XLNetSettings
    network: XLNet
    tokenizer: XLNetTokenizer

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.update_settings(tokenizer=read_vocabulary(self.settings.tokenizer))
        self.tokenizer = XLNetTokenizer(self.settings)
        network = XLNet(self.settings)
        self.use_network(network, backbone=network.stages())
        self.add_adapter(network.stages())

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = super().arguments_from_data(data, arguments, start)
        if start is not None:
            return {k: v for k, v in arguments.items() if k != "tokenizer" or v is not None}
        settings = XLNetSettings.of({k: v for k, v in arguments.items() if k in _OF_THE_VOCABULARY})
        if settings.tokenizer is None:
            if not isinstance(data, TextClassificationData):
                raise UserError("With a data module of your own, XLNet needs model.tokenizer or init_from.")
            file = data.file("train", settings.pairs)
            texts = [*file.texts, *(file.pairs or ())]
            vocabulary = train_vocabulary(texts, settings.vocab_size, settings.lowercase)
        else:
            vocabulary = read_vocabulary(settings.tokenizer)
        return {**arguments, "tokenizer": vocabulary, "vocab_size": len(read_pieces(vocabulary))}

    def piece_texts(self) -> list[str]:
        return self.tokenizer.piece_texts()

    def start_from_embeddings(self, embeddings: Tensor) -> None:
        """Set the word table from a vector for each of `piece_texts`."""
        self.network.start_from_embeddings(embeddings)

    def output_layer(self) -> str:
        return "output."
