"""Repeats of some work, timed in turn with a fixed reference. It imports no torch.

A shared machine takes time from a thread in two ways. The kernel counts the first, which is waiting for a
core. The second is a core that runs slower, and the reference measures that.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from time import perf_counter, thread_time
from typing import Any

import numpy as np

#: The reference has a turn after so many seconds of work, for a tenth of that time.
TURN = 0.05
#: A faster machine may raise a slowdown by no more than this, since not all work gains as the reference does.
MOST_CORRECTION = 1.1
_MATRIX = np.full((60, 60), 0.01, np.float32)  # too small for BLAS to start threads
_VECTOR = np.ones(1 << 15, np.float32)


def _queued_seconds() -> tuple[float, float]:
    """How long this thread has waited for a core, and how long the others have. Only Linux tells."""
    waits = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # a thread has just ended
            waits[int(path.parent.name)] = int(path.read_bytes().split()[1]) / 1e9
    return waits.pop(threading.get_native_id(), 0.0), sum(waits.values())


def unqueued_seconds() -> float:
    """A clock that stops while this thread waits for a core."""
    return perf_counter() - _queued_seconds()[0]


def _clocks() -> np.ndarray:
    """Seconds: on the wall, running, queued, and queued in other threads."""
    queued = _queued_seconds()
    return np.array([perf_counter(), thread_time(), *queued])


def reference_seconds(calls: int) -> float:
    """The usual time of a fixed mixture of products, elementwise work and Python, about 0.3 ms.

    Python gets a small part, as a busy core slows it twice as much as it slows a network. Stored results hold
    this time, so the mixture cannot change within a format version.
    """
    times = []
    for _ in range(calls):
        start = perf_counter()
        for _ in range(8):
            _MATRIX @ _MATRIX @ _MATRIX @ _MATRIX
            _VECTOR * _VECTOR + _VECTOR
            sorted(map(str, range(40)))
        times.append(perf_counter() - start)
    return median(times)  # few calls are long enough to be interrupted


@dataclass
class Lap:
    units: float = 0.0
    clocks: np.ndarray = field(default_factory=lambda: np.zeros(4))
    references: list[float] = field(default_factory=list)


class Stopwatch:
    """Call `start`, `count` after each piece of work, and `stop`, once for each repeat.

    Args:
        in_turn: False where other processes or a GPU would work ahead during the reference. It then runs
            once, at the end.
        wait: Returns when the device has finished its work.
    """

    def __init__(self, in_turn: bool, wait: Callable[[], None] = lambda: None) -> None:
        self.in_turn, self.wait = in_turn, wait
        self.laps: list[Lap] = []

    def start(self) -> None:
        self.wait()
        self._lap, self._mark = Lap(), _clocks()

    def count(self, units: float) -> None:
        self._lap.units += units
        if self.in_turn and perf_counter() - self._mark[0] >= TURN:
            self._pause()

    def stop(self) -> None:
        self.wait()
        self._pause()
        self.laps.append(self._lap)

    def _pause(self) -> None:
        now, running = perf_counter(), thread_time()  # before the files are read
        passed = np.array([now, running, *_queued_seconds()]) - self._mark
        self._lap.clocks += passed
        if self.in_turn:
            self._lap.references.append(reference_seconds(min(300, max(15, round(300 * passed[0])))))
        self._mark = _clocks()

    @property
    def seconds(self) -> float:
        return float(sum(lap.clocks[0] for lap in self.laps))

    def summary(self) -> dict[str, Any]:
        """The median rate and its `spread`, and under `machine` what `corrected` needs."""
        last = [] if self.in_turn else [reference_seconds(300)]
        references = np.array([fmean(lap.references or last) for lap in self.laps])
        wall, running, queued, stalled = np.array([lap.clocks / lap.units for lap in self.laps]).T
        usual = median(wall)
        machine = {  # all but the last are shares of the usual time of a unit
            "running": median(running) / usual,
            "idle": max(0.0, median(wall - running - queued)) / usual,
            "stalled": max(0.0, median(stalled)) / usual,
            "reference_ms": 1e3 * median(running) / max(median(running / references), 1e-12),
        }
        return {
            **median_and_spread([float(1 / seconds) for seconds in wall]),
            "machine": {name: significant(value) for name, value in machine.items()},
        }


def significant(value: float) -> float:
    return float(f"{value:.5g}")


def median_and_spread(values: list[float]) -> dict[str, Any]:
    """The spread is the range as a share of the median."""
    spread = round((max(values) - min(values)) / median(values), 4)
    return {"ours": significant(median(values)), "spread": spread, "repeats": len(values)}


def corrected(ratio: float, then: dict[str, float], now: dict[str, float], on_cpu: bool) -> float:
    """`ratio` is today's time over an earlier one. This is the ratio had the machine been as it was then."""
    speed = min(then["reference_ms"] / now["reference_ms"], MOST_CORRECTION) if on_cpu else 1.0
    # A thread spins or sleeps while one that shares its work is queued.
    held_up = max(0.0, ratio * now["stalled"] - then["stalled"])
    own = ratio * (now["running"] * speed + now["idle"])
    return max(own - held_up, own / 10) / (then["running"] + then["idle"])
