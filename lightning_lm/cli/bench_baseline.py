"""A stored result of `bench`, and whether today's is slower."""

import logging
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from lightning_lm.cli.bench_sizes import Row
from lightning_lm.cli.request import Request
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.run.timing.stopwatch import MOST_CORRECTION, corrected
from lightning_lm.store.card import shorten_paths
from lightning_lm.store.runs import to_json

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
#: A result, after the values of the keys that its sweep varies.
Entry = tuple[dict[str, Any], Row]


class _Version(BaseModel):
    format_version: int


class _Machine(BaseModel):
    running: NonNegativeFloat
    idle: NonNegativeFloat
    stalled: NonNegativeFloat
    reference_ms: PositiveFloat


class _Result(BaseModel):
    """What is read back of a result."""

    subject: str
    settings: dict[str, str]
    case: str
    ours: float | None
    peer: float | None
    unit: str | None
    environment: dict[str, Any] = {}
    machine: _Machine | None = None
    batch_size: int | None = None
    steps: PositiveInt | None = None
    warm_up: int | None = None
    samples_per_second: PositiveFloat | None = None


class _File(BaseModel):
    results: Annotated[list[_Result], Field(min_length=1)]


def _portable(settings: dict[str, Any]) -> dict[str, str]:
    return {key: shorten_paths(value) for key, value in settings.items()}


def write_results(entries: list[Entry], location: str) -> None:
    results = [
        {"settings": _portable(settings)} | {key: value for key, value in row.items() if key != "trace"}
        for settings, row in entries
    ]
    content = to_json({"format_version": FORMAT_VERSION, "results": results}, indent=2)
    storage.write_bytes(location, f"{content}\n".encode())


def _read_results(location: str) -> list[_Result]:
    content = storage.read_bytes(location)
    try:
        if (version := _Version.model_validate_json(content).format_version) > FORMAT_VERSION:
            raise UserError(f"{location} has the format version {version}. Upgrade lightning-lm to read it.")
        return _File.model_validate_json(content).results
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise UserError(f"baseline={location} was not written by bench output=. {problem}.") from error


class Baseline:
    """The results at `baseline=`. Where that is not given there are none, and rows pass as they are."""

    def __init__(self, request: Request, kind: str) -> None:
        self.location, self.tolerance = request.config["baseline"], request.config["tolerance"]
        self.results = _read_results(self.location) if self.location else []
        self.settings = _portable(request.sweep.values if request.sweep else {})
        if not any(result.subject.startswith(kind) for result in self.results):
            self.check(f"{kind}=")

    def check(self, subject: str, environment: dict[str, Any] | None = None) -> None:
        """Refuse the results of other work, or of another kind of device."""
        subjects = sorted({result.subject for result in self.results})
        if subjects and subject not in subjects:
            raise self._refusal(" and ".join(subjects), subject)
        measured = [result for result in self.results if result.environment]
        devices = sorted({_device(result.environment) for result in self._own(measured) or measured})
        if environment and devices and _device(environment) not in devices:
            raise self._refusal(" and ".join(devices), _device(environment))

    def _refusal(self, then: str, now: str) -> UserError:
        return UserError(
            f"{self.location} measured {then}, and this is {now}, so they are not compared. Write a new "
            "baseline with output=."
        )

    def _own(self, results: list[_Result]) -> list[_Result]:
        return [result for result in results if result.settings == self.settings]

    def plan(self, size: int | None, steps: int | None) -> dict[str, int | None]:
        """Batches may differ in cost, so the steps that are timed are those that the baseline timed."""
        for result in self._own(self.results):
            if result.steps and size in (None, result.batch_size) and steps in (None, result.steps):
                return {"steps": result.steps, "warm_up": result.warm_up}
        return {"steps": steps, "warm_up": None}

    def compared(self, row: Row) -> Row:
        """With the `baseline` figure and, if the two can be judged, the `slowdown` and the verdict."""
        if not self.results:
            return row
        self.check(row["subject"], row.get("environment"))
        key = row["subject"], row["case"]
        then = next((each for each in self._own(self.results) if (each.subject, each.case) == key), None)
        if then is None or then.ours is None:
            log.warning("%s has no figure for %s.", self.location, row["case"])
            return row | {"baseline": None}
        if "error" in row:
            return row | {"baseline": then.ours, "slower": True}
        if then.unit != row["unit"]:
            raise self._refusal(str(then.unit), row["unit"])
        for name, value in row["environment"].items():
            if name != "commit" and then.environment.get(name) != value:
                log.info("%s: %s was %s, and is %s.", row["case"], name, then.environment.get(name), value)
        if (ratio := _time_ratio(then, row)) is None:
            return row | {"baseline": then.ours}
        slowdown = round(ratio - 1, 4)
        return row | {"baseline": then.ours, "slowdown": slowdown, "slower": slowdown > self.tolerance}


def _device(environment: dict[str, Any]) -> str:
    return f"{environment.get('device')} ({environment.get('processor')})"


def _time_ratio(then: _Result, now: Row) -> float | None:
    """Today's cost over the baseline's, had the machine stayed as it was."""
    if not (then.ours and now["ours"]):
        return None
    if then.machine and "machine" in now:
        ratio = then.ours / now["ours"]
        if "logged" in now and then.samples_per_second:  # the module's own clock may leave out some of a step
            ratio = then.samples_per_second / now["samples_per_second"]
        return corrected(
            ratio, then.machine.model_dump(), now["machine"], now["environment"]["device"] == "cpu"
        )
    if not (then.peer and now["peer"]):
        return None
    power = 1 if now.get("lower_wins") else -1  # in a suite, the peer is the reference
    return (now["ours"] / then.ours) ** power * min((then.peer / now["peer"]) ** power, MOST_CORRECTION)
