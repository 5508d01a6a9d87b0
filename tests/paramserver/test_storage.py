"""Tables in one process, against plain NumPy arrays."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lightning_lm.errors import UserError
from lightning_lm.paramserver import SGD, ParameterServer, Table, entries, lookup


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.integers(1, 40), st.integers(1, 300), st.integers(0, 2**32))
def test_a_sparse_table_holds_what_a_dense_array_does_as_rows_fill_and_empty(height, width, seed):
    random = np.random.default_rng(seed)
    table, expected = Table(height, width, "int32", sparse=True), np.zeros((height, width), np.int32)
    for _ in range(12):
        count = int(random.choice([0, 3, 100, 3000]))
        ids, columns = random.zipf(1.5, count) % height, random.integers(0, width, count)
        deltas = random.integers(-2, 3, count)
        table.add(ids, deltas, columns)
        np.add.at(expected, (ids, columns), deltas)
        emptied = np.flatnonzero(random.random(height) < random.choice([0, 0.2, 0.95]))
        table.add(emptied, -expected[emptied])
        expected[emptied] = 0

        wanted = random.integers(0, height, 5)
        rows = table.get(wanted)
        assert_array_equal(rows.to_dense(), expected[wanted])
        assert (np.diff(entries(rows, 0)[0]) > 0).all()
        assert [lookup(rows, 0, column) for column in range(width)] == expected[wanted[0]].tolist()
    copy = Table(height, width, "int32", sparse=True)
    copy.load_state_dict(table.state_dict())
    assert_array_equal(copy.get().to_dense(), expected)
    assert len(table.state_dict()["values"]) == np.count_nonzero(expected)


def test_a_million_by_a_million_counts_cost_24_bytes_a_non_zero_also_as_they_are_taken_away():
    size, random = 1_000_000, np.random.default_rng(0)
    table = Table(size, size, "int32", sparse=True)

    def check():
        non_zeros = len(table.state_dict()["values"])
        assert table.nbytes <= 24 * non_zeros + 32 * size
        return non_zeros

    blocks = [(random.zipf(1.3, 700_000) % size, random.integers(0, size, 700_000)) for _ in range(5)]
    for words, topics in blocks:
        table.add(words, np.ones(len(words), np.int32), topics)
        non_zeros = check()
    assert non_zeros == len(np.unique(np.concatenate([words * size + topics for words, topics in blocks])))
    assert table.get([1, 500]).lengths.tolist() == [size, pytest.approx(300, abs=60)]  # dense, and sparse
    for words, topics in blocks:
        table.add(words, -np.ones(len(words), np.int32), topics)
        non_zeros = check()
    assert non_zeros == 0


def test_kernels_read_and_train_the_tables_own_memory():
    @numba.njit
    def weighted_sum(rows):
        total = 0
        for i in range(len(rows.lengths)):
            columns, values = entries(rows, i)
            for j in range(len(columns)):
                total += columns[j] * values[j] + lookup(rows, i, 3)
        return total

    counts, vectors = Table(5, 9, "int32", sparse=True), Table(5, 2)
    counts.add([4, 4, 1], [2, 10, 7], columns=[3, 8, 5])
    assert weighted_sum(counts.get([4, 1, 0])) == 3 * 2 + 8 * 10 + 2 * 2 + 5 * 7
    assert np.shares_memory(counts.get([4]).values, counts.get([1]).values)
    with vectors.edit([3, 1]) as (values, index):
        assert np.shares_memory(values, vectors.get())
        values[index[0]] += 1
    assert vectors.get()[:, 0].tolist() == [0, 0, 0, 1, 0]


def test_starting_values_are_uniform_and_do_not_depend_on_the_shards():
    alone = Table(300, 40, init_range=0.5, seed=1).get()
    (sharded, _) = ParameterServer(2, shards=3).run(
        lambda _, t: t.get(), Table(300, 40, init_range=0.5, seed=1)
    )
    assert_array_equal(sharded, alone)
    assert_allclose(np.histogram(alone, 10, (-0.5, 0.5))[0], 1200, rtol=0.1)
    assert abs(np.corrcoef(alone.ravel(), Table(300, 40, init_range=0.5, seed=2).get().ravel())[0, 1]) < 0.03


def stored(**changes):
    state = {"lengths": [2, 0, 1], "columns": [0, 3, 1], "values": [1, 2, 3], **changes}
    Table(3, 4, "int32", sparse=True).load_state_dict({k: torch.tensor(v) for k, v in state.items()})


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda: Table(3, 2).get([0, 3]), "no row 3"),
        (lambda: Table(3, 2).get([-1]), "no row -1"),
        (lambda: Table(3, 2).get([0.5]), "whole numbers"),
        (lambda: Table(3, 2).add([0], [1], columns=[2]), "no column 2"),
        (lambda: Table(3, 2).add([0], [1], columns=[0, 1]), "1 ids and 2 columns"),
        (lambda: Table(3, 2).add([0], [[1, 2, 3]]), r"shape \(1, 2\)"),
        (lambda: Table(3, 2, "int32").add([0], [[0.5, 1]]), "float64 do not fit"),
        (lambda: Table(3, 2).edit([1, 1]).__enter__(), "distinct"),
        (lambda: Table(3, 2, updater=SGD(1)).edit([1]).__enter__(), "no updater"),
        (lambda: Table(3, 2, sparse=True, updater=SGD(1)), "dense tables of floats"),
        (lambda: Table(3, 2, "float16"), "dtype"),
        (lambda: Table(0, 2), "rows must be"),
        (lambda: Table(3, 2).load_state_dict(Table(4, 2).state_dict()), "does not fit"),
        (lambda: stored(columns=[0, 4, 1]), "does not fit"),
        (lambda: stored(columns=[3, 0, 1]), "does not fit"),
        (lambda: stored(lengths=[2, 1, 1]), "does not fit"),
        (lambda: ParameterServer(staleness=-1), "null/None"),
        (lambda: ParameterServer(address="ray://head:10001"), "HOST:PORT"),
    ],
)
def test_mistakes_are_refused_before_they_reach_a_kernel(mistake, words):
    stored()
    with pytest.raises(UserError, match=words):
        mistake()
