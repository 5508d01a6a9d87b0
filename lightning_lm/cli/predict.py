"""`predict`: every input row, in order, with the prediction's fields added."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from lightning_lm.cli.composition import Request
from lightning_lm.cli.trained_model import load_predictor, open_checkpoint, options_for, runs_own_steps
from lightning_lm.core.prediction import Inputs, Prediction, Predicts, as_predictions
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.progress import progress_bar
from lightning_lm.io.streams import extension
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.writer import open_writer
from lightning_lm.run.memory import memory_advice
from lightning_lm.signatures import check_keywords, keywords
from lightning_lm.store.graphs import Graph

if TYPE_CHECKING:
    from lightning_lm.store.folder import StoredModel

log = logging.getLogger(__name__)
_KEYS_OF_STEPS = {
    *("checkpoint", "model_class", "trust_code", "model", "data", "batch_size", "hardware", "hydra"),
    *("output", "output_dir", "format", "overwrite"),
}


class _Terminated(KeyboardInterrupt):
    signal_number = signal.SIGTERM


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends the process at once, which would leave a partial file behind."""

    def stop(number: int, frame: object) -> None:
        raise _Terminated("Terminated.")

    if threading.current_thread() is not threading.main_thread():  # Only that one may handle signals.
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _inputs(config: dict[str, Any], predictor: Predictor) -> Inputs:
    if config["text"] is not None and config["input"] is not None:
        raise UserError("Give text= or input=, not both.")
    if config["text"] is not None:
        row = {key: config[key] for key in ("text", "pair") if config[key] is not None}
        return Inputs(list(row), [], iter([(row, tuple(row.values()) if len(row) > 1 else row["text"])]))
    if config["input"] is None and (sys.stdin is None or sys.stdin.isatty()):
        raise UserError(
            'There is nothing to predict. Give text="...", input=FILE, or rows on standard input.'
        )
    return predictor.read("-" if config["input"] is None else config["input"], ReadOptions(**config["data"]))


def _field_names(fields: tuple[str, ...], columns: list[str]) -> dict[str, str]:
    """If the input has one of the fields' names, all of them get the first free number."""
    taken = {column.casefold() for column in columns}
    suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
    suffix = next(suffix for suffix in suffixes if not taken & {field + suffix for field in fields})
    if suffix:
        log.warning(
            "The input has such columns already, so the results go to %s.",
            ", ".join(f + suffix for f in fields),
        )
    return {field: field + suffix for field in fields}


def _probability_prefix(names: dict[str, str], columns: list[str]) -> str:
    """What the column of each class begins with. No column of the input does."""
    if "probabilities" not in names:
        raise UserError("This model gives no probabilities. Leave out probability_columns=true.")
    prefixes = (f"probability_{number}_" if number > 1 else "probability_" for number in count(1))
    return next(p for p in prefixes if not any(column.casefold().startswith(p) for column in columns))


def _paired(rows: list[dict[str, Any]], results: list[Prediction]) -> list[tuple[dict[str, Any], Prediction]]:
    """A picture's row is repeated for each of its lines."""
    indexed = [(rows[result.index], result) for result in results if result.index is not None]
    return indexed or list(zip(rows, results, strict=True))


def run(request: Request) -> None:
    advice = memory_advice("Lower batch_size.", ["use hardware=cpu, if this was a GPU"])
    with _unwinding_on_sigterm(), advice, suppress(BrokenPipeError):  # `| head` has what it wants
        model = open_checkpoint(request.config)
        if isinstance(model, Graph) or not runs_own_steps(request.config, model):
            _predict(request.config, model)
        else:
            _predict_by_steps(request, model)


def _predict_by_steps(request: Request, model: "StoredModel") -> None:
    from lightning_lm.run.predicting import predict
    from lightning_lm.run.settings import EvaluationSettings

    config = request.config
    for key in sorted({key.partition(".")[0] for key in request.typed} - _KEYS_OF_STEPS):
        raise UserError(
            f"{model.card.model_class or 'This module'} predicts the batches of its predict_dataloader, so "
            f"{key}= does not apply. The data module's arguments are data.NAME."
        )
    keys = {"trainer": {}, "monitor": None, "monitor_mode": None, **config}
    EvaluationSettings.check(keys)
    with open_writer(config["output"], [], format=config["format"]) as writer:
        written = predict(EvaluationSettings.unchecked(keys), model, writer.write)
    if config["output"] is not None:
        log.info("Wrote %s rows to %s", f"{written:,}", config["output"])


def _predict(config: dict[str, Any], model: "Graph | StoredModel") -> None:
    config["batch_size"] = config["data"].pop("batch_size", config["batch_size"])  # as it is spelled in train
    check_keywords(ReadOptions, config["data"], "data.")
    predictor = load_predictor(config, model)
    if not isinstance(predictor, Predicts):
        raise predictor.cannot("predict")
    rows_per_call = predictor.rows_per_call
    if config["batch_size"] is not None and "batch_size" not in (
        keywords(predictor.predict) or {"batch_size"}
    ):
        check_at_least(1, batch_size=(rows_per_call := config.pop("batch_size")))  # it takes rows one by one
    options = options_for(
        predictor.predict, config, "text", "pair", "input", "output", "format", "data", "probability_columns"
    )
    predictor.predict(
        [], **options
    )  # a model with no head, or a wrong option, fails before any input is read
    inputs = _inputs(config, predictor)
    names = _field_names(predictor.fields_for(options), inputs.columns)
    written = 0
    prefix = _probability_prefix(names, inputs.columns) if config["probability_columns"] else None
    if prefix:
        del names["probabilities"]
    columns = [*inputs.columns, *names.values()]
    with (
        open_writer(config["output"], columns, format=config["format"], style=inputs.csv_style) as writer,
        progress_bar("row", leave=False) as bar,
    ):
        while chunk := list(islice(inputs.rows, rows_per_call)):
            results = as_predictions(predictor.predict([value for _, value in chunk], **options))
            rows = []
            for row, result in _paired([row for row, _ in chunk], results):
                rows.append(row | {name: getattr(result, field) for field, name in names.items()})
                if prefix and result.probabilities:
                    rows[-1] |= {prefix + name: share for name, share in result.probabilities.items()}
            writer.write(rows)
            written += len(rows)
            bar.update(len(chunk))
    if config["output"] is not None:
        log.info("Wrote %s rows to %s", f"{written:,}", config["output"])
        if "probabilities" in names and extension(config["output"]) in (".csv", ".tsv", ".xlsx"):
            log.info("For a column of probabilities for each class or topic, add probability_columns=true.")
