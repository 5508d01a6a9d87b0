"""The parameter server on a private Ray: against a bare actor, and with each of its savings turned off."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from lightning_lm.benchmarks import large_models
from lightning_lm.benchmarks import paramserver_jobs as jobs
from lightning_lm.benchmarks.harness import Result, Settings, median_seconds, result

from lightning_lm.paramserver import ParameterServer, Table, Worker
from lightning_lm.paramserver.ray_session import connected

WIDTH = 100


class BareActor:
    """The least that one could write with Ray: no clocks, cache, checks or retries."""

    def __init__(self, rows: int, width: int) -> None:
        self.values = np.ones((rows, width), np.float32)

    def pull(self, ids: np.ndarray) -> np.ndarray:
        return self.values[ids]

    def push(self, ids: np.ndarray, deltas: np.ndarray) -> None:
        self.values[ids] += deltas


def run(settings: Settings) -> Iterator[Result]:
    if settings.wants("memory"):
        yield _memory(settings)
    others = ("waiting_blocks", "waiting_slices", "cache_bytes", "ssp_against_bsp", "info_asp_against_bsp")
    if settings.wants(*dict(_sizes(settings)), *others):
        with connected("local"):
            for cases in (_transfers, _pipelining, _cache, _stragglers):
                yield from cases(settings)
    yield from large_models.run(settings)


def _sizes(settings: Settings) -> list[tuple[str, int]]:
    sizes = {"400kb": 1_000, "4mb": 10_000, "40mb": 100_000}
    return [
        (f"{way}_{name}", rows // 100 if settings.quick else rows)
        for name, rows in sizes.items()
        for way in ("pull", "push")
    ]


def _transfers(settings: Settings) -> list[Result]:
    """Random rows of a table of 200,000 x 100. Both sides have at most one push under way."""
    if not (cases := [case for case in _sizes(settings) if settings.wants(case[0])]):
        return []
    import ray

    height = 2_000 if settings.quick else 200_000
    bare: Any = ray.remote(num_cpus=0)(BareActor).remote(height, WIDTH)

    def measure(worker: Worker, table: Table, case: str, count: int) -> Result:
        ids = np.random.default_rng(0).permutation(height)[:count]
        deltas, calls = np.ones((count, WIDTH), np.float32), 2 if settings.quick else max(3, 60_000 // count)

        def our_pulls() -> None:
            for _ in range(calls):
                table.get(ids, fresh=True)

        def bare_pulls() -> None:
            for _ in range(calls):
                ray.get(bare.pull.remote(ids))

        def our_pushes() -> None:
            for _ in range(calls):
                table.add(ids, deltas)
                table.clock()
            table.get([0])

        def bare_pushes() -> None:
            under_way: list[Any] = []
            for _ in range(calls):
                ray.get(under_way)
                under_way = [bare.push.remote(ids, deltas)]
            ray.get(bare.pull.remote(ids[:1]))

        pair: tuple[Callable, Callable] = (
            (our_pulls, bare_pulls) if "pull" in case else (our_pushes, bare_pushes)
        )
        seconds = median_seconds({"ours": pair[0], "peer": pair[1]}, rounds=1 if settings.quick else 9)
        ours, peer = (calls * count / seconds[name] for name in ("ours", "peer"))
        megabytes = {
            "mb_per_second": round(ours * WIDTH * 4e-6),
            "peer_mb_per_second": round(peer * WIDTH * 4e-6),
        }
        return result(case, ours, peer, "rows/s", **megabytes, target_ratio=0.8)

    def job(worker: Worker, table: Table) -> list[Result]:
        return [measure(worker, table, *case) for case in cases]

    try:
        with ParameterServer(address="local") as server:
            return server.run(job, Table(height, WIDTH, init_range=1), keep_tables=False)[0]
    finally:
        ray.kill(bare)


def _pipelining(settings: Settings) -> Iterator[Result]:
    """One worker trains blocks of 10,000 rows with a kernel that takes about 100 ms for each."""
    height, block, seconds = (1_000, 100, 0.001) if settings.quick else (200_000, 10_000, 0.1)
    ways = {"waiting_blocks": (jobs.blocks, 1), "waiting_slices": (jobs.slices, 0)}
    for case, (job, staleness) in ways.items():
        if settings.wants(case):
            memory_mb = 1024 if job is jobs.blocks else height * WIDTH * 4e-6 * 0.65  # slices of one block
            with ParameterServer(address="local", staleness=staleness, memory_mb=memory_mb) as server:
                table = Table(height, WIDTH, init_range=1)
                ours, peer = server.run(jobs.waiting, table, job, block, seconds, keep_tables=False)[0]
            yield result(case, ours, peer, "share of time", lower_wins=True, target_share=0.1)


def _cache(settings: Settings) -> Iterator[Result]:
    if settings.wants("cache_bytes"):
        with ParameterServer(address="local", staleness=3) as server:
            clocks = 2 if settings.quick else 20
            ours, peer = (
                server.run(jobs.zipf_traffic, Table(50_000, WIDTH), clocks, on)[0] for on in (True, False)
            )
        yield result("cache_bytes", ours / 1e6, peer / 1e6, "MB", lower_wins=True)


def _stragglers(settings: Settings) -> Iterator[Result]:
    """Four workers sleep 20 ms a clock, and 100 ms more one time in ten. SSP's staleness is 5."""
    if not settings.wants("ssp_against_bsp", "info_asp_against_bsp"):
        return
    workers, clocks = (2, 3) if settings.quick else (4, 100)
    rates = {}
    with ParameterServer(workers, address="local") as server:
        for staleness in (0, 5, None):
            server._seat = replace(server._seat, staleness=staleness)  # the same processes for each
            seconds = server.run(jobs.stalling, Table(1_000, WIDTH), clocks)[0]
            rates[staleness] = workers * clocks / seconds
    yield result("ssp_against_bsp", rates[5], rates[0], "clocks/s", target_ratio=1.3)
    yield result("info_asp_against_bsp", rates[None], rates[0], "clocks/s")


def _memory(settings: Settings) -> Result:
    """Counts of Zipf-distributed words by uniform topics. The dense table is not allocated."""
    size, blocks = (10_000, 1) if settings.quick else (1_000_000, 20)
    random, table, worst = np.random.default_rng(0), Table(size, size, "int32", sparse=True), 0.0
    seconds = 0.0
    for _ in range(blocks):
        words, topics = jobs.zipf(random, size, size), random.integers(0, size, size)
        started = time.perf_counter()
        table.add(words, np.ones(size, np.int32), topics)
        seconds += time.perf_counter() - started
        non_zeros = len(table.state_dict()["values"])
        worst = max(worst, (table.nbytes - 24 * size) / non_zeros)
    notes = {"non_zeros": non_zeros, "most_bytes_per_non_zero": round(worst, 1), "bytes_per_row": 24}
    notes["additions_per_second"] = round(blocks * size / seconds)
    return result("memory", table.nbytes / 1e6, 4 * size * size / 1e6, "MB", lower_wins=True, **notes)
