"""`--multirun`: which values a job was given, the score that it returns, and the table at the end."""

import json
import logging
import math
import os
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from lightning_lm.cli.comparison import Comparison, Entry
from lightning_lm.cli.overrides import NAME_KEYS, key_of, literal, translate
from lightning_lm.cli.request import Request, SweepPlace
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.outputs import OutputRefused, guarded
from lightning_lm.run import slurm
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.process import is_first_rank
from lightning_lm.store.runs import Run

log = logging.getLogger(__name__)
TABLE = "results.csv"


def translate_with_choices(verb: str, override: str) -> str:
    """A path is taken as typed, so that only `choice(a,b)` sweeps it, unless a file has that very name."""
    key, value = key_of(override), override.partition("=")[2]
    translated = translate(verb, [override])[0]
    is_path = key in NAME_KEYS and not key.startswith("card.")
    if not (is_path and value.startswith("choice(") and value.endswith(")")) or os.path.exists(value):
        return translated
    choices = [item if item == "null" else literal(item) for item in _items(value[len("choice(") : -1])]
    return f"{translated.partition('=')[0]}={','.join(choices)}"  # Hydra's own choice() drops the quotes


def _items(text: str) -> list[str]:
    """Split at the commas that are outside quotes and brackets."""
    items, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "'\"" and not items[-1].strip():
            quote = character
        elif character in "[(":
            depth += 1
        elif character in "])":
            depth -= 1
        elif character == "," and not depth:
            items.append("")
            continue
        items[-1] += character
    return [_unquoted(item.strip()) for item in items]


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


@dataclass
class _Record:
    """What a job leaves for the process that began the sweep."""

    place: SweepPlace
    results: list[dict[str, Any]]
    monitor: Monitor | None
    error: str | None
    #: Whether the table would have replaced something that it may not.
    refused: bool
    output: str | None

    @classmethod
    def read(cls, path: Path) -> "_Record":
        fields = json.loads(path.read_bytes())
        monitor = fields["monitor"] and Monitor(**fields["monitor"])
        return cls(**fields | {"place": SweepPlace(**fields["place"]), "monitor": monitor})

    def entries(self) -> list[Entry]:
        name, values = f"job {self.place.number}", self.place.values
        if self.error is not None:
            return [Entry(name, values, {"error": self.error})]
        entries = []
        for result in map(dict, self.results):
            case = {"case": result.pop("case")} if "case" in result else {}  # one job of `bench` has several
            entries.append(Entry(result.pop("run", name), {**values, **case}, result))
        return entries


