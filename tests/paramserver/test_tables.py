"""What both back ends must do: updaters, the client, slices and snapshots."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from lightning_lm.errors import UserError
from lightning_lm.paramserver import SGD, AdaGrad, JobFailed, Momentum, ParameterServer, Table, Updater

MODES = [0, 2, None]


def dense(rows):
    return rows.to_dense() if hasattr(rows, "to_dense") else rows


class RunningPeak(Updater):
    states = 1

    def update(self, values, deltas, states):
        states[0] += deltas
        np.maximum(values, states[0], out=values)


GRADIENTS = np.random.default_rng(0).normal(size=(6, 2, 7, 3))  # clock, part, row, column


def descend(worker, table, clocks=range(6)):
    for clock in clocks:
        for part in range(worker.rank, 2, worker.count):
            table.add(None, GRADIENTS[clock, part])
        table.clock()


def by_torch(kind, **settings):
    weights = torch.zeros(7, 3, dtype=torch.float64, requires_grad=True)
    optimizer = kind([weights], **settings)
    for gradient in GRADIENTS.sum(1):
        weights.grad = torch.from_numpy(gradient)
        optimizer.step()
    return weights.detach().numpy()


@pytest.mark.parametrize(
    "updater, expected",
    [
        (None, lambda: GRADIENTS.sum((0, 1))),
        (SGD(0.1), lambda: by_torch(torch.optim.SGD, lr=0.1)),
        (Momentum(0.1, 0.8), lambda: by_torch(torch.optim.SGD, lr=0.1 * 0.2, momentum=0.8)),
        (
            AdaGrad(0.1, 0.01),
            lambda: by_torch(torch.optim.Adagrad, lr=0.1, eps=0, initial_accumulator_value=0.01),
        ),
        (RunningPeak(), lambda: GRADIENTS.sum(1).cumsum(0).max(0).clip(0)),
    ],
)
def test_under_bsp_an_updater_sees_each_clocks_sum_once_as_it_does_in_one_process(pair, updater, expected):
    for server in (pair(), ParameterServer()):
        server.run(descend, table := Table(7, 3, "float64", updater=updater))
        assert_allclose(table.get(), expected(), atol=1e-12)


def wander(worker, table):
    """Random calls. A worker writes only its own columns, so it knows what it must read there."""
    random, width = np.random.default_rng(worker.rank), table.shape[1]
    own, columns = np.zeros(table.shape, np.int32), np.arange(worker.rank, width, worker.count)

    def write(ids):
        deltas, where = random.integers(-2, 3, len(ids)), random.choice(columns, len(ids))
        table.add(ids, deltas, where)
        np.add.at(own, (ids, where), deltas)

    def read(ids, fresh=False):
        assert_array_equal(dense(table.get(ids, fresh=fresh))[:, columns], own[ids][:, columns])

    for _ in range(12):
        for action in random.integers(0, 30, 6):
            ids = (random.permutation(40) if action % 3 else random.integers(0, 40, 60))[
                : random.integers(60)
            ]
            if action < 10:
                write(ids)
            elif action < 20:
                read(ids, fresh=action == 10)
            elif action < 29:
                table.prefetch(ids, next_clock=action % 2)
            else:
                for part in table.slices(ids):
                    read(ids[part])
                    write(ids[:20])
        table.clock()
    return own


@pytest.mark.parametrize("sparse, memory_mb", [(False, 1), (True, 1), (True, 0.005)])
@pytest.mark.parametrize("staleness", MODES)
def test_a_worker_always_sees_its_own_writes_once_and_none_is_lost(pair, staleness, sparse, memory_mb):
    table = Table(40, 8, "int32", sparse=sparse)
    table.add([39], [5], columns=[0])
    table.add([39], [-5], columns=[0])
    written = pair(staleness=staleness, memory_mb=memory_mb).run(wander, table)
    assert_array_equal(dense(table.get()), sum(written))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("staleness", MODES)
def test_the_same_holds_with_one_shard_whose_answers_pass_the_cache_by(staleness, sparse):
    table = Table(40, 6, "int32", sparse=sparse)
    written = ParameterServer(3, staleness=staleness).run(wander, table)
    assert_array_equal(dense(table.get()), sum(written))


def test_a_prefetched_row_is_fetched_again_if_the_workers_own_gradient_has_changed_it(pair):
    def job(worker, table):
        for clock in range(4):
            table.prefetch()
            assert table.get([worker.rank]) == -clock
            table.add([worker.rank], [[1.0]])
            table.clock()

    pair(staleness=3).run(job, table := Table(4, 1, updater=SGD(1)))
    assert table.get().ravel().tolist() == [-4, -4, 0, 0]


def test_the_cache_fetches_only_what_is_too_stale_and_deltas_are_summed_before_they_are_sent(pair):
    def job(worker, table):
        received = []
        for ids in ([0, 1, 1], [1, 2], [0, 1, 2], [0, 1]):
            table.get(ids)
            received.append(table.traffic["bytes_received"] // 400)
            if len(received) == 1:
                worker.gather(None)  # both have read at clock 0
            table.clock()
        before = table.traffic["bytes_sent"]
        for _ in range(50):
            table.add([3, 3], np.ones((2, 100)))
        table.clock()
        return received, table.traffic["bytes_sent"] - before

    results = pair(staleness=2).run(job, table := Table(4, 100))
    assert results == [([2, 3, 3, 5], 408)] * 2
    assert table.get([3])[0, 0] == 200


def test_edits_add_up_with_their_weights(pair):
    def job(worker, table):
        with table.edit([2, 0], weight=[1, 1 / worker.count]) as (values, index):
            values[index] += 8

    for server, expected in ((pair(), [8, 1, 16]), (ParameterServer(), [8, 1, 8])):
        (table := Table(3, 1)).add([1], [[1]])
        server.run(job, table)
        assert table.get().ravel().tolist() == expected


def sweep(worker, table):
    ids, firsts = np.arange(table.shape[0]), []
    for _ in range(2):
        for part in table.slices(ids):
            firsts.append(part.start)
            with table.edit(ids[part]) as (values, index):
                values[index] += ids[part, None]
        table.clock()
    return firsts


def test_slices_go_round_from_a_place_of_each_workers_own(pair):
    first, second = pair(memory_mb=0.1).run(sweep, table := Table(100, 200))
    count = len(first) // 2
    assert count == 10 and first[:count] == sorted(set(first)) and second[:count] == first[5:15]
    assert_array_equal(table.get(), np.broadcast_to(4 * np.arange(100)[:, None], (100, 200)))


@pytest.mark.ray
@pytest.mark.slow
def test_a_worker_trains_a_model_ten_times_its_memory_budget(_ray_server):
    def job(worker, table):
        sweep(worker, Table(2, 500))  # loads the kernels
        table.get([0])
        table.add([0], np.zeros((1, 500)))
        tracemalloc.start()
        sweep(worker, table)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    _ray_server._seat = ParameterServer(2, memory_mb=4)._seat
    peaks = _ray_server.run(job, table := Table(20_000, 500))
    assert table.nbytes == 40e6 and table.get([19_999])[0, 0] == 4 * 19_999
    assert 0.3e6 < max(peaks) < 4e6


@pytest.mark.parametrize("staleness", MODES)
def test_a_snapshot_holds_all_tables_at_one_moment(pair, tmp_path, staleness):
    def job(worker, source, target):
        for step in range(8):
            source.add([step % 5], [-1], columns=[worker.rank])
            source.clock()
            target.add([step % 5], [1], columns=[worker.rank])
            if step == 3 + worker.rank:  # at unequal clocks
                worker.save(tmp_path / "snapshot", {"step": step})
            target.clock()

    def tables():
        return Table(5, 9, "int32", sparse=True), Table(5, 9, "int32")

    pair(staleness=staleness).run(job, *tables())
    source, target = tables()
    assert ParameterServer().run(lambda w, *_: w.load(tmp_path / "snapshot"), source, target) == [{"step": 3}]
    assert_array_equal(source.get().to_dense(), -target.get())
    assert target.get().sum(0)[:2].tolist() == [4, 5]


def test_a_job_goes_on_from_a_snapshot_on_other_shards_as_if_it_had_not_stopped(pair, tmp_path):
    def first_half(worker, table):
        descend(worker, table, range(3))
        worker.save(tmp_path / "snapshot", 3)
        descend(worker, table, range(3, 6))

    def second_half(worker, table):
        table.add(None, np.ones((7, 3)))  # going back undoes this
        descend(worker, table, range(worker.load(tmp_path / "snapshot"), 6))

    pair().run(first_half, whole := Table(7, 3, updater=AdaGrad(0.1)))
    for server in (ParameterServer(2, shards=9), pair()):
        server.run(second_half, resumed := Table(7, 3, updater=AdaGrad(0.1)))
        assert_array_equal(resumed.get(), whole.get())


def test_a_snapshot_is_whole_or_is_refused(tmp_path, monkeypatch):
    path, table, server = tmp_path / "snapshot", Table(50, 50, init_range=1), ParameterServer()
    server.run(lambda worker, _: worker.save(path), table)
    content = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(np, "save", lambda *_: 1 / 0)
        server.run(lambda worker, _: worker.save(path), table)
    assert path.read_bytes() == content and len(list(tmp_path.iterdir())) == 1

    with pytest.raises(
        UserError, match="table of 50 x 50, but this job has a dense float32 table of 51 x 50"
    ):
        server.run(lambda worker, _: worker.load(path), Table(51, 50))
    for damaged in (content[:-100], content[:5000] + b"12345" + content[5005:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            server.run(lambda worker, _: worker.load(path), table)
    with pytest.raises(JobFailed, match="Load a snapshot"):  # and is not taken for the half-loaded one
        table.get()


GLOBAL_TABLE = Table(1, 1)


def add_to_the_global_table(worker):
    GLOBAL_TABLE.add([0], [[1.0]])


def test_a_global_table_that_the_workers_could_not_share_is_refused():
    with (
        ParameterServer(workers=2) as server,
        pytest.raises(UserError, match=r"GLOBAL_TABLE.*as an argument"),
    ):
        server.run(add_to_the_global_table)
