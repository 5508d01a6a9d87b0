"""From probabilities to predictions, for a model and for its export alike. Nothing here imports torch."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from lightning_lm.core.export.exported import Exported, OnnxPredictor
from lightning_lm.core.prediction import Inputs, Prediction, text_inputs
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.texts import Text, check_pairs, in_batches, is_blank
from lightning_lm.tasks.classification.tokens import Tokenizer

log = logging.getLogger(__name__)
PROBABILITIES_PER_CALL = 1_000_000
PROBES = ("No!", "It is NOT bad", "Où est le café? 12,50 €", "We loved it, and will be back. " * 4)


class Classifier(OnnxPredictor):
    #: Whether a row is a pair of texts; None takes a second text where a table has one.
    pairs: bool | None = False

    def read_labels(self) -> None:
        self.labels = Labels.checked(self.card.arguments.get("labels"), self.card.arguments.get("task"))
        self.rows_per_call = min(self.rows_per_call, 1 + PROBABILITIES_PER_CALL // len(self.labels.names))
        if self.labels.task != "regression":
            self.fields = (*self.fields, "probabilities")

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return text_inputs(source, options, self.pairs)

    def probabilities(self, texts: Sequence[Text], batch_size: int | None = None) -> np.ndarray:
        """[texts, outputs]; for a regression, its values."""
        raise NotImplementedError

    def probe(self) -> np.ndarray:
        texts: list[Text] = [(text, PROBES[1]) if self.pairs else text for text in PROBES]
        logging.disable(logging.WARNING)  # A user need not hear that these were truncated.
        try:
            return np.concatenate([self.probabilities(texts), self.probabilities(texts[:1])])
        finally:
            logging.disable(logging.NOTSET)

    def predict(self, texts: Any, *, batch_size: int | None = None, int8: bool = False) -> list[Prediction]:
        """One result for each text. A blank or missing text gets an `error` and no prediction.

        Args:
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
        """
        texts, arguments = as_texts(texts, pairs=self.pairs), self.card.arguments
        filled = {row: text for row, text in enumerate(texts) if not is_blank(text)}
        check_pairs(list(filled.values()), self.pairs)
        probabilities = self.at_precision(int8).probabilities(list(filled.values()), batch_size)
        answers = self.labels.predictions(
            probabilities, arguments.get("thresholds"), arguments.get("neutral", False)
        )
        results = [Prediction(None, error="There is no text.") for _ in texts]
        for row, answer in zip(filled, answers, strict=True):
            results[row] = answer
        if blank := len(texts) - len(filled):
            log.warning("%s of %s rows have no text, and get no prediction.", f"{blank:,}", f"{len(texts):,}")
        return results


class ExportedClassifier(Classifier, Exported):
    """A family supplies `build_encoder`."""

    default_batch_size = 32

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.read_labels()
        self.pairs = self.card.arguments.get("pairs", self.pairs)
        self.encoder = self.build_encoder(self.card)

    @staticmethod
    def build_encoder(card: Card) -> "ArrayEncoder":
        raise NotImplementedError

    def probabilities(self, texts: Sequence[Text], batch_size: int | None = None) -> np.ndarray:
        truncated = 0

        def one_batch(rows: Sequence[Text]) -> np.ndarray:
            nonlocal truncated
            arrays = self.encoder.arrays(rows)
            truncated += int(np.sum(arrays.get("truncated", 0)))
            return self.graph(arrays)

        results = in_batches(one_batch, texts, self.default_batch_size if batch_size is None else batch_size)
        if isinstance(self.encoder, Tokenizer):
            self.encoder.report_truncation(truncated, len(texts))
        return results.astype(np.float64)


class ArrayEncoder(Protocol):
    def arrays(self, texts: Sequence[Text]) -> dict[str, np.ndarray]:
        """A graph's inputs for one batch."""
