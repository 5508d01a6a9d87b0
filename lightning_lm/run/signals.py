"""The signals that ask a run to stop. They are noted, so that the training loop can first save."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader

#: Windows has only the first two.
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")]


class StopRequest:
    """`number` is the first signal that came since `listen`, or 0."""

    def __init__(self) -> None:
        self.number, self._time = 0, 0.0
        self._handlers: dict[int, Any] = {}

    def listen(self, numbers: Iterable[int]) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in numbers:
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self._handlers[number] = signal.signal(number, self._note)

    def close(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _note(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C does not wait. One that comes at once is only a launcher passing on the first.
        if not self.number:
            self.number, self._time = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._time > 0.5:
            raise KeyboardInterrupt


def shield_workers(loader: object) -> object:
    """Schedulers signal every process of a job, and a worker's death would raise in the middle of a step."""
    if sys.platform == "linux" and isinstance(loader, DataLoader) and loader.num_workers:
        method = (loader.multiprocessing_context or multiprocessing).get_start_method()
        loader.multiprocessing_context = _Spawning() if method in ("spawn", "forkserver") else _Forking()
    return loader


if sys.platform == "linux":
    from multiprocessing.context import ForkContext, ForkProcess, SpawnContext, SpawnProcess

    class _Worker(BaseProcess):
        """Is born with the stop signals blocked, and heeds only its parent's SIGTERM."""

        def start(self) -> None:
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            try:
                super().start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)

        def run(self) -> None:
            threading.Thread(target=self._exit_when_asked, daemon=True).start()
            super().run()

        @staticmethod
        def _exit_when_asked() -> None:
            while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
                pass
            os._exit(0)

    class _ForkedWorker(_Worker, ForkProcess): ...

    class _SpawnedWorker(_Worker, SpawnProcess): ...

    class _Forking(ForkContext):
        Process = _ForkedWorker

    class _Spawning(SpawnContext):
        Process = _SpawnedWorker
