"""The recurrence of `recurrence.py` for a GPU, where a launch costs as much as the work that it starts.

A step is two products and two kernels, forward and backward alike. Steps run in stretches of 16. Where
launches would outweigh the work, every stretch is padded to 16 steps of one of a few row counts. Windows of
any shape then replay the same few graphs.

The backward pass keeps u, z and h in the dtype of the products, and c. It activates the gates again.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_lm.core.transfers import upload
from lightning_lm.models.mlstm.cuda_gates import Kernels, kernels_for
from lightning_lm.models.mlstm.graphs import Eager, Graphs, Tensors
from lightning_lm.models.mlstm.recurrence import STRETCH, Cell

#: A longer table has a row for each input, and not for each byte.
BYTE_IDS = 257
#: Beyond this many rows times units squared, a step's products take longer than its launches.
GRAPHED_WORK = 1 << 30


class _Stretch(NamedTuple):
    kernels: Kernels
    sizes: tuple[int, ...]

    def steps(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        return list(zip(*(tensor.split(list(self.sizes)) for tensor in tensors), strict=True))


class _Window(NamedTuple):
    kernels: Kernels
    sizes: tuple[int, ...]
    dtype: torch.dtype  # of the products
    graphs: Graphs | None

    def stretches(self) -> list[tuple[_Stretch, slice]]:
        parts = [self.sizes[start : start + STRETCH] for start in range(0, len(self.sizes), STRETCH)]
        ends = pairwise(accumulate(map(sum, parts), initial=0))
        return [(_Stretch(self.kernels, part), slice(*end)) for part, end in zip(parts, ends, strict=True)]

    @contextmanager
    def runner(self, cell: Cell) -> Iterator[Eager]:
        """It holds the weights, and the tables if they are those of bytes."""
        constants = {
            "gate_weight": self._weight(cell.gate_matrix, cell.gate_scale),
            "factor_weight": self._weight(cell.factor_matrix, cell.factor_scale),
        }
        if not self.gathers(cell):
            constants |= {"gate_table": cell.gate_table, "factor_table": cell.factor_table}
        device = cell.gate_table.device
        with self.graphs.reserved(device, self.dtype) if self.graphs else nullcontext(Eager()) as runner:
            runner.hold(constants)
            del constants
            yield runner

    def _weight(self, matrix: Tensor, scale: Tensor | None) -> Tensor:
        if scale is None:
            return matrix.to(self.dtype)
        return torch.mul(matrix, scale[:, None], out=torch.empty_like(matrix, dtype=self.dtype))

    def gathers(self, cell: Cell) -> bool:
        """A graph needs tables of one size, so it gets only a stretch's own rows of a long one."""
        return self.graphs is not None and len(cell.gate_table) > BYTE_IDS

    def inputs(self, cell: Cell, index: Tensor, keep: Tensor) -> Tensors:
        if not self.gathers(cell):
            return {"index": index, "keep": keep}
        return {
            "index": torch.arange(len(index), device=index.device),
            "keep": keep,
            "gate_table": cell.gate_table.index_select(0, index),
            "factor_table": cell.factor_table.index_select(0, index),
        }


def _forward_steps(stretch: _Stretch, *, h: Tensor, c: Tensor, hs: Tensor, cs: Tensor, **t: Tensor) -> None:
    kernels, to_gates, to_factor = stretch.kernels, t["gate_weight"].t(), t["factor_weight"].t()
    if "us" not in t:  # no backward pass follows
        t |= _saved_buffers(hs, to_gates.dtype)
    h = h.to(to_gates.dtype)
    mixed = torch.empty_like(h)
    for ids, keep, u, z, low, new_h, new_c in stretch.steps(
        t["index"], t["keep"], t["us"], t["zs"], t["lows"], hs, cs
    ):
        size = len(ids)
        torch.mm(h[:size], to_factor, out=u)
        kernels.mix(u, t["factor_table"], ids, keep, m := mixed[:size])
        torch.mm(m, to_gates, out=z)
        kernels.cell(z, t["gate_table"], ids, keep, c[:size], new_c, new_h, low)
        h, c = low, new_c


