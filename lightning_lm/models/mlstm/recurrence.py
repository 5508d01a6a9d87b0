"""The mLSTM recurrence over one window, with its own backward pass.

    u = h W_factor^T
    m = factor_table[index] * u
    z = gate_table[index] + m W_gate^T
    c, h = LSTM cell(z, c)

Sequences are packed as in `PackedSequence`: step t has `sizes[t]` rows, and sizes never grow. There are N
rows in all. States stay in fp32 under any precision; only the products run in half.

The backward pass keeps five values a unit and row: the four gates and u. It rebuilds c and h from the gates,
a stretch of steps at a time, which takes no matrix product. A GPU runs `cuda_recurrence.py` instead.
"""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_lm.core.buffers import large_empty
from lightning_lm.models.mlstm import products
from lightning_lm.models.mlstm.gates import Gates, gates_for

STRETCH = 16


class Cell(NamedTuple):
    """The tables hold the input products: a row for each id, or for each of the N inputs.

    Each W is its matrix with row r times `scale[r]`, so that weight norm keeps no second copy of it.
    """

    gate_table: Tensor  # [V, 4H], bias included
    factor_table: Tensor  # [V, H]
    gate_matrix: Tensor  # [4H, H]
    gate_scale: Tensor | None
    factor_matrix: Tensor  # [H, H]
    factor_scale: Tensor | None


