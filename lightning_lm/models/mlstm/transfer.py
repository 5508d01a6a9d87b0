"""Sentiment transfer: L1 logistic regression on an mLSTM's frozen features."""

import io
import logging
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.construction import own_methods
from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import RowMetric
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.models.mlstm.classifier import MLSTMClassifier
from lightning_lm.models.mlstm.probe_figures import unit_figure, weights_figure
from lightning_lm.models.mlstm.settings import (
    MLSTMTransferSettings,
)
from lightning_lm.store.card import Card
from lightning_lm.store.folder import weights_digest
from lightning_lm.store.runs import UNFINISHED_KEY
from lightning_lm.tasks.classification.head_fit import HeadFit, LabelledBatches
from lightning_lm.tasks.classification.metrics import MONITORS
from lightning_lm.tasks.classification.probe import Probe, fit_probe

log = logging.getLogger(__name__)
_LINEAR_HEAD = {"head_sizes": [], "heads": 1, "head_dropout": 0.0, "dropout": 0.0, "lm_loss_weight": 0.0}


class MLSTMTransfer(MLSTMClassifier):
    """One pass over the training rows caches their features, and its last step fits the head.

    The result is saved, and loads, as an ordinary `MLSTMClassifier`.
    """

    Settings = MLSTMTransferSettings
    settings: MLSTMTransferSettings
    distributable = uses_gradients = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments | _LINEAR_HEAD)
        self.automatic_optimization = False
        self.requires_grad_(False)
        # The second fit: its feature `columns`, `weight` and `bias`; and the C of both fits.
        self._top: dict[str, Any] = {}
        self.seen_top_features = RowMetric(self.settings.top_units)
        self._shown: tuple[Tensor, Tensor, str] | None = None

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        if start is None:
            raise UserError(
                "mlstm_transfer needs a trained language model. Set init_from= to its run or name."
            )
        decoder = start.arguments.get("decoder", True)  # the frozen state still fits it
        no_words = {"word_rows": 0, "word_vectors": 0, "long_bytes": None}
        return super().arguments_from_data(data, {"decoder": decoder, **arguments, **no_words}, start)

    def configure_optimizers(self) -> None:
        return None

    @cached_property
    def _digests(self) -> list[str]:
        return [weights_digest(part.state_dict()) for part in (self.network.embedding, self.network.rnn)]

    @torch.no_grad()
    def features(self, inputs: dict[str, Tensor]) -> Tensor:
        """A batch's features, from the cache if these weights have met these bytes before."""

        def compute() -> bytes:
            batch = {name: value.to(self.device) for name, value in inputs.items()}
            with self.trainer.precision_plugin.forward_context():  # the head is fitted outside any step
                np.save(content := io.BytesIO(), self.network.features(batch).float().cpu().numpy())
            return content.getvalue()

        texts = weights_digest({name: inputs[name] for name in ("lengths", "bytes")})
        key = (self._digests, self.network.feature_options, self.trainer.precision, texts)
        return torch.from_numpy(np.load(io.BytesIO(storage.cached("features", key, compute))))

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        self.features(*batch_values(batch, "inputs"))

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), HeadFit(self)]

    @property
    def _fitted(self) -> bool:
        return bool(self._top)

    def _all_features(self, batches: LabelledBatches) -> tuple[Tensor, Tensor]:
        features, targets = zip(*((self.features(b["inputs"]), b["targets"]) for b in batches), strict=True)
        return torch.cat(features), torch.cat(targets)

    def _fit_head(self, train_batches: LabelledBatches, val_batches: LabelledBatches | None) -> None:
        train = self._all_features(train_batches)
        val = self._all_features(val_batches) if val_batches else train
        whole = fit_probe(
            self.labels,
            train,
            val,
            self.settings.c_values,
            self._class_weights,
            self.settings.tune_thresholds,
        )
        columns = whole.ranking()[: self.settings.top_units]
        narrowed = [(features[:, columns], targets) for features, targets in (train, val)]
        top = fit_probe(self.labels, narrowed[0], narrowed[1], self.settings.c_values, self._class_weights)
        if not whole.weight.any():
            log.warning("The penalty removed every feature. Add larger values to model.c_values.")
        self.network.head[0].load_state_dict({"weight": whole.weight, "bias": whole.bias})
        self._top = {"columns": columns, "weight": top.weight, "bias": top.bias, "c": whole.c, "top_c": top.c}
        if self.settings.unit is not None:
            return
        units = self.network.rnn.hidden_size
        layers = self.network.rnn.num_layers if self.settings.all_layers else 1
        strongest = next(
            n for n in whole.ranking().tolist() if n // units % layers == layers - 1
        )  # top layer
        self.update_settings(unit=strongest % units, polarity=1 if whole.signed()[strongest] >= 0 else -1)

    def checkpoint_state(self) -> dict[str, Any]:
        return {**super().checkpoint_state(), "top_units": self._top, UNFINISHED_KEY: not self._top}

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        self._top = checkpoint["top_units"]

    def evaluation_logits(self, inputs: dict[str, Tensor]) -> Tensor:
        features = self.features(inputs)
        if self._top:
            self.seen_top_features.update(features[:, self._top["columns"]])
        if own_methods(self, "forward"):
            return self(inputs)
        return self.network.classify(features.to(self.device))

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        scores = super().evaluation_results(stage)
        if not self._top and self.trainer.state.fn == "fit":
            return {}  # an unfitted head must not become the run's best model
        if not (self._top and scores):
            return scores
        features, targets = self.seen_top_features.gather(self), self.seen_targets.gather(self)
        self._shown = features[:, 0], targets, stage
        top = Probe(self.labels, self._top["weight"], self._top["bias"], self._top["top_c"])
        scores[f"top_units_{MONITORS[self.labels.task]}"] = top.score(features, targets)
        used = int(self.network.head[0].weight.any(0).sum())
        return {
            **scores,
            "top_units": self._top["columns"].tolist(),
            "units_used": used,
            "best_c": self._top["c"],
        }

    def figures(self) -> dict[str, Any]:
        if self._shown is None:
            return super().figures()
        head, column = self.network.head[0], int(self._top["columns"][0])
        whole = Probe(self.labels, head.weight.float().cpu(), head.bias.float().cpu(), self._top["c"])
        figures = {
            "weights.png": weights_figure(whole),
            "top_unit.png": unit_figure(whole, column, *self._shown),
        }
        return {**super().figures(), **figures}
