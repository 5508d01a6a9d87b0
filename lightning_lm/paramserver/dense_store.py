"""Rows that are all dense, with their updater's state."""

import numpy as np

from lightning_lm.io.kernel_cache import cached_njit
from lightning_lm.paramserver.sparse_rows import read_only
from lightning_lm.paramserver.updaters import Updater

#: Starts the names of an updater's arrays, in snapshots and state dicts.
UPDATER_STATE = "updater_state_"


class DenseStore:
    def __init__(self, height: int, width: int, dtype: np.dtype, updater: Updater | None = None) -> None:
        self.values, self._updater = np.zeros((height, width), dtype), updater
        self._states = [np.zeros((height, width), dtype) for _ in range(updater.states if updater else 0)]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes * (1 + len(self._states))

    def used_bytes(self, height: int) -> int:
        return self.values[:height].nbytes

    def row_bytes(self, ids: np.ndarray) -> np.ndarray:
        return np.full(len(ids), self.values.shape[1] * self.values.itemsize)

    def grow(self, height: int) -> None:
        old, self.values = self.values, np.zeros((height, self.values.shape[1]), self.values.dtype)
        self.values[: len(old)] = old

    def clear(self, height: int) -> None:
        self.values[:height] = 0

    def fill_uniformly(self, ids: np.ndarray, limit: float, seed: int) -> None:
        """Row i gets the numbers that belong to `ids[i]`, however the table is split."""
        _fill_uniformly(self.values, ids, limit, np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])

    @staticmethod
    def select(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return rows.take(positions, axis=0)

    copy = staticmethod(np.array)

    def take(self, ids: np.ndarray) -> np.ndarray:
        return self.values.take(ids, axis=0)

    view = take  # scattered rows of an array cannot be a view

    def put(self, ids: np.ndarray, rows: np.ndarray) -> None:
        _write_rows(self.values, read_only(ids), read_only(rows), True)

    def add(self, ids: np.ndarray, rows: np.ndarray) -> None:
        _write_rows(self.values, read_only(ids), read_only(rows), False)

    def update(self, ids: np.ndarray, deltas: np.ndarray) -> None:
        """Apply the updater to distinct rows."""
        if self._updater is None:
            self.add(ids, deltas)
            return
        arrays = [self.values, *self._states]
        parts = [array.take(ids, axis=0) for array in arrays]
        self._updater.update(parts[0], deltas, parts[1:])
        for array, part in zip(arrays, parts, strict=True):
            _write_rows(array, read_only(ids), read_only(part), True)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"values": self.values, **{f"{UPDATER_STATE}{i}": s for i, s in enumerate(self._states)}}

    def dump(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {name: array.take(ids, axis=0) for name, array in self.arrays().items()}

    def load(self, ids: np.ndarray, arrays: dict[str, np.ndarray]) -> None:
        """An updater's state that is not among `arrays` starts afresh."""
        for name, array in self.arrays().items():
            array[ids] = arrays.get(name, 0)


@cached_njit(nogil=True)
def _write_rows(target: np.ndarray, ids: np.ndarray, rows: np.ndarray, replace: bool) -> None:
    for i in range(len(ids)):
        row, new = target[ids[i]], rows[i]
        if replace:
            for j in range(len(row)):
                row[j] = new[j]
        else:
            for j in range(len(row)):
                row[j] += new[j]


@cached_njit(nogil=True)
def _fill_uniformly(values: np.ndarray, ids: np.ndarray, limit: float, seed: np.uint64) -> None:
    width = values.shape[1]
    for i in range(len(ids)):
        for j in range(width):  # SplitMix64, at the entry's place in the whole table
            z = seed + np.uint64(ids[i] * width + j) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            values[i, j] = limit * (((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-52 - 1)
