"""Ending a job that has lost a rank, where a collective would wait out its half-hour timeout."""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Callable

import torch.distributed as dist

log = logging.getLogger(__name__)

_ADVICE = "Mend the cause, which that rank's log should show, and resume from the last checkpoint."

_LOST_PEER = re.compile(r"Connection (closed|reset) by (remote )?peer|gloo.*Broken pipe|ncclRemoteError")
_BEATS_PER_TIMEOUT = 20
_BEATS_OF_GRACE = 3  # for a rank to fail on its own, with the better message


def lost_peer_message(error: BaseException) -> str | None:
    """Plain words for the error that a collective raises when another rank's process has ended."""
    if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)) and dist.is_initialized():
        return f"Rank {dist.get_rank()} stops: it has lost its connection to another rank. {_ADVICE}"
    return None


class Heartbeat:
    """Each rank counts in the job's key-value store and watches the next rank's count.

    The counting is done by a thread, so a rank that is merely slow or waiting is never taken for dead.
    Silence is measured in beats and not by the clock, so a job can be suspended as a whole.
    """

    def __init__(
        self, store: dist.Store, rank: int, world_size: int, timeout: float, on_loss: Callable[[], None]
    ) -> None:
        self._store, self._rank, self._neighbour = store, rank, (rank + 1) % world_size
        self._interval, self._on_loss = timeout / _BEATS_PER_TIMEOUT, on_loss
        self._stopping = threading.Event()
        self._failed = False
        self._lost_rank: int | None = None
        self._beats_without_store = 0
        # A call to a store whose host has vanished blocks, so a second thread does the judging.
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._beat, self._judge)]
        for thread in self._threads:
            thread.start()

    def stop(self, failed: bool) -> None:
        """Leave the job: in good order, or telling the others not to wait."""
        self._failed = failed
        self._stopping.set()
        for thread in self._threads:
            thread.join(self._interval)

    def _beat(self) -> None:
        store, last_count, silent_beats = self._store, -1, 0
        with contextlib.suppress(RuntimeError):  # The store is gone, as the judge will find.
            while True:
                store.add(f"count/{self._rank}", 1)
                count = store.add(f"count/{self._neighbour}", 0)
                alive = count != last_count or store.check([f"finished/{self._neighbour}"])
                last_count, silent_beats = count, 0 if alive else silent_beats + 1
                if silent_beats >= _BEATS_PER_TIMEOUT:
                    store.compare_set("lost", "", str(self._neighbour))
                if store.check(["lost"]):
                    self._lost_rank = int(store.get("lost"))
                self._beats_without_store = 0
                if self._stopping.wait(self._interval):
                    break
            if self._failed:
                store.compare_set("lost", "", str(self._rank))
            else:
                store.set(f"finished/{self._rank}", "")

    def _judge(self) -> None:
        grace = _BEATS_OF_GRACE
        while not self._stopping.wait(self._interval):
            self._beats_without_store += 1
            grace -= self._lost_rank is not None
            if grace == 0 or self._beats_without_store > _BEATS_PER_TIMEOUT:
                lost = "rank 0's machine" if self._lost_rank is None else f"rank {self._lost_rank}"
                log.error("Rank %d stops: %s has failed or no longer answers. %s", self._rank, lost, _ADVICE)
                self._on_loss()
                os._exit(1)  # The main thread is inside a collective, where no exception can reach it.
