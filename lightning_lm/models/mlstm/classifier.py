"""The mLSTM as a text classifier, trained end to end."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.batching import by_length
from lightning_lm.core.construction import own_methods
from lightning_lm.core.loader import batch_values
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.models.mlstm.cleaning import cleaned_bytes
from lightning_lm.models.mlstm.network import ClassifierNetwork, pad_bytes
from lightning_lm.models.mlstm.settings import (
    MLSTMClassifierSettings,
)
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK, StoredModel
from lightning_lm.tasks.classification.collator import Encoder
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.encoder import BATCH_LENGTH
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.classification.settings import listed
from lightning_lm.tasks.classification.texts import Text

#: A head is of no use after a change to any of these.
_SHAPING_THE_HEAD = ("state", "pooling", "all_layers", "head_sizes", "heads")


def _encode(settings: MLSTMClassifierSettings, texts: Sequence[Text]) -> dict[str, Tensor]:
    return pad_bytes(cleaned_bytes(texts, settings))


class MLSTMClassifier(ClassificationModule):
    """A head on the mLSTM's state."""

    family = "mlstm_classifier"
    starts_from = ("mlstm_lm",)
    Settings = MLSTMClassifierSettings
    settings: MLSTMClassifierSettings
    network: ClassifierNetwork

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.update_settings(decoder=self.settings.has_decoder)
        network = ClassifierNetwork(self.settings)
        self.use_network(network, backbone=[network.embedding, network.rnn])
        if self.settings.decoder:  # DDP refuses weights without gradients
            network.decoder.requires_grad_(self.settings.lm_loss_weight > 0)

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = {"neutral": False, "decoder": None, **super().arguments_from_data(data, arguments, start)}
        if start and "labels" in arguments and start.arguments.get("labels") != arguments["labels"]:
            # These served other labels.
            return {"unit": None, "polarity": 1, "word_rows": 0, "long_bytes": None, **arguments}
        return arguments

    @classmethod
    def for_data(
        cls,
        data: LightningDataModule | None,
        init_from: Location | StoredModel | None = None,
        **arguments: Any,
    ) -> Self:
        """New `word_vectors` go to the commonest words of the training texts."""
        module = super().for_data(data, init_from, **arguments)
        words = module.network.word_network
        if words is not None and not words.keys.any() and isinstance(data, TextClassificationData):
            texts, encode = data.file("train", cls.pairs).texts, module.collator().encode
            batches = by_length([len(text) for text in texts], 256, BATCH_LENGTH)
            words.choose_words(encode([texts[row] for row in rows]) for rows in batches)
        return module

    def on_fit_start(self) -> None:
        if self.network.word_network is not None and not self.network.word_network.keys.any():
            raise UserError(
                "model.word_vectors has no words yet. Build the module with for_data and a "
                "TextClassificationData, or give your inputs to network.word_network.choose_words."
            )

    def encoder(self) -> Encoder:
        return partial(_encode, self.settings)

    def output_layer(self) -> str:
        return f"head.{len(self.network.head) - 1}."

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """A head fitted on other features, or of another shape, starts afresh."""
        weights, before = super().adapt_weights(model), model.card.arguments
        if f"{NETWORK}{self.output_layer()}bias" not in weights:
            of_labels = f"{NETWORK}words.", f"{NETWORK}word_network.output."
            weights = {name: value for name, value in weights.items() if not name.startswith(of_labels)}
        shaping = before.keys() & _SHAPING_THE_HEAD
        if all(listed(before[name]) == listed(getattr(self.settings, name)) for name in shaping):
            return weights
        return {k: v for k, v in weights.items() if not k.startswith((f"{NETWORK}head.", f"{NETWORK}slope."))}

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Any:
        if not self.settings.lm_loss_weight:
            return super().training_step(batch, batch_idx)
        inputs, targets = batch_values(batch, "inputs", "targets")
        values, lengths = inputs["bytes"], inputs["lengths"]
        features, nats = self.network.read(values, lengths, score=True, **self.network.feature_options)
        logits = self(inputs) if own_methods(self, "forward") else self.network.logits(features, inputs)
        loss = self.loss(logits, targets)
        lm_loss = (nats / (lengths - 1).clamp(min=1)).mean()
        self.log("train_loss", loss, prog_bar=True)
        self.log("train_lm_loss", lm_loss)
        return (loss + self.settings.lm_loss_weight * lm_loss) * batch.get("weight", 1.0)
