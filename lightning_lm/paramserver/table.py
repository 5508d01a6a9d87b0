"""The table: one interface, whether its rows are in this process or on shards."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from lightning_lm.errors import UserError
from lightning_lm.io.parts import INDEX, Parts, large_bytes
from lightning_lm.paramserver.client import Client
from lightning_lm.paramserver.link import JobFailed
from lightning_lm.paramserver.local import Local
from lightning_lm.paramserver.on_disk import CHUNK_BYTES, OnDisk, copy_rows, fill, write_rows
from lightning_lm.paramserver.sparse_rows import SparseRows, from_lengths, from_triples, frozen, read_only
from lightning_lm.paramserver.spec import Spec, cut
from lightning_lm.paramserver.updaters import Updater

Backend = Local | Client | OnDisk


class Table(torch.nn.Module):
    """Rows of numbers that workers read and add to. Use it from one thread at a time.

    It is a module only so that it is part of its owner's `state_dict`. Rows are NumPy arrays, on the CPU.

    Args:
        sparse: Keep only the non-zeros of rows that are at most half full. `get` then gives `SparseRows`.
        updater: What a delta does to a row. By default it is added.
        init_range: Values start uniform between minus and plus this, drawn from `seed`.
    """

    in_state_dict = True

    def __init__(
        self,
        rows: int,
        width: int,
        dtype: DTypeLike = "float32",
        *,
        sparse: bool = False,
        updater: Updater | None = None,
        init_range: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        with suppress(TypeError):  # Spec has the words for what is wrong
            dtype = np.dtype(dtype).name
            rows, width = operator.index(rows), operator.index(width)
        self._spec = Spec(rows, width, str(dtype), sparse, updater, init_range, seed)
        self._backend: Backend | None = None  # made at first use, so a table may exceed this machine
        self._lost = False
        #: For workers that are threads and share this very object, the table that each one uses instead.
        self._twins: dict[int, Table] = {}

    @classmethod
    def from_array(cls, values: ArrayLike, *, sparse: bool = False, updater: Updater | None = None) -> Self:
        """A table that starts as a copy of an array or tensor [rows, width], with its dtype."""
        values = _as_array(values)
        if values.ndim != 2:
            raise UserError(f"A table is made from an array of [rows, width], not of {list(values.shape)}.")
        table = cls(len(values), values.shape[1], values.dtype, sparse=sparse, updater=updater)
        table.set(None, values)
        return table

    @property
    def shape(self) -> tuple[int, int]:
        return self._spec.rows, self._spec.width

    @property
    def nbytes(self) -> int:
        """The memory that the rows take in this process: none while they are on shards."""
        return self._backend.store.nbytes if isinstance(self._backend, Local) else 0

    @property
    def traffic(self) -> dict[str, float]:
        """This worker's `bytes_sent`, `bytes_received` and `seconds_waited` for rows, in the running job."""
        if isinstance(backend := self._twins.get(threading.get_ident(), self)._backend, Client):
            return dict(backend.traffic)
        return {"bytes_sent": 0.0, "bytes_received": 0.0, "seconds_waited": 0.0}

    def get(self, ids: ArrayLike | None = None, *, fresh: bool = False) -> Any:
        """These rows, or all, read-only: an array [len(ids), width], or `SparseRows`.

        They may be the table's own memory, so they are valid until the next change to it.
        With `fresh`, the shards are asked even for rows that the cache could serve.
        """
        backend = self._open()
        if ids is None and isinstance(backend, Local) and not self._spec.sparse:
            return read_only(backend.store.values)
        rows = backend.get(self._ids(ids), fresh)
        return frozen(rows) if self._spec.sparse else read_only(rows)

    def add(self, ids: ArrayLike | None, deltas: ArrayLike, columns: ArrayLike | None = None) -> None:
        """Send row `ids[i]` the delta `deltas[i]`: a whole row, or one number for `columns[i]`.

        Ids may repeat. With an updater, the sum of a clock's deltas takes effect when that clock ends.
        """
        spec, ids = self._spec, self._ids(ids)
        rows: Any = self._checked(
            "deltas", deltas, (len(ids), spec.width) if columns is None else (len(ids),)
        )
        if columns is None and spec.sparse:
            positions, columns = np.nonzero(rows)
            ids, rows = ids[positions], rows[positions, columns]
        if columns is not None:
            columns = _indices(columns, spec.width, "column")
            if len(columns) != len(ids):
                raise UserError(
                    f"There are {len(ids)} ids and {len(columns)} columns. Give one of each a delta."
                )
            ids, rows = from_triples(ids, columns, read_only(rows), spec.rows, spec.width)
            rows = rows if spec.sparse else rows.to_dense()
        self._writable().add(ids, rows)

    def set(self, ids: ArrayLike | None, values: ArrayLike) -> None:
        """Replace row `ids[i]` by `values[i]`. An updater is passed over, and keeps its state.

        Other workers see it when they would see a delta. Of several values for one row, the last stands.
        """
        spec, ids, backend = self._spec, self._ids(ids), self._writable()
        values = self._checked("values", values, (len(ids), spec.width))
        for run in cut(np.full(len(ids), spec.width * values.itemsize), CHUNK_BYTES):
            rows: Any = values[run]
            if spec.sparse:
                entries = np.nonzero(rows)
                lengths = np.count_nonzero(rows, axis=1)
                rows = from_lengths(spec.width, lengths, entries[1].astype(np.int32), rows[entries])
            backend.set(ids[run], rows)

    @contextmanager
    def edit(self, ids: ArrayLike | None = None, *, weight: ArrayLike = 1) -> Iterator[tuple[Any, Any]]:
        """Train distinct rows in place. Yields `values, index`, where row `ids[i]` is `values[index[i]]`.

        In one process `values` is the table itself. On shards it is a copy, and the change is added on
        leaving, times `weight`: a number, or one for each id.
        """
        if self._spec.sparse or self._spec.updater is not None:
            raise UserError("edit is for dense tables that have no updater. Use get and add.")
        backend, ids, weight = self._writable(), self._ids(ids), np.asarray(weight)
        if not np.diff(np.sort(ids)).all():
            raise UserError("edit needs distinct ids. Pass them through numpy.unique.")
        if weight.shape not in ((), ids.shape):
            raise UserError(f"weight must be one number, or one for each of the {len(ids)} ids.")
        whole = (weight == 1).all()
        if isinstance(backend, Local) and whole:
            yield backend.store.values, ids.copy()
            return
        before = backend.get(ids)
        values = before.copy()
        yield values, np.arange(len(ids))
        change = values - before
        self.add(ids, change if whole else change * weight.reshape(-1, 1))

    def clock(self) -> None:
        """End one unit of this worker's work on the table, and send its deltas. Staleness counts these."""
        self._open().clock()

    def prefetch(self, ids: ArrayLike | None = None, *, next_clock: bool = True) -> None:
        """Start to fetch rows for a `get` or `edit` after the next `clock`, or else later in this one."""
        self._open().prefetch(self._ids(ids), bool(next_clock))

    def slices(self, ids: ArrayLike | None = None) -> Iterator[slice]:
        """Cut `ids` into parts that fit the memory budget, and yield each as a `slice` of `ids`.

        The next part arrives while this one is in use. Each worker starts at another part, and goes round.
        """
        return iter(self._open().slices(self._ids(ids)))

    def is_large(self) -> bool:
        """Whether it is stored in parts, and read a slice at a time."""
        spec = self._spec
        if isinstance(self._backend, OnDisk):
            return True
        if not spec.sparse:
            arrays = 1 + (spec.updater.states if spec.updater else 0)
            return spec.rows * spec.width * np.dtype(spec.dtype).itemsize * arrays > large_bytes()
        return self._backend is not None and self._backend.row_bytes(self._ids(None)).sum() > large_bytes()

    def write_parts(self, folder: str, with_updater: bool = True) -> Parts:
        """Each shard writes its own rows. Where one cannot reach `folder`, they pass through this process."""
        spec, backend = self._spec, self._open()
        with_updater = with_updater or not spec.updater
        if isinstance(backend, OnDisk) and with_updater and backend.index.is_whole():
            return backend.index.copied_to(folder)
        if isinstance(backend, Client):
            return backend.files.write(folder, with_updater)
        return Parts(folder, spec.rows, write_rows(backend, spec, folder, with_updater))

    def extra_repr(self) -> str:
        return str(self._spec)

    def _ids(self, ids: ArrayLike | None) -> np.ndarray:
        return read_only(np.arange(self._spec.rows)) if ids is None else _indices(ids, self._spec.rows, "row")

    def _checked(self, name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
        values = _as_array(values)
        if values.size and not np.can_cast(values.dtype, self._spec.dtype, "same_kind"):
            raise UserError(f"{name.capitalize()} of {values.dtype} do not fit {self._spec}.")
        if values.shape != shape:
            raise UserError(
                f"For these {shape[0]} ids, {name} must have the shape {shape}, not {values.shape}."
            )
        return np.ascontiguousarray(values, self._spec.dtype)

    def _open(self) -> Backend:
        if self._twins and (twin := self._twins.get(threading.get_ident())):
            return twin._open()
        if self._lost:
            raise JobFailed(
                "This table's rows were lost when a job ended. Load a snapshot, or make a new table."
            )
        if self._backend is None:
            self._backend = Local(self._spec)
        return self._backend

    def _writable(self) -> Local | Client:
        backend = self._open()
        if isinstance(backend, OnDisk):
            backend = self._backend = gathered(self._spec, backend)
        return backend

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if not self.in_state_dict:
            return
        local = gathered(self._spec, self._writable())
        arrays = local.dump(self._ids(None)) if self._spec.sparse else local.store.arrays()
        destination.update({prefix + name: torch.from_numpy(array) for name, array in arrays.items()})

    def _load_parts(self, index: Parts, name: str) -> None:
        if index.rows != self._spec.rows:
            raise UserError(f"The stored {name} has {index.rows} rows, and does not fit {self._spec}.")
        stored = OnDisk(self._spec, index)
        stored.get(np.zeros(1, np.int64))  # refuses another width or type
        if isinstance(self._backend, Client):
            self._backend.files.read(stored)
        else:
            self._backend, self._lost = stored, False

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        *others: Any,
    ) -> None:
        arrays = {
            name.removeprefix(prefix): (value.float() if value.dtype == torch.bfloat16 else value)
            .cpu()
            .numpy()
            for name, value in state.items()
            if name.startswith(prefix)
        }
        if not arrays:
            missing.append(f"{prefix}values")
            return
        if INDEX in arrays:
            self._load_parts(Parts.from_array(arrays[INDEX]), f"{prefix}values")
            return
        arrays = self._spec.check(arrays, self._spec.rows, f"The stored {prefix}values")
        self._lost = False
        self._writable().load(self._ids(None), arrays)


