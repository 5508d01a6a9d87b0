"""Setting rows, tables inside other objects, and tables that are stored in parts."""

import gc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from table_toys import Counter

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.paramserver import SGD, AdaGrad, ParameterServer, Table, host, on_disk
from lightning_lm.store import families
from lightning_lm.store.large_tables import as_tensor


def dense(rows):
    return rows if isinstance(rows, np.ndarray) else rows.to_dense()


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setenv("LIGHTNING_LM_LARGE_MB", "0")
    monkeypatch.setattr(on_disk, "CHUNK_BYTES", 300)
    monkeypatch.setitem(families.FAMILIES, "toy_counter", families.Family(Counter, None, None))


@pytest.mark.parametrize("sparse", [False, True])
def test_sets_and_adds_apply_in_the_order_of_the_workers(pair, sparse):
    def writes(rank, clock):
        random = np.random.default_rng([rank, clock])
        for _ in range(3):
            yield random.random() < 0.5, random.integers(9, size=4), random.integers(-1, 2, (4, 6))

    def apply(array, rank, clock):
        for replaces, ids, rows in writes(rank, clock):
            for row, values in zip(ids, rows, strict=True):
                array[row] = values if replaces else array[row] + values
        return array

    def job(worker, table):
        seen = []
        for clock in range(4):
            table.get([0, 1, 2])  # so that the cache is in play
            for replaces, ids, rows in writes(worker.rank, clock):
                (table.set if replaces else table.add)(ids, rows)
            seen.append(np.array(dense(table.get())))
            table.clock()
        return seen

    expected = np.arange(54).reshape(9, 6) % 4
    table = Table.from_array(torch.from_numpy(expected), sparse=sparse)
    seen = pair().run(job, table)
    for clock in range(4):
        for rank in (0, 1):
            assert_array_equal(seen[rank][clock], apply(expected.copy(), rank, clock))
        apply(apply(expected, 0, clock), 1, clock)
    assert_array_equal(dense(table.get()), expected)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_updater_steps_from_the_row_that_was_set(workers):
    def job(worker, table):
        table.add([0], [[2.0]])
        table.set([0], [[10.0]])
        assert table.get([0]) == 10

    ParameterServer(workers).run(job, table := Table(1, 1, updater=SGD(0.5)))
    assert table.get() == 10 - workers


def test_arrays_that_do_not_fit_are_refused():
    with pytest.raises(UserError, match=r"\[rows, width\], not of \[3\]"):
        Table.from_array([1, 2, 3])
    with pytest.raises(UserError, match="Values of float64 do not fit"):
        Table(2, 1, "int32").set([0], [[0.5]])


def test_tables_in_containers_objects_and_closures_are_shared(pair):
    listed, named, enclosed, bound, owned = tables = [Table(1, 1) for _ in range(5)]

    def job(worker, items, *, extra):
        own = [items[0], items[1]["named"], enclosed, extra, items[2][0]]
        for table in own:
            table.add([0], [[worker.rank + 1]])
        before = [table.get().item() for table in own]
        worker.barrier()
        return before, [table.get().item() for table in own]

    results = pair().run(partial(job, extra=bound), [listed, {"named": named}, torch.nn.Sequential(owned)])
    assert results == [([1] * 5, [3] * 5), ([2] * 5, [3] * 5)]
    assert [table.get().item() for table in tables] == [3] * 5


@pytest.mark.parametrize("where", ["shared", "unshared", "url"])
@pytest.mark.parametrize("sparse", [False, True])
def test_parts_restore_onto_other_numbers_of_shards(all_large, monkeypatch, tmp_path, sparse, where):
    random = np.random.default_rng(0)
    start = random.normal(size=(41, 7)) * (random.random((41, 7)) < random.random((41, 1)))
    settings = {"sparse": True} if sparse else {"updater": AdaGrad(0.1)}
    folder = f"memory://{tmp_path.name}" if where == "url" else str(tmp_path)
    if where == "unshared":
        monkeypatch.setattr(host.Host, "can_see", lambda *_: False)

    def step(worker, table):
        table.add(None, start)
        table.clock()

    table, twin = (Table.from_array(start, **settings) for _ in range(2))
    for shards in (3, 2, 5):
        ParameterServer(shards=shards, workers=2).run(step, table, keep_tables=folder)
        ParameterServer(workers=2).run(step, twin)
        ids = random.integers(41, size=30)
        assert_array_equal(dense(table.get(ids)), dense(twin.get(ids)))
        assert {part.step for part in table._backend.index.parts} == {1 if where == "unshared" else shards}
        assert table.nbytes == 0
    torch.testing.assert_close(table.state_dict(), twin.state_dict(), rtol=0, atol=0)
    gc.collect()
    assert not storage.names_in(folder)


def test_a_model_folder_in_parts_can_be_moved_replaced_and_checked(all_large, monkeypatch, tmp_path):
    module = Counter()
    module.training_step((np.arange(20), np.arange(20) * 2), 0)
    module.save_pretrained(tmp_path / "first")
    (tmp_path / "first").rename(folder := tmp_path / "moved")
    loaded = Counter.from_pretrained(folder)
    loaded.save_pretrained(url := f"memory://{tmp_path.name}")
    for network in (loaded.network, Counter.from_pretrained(url).network):
        assert network.means.nbytes == 0
        assert_array_equal(network.means.get(), module.network.means.get())
        assert_array_equal(network.counts.get().to_dense(), module.network.counts.get().to_dense())

    for part in (folder / "tables").iterdir():
        part.unlink()
        part.write_bytes(b"damaged")
    with pytest.raises(UserError, match="does not match the checksum"):
        Counter.from_pretrained(folder)
    part.unlink()
    with pytest.raises(UserError, match="is missing"):
        Counter.from_pretrained(folder)

    monkeypatch.delenv("LIGHTNING_LM_LARGE_MB")
    module.save_pretrained(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["README.md", "card.yaml", "model.safetensors"]


def test_an_index_names_only_its_own_files_and_fits_its_table(tmp_path):
    index = Table(3, 2).write_parts(str(tmp_path))
    for table in (Table(4, 2), Table(3, 1)):
        with pytest.raises(UserError, match="does not fit"):
            table.load_state_dict({"table_parts": as_tensor(index)})
    index.parts[0].files["values"] = str(Path("..", "other.npy"))
    with pytest.raises(UserError, match="damaged"):
        Table(3, 2).load_state_dict({"table_parts": as_tensor(index)})
