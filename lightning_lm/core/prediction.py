"""What every verb asks of a trained model, whatever runs it. Nothing here imports torch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.outputs import guarded, paths_in
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.rows import PLAIN_CSV, CsvStyle
from lightning_lm.store.card import Card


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
    """The rows of a `predict` input, each with the value to hand to `Predictor.predict`."""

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


class BasePredictor:
    """Raw input to result. A family overrides the parts that it supports.

    The keyword options of `predict`, `generate`, `explain` and `export_FORMAT` are also the keys that those
    verbs accept on the command line.
    """

    card: Card
    #: The fields of `Prediction` that this model fills.
    fields: tuple[str, ...] = ("prediction", "confidence")
    #: How many rows of a file `predict` is given at once.
    rows_per_call: int = 2048

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        """The inputs in a file; by default, its text column."""
        return text_inputs(source, options)

    def fields_for(self, options: dict[str, Any]) -> tuple[str, ...]:
        """The fields that `predict` fills with these options."""
        return self.fields

    def predict(self, *inputs: Any, **options: Any) -> list[Prediction]:
        raise self.cannot("predict")

    def embed(self, *inputs: Any, **options: Any) -> Any:
        raise self.cannot("give features")

    def generate(self, *prompt: Any, **options: Any) -> str:
        raise self.cannot("generate text")

    def explain(self, *output: Any, **options: Any) -> None:
        raise self.cannot("explain its results")

    def exporter(self, format: str) -> Callable[..., None]:
        """The method `export_FORMAT(output, **options)`."""
        formats = [name.removeprefix("export_") for name in dir(type(self)) if name.startswith("export_")]
        if not formats:
            raise self.cannot("be exported")
        check_choice("export format", format, formats)
        return getattr(self, f"export_{format}")

    def export(self, format: str, output: Location, **options: Any) -> None:
        with guarded(output, True, paths_in(options.get(key) for key in ("input", "names"))):
            self.exporter(format)(output, **options)

    def cannot(self, action: str) -> UserError:
        return UserError(f"A model of the family {self.card.family} cannot {action}.")
