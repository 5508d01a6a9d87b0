"""A table that has one user, and so needs no messages and no cache."""

import numpy as np

from lightning_lm.paramserver.spec import Arrays, Rows, Spec
from lightning_lm.paramserver.subset import Subset


class Local:
    """The in-process twin of `Client`."""

    def __init__(self, spec: Spec) -> None:
        self.store = spec.initial()
        self._pending = Subset(spec, spec.rows) if spec.updater else None

    def get(self, ids: np.ndarray, fresh: bool = False) -> Rows:
        return self.store.view(ids)

    def add(self, ids: np.ndarray, deltas: Rows) -> None:
        (self._pending or self.store).add(ids, deltas)

    def set(self, ids: np.ndarray, rows: Rows) -> None:
        self.store.put(ids, rows)

    def clock(self) -> None:
        if self._pending is not None and self._pending.count:
            self.store.update(self._pending.ids, self._pending.rows())
            self._pending.clear()

    def prefetch(self, ids: np.ndarray, next_clock: bool) -> None:
        pass

    def slices(self, ids: np.ndarray) -> list[slice]:
        return [slice(0, len(ids))] if len(ids) else []

    def row_bytes(self, ids: np.ndarray) -> np.ndarray:
        return self.store.row_bytes(ids)

    def dump(self, ids: np.ndarray) -> Arrays:
        return self.store.dump(ids)

    def load(self, ids: np.ndarray, arrays: Arrays) -> None:
        if self._pending is not None:
            self._pending.clear()
        self.store.load(ids, arrays)
