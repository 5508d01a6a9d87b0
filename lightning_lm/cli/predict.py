"""`predict`: every input row, in order, with the prediction's fields added."""

import logging
import sys
import time
from itertools import count, islice
from typing import Any

from lightning_lm.cli.composition import Request
from lightning_lm.cli.trained_model import check_output, load_predictor, options_for
from lightning_lm.core.predictor import Inputs
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.writer import open_writer
from lightning_lm.signatures import check_keywords, keywords

log = logging.getLogger(__name__)


def _inputs(config: dict[str, Any], predictor: Any) -> Inputs:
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


def run(request: Request) -> None:
    config = request.config
    config["batch_size"] = config["data"].pop("batch_size", config["batch_size"])  # as it is spelled in train
    check_keywords(ReadOptions, config["data"], "data.")
    predictor = load_predictor(config)
    rows_per_call = predictor.rows_per_call
    if config["batch_size"] is not None and "batch_size" not in (
        keywords(predictor.predict) or {"batch_size"}
    ):
        check_at_least(1, batch_size=(rows_per_call := config.pop("batch_size")))  # it takes rows one by one
    options = options_for(predictor.predict, config, "text", "pair", "input", "output", "format", "data")
    predictor.predict([], **options)  # a model that cannot predict says so before any input is read
    inputs = _inputs(config, predictor)
    check_output(config, [*inputs.files, config["checkpoint"]])
    names, done, reported = _field_names(predictor.fields, inputs.columns), 0, time.monotonic()
    with open_writer(config["output"], [*inputs.columns, *names.values()], format=config["format"]) as writer:
        while chunk := list(islice(inputs.rows, rows_per_call)):
            results = predictor.predict([value for _, value in chunk], **options)
            for number, ((row, _), result) in enumerate(zip(chunk, results, strict=True), done + 1):
                for field, name in names.items():
                    row[name if name not in row else _free(name, row, number)] = getattr(result, field)
            writer.write([row for row, _ in chunk])
            done += len(chunk)
            if time.monotonic() - reported > 10:
                log.info("%s rows", f"{done:,}")
                reported = time.monotonic()
    if config["output"] is not None:
        log.info("Wrote %s rows to %s", f"{done:,}", config["output"])


def _free(name: str, row: dict[str, Any], number: int) -> str:
    """A JSON row can bring a key that the rows before it did not have."""
    free = next(f"{name}_{n}" for n in count(2) if f"{name}_{n}" not in row)
    log.warning("Row %d has a key '%s' of its own, so its result is under '%s'.", number, name, free)
    return free
