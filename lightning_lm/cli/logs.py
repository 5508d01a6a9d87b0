"""The package's log messages on stderr."""

import logging
import sys

from lightning_lm.run.process import is_first_rank


class _Stderr(logging.Handler):
    """Looks up sys.stderr at each message, since a notebook or a test may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR or is_first_rank():
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)


def show_logs() -> None:
    log = logging.getLogger("lightning_lm")
    if not log.handlers:
        log.addHandler(_Stderr())
        log.setLevel(logging.INFO)