def _backward_steps(stretch: _Stretch, *, c: Tensor, cs: Tensor, dh: Tensor, dc: Tensor, **t: Tensor) -> None:
    """Turns `zs` into their gradient and `us` into m. `dms` ends as the gradient of the factors."""
    kernels, befores = stretch.kernels, [c, *cs.split(list(stretch.sizes))]
    dhs, dcs = (t[name] if name in t else torch.zeros_like(cs) for name in ("dhs", "dcs"))
    steps = stretch.steps(t["index"], t["keep"], t["us"], t["zs"], t["dms"], t["dus"], dhs, dcs)
    for (ids, keep, u, z, dm, du, dh_out, dc_out), before in reversed(
        list(zip(steps, befores, strict=False))
    ):
        size = len(ids)
        kernels.cell_backward(
            z, t["gate_table"], ids, keep, before[:size], dh[:size], dh_out, dc[:size], dc_out
        )
        torch.mm(z, t["gate_weight"], out=dm)
        kernels.unmix(dm, u, t["factor_table"], ids, keep, du)
        torch.mm(du, t["factor_weight"], out=dh[:size])


def _saved_buffers(hs: Tensor, dtype: torch.dtype) -> Tensors:
    rows, units = hs.shape
    widths = {"us": units, "zs": 4 * units, "lows": units}
    return {name: hs.new_empty((rows, width), dtype=dtype) for name, width in widths.items()}


def _part(tensors: Tensors, rows: slice) -> Tensors:
    return {name: tensor[rows] for name, tensor in tensors.items()}


def _entering(start: Tensor, states: Tensor, window: _Window, number: int, rows: slice) -> Tensor:
    """The state with which the stretch `number` begins."""
    if not number:
        return start
    first = rows.start - window.sizes[number * STRETCH - 1]
    return states[first : first + window.sizes[number * STRETCH]]


def _forward(window: _Window, for_backward: bool, *tensors: Any) -> Tensors:
    h0, c0, index, keep, *parts = tensors
    cell = Cell(*parts)
    hs, cs = (h0.new_empty(len(index), h0.shape[1]) for _ in range(2))
    results = {"hs": hs, "cs": cs, **(_saved_buffers(hs, window.dtype) if for_backward else {})}
    with window.runner(cell) as runner:
        for number, (stretch, rows) in enumerate(window.stretches()):
            given = window.inputs(cell, index[rows], keep[rows])
            given["h"] = _entering(h0, hs, window, number, rows)
            given["c"] = _entering(c0, cs, window, number, rows)
            runner.run(_forward_steps, stretch, given, _part(results, rows))
    return results


def _backward(window: _Window, saved: Tensors, gradients: Tensors, *tensors: Any) -> tuple[Any, ...]:
    h0, c0, index, keep, *parts = tensors
    cell, us, zs, cs = Cell(*parts), saved["us"], saved["zs"], saved["cs"]
    dh, dc = torch.zeros_like(h0, dtype=window.dtype), torch.zeros_like(c0)
    dms, dus = torch.empty_like(us), torch.empty_like(us)
    with window.runner(cell) as runner:
        for number, (stretch, rows) in reversed(list(enumerate(window.stretches()))):
            size = stretch.sizes[0]
            both = {"us": us[rows], "zs": zs[rows], "dh": dh[:size], "dc": dc[:size]}
            given = window.inputs(cell, index[rows], keep[rows]) | _part(gradients, rows) | both
            given |= {"c": _entering(c0, cs, window, number, rows), "cs": cs[rows]}
            runner.run(_backward_steps, stretch, given, {**both, "dms": dms[rows], "dus": dus[rows]})

    states = [h0.to(window.dtype), *saved["lows"].split(list(window.sizes))]
    entered = torch.cat([h[:size] for h, size in zip(states, window.sizes, strict=False)])
    d_tables = _by_table_row(zs, index, cell.gate_table), _by_table_row(dms, index, cell.factor_table)
    d_gate = _through_scale(zs.t() @ us, cell.gate_matrix, cell.gate_scale)
    d_factor = _through_scale(dus.t() @ entered, cell.factor_matrix, cell.factor_scale)
    return dh.to(h0.dtype), dc, None, None, *d_tables, *d_gate, *d_factor


def _by_table_row(gradients: Tensor, index: Tensor, table: Tensor) -> Tensor:
    if len(table) > BYTE_IDS:
        return torch.zeros_like(table).index_add_(0, index, gradients.to(table.dtype))
    # As a product, since atomic additions to so few rows would queue up, and in no fixed order.
    one_hot = index == torch.arange(len(table), device=index.device)[:, None]
    return (one_hot.to(gradients.dtype) @ gradients).to(table.dtype)