class Sweep:
    """A launcher may copy this to other processes, so jobs hand their results back in files."""

    def __init__(self, verb: str, typed: list[str], translated: list[str], scratch: str) -> None:
        self.verb, self.typed, self.translated = verb, typed, translated
        self.scratch, self.process = Path(scratch), os.getpid()
        self.default_folder = slurm.default_folder("sweep", slurm.job_mark([verb, *typed]))

    def request(self, config: DictConfig, plain: dict[str, Any], state: HydraConf) -> Request:
        """The job's overrides are the typed ones, with its own value for each key that is swept."""
        parsed = OverridesParser.create().parse_overrides(self.translated)
        is_fixed = {
            key_of(old): not new.is_sweep_override() for old, new in zip(self.typed, parsed, strict=True)
        }
        own, values = {}, {}
        for override in state.overrides.task:  # those of `hydra.sweeper.params` too
            if is_fixed.get(key := key_of(override)):
                continue
            values[key] = state.runtime.choices.get(key) or _plain_value(OmegaConf.select(config, key))
            own[key] = override.partition("=")[2]
            if key in NAME_KEYS and isinstance(values[key], str):
                own[key] = values[key]
        overrides = []
        for old in self.typed:
            overrides.append(f"{old.partition('=')[0]}={own[key_of(old)]}" if key_of(old) in own else old)
        overrides += [f"{key}={value}" for key, value in own.items() if key not in is_fixed]
        folder = plain.get("output_dir") or self.default_folder
        if plain.get("resume") and "resume" not in values and not Run(plain["resume"]).is_run():
            if not storage.is_folder(plain["resume"]):
                raise UserError(f"resume={plain['resume']} is not the folder of a run or of a sweep.")
            folder = plain["resume"]
        shared = plain.get("output") not in (None, "-") and "output" not in values
        if shared and self.verb != "bench":  # whose jobs end in one output
            ending = r"(\.\w+(\.(gz|bz2|xz))?)?/?$"
            plain["output"] = re.sub(ending, rf"-{state.job.num}\g<0>", plain["output"], count=1)
        return Request(plain, overrides, SweepPlace(storage.absolute(folder), state.job.num, values))

    def run_job(self, request: Request, work: Callable[[Request], None], sweeper: Any) -> float | None:
        """Returns what an optimizing sweeper needs. A job's mistake does not stop the others."""
        assert request.sweep is not None
        direction, score, error, refused = _direction(sweeper), None, None, False
        asked = request.config.get("overwrite") or request.config.get("resume") or slurm.was_requeued()
        try:
            with guarded(storage.join(request.sweep.folder, TABLE), bool(asked), request.inputs()):
                work(request)
        except UserError as mistake:
            if os.getpid() != self.process and not self.scratch.exists():  # on another machine
                raise
            log.warning("Job %d failed. %s", request.sweep.number, mistake)
            error, refused = str(mistake), isinstance(mistake, OutputRefused)
        if request.monitor is not None and request.results:
            score = request.results[-1].get(request.monitor.name)
        if self.scratch.exists():
            output = request.config.get("output")
            record = _Record(request.sweep, request.results, request.monitor, error, refused, output)
            (self.scratch / f"{request.sweep.number}.json").write_text(json.dumps(asdict(record)))
        if direction is None:
            return score
        if error is None and request.monitor is None:
            raise UserError("The sweeper needs a validation score, and this job has none. Set data.val.")
        if request.monitor is None or score is None or math.isnan(score):
            return math.inf if direction == "min" else -math.inf  # so that the search moves elsewhere
        return score if direction == request.monitor.mode else -score

    def finish(self) -> list[str]:
        """Show and store the results of the jobs that have ended. Returns their mistakes."""
        paths = sorted(self.scratch.glob("*.json"), key=lambda path: int(path.stem))
        records = [_Record.read(path) for path in paths]
        if is_first_rank() and any(record.results for record in records):
            from lightning_lm.cli.standings import show_standings, write_table  # Serving has no Rich.

            monitor = next((record.monitor for record in records if record.monitor), None)
            comparison = Comparison([entry for record in records for entry in record.entries()], monitor)
            if self.verb != "bench":
                show_standings(comparison)
            if not any(record.refused for record in records):
                write_table(comparison, table := storage.join(records[0].place.folder, TABLE))
                log.info("The table is in %s", table)
                if self.verb == "bench":
                    _conclude_bench(records)
        return [record.error for record in records if record.error is not None]


def _conclude_bench(records: list[_Record]) -> None:
    from lightning_lm.cli.bench_report import conclude

    entries = [(record.place.values, result) for record in records for result in record.results]
    failed = any(record.error for record in records)
    with suppress(UserError) if failed else nullcontext():  # a job's own mistake is the one to report
        conclude(entries, records[0].output, storage.join(records[0].place.folder, "results.png"))


def _plain_value(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _direction(sweeper: Any) -> str | None:
    """For a sweeper that optimizes, such as Optuna's: whether it seeks the "min" or the "max"."""
    direction = sweeper.get("direction")
    if direction is None:
        return None
    if OmegaConf.is_list(direction):
        raise UserError("A job returns one score, that of monitor=. Give the sweeper one direction.")
    if int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1) > 1:
        raise UserError(
            "Each launched process would search on its own. Start one, with hardware=multi_gpu: every job "
            "then starts its own ranks."
        )
    return "max" if "max" in str(direction) else "min"
