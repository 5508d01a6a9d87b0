"""Hybrid storage: a row that is more than half full is dense, and any other holds only its non-zeros."""

import numpy as np

from lightning_lm.io.kernel_cache import cached_njit
from lightning_lm.paramserver.sparse_rows import SparseRows, entries, from_lengths, frozen, packed, select

BYTES_PER_NON_ZERO = 24  # the most that the entries may cost; beyond it they are repacked
_GROWTH = 0.4
_COLUMNS_END, _VALUES_END, _NON_ZEROS = range(3)


class SparseStore:
    """All rows live in two arrays. One that outgrows its space moves to their end, until they are full."""

    def __init__(self, height: int, width: int, dtype: np.dtype) -> None:
        lengths, self._space = np.zeros(height, np.int32), np.zeros(height, np.int32)
        starts = np.zeros(height, np.int64), np.zeros(height, np.int64)
        self.rows = SparseRows(width, lengths, *starts, np.arange(width, dtype=np.int32), np.empty(0, dtype))
        self._totals = np.array([width, 0, 0], np.int64)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self._space.nbytes

    def used_bytes(self, height: int) -> int:
        return int(self._totals[_NON_ZEROS]) * (4 + self.rows.values.itemsize) + 24 * height

    def row_bytes(self, ids: np.ndarray) -> np.ndarray:
        lengths, size = self.rows.lengths[ids].astype(np.int64), self.rows.values.itemsize
        return 24 + lengths * np.where(lengths == self.rows.width, size, size + 4)

    def grow(self, height: int) -> None:
        extra = (0, height - len(self._space))
        lengths, column_starts, value_starts = (np.pad(array, extra) for array in self.rows[1:4])
        self.rows = self.rows._replace(
            lengths=lengths, column_starts=column_starts, value_starts=value_starts
        )
        self._space = np.pad(self._space, extra)

    def clear(self, height: int) -> None:
        """Zero the first `height` rows, which must be all that are in use."""
        self.rows.lengths[:height] = self._space[:height] = 0
        self._totals[:] = self.rows.width, 0, 0

    select = staticmethod(select)

    @staticmethod
    def copy(rows: SparseRows) -> SparseRows:
        return frozen(packed(rows)[0])

    def view(self, ids: np.ndarray) -> SparseRows:
        return select(self.rows, ids)

    def take(self, ids: np.ndarray) -> SparseRows:
        return self.copy(self.view(ids))

    def put(self, ids: np.ndarray, rows: SparseRows) -> None:
        self._write(ids, frozen(rows), replace=True)

    def add(self, ids: np.ndarray, rows: SparseRows) -> None:
        self._write(ids, frozen(rows), replace=False)

    update = add

    def dump(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        rows = packed(self.view(ids), keep_dense=False)[0]
        return {"lengths": rows.lengths, "columns": rows.columns, "values": rows.values}

    def load(self, ids: np.ndarray, arrays: dict[str, np.ndarray]) -> None:
        self.put(ids, from_lengths(self.rows.width, arrays["lengths"], arrays["columns"], arrays["values"]))

    def _write(self, ids: np.ndarray, rows: SparseRows, replace: bool) -> None:
        ids, done = np.array(ids), 0
        merged = np.empty(rows.width, np.int32), np.empty(rows.width, self.rows.values.dtype)
        while (done := _merge(self.rows, self._space, self._totals, ids, rows, merged, done, replace)) < len(
            ids
        ):
            next_row = 2 * (int(self.rows.lengths[ids[done]]) + int(rows.lengths[done]))
            self._repack(next_row + int(rows.lengths[done:].sum()) * 9 // 8)
        held = self.rows.columns.nbytes + self.rows.values.nbytes - 4 * self.rows.width
        if held > BYTES_PER_NON_ZERO * (self._totals[_NON_ZEROS] + self._least_room):
            self._repack(0)

    @property
    def _least_room(self) -> int:
        """Repacking visits every row, so it must not come round again after a few entries."""
        return 256 + len(self._space) // 8

    def _repack(self, room: int) -> None:
        room = max(room, int(_GROWTH * self._totals[_NON_ZEROS]), self._least_room)
        self.rows, self._space = packed(self.rows, room=room)
        self._totals[:_NON_ZEROS] = len(self.rows.columns) - room, len(self.rows.values) - room


@cached_njit(nogil=True, _nrt=False)  # Counting the references to a short row costs more than merging it.
def _merge(
    store: SparseRows,
    space: np.ndarray,
    totals: np.ndarray,
    ids: np.ndarray,
    deltas: SparseRows,
    merged: tuple[np.ndarray, np.ndarray],
    first: int,
    replace: bool,
) -> int:
    """Add delta i to row ids[i], from `first` on. Returns where it stopped for want of room."""
    width, (columns, values) = store.width, merged
    for i in range(first, len(ids)):
        row = ids[i]
        old_columns, old = entries(store, row)
        new_columns, new = entries(deltas, i)
        if len(old) == width:
            for j in range(width if replace else 0):
                totals[_NON_ZEROS] -= old[j] != 0
                old[j] = 0
            for j in range(len(new)):
                totals[_NON_ZEROS] -= old[new_columns[j]] != 0
                old[new_columns[j]] += new[j]
                totals[_NON_ZEROS] += old[new_columns[j]] != 0
            continue

        a, b, count = len(old) if replace else 0, 0, 0
        while a < len(old) or b < len(new):
            left = old_columns[a] if a < len(old) else width
            right = new_columns[b] if b < len(new) else width
            columns[count], values[count] = min(left, right), 0
            if left <= right:
                values[count] += old[a]
                a += 1
            if right <= left:
                values[count] += new[b]
                b += 1
            count += values[count] != 0

        dense = count > width // 2
        if dense or count > space[row]:
            size = width if dense else count + count // 8
            column_size = 0 if dense else size
            column_end, value_end = totals[_COLUMNS_END], totals[_VALUES_END]
            if column_end + column_size > len(store.columns) or value_end + size > len(store.values):
                return i
            store.column_starts[row], store.value_starts[row] = 0 if dense else column_end, value_end
            space[row] = size
            totals[_COLUMNS_END] += column_size
            totals[_VALUES_END] += size
        totals[_NON_ZEROS] += count - len(old)
        store.lengths[row] = width if dense else count
        row_columns, row_values = entries(store, row)
        if dense:
            for j in range(width):
                row_values[j] = 0
            for j in range(count):
                row_values[columns[j]] = values[j]
        else:
            for j in range(count):
                row_columns[j], row_values[j] = columns[j], values[j]
    return len(ids)
