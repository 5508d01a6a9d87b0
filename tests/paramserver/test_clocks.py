"""BSP, SSP and ASP. Workers are held back by meetings and not by sleeps, so timing plays no part."""

import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lightning_lm.errors import UserError
from lightning_lm.paramserver import AdaGrad, JobFailed, ParameterServer, Table, Updater
from lightning_lm.paramserver.shard import Push, Read, Shard
from lightning_lm.paramserver.spec import Spec
from lightning_lm.paramserver.thread_team import ThreadLink

CLOCKS = 9


def tick(worker, table):
    """Gives how many clocks each worker was seen to have ended, on every shard."""
    seen = table.get()
    table.prefetch()
    table.add([0, 1], [1, 1], columns=[worker.rank] * 2)
    table.clock()
    return seen


@pytest.mark.parametrize("staleness", [0, 1, 3, None])
def test_no_read_is_staler_than_the_bound_and_the_quick_worker_may_use_all_of_it(pair, staleness):
    lead = CLOCKS if staleness is None else staleness + 1

    def job(worker, table):
        # The slow worker takes each step only when the quick one has taken all that it may.
        seen = []
        for clock in range(CLOCKS):
            if worker.rank == 1 and clock + lead <= CLOCKS:
                worker.gather(None)
            seen.append(tick(worker, table)[:, 1 - worker.rank])
            if worker.rank == 0 and clock + 1 >= lead:
                worker.gather(None)
        return np.array(seen)

    quick, slow = pair(staleness=staleness).run(job, Table(2, 2, "int32"))
    clocks = np.arange(CLOCKS)[:, None]
    assert_array_equal(quick, np.broadcast_to((clocks + 1 - lead).clip(0), quick.shape))
    if staleness is not None:
        assert (slow >= clocks - staleness).all()
    if staleness == 0:
        assert (slow == clocks).all()  # and never newer, either


@pytest.mark.parametrize("staleness", [0, 1])
def test_a_finished_worker_blocks_nobody(pair, staleness):
    def job(worker, table):
        for _ in range(2 if worker.rank == 0 else CLOCKS):
            tick(worker, table)
        if worker.rank == 1:
            worker.barrier()
            return table.get([0]).tolist()
        return None

    assert pair(staleness=staleness).run(job, Table(2, 2, "int32")) == [None, [[2, CLOCKS]]]


def test_a_shard_answers_a_read_only_once_it_is_fresh_enough():
    shard, ids = Shard(Spec(1, 1, "int32"), 0, 1, workers=2, lockstep=False), np.array([0])
    shard.push(Push(0, 1, 5, ids, np.array([[1]], np.int32)))
    answer = shard.read(Read(0, 1, 2, "take", ids))
    for clock in (1, 2):
        assert not answer.done()
        shard.push(Push(1, clock, clock, ids, np.array([[10]], np.int32)))
    assert answer.result(0) == (21, 2, 1)


@pytest.mark.parametrize("updater", [None, AdaGrad(0.1)])
def test_bsp_gives_the_same_bits_in_whatever_order_and_however_often_pushes_arrive(updater):
    random, ids = np.random.default_rng(0), np.arange(4)
    pushes = [
        Push(worker, number, number // 2, ids, random.lognormal(0, 3, (4, 5)).astype(np.float32))
        for worker, number in itertools.product(range(3), range(1, 7))
    ]
    results = []
    for repeats in (0, 5, 20, 40):
        shard = Shard(Spec(4, 5, "float32", updater=updater), 0, 1, workers=3, lockstep=True)
        for index in random.permutation([*range(len(pushes)), *random.integers(0, len(pushes), repeats)]):
            shard.push(pushes[index])
        results.append(shard.read(Read(0, 6, 3, "take", ids)).result(0).content)
    assert len({result.tobytes() for result in results}) == 1 and results[0].all()


def feed_back(worker, table):
    random = np.random.default_rng(worker.rank)
    for _ in range(5):
        for part in table.slices():
            ids = np.arange(30)[part]
            table.add(random.integers(0, 30, len(ids)), np.sin(table.get(ids) * 100))
        table.clock()


def test_a_bsp_job_whose_writes_depend_on_its_reads_has_one_result(pair):
    tables = [Table(30, 20, init_range=1) for _ in range(3)]
    for server, table in zip([pair(memory_mb=0.01)] * 2, tables, strict=False):
        server.run(feed_back, table)
    ParameterServer(2, shards=3, memory_mb=0.01).run(feed_back, tables[2])
    assert len({table.get().tobytes() for table in tables}) == 1


@pytest.mark.parametrize("staleness", [0, None])
def test_pushes_apply_once_when_the_transport_repeats_them(monkeypatch, staleness):
    usual, earlier = ThreadLink.call, []

    def repeating(link, shard, method, *arguments):
        if method == "push":
            earlier.append((shard, method, *arguments))
            for call in earlier[-4:]:
                usual(link, *call)
        return usual(link, shard, method, *arguments)

    monkeypatch.setattr(ThreadLink, "call", repeating)
    server, table = ParameterServer(2, shards=2, staleness=staleness), Table(2, 2, "int32")
    server.run(lambda worker, table: [tick(worker, table) for _ in range(CLOCKS)], table)
    assert (table.get() == CLOCKS).all()


class Faulty(Updater):
    def update(self, values, deltas, states):
        raise ArithmeticError("in the updater")


@pytest.mark.parametrize(
    "job, updater, error, words",
    [
        (lambda w, t: [1 / (1 - w.rank), tick(w, t), tick(w, t)], None, ZeroDivisionError, "division"),
        (lambda w, t: [1 / w.rank, tick(w, t), tick(w, t)], None, ZeroDivisionError, "division"),
        (lambda w, t: [tick(w, t), tick(w, t)], Faulty(), ArithmeticError, "in the updater"),
        (lambda w, t: w.gather(0) if w.rank else w.barrier(), None, UserError, "worker 1 is at gather"),
        (lambda w, t: w.rank or w.gather(0), None, UserError, "Worker 1 finished without the gather"),
    ],
)
def test_an_error_anywhere_ends_every_worker_and_spoils_the_tables(job, updater, error, words):
    before, table = set(threading.enumerate()), Table(2, 2, updater=updater)
    with pytest.raises(error, match=words):
        ParameterServer(2, shards=2).run(job, table)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    with pytest.raises(JobFailed, match="Load a snapshot"):
        table.get()


def test_one_process_loads_a_snapshot_into_a_table_that_a_failed_job_lost(tmp_path):
    def job(worker, table):
        table.add(None, [[1]])
        worker.save(tmp_path / "snapshot")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        ParameterServer(2).run(job, table := Table(1, 1))
    ParameterServer().run(lambda worker, _: worker.load(tmp_path / "snapshot"), table)
    assert table.get() == 2
