"""What a table is, apart from its contents."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.paramserver.dense_store import DenseStore
from lightning_lm.paramserver.sparse_store import SparseStore
from lightning_lm.paramserver.updaters import Updater

#: A `DenseStore` or a `SparseStore`, which have the same methods.
Store = Any
#: What a store takes and gives: an array [rows, width], or `SparseRows`.
Rows = Any
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Spec:
    rows: int
    width: int
    dtype: str
    sparse: bool = False
    updater: Updater | None = None
    init_range: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_at_least(1, rows=self.rows, width=self.width)
        check_at_least(0, seed=self.seed)
        check_at_least(0.0, init_range=self.init_range)
        check_choice("table dtype", self.dtype, ("float32", "float64", "int32", "int64"))
        if max(self.rows, self.width) >= 2**31:
            raise UserError("A table has fewer than 2³¹ rows and columns. Split it into several.")
        if not isinstance(self.updater, Updater | None):
            raise UserError(f"updater must be an Updater, such as SGD(lr=0.1), not {self.updater!r}.")
        if (self.updater or self.init_range) and (self.sparse or self.dtype.startswith("int")):
            raise UserError(
                "updater and init_range are for dense tables of floats. Others start at 0 and add."
            )

    def blank(self, height: int, updater: Updater | None = None) -> Store:
        """A store of zeros."""
        if self.sparse:
            return SparseStore(height, self.width, np.dtype(self.dtype))
        return DenseStore(height, self.width, np.dtype(self.dtype), updater)

    def initial(self, shard: int = 0, shards: int = 1) -> Store:
        """One shard's rows as they start. Its row i is the table's row `shard + i * shards`."""
        store = self.blank(len(range(shard, self.rows, shards)), self.updater)
        if self.init_range:
            store.fill_uniformly(np.arange(shard, self.rows, shards), float(self.init_range), self.seed)
        return store

    def check(self, arrays: Arrays, height: int, where: str) -> Arrays:
        """Stored rows, in this table's types. Kernels check no bounds, so nothing else may reach them."""
        types = {"lengths": np.int32, "columns": np.int32}
        if not {"values", *(types if self.sparse else ())} <= arrays.keys():
            fits = False
        elif self.sparse:
            fits = _are_sparse_rows(
                arrays["lengths"], arrays["columns"], arrays["values"], height, self.width
            )
        else:
            fits = all(array.shape == (height, self.width) for array in arrays.values())
        if not fits or not np.can_cast(arrays["values"].dtype, self.dtype, "same_kind"):
            raise UserError(f"{where} does not fit {self}. Give the table the size and type that were saved.")
        return {name: np.ascontiguousarray(a, types.get(name, self.dtype)) for name, a in arrays.items()}

    def __str__(self) -> str:
        return f"a {'sparse' if self.sparse else 'dense'} {self.dtype} table of {self.rows} x {self.width}"


def _are_sparse_rows(
    lengths: np.ndarray, columns: np.ndarray, values: np.ndarray, height: int, width: int
) -> bool:
    if lengths.dtype.kind != "i" or columns.dtype.kind != "i" or lengths.shape != (height,):
        return False
    if lengths.min() < 0 or not columns.shape == values.shape == (lengths.sum(),):
        return False
    rises = columns[1:] > columns[:-1]
    ends = np.cumsum(lengths)
    rises[ends[(ends > 0) & (ends < len(columns))] - 1] = True
    return bool(rises.all() and columns.min(initial=0) >= 0 and columns.max(initial=0) < width)


def cut(sizes: np.ndarray, limit: float) -> list[slice]:
    """Runs of rows whose sizes add up to at most `limit`. A larger row is a run of its own."""
    ends, runs, start = np.cumsum(sizes), [], 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")))
        runs.append(slice(start, stop))
        start = stop
    return runs
