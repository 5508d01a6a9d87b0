"""The package's log messages on stderr, and output that outlives its reader."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from lightning_lm.run.process import is_first_rank


class _Stderr(logging.Handler):
    """Looks up sys.stderr at each message, since a notebook or a test may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR or is_first_rank():
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)


class _Unbreakable:
    """A stream that turns to the null device once its pipe is closed or its terminal has hung up."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            silence(self._stream)

    def write(self, text: str) -> int:
        with self._guarded():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()


def silence(stream: TextIO) -> None:
    with open(os.devnull, "w") as null:
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def unbreakable_output(verb: str) -> Iterator[None]:
    """Nobody need read the logs. Nor the stdout of `train`, whose result is a folder."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stderr(_Unbreakable(sys.stderr)))
        if verb == "train":
            stack.enter_context(redirect_stdout(_Unbreakable(sys.stdout)))
        yield


def show_logs() -> None:
    log = logging.getLogger("lightning_lm")
    if not log.handlers:
        log.addHandler(_Stderr())
        log.setLevel(logging.INFO)
