"""The surroundings of a job: how its other ranks start, and which of Lightning's messages reach the user."""

import importlib.util
import logging
import pickle
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lightning_lm.errors import UserError
from lightning_lm.paramserver import JobFailed
from lightning_lm.run import ranks, slurm
from lightning_lm.run.process import JOB_VARIABLE, process_state

_NOISE = (
    "The number of training batches .* is smaller than the logging interval",
    "You defined a `validation_step` but have no `val_dataloader`",
    "Total length of .* across ranks is zero",
    "It is recommended to use `self.log",
    "`LightningModule.configure_optimizers` returned `None`",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r"Using `DistributedSampler` with the dataloaders",
    r"Found \d+ module\(s\) in eval mode",
    "The '.*' does not have many workers",
    "Consider setting `persistent_workers=True`",
    "Checkpoint directory .* exists and is not empty",
    "GPU available but not used",
    "`training_step` returned `None`",
)


@contextmanager
def _replayable(job: object) -> Iterator[None]:
    """Lightning starts the other ranks by running sys.argv again. Here they replay this one job instead.

    It reaches them in a private file, since its settings may hold data in memory.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.pickle")
        try:
            path.write_bytes(pickle.dumps(job))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UserError(f"Several processes need overrides that can be pickled. {error}") from error
        with process_state(["lightning-lm", "train"], **{JOB_VARIABLE: str(path)}):
            yield


@contextmanager
def launching(job: object = None) -> Iterator[None]:
    """Surrounds any use of a Trainer. `job` is what other ranks must do, if there are any."""
    main, lightning_log = sys.modules["__main__"], logging.getLogger("lightning.pytorch")
    loggers = [lightning_log, logging.getLogger("lightning.fabric")]
    spec, levels = vars(main).get("__spec__"), [logger.level for logger in loggers]
    main.__spec__ = importlib.util.find_spec("lightning_lm.__main__")
    try:
        with (
            process_state(sys.argv) if job is None else _replayable(job),
            warnings.catch_warnings(),
            ranks.supervised(),
            slurm.requeue_on_warning(),
        ):
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # they log their reports
            for message in _NOISE:
                warnings.filterwarnings("ignore", message)
            yield
    except (MisconfigurationException, JobFailed, ValueError) as error:
        if isinstance(error, ValueError) and "`val_check_interval`" not in str(error):
            raise
        raise UserError(" ".join(str(error).split())) from error
    finally:
        main.__spec__ = spec
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
