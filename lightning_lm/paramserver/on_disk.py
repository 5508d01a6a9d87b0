"""Tables in parts: writing a store's rows, filling a store, and reading rows without filling one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_lm.io.parts import Part, Parts, write_part
from lightning_lm.paramserver.dense_store import UPDATER_STATE
from lightning_lm.paramserver.spec import Arrays, Rows, Spec, Store, cut

CHUNK_BYTES, _CHUNK_ROWS = 2**24, 2**20  # the most that moves at once when a whole table does


def chunks(height: int, source: Any) -> Iterator[np.ndarray]:
    """All ids of a store or a table's back end, in runs that are small enough to move at once."""
    for start in range(0, height, _CHUNK_ROWS):
        ids = np.arange(start, min(start + _CHUNK_ROWS, height))
        yield from (ids[run] for run in cut(source.row_bytes(ids), CHUNK_BYTES))


def copy_rows(spec: Spec, source: Any, target: Any) -> None:
    for ids in chunks(spec.rows, source):
        target.load(ids, source.dump(ids))


def write_rows(
    source: Any, spec: Spec, folder: str, with_updater: bool, shard: int = 0, shards: int = 1
) -> list[Part]:
    """Row i of `source` is the table's row `shard + i * shards`."""
    parts, own = [], range(shard, spec.rows, shards)
    for ids in chunks(len(own), source):
        arrays = {
            k: v for k, v in source.dump(ids).items() if with_updater or not k.startswith(UPDATER_STATE)
        }
        parts.append(write_part(folder, own[int(ids[0]) : int(ids[-1]) + 1], arrays))
    return parts


def fill(store: Store, spec: Spec, index: Parts, shard: int = 0, shards: int = 1) -> None:
    """Load one shard's rows, from parts that any number of shards wrote."""
    for part in index.parts:
        ids = np.arange(part.start, part.stop, part.step)
        if len(places := np.flatnonzero(ids % shards == shard)):
            arrays = spec.check(index.read(part), len(ids), index.folder)
            store.load(ids[places] // shards, _selected(arrays, places))


def _selected(arrays: Arrays, places: np.ndarray) -> Arrays:
    if "lengths" not in arrays:
        return {name: np.asarray(array[places]) for name, array in arrays.items()}
    lengths = np.asarray(arrays["lengths"][places])
    entries = np.repeat(np.cumsum(arrays["lengths"])[places] - np.cumsum(lengths), lengths)
    entries += np.arange(len(entries))
    return {"lengths": lengths, **{name: np.asarray(arrays[name][entries]) for name in ("columns", "values")}}


class OnDisk:
    """The back end of a table that was loaded from parts, until something writes to it."""

    def __init__(self, spec: Spec, index: Parts) -> None:
        self._spec, self.index = spec, index

    def get(self, ids: np.ndarray, fresh: bool = False) -> Rows:
        store = self._store(ids)
        return store.view(np.arange(len(ids))) if self._spec.sparse else store.values

    def dump(self, ids: np.ndarray) -> Arrays:
        return self._store(ids).dump(np.arange(len(ids)))

    def row_bytes(self, ids: np.ndarray) -> np.ndarray:
        size = np.dtype(self._spec.dtype).itemsize
        if not self._spec.sparse:
            return np.full(len(ids), self._spec.width * size)
        sizes = np.full(len(ids), 24)
        for positions, arrays, places in self.index.select(ids):
            sizes[positions] += arrays["lengths"][places].astype(np.int64) * (size + 4)
        return sizes

    def slices(self, ids: np.ndarray) -> list[slice]:
        return cut(self.row_bytes(ids), CHUNK_BYTES)

    def prefetch(self, ids: np.ndarray, next_clock: bool) -> None:
        pass

    def clock(self) -> None:
        pass

    def _store(self, ids: np.ndarray) -> Store:
        spec = self._spec
        store = spec.blank(len(ids), spec.updater)
        if spec.init_range and not self.index.is_whole():
            store.fill_uniformly(np.array(ids), float(spec.init_range), spec.seed)
        for positions, arrays, places in self.index.select(ids):
            store.load(positions, spec.check(_selected(arrays, places), len(places), self.index.folder))
        return store
