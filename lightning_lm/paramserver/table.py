"""The table: one interface, whether its rows are in this process or on shards."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from lightning_lm.errors import UserError
from lightning_lm.paramserver.client import Client
from lightning_lm.paramserver.link import JobFailed
from lightning_lm.paramserver.local import Local
from lightning_lm.paramserver.sparse_rows import from_triples, frozen, read_only
from lightning_lm.paramserver.spec import Spec, cut
from lightning_lm.paramserver.updaters import Updater

_CHUNK_BYTES, _CHUNK_ROWS = 2**24, 2**20  # the most that moves at once when a whole table does


class Table(torch.nn.Module):
    """Rows of numbers that workers read and add to. Use it from one thread at a time.

    It is a module only so that it is part of its owner's `state_dict`. Rows are NumPy arrays, on the CPU.

    Args:
        sparse: Keep only the non-zeros of rows that are at most half full. `get` then gives `SparseRows`.
        updater: What a delta does to a row. By default it is added.
        init_range: Values start uniform between minus and plus this, drawn from `seed`.
    """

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
        self._backend: Local | Client | None = None  # made at first use, so a table may exceed this machine
        self._lost = False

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
        if isinstance(self._backend, Client):
            return dict(self._backend.traffic)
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
        spec, ids, deltas = self._spec, self._ids(ids), np.asarray(deltas)
        if deltas.size and not np.can_cast(deltas.dtype, spec.dtype, "same_kind"):
            raise UserError(f"Deltas of {deltas.dtype} do not fit {spec}.")
        shape = (len(ids), spec.width) if columns is None else (len(ids),)
        if deltas.shape != shape:
            raise UserError(
                f"For these {len(ids)} ids, deltas must have the shape {shape}, not {deltas.shape}."
            )
        rows: Any = np.ascontiguousarray(deltas, spec.dtype)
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
        self._open().add(ids, rows)

    @contextmanager
    def edit(self, ids: ArrayLike | None = None, *, weight: ArrayLike = 1) -> Iterator[tuple[Any, Any]]:
        """Train distinct rows in place. Yields `values, index`, where row `ids[i]` is `values[index[i]]`.

        In one process `values` is the table itself. On shards it is a copy, and the change is added on
        leaving, times `weight`: a number, or one for each id.
        """
        if self._spec.sparse or self._spec.updater is not None:
            raise UserError("edit is for dense tables that have no updater. Use get and add.")
        backend, ids, weight = self._open(), self._ids(ids), np.asarray(weight)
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

    def extra_repr(self) -> str:
        return str(self._spec)

    def _ids(self, ids: ArrayLike | None) -> np.ndarray:
        return read_only(np.arange(self._spec.rows)) if ids is None else _indices(ids, self._spec.rows, "row")

    def _open(self) -> Local | Client:
        if self._lost:
            raise JobFailed(
                "This table's rows were lost when a job ended. Load a snapshot, or make a new table."
            )
        if self._backend is None:
            self._backend = Local(self._spec)
        return self._backend

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        local = gathered(self._spec, self._open())
        arrays = local.dump(self._ids(None)) if self._spec.sparse else local.store.arrays()
        destination.update({prefix + name: torch.from_numpy(array) for name, array in arrays.items()})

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
        arrays = self._spec.check(arrays, self._spec.rows, f"The stored {prefix}values")
        self._lost = False
        self._open().load(self._ids(None), arrays)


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


def blank_copy(table: Table) -> Table:
    """The same table without its rows, for another worker."""
    return Table(**{field.name: getattr(table._spec, field.name) for field in fields(Spec)})


def chunks(spec: Spec, backend: Local | Client) -> Iterator[np.ndarray]:
    """All ids, in runs that are small enough to move at once."""
    for start in range(0, spec.rows, _CHUNK_ROWS):
        ids = np.arange(start, min(start + _CHUNK_ROWS, spec.rows))
        yield from (ids[run] for run in cut(backend.row_bytes(ids), _CHUNK_BYTES))


def copy_rows(spec: Spec, source: Local | Client, target: Local | Client) -> None:
    for ids in chunks(spec, source):
        target.load(ids, source.dump(ids))


def gathered(spec: Spec, backend: Local | Client) -> Local:
    """The whole table, in this process."""
    if isinstance(backend, Local):
        return backend
    copy_rows(spec, backend, local := Local(spec))
    return local
