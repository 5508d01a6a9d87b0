"""What every verb asks of a trained model, whatever runs it. Nothing here imports torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.rows import PLAIN_CSV, CsvStyle


@dataclass
class Prediction:
    """The result for one input. Where there is none, `prediction` is None and `error` says why."""

    prediction: Any
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    error: str | None = None
    #: For text in a picture: its four corners as [x, y], clockwise from the text's top left.
    box: list[list[float]] | None = None
    character_confidences: list[float] | None = None
    #: Which input this is of, where one input can have several results.
    index: int | None = None
    #: For text in a picture: which page of its file, from 1.
    page: int | None = None
    #: For text in a picture: how many regions of its page were found, and then dropped as unreadable.
    unreadable: int | None = None

    def summary(self) -> str:
        """One line for a caption."""
        if self.confidence is None:
            return f"Prediction: {self.prediction:.3g}"
        answer = self.prediction if isinstance(self.prediction, str) else ", ".join(self.prediction)
        return f"Prediction: {answer or 'no label'} (confidence {self.confidence:.2f})"


def as_predictions(results: Iterable[object]) -> list[Prediction]:
    """A predictor of your own may give bare values."""
    return [result if isinstance(result, Prediction) else Prediction(result) for result in results]


@dataclass
class Inputs:
    """The rows of a `predict` input, each with the value to hand to `predict`."""

    columns: list[str]
    files: list[str]
    rows: Iterator[tuple[dict[str, Any], Any]]
    csv_style: CsvStyle = PLAIN_CSV


def text_inputs(source: Source, options: ReadOptions, pairs: bool | None = False) -> Inputs:
    """Each row's text, or its two texts. With `pairs=None` the file decides."""
    from lightning_lm.io.tables.columns import choose_columns
    from lightning_lm.io.tables.reader import open_table

    table = open_table(source, options)
    columns = choose_columns(table, options, labels=False, pairs=pairs)
    rows = ((row, columns.text_of(row)) for row in table.rows())
    return Inputs(table.columns, table.files, rows, table.csv_style)


@runtime_checkable
class Predicts(Protocol):
    def predict(self, inputs: Any, /, **options: Any) -> list[Prediction]: ...


@runtime_checkable
class Embeds(Protocol):
    def embed(self, texts: Any, /, **options: Any) -> np.ndarray: ...


@runtime_checkable
class Generates(Protocol):
    def generate(self, prompt: str, /, **options: Any) -> str: ...


@runtime_checkable
class Explains(Protocol):
    def explain(self, output: Location, /, **options: Any) -> None: ...
