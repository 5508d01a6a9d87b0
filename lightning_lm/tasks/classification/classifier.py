"""From probabilities to predictions, for a model and for its export alike. Nothing here imports torch."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from lightning_lm.core.export.exported import Exported, OnnxPredictor
from lightning_lm.core.prediction import Inputs, Prediction, text_inputs
from lightning_lm.errors import check_choice
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.language import other_language
from lightning_lm.tasks.classification.texts import (
    Text,
    as_read,
    check_pairs,
    in_batches,
    is_blank,
    unescaped,
)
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
        if self.card.languages:
            self.fields = (*self.fields, "error")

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

    def predict(
        self, texts: Any, *, batch_size: int | None = None, int8: bool = False, any_language: bool = False
    ) -> list[Prediction]:
        """One result for each text. One that is blank, or in another language, gets only an `error`.

        Args:
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
            any_language: Answer even where a text seems to be in a language that the card does not list.
        """
        check_choice("value of any_language", any_language, (True, False))
        texts, arguments = as_texts(texts, pairs=self.pairs), self.card.arguments
        errors = [_unreadable(text, [] if any_language else self.card.languages) for text in texts]
        readable = [text for text, error in zip(texts, errors, strict=True) if not error]
        check_pairs(readable, self.pairs)
        probabilities = self.at_precision(int8).probabilities(readable, batch_size)
        answers = iter(
            self.labels.predictions(
                probabilities, arguments.get("thresholds"), arguments.get("neutral", False)
            )
        )
        if reasons := list(filter(None, errors)):
            log.warning(
                "%s of %s rows get no prediction. The first: %s",
                f"{len(reasons):,}",
                f"{len(texts):,}",
                reasons[0],
            )
        return [Prediction(None, error=error) if error else next(answers) for error in errors]


def _unreadable(text: Text, languages: Sequence[str]) -> str | None:
    if is_blank(text):
        return "There is no text."
    if language := other_language(unescaped(text), languages):
        return (
            f"The text seems to be in {language}, and the model reads only {', '.join(languages)}. "
            "any_language=true answers anyway."
        )
    return None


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
            arrays = self.encoder.arrays(as_read(rows, self.card.arguments))
            truncated += int(np.sum(arrays.get("truncated", 0)))
            return self.graph(arrays)

        results = in_batches(one_batch, texts, self.default_batch_size if batch_size is None else batch_size)
        if isinstance(self.encoder, Tokenizer):
            self.encoder.report_truncation(truncated, len(texts))
        return results.astype(np.float64)


class ArrayEncoder(Protocol):
    def arrays(self, texts: Sequence[Text]) -> dict[str, np.ndarray]:
        """A graph's inputs for one batch."""
