"""Rows of a sparse table, as flat arrays that numba kernels take as one argument."""

from typing import NamedTuple

import numpy as np

from lightning_lm.io.kernel_cache import cached_njit


class SparseRows(NamedTuple):
    """Row i has `lengths[i]` entries, in `columns` and `values` from its two starts, sorted by column.

    A dense row has all `width` entries, zeros included. Dense rows share one run of column numbers.
    """

    width: int
    lengths: np.ndarray  # int32 [rows]
    column_starts: np.ndarray  # int64 [rows]
    value_starts: np.ndarray  # int64 [rows]
    columns: np.ndarray  # int32
    values: np.ndarray

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self[1:])

    def to_dense(self) -> np.ndarray:
        """A new [rows, width] array."""
        rows = packed(self, keep_dense=False)[0]
        dense = np.zeros((len(self.lengths), self.width), self.values.dtype)
        dense[np.repeat(np.arange(len(dense)), rows.lengths), rows.columns] = rows.values
        return dense


@cached_njit(nogil=True, inline="always")
def entries(rows: SparseRows, i: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values of row i, as views. Callable from numba kernels."""
    length, column, value = rows.lengths[i], rows.column_starts[i], rows.value_starts[i]
    return rows.columns[column : column + length], rows.values[value : value + length]


@cached_njit(nogil=True)
def lookup(rows: SparseRows, i: int, column: int) -> float:
    """One value of row i: at once from a dense row, else by bisection. Callable from numba kernels."""
    length, start = rows.lengths[i], rows.column_starts[i]
    if length == rows.width:
        return rows.values[rows.value_starts[i] + column]
    low, high = 0, length
    while low < high:
        middle = (low + high) >> 1
        if rows.columns[start + middle] < column:
            low = middle + 1
        else:
            high = middle
    if low < length and rows.columns[start + low] == column:
        return rows.values[rows.value_starts[i] + low]
    return rows.values.dtype.type(0)


def read_only(array: np.ndarray) -> np.ndarray:
    """Ray hands out read-only arrays. When all are so, numba compiles each kernel once and not twice."""
    view = array.view()
    view.flags.writeable = False
    return view


def frozen(rows: SparseRows) -> SparseRows:
    return SparseRows(rows.width, *map(read_only, rows[1:]))


def select(rows: SparseRows, positions: np.ndarray) -> SparseRows:
    """Some of the rows. No entry is copied."""
    lengths, column_starts, value_starts = (array[positions] for array in rows[1:4])
    return frozen(SparseRows(rows.width, lengths, column_starts, value_starts, rows.columns, rows.values))


def from_lengths(width: int, lengths: np.ndarray, columns: np.ndarray, values: np.ndarray) -> SparseRows:
    """Rows whose entries follow one another."""
    starts = _starts(lengths)
    return frozen(SparseRows(width, lengths.astype(np.int32), starts, starts, columns, values))


def from_triples(
    ids: np.ndarray, columns: np.ndarray, values: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, SparseRows]:
    """The distinct ids, and for each the sum of its (column, value) pairs."""
    if len(ids) * 32 < max(height, width):  # too few to pay for a count of every row and column
        order = np.lexsort((columns, ids))
    else:
        order = _sort_by(ids, height, _sort_by(columns, width, np.arange(len(ids))))
    ids, lengths, columns, values = _sum_runs(ids, columns, values, order)
    return ids, from_lengths(width, lengths, columns, values)


def packed(
    rows: SparseRows, keep_dense: bool = True, room: int | None = None
) -> tuple[SparseRows, np.ndarray]:
    """A copy with no gaps, and the space that each row has in it.

    With `room`, the copy is fit to grow: each sparse row by an eighth, and both arrays by `room` at the end.
    """
    rows, width = frozen(rows), rows.width
    counts = _count_non_zeros(rows)
    dense = (rows.lengths == width) & (counts > width // 2) & keep_dense
    lengths = np.where(dense, np.int32(width), counts)
    space = lengths if room is None else np.where(dense, lengths, counts + counts // 8)
    shared = width if room is not None or dense.any() else 0
    column_space = np.where(dense, 0, space)
    columns = np.empty(shared + column_space.sum() + (room or 0), np.int32)
    columns[:shared] = np.arange(shared)
    values = np.empty(space.sum() + (room or 0), rows.values.dtype)
    column_starts = np.where(dense, 0, shared + _starts(column_space))
    copy = SparseRows(width, lengths, column_starts, _starts(space), columns, values)
    _copy_entries(rows, copy, dense)
    return copy, space


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths, dtype=np.int64) - lengths


@cached_njit(nogil=True)
def _count_non_zeros(rows: SparseRows) -> np.ndarray:
    counts = np.empty(len(rows.lengths), np.int32)
    for i in range(len(counts)):
        count = 0
        for j in range(rows.value_starts[i], rows.value_starts[i] + rows.lengths[i]):
            count += rows.values[j] != 0
        counts[i] = count
    return counts


@cached_njit(nogil=True, _nrt=False)
def _copy_entries(source: SparseRows, target: SparseRows, dense: np.ndarray) -> None:
    for i in range(len(dense)):
        columns, values = entries(source, i)
        new_columns, new_values = entries(target, i)
        if dense[i]:
            for j in range(len(values)):
                new_values[j] = values[j]
            continue
        count = 0
        for j in range(len(values)):
            if values[j] != 0:
                new_columns[count], new_values[count] = columns[j], values[j]
                count += 1


@cached_njit(nogil=True)
def _sort_by(keys: np.ndarray, limit: int, order: np.ndarray) -> np.ndarray:
    """A stable counting sort of `order` by `keys[order]`."""
    places = np.zeros(limit + 1, np.int64)
    for key in keys:
        places[key + 1] += 1
    for key in range(limit):
        places[key + 1] += places[key]
    result = np.empty(len(order), np.int64)
    for i in order:
        result[places[keys[i]]] = i
        places[keys[i]] += 1
    return result


@cached_njit(nogil=True)
def _sum_runs(
    ids: np.ndarray, columns: np.ndarray, values: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    size = len(order)
    distinct, lengths = np.empty(size, np.int64), np.empty(size, np.int32)
    new_columns, sums = np.empty(size, np.int32), np.empty(size, values.dtype)
    rows = count = 0
    for i in order:
        if rows == 0 or ids[i] != distinct[rows - 1]:
            distinct[rows], lengths[rows] = ids[i], 0
            rows += 1
        elif columns[i] == new_columns[count - 1]:
            sums[count - 1] += values[i]
            continue
        new_columns[count], sums[count] = columns[i], values[i]
        lengths[rows - 1] += 1
        count += 1
    return distinct[:rows], lengths[:rows], new_columns[:count], sums[:count]
