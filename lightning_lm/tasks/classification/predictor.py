"""The predictor that every text classifier shares."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_lm.core.export.exportable import Exportable
from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.prediction import Prediction
from lightning_lm.core.predictor import Predictor
from lightning_lm.core.sizes import bounded
from lightning_lm.core.transfers import upload
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.storage import Location
from lightning_lm.io.texts import as_texts
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.classification.classifier import Classifier
from lightning_lm.tasks.classification.texts import Text, as_read, in_batches
from lightning_lm.viz.heatmap import write_heatmap

#: A word, after the number of the text of a pair that it is in.
Word = tuple[int, str]
EXAMPLE = "The plot is thin and the first hour drags, but the acting is superb and I loved the ending."


class TextPredictor(Predictor):
    """A model of whole texts. A family supplies `encode` and `features`."""

    default_batch_size = 32
    #: Whether a row is a pair of texts; None takes a second text where a table has one.
    pairs: bool | None = False

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """The network's input for one batch."""
        raise NotImplementedError

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def over_batches(self, compute: Callable[[Any], Tensor], texts: Any, batch_size: int | None) -> Tensor:
        """`compute` on batches of like length, with the rows back in their order."""

        def one_batch(rows: Sequence[Text]) -> np.ndarray:
            batch = self.encode(as_read(rows, self.card.arguments))
            with self.autocast():
                result = compute(self._on_device(batch))
            return result.to("cpu", torch.promote_types(result.dtype, torch.float32)).numpy()

        batch_size = self.default_batch_size if batch_size is None else batch_size
        return torch.from_numpy(in_batches(one_batch, as_texts(texts, pairs=self.pairs), batch_size))

    def _on_device(self, batch: dict[str, Any]) -> dict[str, Any]:
        tensors = {
            name: upload(value, self.device) for name, value in batch.items() if torch.is_tensor(value)
        }
        return {**batch, **tensors}

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: what a classifier's head reads."""
        return self.over_batches(self.features, texts, batch_size).float().numpy()

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        """Add the network to an ONNX graph. Gives the name in it of each kind of features."""
        raise self.cannot("be the encoder of an export")