class _Window(NamedTuple):
    sizes: tuple[int, ...]
    dtype: torch.dtype  # of the products
    for_backward: bool
    every_c: bool

    @property
    def steps(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    def product(self, matrix: Tensor, scale: Tensor | None, transposed: bool = False) -> Any:
        """x -> x W^T, or x W."""
        weight = matrix.t() if transposed else matrix
        if scale is not None:
            weight = torch.mul(
                weight, scale if transposed else scale[:, None], out=weight.new_empty(weight.shape)
            )
        return products.repeated(weight, self.dtype, self.sizes[0], len(self.sizes))


def _kept(state: Tensor, keep: Tensor | None, rows: slice) -> Tensor:
    """What the sequences of one step carry in from the step before."""
    if len(state) != rows.stop - rows.start:
        state = state[: rows.stop - rows.start]
    return state if keep is None else state * keep[rows]


def _forward(window: _Window, *tensors: Any) -> tuple[Any, ...]:
    h0, c0, index, keep, *parts = tensors
    cell, total, (batch, units) = Cell(*parts), len(index), h0.shape
    arithmetic = gates_for(h0, total * units, window.for_backward)
    to_gates = window.product(cell.gate_matrix, cell.gate_scale)
    to_factor = window.product(cell.factor_matrix, cell.factor_scale)
    state, hs, m = torch.stack([h0, c0]), large_empty(h0, total, units), torch.empty_like(h0)
    cs = large_empty(h0, total, units) if window.every_c else None
    stored = total if window.for_backward else batch
    us, gates, marks = large_empty(h0, stored, units), large_empty(h0, stored, 4 * units), []
    h, c = h0, c0
    for t, rows in enumerate(window.steps):
        size, ids, u = window.sizes[t], index[rows], to_factor(_kept(h, keep, rows))
        if window.for_backward:
            us[rows] = u
            if t % STRETCH == 0:
                state[0, :size], state[1, :size] = h[:size], c[:size]
                marks.append(state.clone())
        arithmetic.mix(u, cell.factor_table, ids, mixed := m[:size])
        c_before, h, c = _kept(c, keep, rows), hs[rows], torch.empty_like(u) if cs is None else cs[rows]
        new_gates = gates[rows] if window.for_backward else gates[:size]
        arithmetic.forward(to_gates(mixed), cell.gate_table, ids, c_before, new_gates, c, h)
        if window.sizes[t + 1 : t + 2] != (size,):  # some sequences end here
            state[0, :size], state[1, :size] = h, c
    return hs, cs, state, *((us, gates, torch.stack(marks)) if window.for_backward else ())


def _rebuild(
    arithmetic: Gates, steps: list[slice], gates: Tensor, keep: Tensor | None, mark: Tensor
) -> tuple[list[Tensor], Tensor]:
    """For a stretch: c before it and after each step, and the h that entered each of its rows."""
    h, cs, sizes = mark[0], [mark[1]], [rows.stop - rows.start for rows in steps]
    entered = h.new_empty(sum(sizes), h.shape[1])
    for rows, target in zip(steps, entered.split(sizes), strict=True):
        target.copy_(_kept(h, keep, rows))
        c, h = torch.empty_like(target), torch.empty_like(target)
        arithmetic.advance(gates[rows], _kept(cs[-1], keep, rows), c, h)
        cs.append(c)
    return cs, entered


def _backward(window: _Window, *tensors: Any) -> tuple[Any, ...]:
    """Works in the forward pass's own buffers: `gates` becomes the gradient of z, and `us` becomes m."""
    us, gates, marks, dhs, dcs, d_state, index, keep, *parts = tensors
    cell, steps, arithmetic = Cell(*parts), window.steps, gates_for(us, us.numel(), True)
    from_gates = window.product(cell.gate_matrix, cell.gate_scale, transposed=True)
    from_factor = window.product(cell.factor_matrix, cell.factor_scale, transposed=True)
    dh0, dc0 = torch.zeros_like(marks[0]) if d_state is None else d_state.clone().contiguous()
    d_factor_table, dw_factor = torch.zeros_like(cell.factor_table), torch.zeros_like(cell.factor_matrix)
    for number in reversed(range(len(marks))):
        stretch, sizes = steps[number * STRETCH :][:STRETCH], window.sizes[number * STRETCH :][:STRETCH]
        cs, entered = _rebuild(arithmetic, stretch, gates, keep, marks[number])
        dus = torch.empty_like(entered)
        for rows, size, du in reversed(list(zip(stretch, sizes, dus.split(sizes), strict=True))):
            dz, dh, dc, c = gates[rows], dh0[:size], dc0[:size], cs.pop()
            if dhs is not None:
                dh += dhs[rows]
            if dcs is not None:
                dc += dcs[rows]
            arithmetic.backward(dz, _kept(cs[-1], keep, rows), c, dh, dc)
            arithmetic.unmix(from_gates(dz), us[rows], cell.factor_table, index[rows], du, d_factor_table)
            dh.copy_(from_factor(du))
            if keep is not None:
                dh *= keep[rows]
                dc *= keep[rows]
        products.add_product(dw_factor, dus.t(), entered, window.dtype)
        del dus, du, entered
    del from_gates, from_factor

    dw_gate = products.add_product(torch.zeros_like(cell.gate_matrix), gates.t(), us, window.dtype)
    d_gate_table = torch.zeros_like(cell.gate_table).index_add_(0, index, gates)
    d_gate = _through_scale(dw_gate, cell.gate_matrix, cell.gate_scale)
    d_factor = _through_scale(dw_factor, cell.factor_matrix, cell.factor_scale)
    return dh0, dc0, None, None, d_gate_table, d_factor_table, *d_gate, *d_factor


def _through_scale(dw: Tensor, matrix: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if scale is None:
        return dw, None
    d_scale = torch.cat([(a * b).sum(1) for a, b in zip(dw.split(256), matrix.split(256), strict=True)])
    return dw.mul_(scale[:, None]), d_scale


def _run(loop: Any, window: _Window, *tensors: Tensor | None) -> tuple[Any, ...]:
    # `.data`, since the loops write where autograd must not count it as a change.
    plain: list[Any] = [None if tensor is None else tensor.data for tensor in tensors]
    with torch.autocast(plain[0].device.type, enabled=False):
        return loop(window, *plain)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, window: _Window, *inputs: Tensor | None) -> tuple[Any, ...]:
        hs, cs, state, *saved = _run(_forward, window, *inputs)
        ctx.save_for_backward(*inputs, *saved)
        ctx.set_materialize_grads(False)
        ctx.window, ctx.spent = window, False
        return hs, cs, state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, us, gates, marks = ctx.saved_tensors
        if ctx.spent:  # retain_graph: the first backward pass overwrote these
            *_, us, gates, marks = _run(_forward, ctx.window, *inputs)
        ctx.spent = True
        return None, *_run(_backward, ctx.window, us, gates, marks, *gradients, *inputs[2:])


def recur(
    cell: Cell,
    index: Tensor,
    sizes: tuple[int, ...],
    state: tuple[Tensor, Tensor],
    reset: Tensor | None,
    dtype: torch.dtype,
    every_c: bool,
) -> tuple[Any, ...]:
    """Every h [N, H], every c if it is asked for, and each sequence's last h and c [2, B, H].

    `reset` [N] zeroes a state just before that row. The products run in `dtype`.
    """
    wide = torch.promote_types(cell.gate_matrix.dtype, torch.float32)
    h, c, *parts = (None if tensor is None else tensor.to(wide).contiguous() for tensor in (*state, *cell))
    keep = None if reset is None else reset.logical_not().to(wide).unsqueeze(1)
    if torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (h, c, *parts)
    ):
        return _Recurrence.apply(_Window(sizes, dtype, True, every_c), h, c, index, keep, *parts)
    return _run(_forward, _Window(sizes, dtype, False, every_c), h, c, index, keep, *parts)
