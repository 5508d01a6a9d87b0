"""Some of a table's rows, found by id: a worker's cache, or a sum of deltas."""

import numpy as np

from lightning_lm.io.kernel_cache import cached_njit
from lightning_lm.paramserver.sparse_rows import read_only
from lightning_lm.paramserver.spec import Rows, Spec


class Subset:
    """Rows take the slots of `store` in the order of their arrival."""

    def __init__(self, spec: Spec, height: int) -> None:
        self.store, self.count = spec.blank(0), 0
        #: For each slot, a clock that the cache notes there; -1 at first.
        self.stamps = np.empty(0, np.int64)
        self._ids = np.empty(0, np.int64)
        self._slot_plus_one = np.zeros(height, np.int32)  # pages that are never touched cost no memory

    @property
    def ids(self) -> np.ndarray:
        return self._ids[: self.count]

    @property
    def nbytes(self) -> int:
        return self.store.used_bytes(self.count)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The slot of each id, or -1."""
        return self._slot_plus_one[ids].astype(np.int64) - 1

    def slots(self, ids: np.ndarray) -> np.ndarray:
        """The slot of each id. New rows are zero."""
        slots, count = _assign(self._slot_plus_one, read_only(ids), self.count)
        if count > len(self._ids):
            height = min(max(count, len(self._ids) * 3 // 2), len(self._slot_plus_one))
            self.store.grow(height)
            self._ids, self.stamps = np.resize(self._ids, height), np.resize(self.stamps, height)
        self._ids[slots], self.stamps[self.count : count], self.count = ids, -1, count
        return slots

    def add(self, ids: np.ndarray, rows: Rows) -> None:
        self.store.add(self.slots(ids), rows)

    def add_where_present(self, ids: np.ndarray, rows: Rows) -> None:
        slots = self.find(ids)
        if len(present := np.flatnonzero(slots >= 0)):
            self.store.add(
                slots[present], rows if len(present) == len(ids) else self.store.select(rows, present)
            )

    def rows(self) -> Rows:
        return self.store.take(np.arange(self.count))

    def clear(self) -> None:
        self._slot_plus_one[self.ids] = 0
        self.store.clear(self.count)
        self.count = 0


@cached_njit(nogil=True)
def _assign(slot_plus_one: np.ndarray, ids: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    slots = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        if slot_plus_one[ids[i]] == 0:
            count += 1
            slot_plus_one[ids[i]] = count
        slots[i] = slot_plus_one[ids[i]] - 1
    return slots, count