class TextClassifierPredictor(Classifier, TextPredictor, Exportable):
    """The network maps an encoded batch to logits. A card without labels has no trained head."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        check_at_least(1e-6, calibration_temperature=self.temperature)
        self.read_labels()

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        if "labels" in model.card.arguments:
            return super().from_stored(model)
        with bounded(cls, model.card.arguments, model.weights):
            network = cls.build_network(model.card.arguments)
        network.load_state_dict(model.network_weights, strict=False)
        return cls(network.eval(), model.card)

    def _require_head(self) -> None:
        if "labels" not in self.card.arguments:
            raise UserError(
                "This model is pretrained only, and has no classes yet. Train it with init_from=THIS_MODEL "
                "and data.train=LABELLED_FILE."
            )

    @property
    def temperature(self) -> float:
        """What the network's logits are divided by, so that its probabilities are calibrated."""
        return self.card.arguments.get("calibration_temperature", 1.0)

    def logits(self, texts: Any, *, batch_size: int | None = None) -> Tensor:
        """Calibrated logits [texts, outputs]; for a regression, its values."""
        self._require_head()
        return self.over_batches(self.forward, texts, batch_size).double() / self.temperature

    def probabilities(self, texts: Sequence[Text], batch_size: int | None = None) -> np.ndarray:
        return self.labels.probabilities(self.logits(texts, batch_size=batch_size)).numpy()

    def logits_graph(self, nodes: Nodes) -> str:
        """Add the model to an ONNX graph. Gives the name in it of the logits."""
        raise self.cannot("be exported to ONNX")

    def onnx_model(self) -> Any:
        self._require_head()
        g = Nodes()
        logits, task = self.logits_graph(g), self.labels.task
        if task == "regression":
            output = g.Identity(logits, outputs="values")
        elif task == "multilabel":
            output = g.Sigmoid(g.Div(logits, float(self.temperature)), outputs="probabilities")
        else:
            output = g.Softmax(g.Div(logits, float(self.temperature)), axis=1, outputs="probabilities")
        return g.model({output: ["batch", len(self.labels.names)]})

    def onnx_metadata(self) -> dict[str, str]:
        notes = {name: self.card.arguments.get(name) for name in ("thresholds", "unescape_html")}
        notes |= {"labels": self.labels.names, "task": self.labels.task, "languages": self.card.languages}
        return {name: json.dumps(value) for name, value in notes.items()}

    def explain(
        self,
        output: Location,
        *,
        text: str = EXAMPLE,
        pair: str | None = None,
        label: str | None = None,
        spans: int = 128,
        any_language: bool = False,
    ) -> None:
        """A heatmap of how far the score falls when each word is left out, as an HTML page or a PNG.

        Args:
            label: The class whose score is shown. By default the second of two, or else the predicted one.
            spans: The most passes through the model. Words of a longer text are left out a few at a time.
            any_language: As for `predict`.
        """
        check_at_least(1, spans=spans)
        row = text if pair is None else (text, pair)
        result = self._explained_prediction(row, any_language)
        label = self._explained_label(label, result)
        names = self.labels.names
        parts = [re.split(r"(\S+)", part) for part in (text, pair) if part is not None]  # words at odd places
        words = [(side, word) for side, part in enumerate(parts) for word in part[1::2]]
        read, unread = self._words_read(words, len(parts))

        pieces = parts[0] if pair is None else [*parts[0][:-1], "\n\n", *parts[1][1:]]
        values = np.zeros(len(pieces))
        values[1::2] = self._effects(words, read, len(parts), names.index(label), spans)
        ends = (f"less {label}", f"more {label}")
        if self.labels.task == "binary":
            ends = (names[1 - names.index(label)], label)
        caption = result.summary()
        if unread:
            caption += f". Beyond max_length, {unread:,} words were not read."
        title, limit = "What each word adds to the score", float(np.abs(values).max())
        write_heatmap(output, pieces, values.tolist(), title=title, ends=ends, caption=caption, limit=limit)

    def _explained_prediction(self, text: Text, any_language: bool) -> Prediction:
        (result,) = self.predict([text], any_language=any_language)
        if result.error:
            raise UserError(result.error)
        return result

    def _explained_label(self, chosen: str | None, result: Prediction) -> str:
        names = self.labels.names
        if chosen is not None:
            check_choice("label", str(chosen), names)
            return str(chosen)
        if self.labels.task in ("binary", "regression"):
            return names[-1]
        return max(names, key=(result.probabilities or {}).__getitem__)

    def _words_read(self, words: list[Word], sides: int) -> tuple[np.ndarray, int]:
        """The numbers of the words that reach the network, and how many words truncation cuts off."""
        return np.arange(len(words)), 0

    def _effects(self, words: list[Word], read: np.ndarray, sides: int, label: int, spans: int) -> np.ndarray:
        """Each word's effect on the log-odds of `label`, or on the value."""
        groups = np.array_split(read, max(1, min(spans, len(read))))

        def without(group: np.ndarray) -> Text:
            left = [words[number] for number in np.setdiff1d(read, group)]
            first, second = (" ".join(word for side, word in left if side == wanted) for wanted in (0, 1))
            return first if sides == 1 else (first, second)

        logits = self.logits([without(read[:0]), *map(without, groups)])
        scores = logits[:, label]
        if self.labels.task in ("binary", "multiclass"):
            scores = scores - logits[:, np.arange(logits.shape[1]) != label].logsumexp(1)
        effects = np.zeros(len(words))
        for group, score in zip(groups, scores[1:], strict=True):
            effects[group] = float(scores[0] - score)
        return effects
