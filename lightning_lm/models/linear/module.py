"""Classifiers that fit a cross-validated linear model in one pass: on TF-IDF, or on frozen features."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.construction import call_arguments
from lightning_lm.core.loader import batch_values
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.models.linear.form import FORM, form_features
from lightning_lm.models.linear.network import DenseWeights, LinearNetwork
from lightning_lm.models.linear.packing import pack_card
from lightning_lm.models.linear.predictor import encode_texts
from lightning_lm.models.linear.settings import FewShotSettings, TfidfSettings
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of
from lightning_lm.store.folder import NETWORK, StoredModel
from lightning_lm.store.loader import refuse_subclass
from lightning_lm.store.runs import UNFINISHED_KEY
from lightning_lm.tasks.classification.collator import Encoder
from lightning_lm.tasks.classification.cross_validation import JoinedProbes, fit_joined, make_folds
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.head_fit import HeadFit, LabelledBatches
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.classification.probe import Features
from lightning_lm.tasks.classification.report import Results
from lightning_lm.tasks.classification.tfidf import Tfidf

log = logging.getLogger(__name__)
TFIDF = "tfidf"
DEFAULT_ENCODER = "xlnet-mini"


class LinearClassifier(ClassificationModule):
    """The fit builds the network, whose size depends on the training texts."""

    settings: TfidfSettings
    network: LinearNetwork
    distributable = uses_gradients = False
    cross_validates = True
    #: The kinds of features that the fit may use.
    kinds: Sequence[str] = (TFIDF,)

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.network = LinearNetwork.of(self.settings)
        if self.network.tfidf is not None:  # hashes, even if the stored model has words
            self.update_settings(terms=self.network.tfidf.to_bytes())
        self.automatic_optimization = False
        self._cross_validation: dict[str, Any] = {}

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = super().arguments_from_data(data, {"tune_thresholds": "auto", **arguments}, start)
        return {**arguments, "terms": None}

    @property
    def _fitted(self) -> bool:
        return bool(self.network.tfidf or self.network.head.dense)

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """A module that is to be fitted has no place for an earlier fit, even of the same classes."""
        weights, head = super().adapt_weights(model), NETWORK + self.output_layer()
        return weights if self._fitted else {k: v for k, v in weights.items() if not k.startswith(head)}

    def encoder(self) -> Encoder:
        return encode_texts

    def output_layer(self) -> str:
        return "head."

    def configure_optimizers(self) -> None:
        return None

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), HeadFit(self)]

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        (inputs,) = batch_values(batch, "inputs")
        self._dense_features(inputs["texts"])

    def _dense_features(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """The features [texts, F] of each kind but TF-IDF."""
        return {}

    def _fit_head(self, train_batches: LabelledBatches, val_batches: LabelledBatches | None) -> None:
        """Everything is chosen on the training rows, so validation rows give an honest score."""
        batches = []
        numbers: list[int] = []
        for batch in train_batches:
            batches.append(batch_values(batch, "inputs", "targets"))
            numbers += batch["example_numbers"].tolist() if "example_numbers" in batch else []
        texts = [text for inputs, _ in batches for text in inputs["texts"]]
        targets = torch.cat([targets for _, targets in batches]).numpy()
        order = sorted(range(len(texts)), key=texts.__getitem__)  # so that the batches make no difference
        texts, targets, outputs = [texts[row] for row in order], targets[order], len(self.labels.names)

        features: dict[str, Features] = {}
        dense: dict[str, DenseWeights] = {}
        for kind, values in self._dense_features(texts).items():
            dense[kind] = DenseWeights(values.shape[1], outputs)
            dense[kind].fit_scaling(values, standardize=kind != FORM)
            features[kind] = dense[kind].scaled(values).numpy()
        tfidf = None
        if TFIDF in self.kinds:
            tfidf = Tfidf.fit(texts, outputs)
            features[TFIDF] = tfidf.transform(texts)

        folds = make_folds(self.labels, texts, targets)
        fit = fit_joined(self.labels, features, targets, folds, self.settings.c_values, self._class_weights)
        self._use_fit(fit, dense, tfidf if TFIDF in fit.weights else None)
        self._cross_validation = {"best_c": {kind: fit.c_values[kind] for kind in fit.weights}}
        total = sum(fit.shares.values())
        self._cross_validation["feature_shares"] = {k: round(v / total, 3) for k, v in fit.shares.items()}
        if folds:
            held_out = fit.logits, torch.from_numpy(targets[fit.rows])
            self._tune_thresholds(*held_out)
            held_out_numbers = torch.tensor([numbers[order[row]] for row in fit.rows if numbers])
            scores = self._score(*held_out, "train", held_out_numbers)
            self._cross_validation["scores"] = {**scores, "folds": len(folds)}

    def _use_fit(self, fit: JoinedProbes, dense: dict[str, DenseWeights], tfidf: Tfidf | None) -> None:
        widths = {kind: len(weights.mean) for kind, weights in dense.items() if kind in fit.weights}
        network = LinearNetwork(len(fit.bias), tfidf, self.network.encoder, widths)
        network.head.bias.copy_(fit.bias)
        for kind in widths:
            dense[kind].weight.copy_(fit.weights[kind])
            network.head.dense[kind] = dense[kind]
        if tfidf is not None:
            network.head.terms.copy_(fit.weights[TFIDF].t())
        self.network = network.to(self.device)
        self.update_settings(terms=None if tfidf is None else tfidf.to_bytes())
        if widths:
            self.update_settings(widths=widths)

    def checkpoint_state(self) -> dict[str, Any]:
        state = {"cross_validation": self._cross_validation, UNFINISHED_KEY: not self._fitted}
        return {**super().checkpoint_state(), **state}

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        self._cross_validation = checkpoint["cross_validation"]

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        if not self._fitted:
            return {}  # an unfitted head must not become the run's best model
        return super().evaluation_results(stage)

    def complete_results(self, data: LightningDataModule | None, results: Results) -> dict[str, Any]:
        """Without validation rows, the cross-validated scores stand for theirs."""
        report = dict(self._cross_validation)
        if scores := report.pop("scores", None):
            results.setdefault("val", dict(scores))
        return {**super().complete_results(data, results), **report}


class TfidfClassifier(LinearClassifier):
    """TF-IDF of words, word pairs and characters, with a linear model."""

    family = "tfidf"
    Settings = TfidfSettings

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)  # its own constructor gets the fields as its signature

    def _baseline(self, data: TextClassificationData, results: Results) -> tuple[Results, int]:
        """This model is the baseline."""
        return results, len(data.examples["train"])


class FewShotClassifier(LinearClassifier):
    """A linear model on another model's frozen features. Start it with `FewShotClassifier.for_data(data)`."""

    family = "few_shot"
    Settings = FewShotSettings
    settings: FewShotSettings

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.kinds = self.settings.features
        self._known: dict[str, dict[str, Tensor]] = {}  # each training text's features, until the fit

    @classmethod
    def for_data(
        cls,
        data: LightningDataModule | None,
        init_from: Location | StoredModel | None = None,
        **arguments: Any,
    ) -> Self:
        """`init_from` is the encoder: any model that has `embed`, and by default xlnet-mini."""
        start = DEFAULT_ENCODER if init_from is None else init_from
        return super().for_data(data, start, **{**arguments, "widths": None})

    @classmethod
    def from_stored(cls, model: StoredModel, where: object = "The checkpoint", **arguments: Any) -> Self:
        """A model of another family becomes the encoder."""
        if model.card.family == cls.family:
            return super().from_stored(model, where, **arguments)
        refuse_subclass(model.card, where)
        module = cls(**call_arguments(cls, cls.Settings, {**arguments, "encoder": pack_card(model.card)}, {}))
        source = family_of(model.card.family).part("predictor").from_stored(model)
        assert module.network.encoder is not None
        module.network.encoder.network.load_state_dict(source.network.state_dict())
        module._origin = model.card
        return module

    def _dense_features(self, texts: Sequence[str]) -> dict[str, Tensor]:
        assert self.network.encoder is not None
        if new := [text for text in texts if text not in self._known]:
            features = self.network.encoder(new)
            if not features.keys() & self.kinds:
                raise UserError("Only a transformer has layers to pool. Add embedding to model.features.")
            for row, text in enumerate(new):
                self._known[text] = {kind: rows[row] for kind, rows in features.items() if kind in self.kinds}
        known = [self._known[text] for text in texts]
        stacked = {kind: torch.stack([row[kind] for row in known]) for kind in known[0]}
        if FORM in self.kinds:
            stacked[FORM] = torch.from_numpy(form_features(texts))
        return stacked

    def _fit_head(self, train_batches: LabelledBatches, val_batches: LabelledBatches | None) -> None:
        super()._fit_head(train_batches, val_batches)
        self._known.clear()
