"""The four kernels of `cuda_gates.py` in Triton. A program takes `BLOCK` units of one row, in fp32."""

from collections.abc import Callable
from typing import Any, TypeAlias

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 256
# A step's slices of these two begin anywhere, and each alignment would be compiled anew.
_kernel = triton.jit(do_not_specialize_on_alignment=["index", "keep"])
Pointer: TypeAlias = tl.tensor


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _read(place: Pointer, inside: tl.tensor) -> tl.tensor:
    return tl.load(place, inside, other=0.0).to(tl.float32)


@triton.jit
def _gates(z: Pointer, table: Pointer, units: tl.tensor, inside: tl.tensor) -> tuple:
    i = tl.sigmoid(_read(z, inside) + _read(table, inside))
    f = tl.sigmoid(_read(z + units, inside) + _read(table + units, inside))
    g = _tanh(_read(z + 2 * units, inside) + _read(table + 2 * units, inside))
    o = tl.sigmoid(_read(z + 3 * units, inside) + _read(table + 3 * units, inside))
    return i, f, g, o


@_kernel
def mix_kernel(
    u: Pointer,
    table: Pointer,
    index: Pointer,
    keep: Pointer,
    m: Pointer,
    units: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = row * units + column, column < units
    factor = _read(table + tl.load(index + row) * units + column, inside) * tl.load(keep + row)
    tl.store(m + at, _read(u + at, inside) * factor, inside)


@_kernel
def cell_kernel(
    z: Pointer,
    table: Pointer,
    index: Pointer,
    keep: Pointer,
    c_before: Pointer,
    c: Pointer,
    h: Pointer,
    low: Pointer,
    units: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = row * units + column, column < units
    looked_up = table + tl.load(index + row) * 4 * units + column
    i, f, g, o = _gates(z + row * 4 * units + column, looked_up, units, inside)
    new_c = f * (_read(c_before + at, inside) * tl.load(keep + row)) + i * g
    new_h = o * _tanh(new_c)
    tl.store(c + at, new_c, inside)
    tl.store(h + at, new_h, inside)
    tl.store(low + at, new_h, inside)


@_kernel
def cell_backward_kernel(
    z: Pointer,
    table: Pointer,
    index: Pointer,
    keep: Pointer,
    c_before: Pointer,
    dh: Pointer,
    dh_out: Pointer,
    dc: Pointer,
    dc_out: Pointer,
    units: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = row * units + column, column < units
    own, kept = z + row * 4 * units + column, tl.load(keep + row)
    i, f, g, o = _gates(own, table + tl.load(index + row) * 4 * units + column, units, inside)
    before = _read(c_before + at, inside) * kept
    squashed = _tanh(f * before + i * g)
    of_h = _read(dh + at, inside) + _read(dh_out + at, inside)
    of_c = _read(dc + at, inside) + _read(dc_out + at, inside) + of_h * o * (1 - squashed * squashed)
    tl.store(own, of_c * g * i * (1 - i), inside)
    tl.store(own + units, of_c * before * f * (1 - f), inside)
    tl.store(own + 2 * units, of_c * i * (1 - g * g), inside)
    tl.store(own + 3 * units, of_h * squashed * o * (1 - o), inside)
    tl.store(dc + at, of_c * f * kept, inside)


@_kernel
def unmix_kernel(
    dm: Pointer,
    u: Pointer,
    table: Pointer,
    index: Pointer,
    keep: Pointer,
    du: Pointer,
    units: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside, kept = row * units + column, column < units, tl.load(keep + row)
    factor = _read(table + tl.load(index + row) * units + column, inside) * kept
    of_m, product = _read(dm + at, inside), _read(u + at, inside)
    tl.store(du + at, of_m * factor, inside)
    tl.store(dm + at, of_m * (product * kept), inside)
    tl.store(u + at, product * factor, inside)


def _launcher(kernel: Any) -> Callable[..., None]:
    def launch(*tensors: Tensor) -> None:
        """All are contiguous, and the last one is [B, H]."""
        rows, units = tensors[-1].shape
        kernel[rows, (units + BLOCK - 1) // BLOCK](*tensors, units, BLOCK, enable_fp_fusion=True)

    return launch


mix, cell, cell_backward, unmix = map(
    _launcher, (mix_kernel, cell_kernel, cell_backward_kernel, unmix_kernel)
)