def _through_scale(dw: Tensor, matrix: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if scale is None:
        return dw.to(matrix.dtype), None
    return dw * scale[:, None], (dw * matrix).sum(1)


@contextmanager
def _on_device_of(tensor: Tensor) -> Iterator[None]:
    """Triton and graphs work on the current device, whichever one their tensors are on."""
    with torch.cuda.device(tensor.device.index if tensor.is_cuda else -1):  # noqa: SIM117
        with torch.autocast(tensor.device.type, enabled=False):
            yield


def _data(tensors: Any) -> list[Any]:
    """The loops write where autograd must not count it as a change."""
    return [None if tensor is None else tensor.data for tensor in tensors]


_SAVED = ("cs", "us", "zs", "lows")


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, window: _Window, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        results = _forward(window, True, *_data(inputs))
        ctx.save_for_backward(*(results[name] for name in _SAVED), *inputs)
        ctx.set_materialize_grads(False)
        ctx.window, ctx.spent = window, False
        return results["hs"], results["cs"]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dhs: Tensor | None, dcs: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = _data(ctx.saved_tensors)
        saved, inputs = dict(zip(_SAVED, tensors, strict=False)), tensors[len(_SAVED) :]
        gradients = {name: d.contiguous() for name, d in (("dhs", dhs), ("dcs", dcs)) if d is not None}
        with _on_device_of(inputs[0]):
            if ctx.spent:  # retain_graph: the first backward pass overwrote these
                saved = _forward(ctx.window, True, *inputs)
            ctx.spent = True
            return None, *_backward(ctx.window, saved, gradients, *inputs)


def bucketed(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Whole stretches of 1, 2, 4, ... 32, 48, 64, 96, 128, ... rows."""
    padded: list[int] = []
    for rows in sizes[::STRETCH]:
        bucket = 1 << (rows - 1).bit_length()
        if bucket > 32 and rows <= bucket * 3 // 4:
            bucket = bucket * 3 // 4
        padded += [bucket] * STRETCH
    return tuple(padded)


def _places(sizes: tuple[int, ...], padded: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """Where each of the N rows lies among the padded ones, and where each sequence ends."""
    counts = np.array(sizes)
    starts = np.cumsum([0, *padded])[: len(sizes)]
    places = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    sequences = np.arange(sizes[0])
    ends = starts[np.searchsorted(-counts, -sequences) - 1] + sequences
    return list(
        upload(torch.from_numpy(np.concatenate([places, ends])), device).split([len(places), len(ends)])
    )


def recur(
    cell: Cell,
    index: Tensor,
    sizes: tuple[int, ...],
    state: tuple[Tensor, Tensor],
    reset: Tensor | None,
    dtype: torch.dtype,
    every_c: bool,
    graphs: Graphs | None = None,
    kernels: Kernels | None = None,
) -> tuple[Any, ...]:
    """As `recurrence.recur`. Without `graphs` nothing is padded or replayed."""
    wide = torch.promote_types(cell.gate_matrix.dtype, torch.float32)
    (batch, units), device = state[0].shape, index.device
    with _on_device_of(index):
        h, c, *parts = (None if part is None else part.to(wide).contiguous() for part in (*state, *cell))
        assert h is not None and c is not None
        keep = h.new_ones(len(index), 1) if reset is None else reset.logical_not().to(wide).unsqueeze(1)
        pays = len(sizes) >= STRETCH and batch * units * units <= GRAPHED_WORK
        if graphs is not None and not (pays and graphs.available()):
            graphs = None
        padded, places, ends = bucketed(sizes) if graphs else sizes, None, slice(-batch, None)
        if padded != sizes or sizes[-1] != batch:
            places, ends = _places(sizes, padded, device)  # type: ignore[assignment]
        if places is not None and padded != sizes:  # the added rows are reset at every step, and never read
            index = index.new_zeros(sum(padded)).index_copy_(0, places, index)
            keep = keep.new_zeros(sum(padded), 1).index_copy_(0, places, keep)
            h, c = (F.pad(part, (0, 0, 0, padded[0] - batch)) for part in (h, c))

        window = _Window(kernels or kernels_for(device, dtype, units), padded, dtype, graphs)
        inputs = h, c, index.contiguous(), keep.contiguous(), *parts
        if torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in inputs):
            hs, cs = _Recurrence.apply(window, *inputs)
        else:
            hs, cs = _forward(window, False, *_data(inputs)).values()
        final = torch.stack([_rows(hs, ends), _rows(cs, ends)])
        real = slice(None) if padded == sizes else places
        return _rows(hs, real), _rows(cs, real) if every_c else None, final


def _rows(tensor: Tensor, rows: Any) -> Tensor:
    """The gradient of `tensor[rows]` would sort the rows first."""
    return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)
