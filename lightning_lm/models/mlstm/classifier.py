"""The mLSTM as a text classifier, trained end to end."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.loader import batch_values
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.models.mlstm.cleaning import cleaning_named
from lightning_lm.models.mlstm.network import BODY, HEAD, ClassifierConfig, ClassifierNetwork
from lightning_lm.models.mlstm.predictor import encode_texts
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK, StoredModel
from lightning_lm.tasks.classification.collator import Encoder
from lightning_lm.tasks.classification.module import ClassificationModule


class MLSTMClassifier(ClassificationModule):
    """A head on the mLSTM's state. Other arguments are the language model's and the task's.

    Args:
        word_rows: The size of a hashed table of words and word pairs that adds to the logits. 0 is none.
        state: Whether the features are the cell state "c" or the output "h".
        pooling: Any of "last", "mean", "max" and "min" over the bytes, joined in that list's order.
        all_layers: Join the features of every layer, not only the top one's.
        head_sizes: The widths of the head's hidden layers.
        heads: Outputs for each class, whose probabilities are averaged.
        lm_loss_weight: The weight of the next-byte loss, added to the task's.
        decoder: Whether the model keeps a next-byte decoder, and so can generate. By default only with
            that loss, since without it the decoder no longer fits the trained state.
        skip_last_byte: Take the features one byte early, as NVIDIA's later classifiers do.
        neutral: Answer "neutral" between two `thresholds`, or where the first two labels agree.
    """

    family = "mlstm_classifier"
    starts_from = ("mlstm_lm",)
    architecture: ClassVar[tuple[str, ...]] = (*BODY, *HEAD, "cleaning", "skip_last_byte", "word_rows")
    network: ClassifierNetwork

    def __init__(
        self,
        hidden_size: int = 256,
        embedding_size: int = 64,
        num_layers: int = 1,
        *,
        dropout: float = 0.0,
        weight_norm: bool = True,
        vocab_size: int = 256,
        word_rows: int = 0,
        cleaning: str = "none",
        state: str = "h",
        pooling: str | Sequence[str] = "last",
        all_layers: bool = False,
        head_sizes: Sequence[int] = (),
        head_dropout: float = 0.0,
        heads: int = 1,
        lm_loss_weight: float = 0.0,
        decoder: bool | None = None,
        skip_last_byte: bool = False,
        neutral: bool = False,
        unit: int | None = None,
        polarity: int = 1,
        **task: Any,
    ) -> None:
        super().__init__(**task)
        cleaning_named(cleaning)
        check_at_least(0.0, lm_loss_weight=lm_loss_weight)
        if decoder is None:
            decoder = lm_loss_weight > 0
        config = ClassifierConfig(
            hidden_size=hidden_size,
            embedding_size=embedding_size,
            num_layers=num_layers,
            dropout=dropout,
            weight_norm=weight_norm,
            vocab_size=vocab_size,
            word_rows=word_rows,
            state=state,
            pooling=pooling,
            all_layers=all_layers,
            head_sizes=head_sizes,
            head_dropout=head_dropout,
            heads=heads,
            decoder=decoder,
        )
        self.record_arguments(
            **vars(config),
            cleaning=cleaning,
            lm_loss_weight=lm_loss_weight,
            skip_last_byte=skip_last_byte,
            neutral=neutral,
            unit=unit,
            polarity=polarity,
        )
        if lm_loss_weight and not decoder:
            raise UserError(
                "A next-byte loss needs a decoder. Set model.lm_loss_weight=0 or model.decoder=true."
            )
        self.lm_loss_weight = lm_loss_weight
        network = ClassifierNetwork(config, len(self.labels.names), self.labels.task != "multilabel")
        self.use_network(network, backbone=[network.embedding, network.rnn])
        if decoder:
            self.network.decoder.requires_grad_(lm_loss_weight > 0)  # DDP refuses weights without gradients

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = {"neutral": False, "decoder": None, **super().arguments_from_data(data, arguments, start)}
        if start and "labels" in arguments and start.arguments.get("labels") != arguments["labels"]:
            return {"unit": None, "polarity": 1, "word_rows": 0, **arguments}  # they served other labels
        return arguments

    def encoder(self) -> Encoder:
        return partial(encode_texts, arguments=dict(self.hparams))

    def output_layer(self) -> str:
        return f"head.{len(self.network.head) - 1}."

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """A head fitted on other features, or of another shape, starts afresh."""
        weights, before = super().adapt_weights(model), model.card.arguments
        if f"{NETWORK}{self.output_layer()}bias" not in weights:
            weights.pop(f"{NETWORK}words.table", None)
        shaping = [name for name in HEAD if name != "decoder" and name in before]
        if all(_listed(before[name]) == _listed(self.hparams[name]) for name in shaping):
            return weights
        return {k: v for k, v in weights.items() if not k.startswith((f"{NETWORK}head.", f"{NETWORK}slope."))}

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Any:
        if not self.lm_loss_weight:
            return super().training_step(batch, batch_idx)
        inputs, targets = batch_values(batch, "inputs", "targets")
        values, lengths = inputs["bytes"], inputs["lengths"]
        features, nats = self.network.read(values, lengths, score=True, **self.network.feature_options)
        loss = self.loss(self.network.logits(features, inputs), targets)
        lm_loss = (nats / (lengths - 1).clamp(min=1)).mean()
        self.log("train_loss", loss, prog_bar=True)
        self.log("train_lm_loss", lm_loss)
        return (loss + self.lm_loss_weight * lm_loss) * batch.get("weight", 1.0)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
