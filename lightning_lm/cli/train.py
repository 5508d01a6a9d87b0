"""`train`: from a request to a run folder."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from lightning_lm.cli.composition import compose, compose_values, settle_hydra_dir
from lightning_lm.cli.logs import show_logs
from lightning_lm.cli.request import Request
from lightning_lm.cli.resolve import locate, resolve
from lightning_lm.errors import UserError
from lightning_lm.run import slurm
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.process import is_first_rank
from lightning_lm.store.locking import locked
from lightning_lm.store.runs import Run

log = logging.getLogger(__name__)


def train(recipe: str | None = None, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Run:
    """The `train` verb. The result has `folder`, `model` and `metrics`, and serves as a checkpoint.

    Args:
        overrides: A list as on the command line, like `["seed=1"]`. Or a dict, like `{"seed": 1}`, whose
            values may also be tables in memory, classes and other objects.
    """
    if isinstance(overrides, str):
        raise UserError('overrides must be a list like ["seed=1"], or a dict like {"seed": 1}.')
    show_logs()
    if isinstance(overrides, Mapping):
        return execute(compose_values("train", {"recipe": recipe, **overrides} if recipe else overrides))
    return execute(compose("train", [f"recipe={recipe}", *overrides] if recipe else overrides))


def run(request: Request) -> None:
    finished = execute(request)
    if is_first_rank():
        metrics = finished.metrics
        request.monitor = Monitor.of_metrics(metrics)
        request.report({"run": finished.folder, **metrics})


def execute(request: Request) -> Run:
    with slurm.requeue_on_warning():
        place = locate(request)
        settle_hydra_dir(request, place.folder)
        with _writing(place.folder) if is_first_rank() else nullcontext():
            settings = resolve(request, place)
            from lightning_lm.run import job

            finished = job.train(settings)
    log.info("The run is in %s", finished.folder)
    return finished


@contextmanager
def _writing(folder: str) -> Iterator[None]:
    with locked(folder):
        Run(folder).take_replacement()  # if a killed process left that half done
        try:
            yield
        finally:
            Run(folder).take_replacement()
