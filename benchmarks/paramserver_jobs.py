"""What the workers of the paramserver suite run."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np

from lightning_lm.paramserver import Table, Worker


def zipf(random: np.random.Generator, limit: int, count: int) -> np.ndarray:
    """Ids below `limit`, each about as frequent as 1 / (id + 1)."""
    return (limit ** random.random(count)).astype(np.int64) - 1


def blocks(table: Table, size: int, pipelined: bool) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    plan = [np.sort(random.choice(table.shape[0], size, replace=False)) for _ in range(21)]
    for ids, following in itertools.pairwise(plan):
        if pipelined:
            table.prefetch(following)
        yield ids
        table.clock()


def slices(table: Table, size: int, pipelined: bool) -> Iterator[np.ndarray]:
    ids = np.arange(table.shape[0])
    for part in table.slices() if pipelined else [slice(start, start + size) for start in ids[::size]]:
        yield ids[part]
    table.clock()


def waiting(worker: Worker, table: Table, plan: Callable, size: int, seconds: float) -> tuple[float, float]:
    """The median shares of the time that go on getting rows, with pipelining and without."""
    shares: dict[bool, list[float]] = {True: [], False: []}
    for pipelined in (True, False) * 3:
        worker.barrier()
        started, waited = time.perf_counter(), table.traffic["seconds_waited"]
        for ids in plan(table, size, pipelined):
            with table.edit(ids) as (values, _):
                until = time.thread_time() + seconds
                while time.thread_time() < until:  # like a numba kernel, it works without the GIL
                    np.sin(values, out=values)
        shares[pipelined].append((table.traffic["seconds_waited"] - waited) / (time.perf_counter() - started))
    return statistics.median(shares[True]), statistics.median(shares[False])


def zipf_traffic(worker: Worker, table: Table, clocks: int, cached: bool) -> float:
    """Bytes in both directions, for ten batches of 1,000 words a clock.

    Without the cache, each batch fetches its distinct rows and sends their deltas.
    """
    random = np.random.default_rng(0)
    for _ in range(clocks):
        for _ in range(10):
            ids = np.unique(zipf(random, table.shape[0], 1_000))
            table.add(ids, table.get(ids, fresh=not cached) + 1)
            if not cached:
                table.clock()
        table.clock()
    return table.traffic["bytes_sent"] + table.traffic["bytes_received"]


def stalling(worker: Worker, table: Table, clocks: int) -> float:
    """Seconds until the last worker is done. A worker stalls at the same clocks in every mode."""
    random, ids = np.random.default_rng(worker.rank), np.arange(100)
    deltas = np.ones((len(ids), table.shape[1]), np.float32)
    table.get(ids)
    table.add(ids, deltas)  # loads the kernels
    worker.barrier()
    started = time.perf_counter()
    for _ in range(clocks):
        table.get(ids)
        time.sleep(0.02 + 0.1 * (random.random() < 0.1))
        table.add(ids, deltas)
        table.clock()
    worker.barrier()
    return time.perf_counter() - started