def _as_array(values: ArrayLike) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)


def _indices(values: ArrayLike, limit: int, kind: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UserError(
            f"The {kind} ids must be a flat list of whole numbers, not {array.dtype} {array.shape}."
        )
    if array.size and not (array.min() >= 0 and array.max() < limit):
        wrong = array[(array < 0) | (array >= limit)][0]
        raise UserError(f"The table has no {kind} {wrong}: its {kind}s are 0 to {limit - 1}.")
    return read_only(np.ascontiguousarray(array, np.int64))


def add_sparse(table: Table, ids: np.ndarray, deltas: SparseRows) -> None:
    """`Table.add` for a sparse table's kernels, unchecked: ids are distinct, and rows are sorted."""
    table._writable().add(table._ids(ids), deltas)


def blank_copy(table: Table) -> Table:
    """The same table without its rows, for another worker."""
    return blank_table(table._spec)


def blank_table(spec: Spec) -> Table:
    return Table(**{field.name: getattr(spec, field.name) for field in fields(Spec)})


def gathered(spec: Spec, backend: Backend) -> Local:
    """The whole table, in this process."""
    if isinstance(backend, Local):
        return backend
    local = Local(spec)
    if isinstance(backend, OnDisk):
        fill(local.store, spec, backend.index)
    else:
        copy_rows(spec, backend, local)
    return local
