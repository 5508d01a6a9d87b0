"""From texts to classes, for every classifier and its export alike. Importing this imports no torch."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from lightning_lm.core.export.exportable import int8_graph, write_onnx
from lightning_lm.core.export.int8 import with_int8_products
from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.options import checked
from lightning_lm.core.prediction import Inputs, Prediction, text_inputs
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.store.families import family_of
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.classification.encoder import TextEncoder
from lightning_lm.tasks.classification.language import other_language
from lightning_lm.tasks.classification.settings import ClassifierSettings
from lightning_lm.tasks.classification.texts import Text, check_pairs, is_blank, unescaped

if TYPE_CHECKING:
    from torch import Tensor

    from lightning_lm.store.folder import StoredModel
    from lightning_lm.tasks.classification.runner import TextRunner

log = logging.getLogger(__name__)
PROBABILITIES_PER_CALL = 1_000_000
PROBES = ("No!", "It is NOT bad", "Où est le café? 12,50 €", "We loved it, and will be back. " * 4)
EXAMPLE = "The plot is thin and the first hour drags, but the acting is superb and I loved the ending."


class ClassifierPredictor(Predictor):
    """What an export of any classifier loads as. A family adds its network, and what else that can do.

    A card without labels is of a pretrained model, whose head is not trained.
    """

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.settings: ClassifierSettings = (
            family_of(self.card.family).part("settings").of(self.card.arguments)
        )
        self.labels, self.encoder = self.settings.classes, self.build_encoder()
        if not isinstance(self.runner, Graph) and self.runner.has_own("encode"):
            self.encoder = replace(self.encoder, encode=cast(Any, self.forward).encode)
        self.rows_per_call = min(self.rows_per_call, 1 + PROBABILITIES_PER_CALL // len(self.labels.names))
        if self.labels.task != "regression":
            self.fields = (*self.fields, "probabilities")
        if self.card.languages:
            self.fields = (*self.fields, "error")

    @property
    def pairs(self) -> bool | None:
        """Whether a row is two texts. None takes a second text where a table has one."""
        return self.encoder.pairs

    def build_encoder(self) -> TextEncoder:
        return family_of(self.card.family).part("encoder")(self.settings)

    @staticmethod
    def in_backbone(network: Any, name: str) -> bool:
        """Whether a pretrained model must hold this tensor of the network."""
        return True

    @classmethod
    def weights_for(cls, network: Any, model: "StoredModel") -> "dict[str, Tensor]":
        stored = model.network_weights
        if "labels" in model.card.arguments:
            return stored
        own = network.state_dict()
        head = {name: tensor for name, tensor in own.items() if not cls.in_backbone(network, name)}
        return head | {name: stored[name] for name in own.keys() & stored.keys()}

    def _require_head(self) -> None:
        if self.settings.labels is None:
            raise UserError(
                "This model is pretrained only, and has no classes yet. Train it with init_from=THIS_MODEL "
                "and data.train=LABELLED_FILE."
            )

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return text_inputs(source, options, self.pairs)

    def encode(self, texts: Sequence[Text]) -> Any:
        """The network's input for one batch: tensors, or for an export arrays."""
        arrays = self.encoder.encode(texts)
        return arrays if isinstance(self.runner, Graph) else self.runner.tensors(arrays)

    def logits(self, texts: Any, *, batch_size: int | None = None, quiet: bool = True) -> "Tensor":
        """Calibrated logits [texts, outputs]; for a regression, its values. `quiet` logs no truncation."""
        self._require_head()
        runner = self.torch_runner("give logits")
        logits = runner.tensors(self.encoder.run(runner, texts, batch_size, quiet))
        return logits.double() / self.settings.calibration_temperature

    def probabilities(self, texts: Sequence[Text], batch_size: int | None = None) -> np.ndarray:
        """[texts, outputs]; for a regression, its values."""
        if isinstance(self.runner, Graph):  # which ends in the temperature and the softmax
            return self.encoder.run(self.runner, texts, batch_size).astype(np.float64)
        return self.labels.probabilities(self.logits(texts, batch_size=batch_size, quiet=False)).numpy()

    @checked()
    def predict(
        self, texts: Any, *, batch_size: int | None = None, int8: bool = False, any_language: bool = False
    ) -> list[Prediction]:
        """One result for each text. One that is blank, or in another language, gets only an `error`.

        Args:
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
            any_language: Answer even where a text seems to be in a language that the card does not list.
        """
        texts, settings = as_texts(texts, pairs=self.pairs), self.settings
        errors = [_unreadable(text, [] if any_language else self.card.languages) for text in texts]
        readable = [text for text, error in zip(texts, errors, strict=True) if not error]
        check_pairs(readable, self.pairs)
        probabilities = (self._in_int8 if int8 else self).probabilities(readable, batch_size)
        answers = iter(self.labels.predictions(probabilities, settings.thresholds, settings.answers_neutral))
        if reasons := list(filter(None, errors)):
            log.warning(
                "%s of %s rows get no prediction. The first: %s",
                f"{len(reasons):,}",
                f"{len(texts):,}",
                reasons[0],
            )
        return [Prediction(None, error=error) if error else next(answers) for error in errors]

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
        self.torch_runner("explain its results")
        from lightning_lm.tasks.classification.occlusion import Occlusion

        result = self._answer(text if pair is None else (text, pair), any_language)
        occlusion = Occlusion(self.logits, self.labels, self.encoder.tokenizer, spans)
        occlusion.draw(output, [text] if pair is None else [text, pair], label, result)

    def _answer(self, text: Text, any_language: bool) -> Prediction:
        (result,) = self.predict([text], any_language=any_language)
        if result.error:
            raise UserError(result.error)
        return result

    def export_onnx(self, output: Location, *, int8: bool = False) -> None:
        """One file with the graph, the card and the vocabulary, which `lightning_lm.load` runs without torch.

        Args:
            int8: Store and compute the large layers in 8 bits.
        """
        write_onnx(self, output, int8)

    @cached_property
    def _in_int8(self) -> "ClassifierPredictor":
        return ClassifierPredictor.from_graph(int8_graph(self))

    def probe(self) -> np.ndarray:
        texts: list[Text] = [(text, PROBES[1]) if self.pairs else text for text in PROBES]
        logging.disable(logging.WARNING)  # A user need not hear that these were truncated.
        try:
            return np.concatenate([self.probabilities(texts), self.probabilities(texts[:1])])
        finally:
            logging.disable(logging.NOTSET)

    def quantize(self, model: Any) -> Any:
        return with_int8_products(model)

    def onnx_model(self) -> tuple[Any, dict[str, str]]:
        self._require_head()
        runner = cast("TextRunner", self.runner)
        runner.refuse_own("encode", "an export", "Use the model without ONNX and int8.")
        g, task, temperature = Nodes(), self.labels.task, float(self.settings.calibration_temperature)
        logits = runner.logits_graph(g, task)
        if task == "regression":
            output = g.Identity(logits, outputs="values")
        elif task == "multilabel":
            output = g.Sigmoid(g.Div(logits, temperature), outputs="probabilities")
        else:
            output = g.Softmax(g.Div(logits, temperature), axis=1, outputs="probabilities")
        notes = {name: json.dumps(value) for name, value in self._onnx_notes().items()}
        return g.model({output: ["batch", len(self.labels.names)]}), notes

    def _onnx_notes(self) -> dict[str, Any]:
        notes = {"labels": self.labels.names, "task": self.labels.task, "languages": self.card.languages}
        return notes | {"thresholds": self.settings.thresholds, "unescape_html": self.settings.unescape_html}


def _unreadable(text: Text, languages: Sequence[str]) -> str | None:
    if is_blank(text):
        return "There is no text."
    if language := other_language(unescaped(text), languages):
        return (
            f"The text seems to be in {language}, and the model reads only {', '.join(languages)}. "
            "For sentiment in other languages, use multilingual-sentiment. any_language=true answers anyway."
        )
    return None
