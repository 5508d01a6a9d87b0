"""The mLSTM recurrence over one window, with its own backward pass.

    m = factor_table[index] * (h W_factor^T)
    z = gate_table[index] + m W_gate^T
    c, h = LSTM cell(z, c)

Sequences are packed as in `PackedSequence`: step t has `sizes[t]` rows, and sizes never grow. There are N rows
in all. States stay in fp32 under any precision; only the products run in half.
"""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_lm.models.mlstm import products
from lightning_lm.models.mlstm.gates import gates_for
from lightning_lm.models.mlstm.graphs import Graphs, graphs_pay


class Cell(NamedTuple):
    """The tables hold the input products: a row for each id, or for each of the N inputs."""

    gate_table: Tensor  # [V, 4H], bias included
    factor_table: Tensor  # [V, H]
    w_gate: Tensor  # [4H, H]
    w_factor: Tensor  # [H, H]


class _Window(NamedTuple):
    sizes: tuple[int, ...]
    dtype: torch.dtype  # of the products
    for_backward: bool

    @property
    def steps(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]


def _kept(state: Tensor, keep: Tensor | None, rows: slice) -> Tensor:
    """What the sequences of one step carry in from the step before."""
    state = state[: rows.stop - rows.start]
    return state if keep is None else state * keep[rows]


def _forward(window: _Window, *tensors: Any) -> tuple[Tensor, ...]:
    gate_table, factor_table, w_gate, w_factor, h, c, index, keep = tensors
    total, (batch, units), length = len(index), h.shape, len(window.sizes)
    cell = gates_for(h, total * units, window.for_backward)
    to_factor = products.repeated(w_factor, window.dtype, batch, length)
    to_gates = products.repeated(w_gate, window.dtype, batch, length)
    hs, cs = h.new_empty(total, units), h.new_empty(total, units)
    stored = total if window.for_backward else batch
    us, gates = h.new_empty(stored, units), h.new_empty(stored, 4 * units)
    for rows in window.steps:
        slot = rows if window.for_backward else slice(rows.stop - rows.start)
        ids, u = index[rows], to_factor(_kept(h, keep, rows))
        if window.for_backward:
            us[rows] = u
        z = to_gates(u.mul_(factor_table.index_select(0, ids)))
        c_before, h, c = _kept(c, keep, rows), hs[rows], cs[rows]
        cell.forward(z, gate_table, ids, c_before, gates[slot], c, h)
    return hs, cs, us, gates


def _backward(window: _Window, *tensors: Any) -> tuple[Tensor, ...]:
    """Works in the forward pass's own buffers: `gates` becomes the gradient of z, and `us` becomes m."""
    gate_table, factor_table, w_gate, w_factor, h0, c0, index, keep, hs, cs, us, gates, dhs, dcs = tensors
    batch, steps, cell = len(h0), window.steps, gates_for(h0, hs.numel(), True)
    from_gates = products.repeated(w_gate.t(), window.dtype, batch, len(steps))
    from_factor = products.repeated(w_factor.t(), window.dtype, batch, len(steps))
    dh0, dc0, dus = torch.zeros_like(h0), torch.zeros_like(c0), torch.empty_like(us)
    d_factor_table = torch.zeros_like(factor_table)
    for t, rows in reversed(list(enumerate(steps))):
        ids, dh, dc = index[rows], dh0[: window.sizes[t]], dc0[: window.sizes[t]]
        if dhs is not None:
            dh += dhs[rows]
        if dcs is not None:
            dc += dcs[rows]
        dz, u = gates[rows], us[rows]
        cell.backward(dz, _kept(cs[steps[t - 1]] if t else c0, keep, rows), cs[rows], dh, dc)
        dm, factor = from_gates(dz), factor_table.index_select(0, ids)
        dh.copy_(from_factor(torch.mul(dm, factor, out=dus[rows])))
        d_factor_table.index_add_(0, ids, dm.mul_(u))
        u *= factor
        if keep is not None:
            dh *= keep[rows]
            dc *= keep[rows]
    del from_gates, from_factor

    dw_gate = products.matmul(gates.t(), us, window.dtype)
    before = [h0, *(hs[rows][:size] for rows, size in zip(steps, window.sizes[1:], strict=False))]
    h_before = torch.cat(before, out=us)
    if keep is not None:
        h_before *= keep
    dw_factor = products.matmul(dus.t(), h_before, window.dtype)
    del dus
    d_gate_table = torch.zeros_like(gate_table).index_add_(0, index, gates)
    return d_gate_table, d_factor_table, dw_gate, dw_factor, dh0, dc0


_GRAPHS = {_forward: Graphs(_forward), _backward: Graphs(_backward)}


def _run(loop: Any, window: _Window, *tensors: Tensor | None) -> tuple[Tensor, ...]:
    # `.data`, since the loops write where autograd must not count it as a change.
    plain: list[Any] = [None if tensor is None else tensor.data for tensor in tensors]
    state = plain[4]
    with torch.autocast(state.device.type, enabled=False):
        return (_GRAPHS[loop] if graphs_pay(state, window.sizes) else loop)(window, *plain)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, window: _Window, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        hs, cs, us, gates = _run(_forward, window, *inputs)
        ctx.save_for_backward(*inputs, hs, cs, us, gates)
        ctx.set_materialize_grads(False)
        ctx.window, ctx.spent = window, False
        return hs, cs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dhs: Tensor | None, dcs: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, hs, cs, us, gates = ctx.saved_tensors
        if ctx.spent:  # retain_graph: the first backward pass overwrote these two
            _, _, us, gates = _run(_forward, ctx.window, *inputs)
        ctx.spent = True
        return None, *_run(_backward, ctx.window, *inputs, hs, cs, us, gates, dhs, dcs), None, None


def recur(
    cell: Cell, index: Tensor, sizes: tuple[int, ...], h: Tensor, c: Tensor, reset: Tensor | None, dtype: Any
) -> tuple[Tensor, Tensor]:
    """Every h and c, each [N, H]. `reset` [N] zeroes a state just before that row; products run in `dtype`."""
    state = torch.promote_types(cell.w_gate.dtype, torch.float32)
    inputs = [tensor.to(state).contiguous() for tensor in (*cell, h, c)]
    keep = None if reset is None else reset.logical_not().to(state).unsqueeze(1)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Recurrence.apply(_Window(sizes, dtype, True), *inputs, index, keep)
    hs, cs, _, _ = _run(_forward, _Window(sizes, dtype, False), *inputs, index, keep)
    return hs, cs
