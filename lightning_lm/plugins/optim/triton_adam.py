"""Adam on bf16 tensors in one Triton kernel: the twin of `adam_update` within `rounding.parts_in_fp32`.

Each value is read once, updated in fp32 registers, and written back with stochastic rounding.
"""

import math
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lightning_lm.plugins.optim.adam_kernels import Operands
from lightning_lm.plugins.optim.rounding import GOLDEN_STRIDE, PERIOD, PHASE_STRIDE

#: A row of the table holds the addresses of one parameter's `Operands`, and its size.
_COLUMNS = tl.constexpr(6)
_BLOCK, _PHASE_STRIDE, _GOLDEN_STRIDE = map(tl.constexpr, (PERIOD, PHASE_STRIDE, GOLDEN_STRIDE))


@triton.jit
def _rounded(x: tl.tensor, bits: tl.tensor) -> tl.tensor:
    # A GPU's NaN is all ones, and would carry over into -0.
    pattern = tl.minimum(x.to(tl.int32, bitcast=True), 0x7FC00000) + (bits & 0xFFFF)
    return (pattern >> 16).to(tl.int16)


@triton.jit
def _read(place: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return (tl.load(place, inside, other=0).to(tl.int32) << 16).to(tl.float32, bitcast=True)


@triton.jit
def _start(row: tl.tensor, column: tl.constexpr, ALIGNED: tl.constexpr) -> tl.tensor:
    address = tl.load(row + column).to(tl.pointer_type(tl.int16))
    if ALIGNED:
        address = tl.multiple_of(address, 16)
    return address


@triton.jit
def adam_kernel(
    table: tl.tensor,
    blocks: tl.tensor,
    lr: tl.tensor,
    log_beta1: tl.tensor,
    log_beta2: tl.tensor,
    rest1: tl.tensor,
    rest2: tl.tensor,
    eps: tl.tensor,
    decay: tl.tensor,
    DECOUPLED: tl.constexpr,
    CORRECTED: tl.constexpr,
    ALIGNED: tl.constexpr,
) -> None:
    row = table + _COLUMNS * tl.load(blocks + 2 * tl.program_id(0))
    place, size = tl.arange(0, _BLOCK), tl.load(row + 5)
    if ALIGNED:  # so that eight values are moved at once
        size = tl.multiple_of(size, 8)
    at = tl.load(blocks + 2 * tl.program_id(0) + 1).to(tl.int64) * _BLOCK + place
    inside, step = at < size, tl.load(tl.load(row + 4).to(tl.pointer_type(tl.float32)))
    weights, means = _start(row, 1, ALIGNED) + at, _start(row, 2, ALIGNED) + at
    squares = _start(row, 3, ALIGNED) + at
    grad, weight = _read(_start(row, 0, ALIGNED) + at, inside), _read(weights, inside)
    if DECOUPLED:
        weight -= lr * decay * weight
    else:
        grad += decay * weight
    mean, square = _read(means, inside), _read(squares, inside)
    mean, square = mean + rest1 * (grad - mean), square + rest2 * (grad * grad - square)
    first, second = 1.0, 1.0
    if CORRECTED:
        first, second = 1 - tl.exp(step * log_beta1), 1 - tl.exp(step * log_beta2)
    weight -= lr / first * mean / (tl.sqrt(square * (1 / second)) + eps)
    bits = place * _PHASE_STRIDE + (step.to(tl.int64) * _GOLDEN_STRIDE & 0xFFFF).to(tl.int32)
    tl.store(weights, _rounded(weight, bits), inside)
    tl.store(means, _rounded(mean, bits + 21845), inside)  # a third of the range apart
    tl.store(squares, _rounded(square, bits + 43690), inside)


@lru_cache(maxsize=256)
def _blocks(sizes: tuple[int, ...], device: torch.device) -> Tensor:
    """For each program, its row of the table and which block of that parameter it takes."""
    counts = [-(-size // PERIOD) for size in sizes]
    rows = [torch.stack([torch.full((n,), row), torch.arange(n)], 1) for row, n in enumerate(counts)]
    return torch.cat(rows).to(device, torch.int32)


def adam_update(operands: Operands, group: dict[str, Any], decoupled: bool) -> None:
    """All operands but the steps are bf16, dense and laid out alike."""
    device, rows = operands.weights[0].device, {True: [], False: []}  # type: ignore[var-annotated]
    for grad, weight, mean, square, step in zip(*operands, strict=True):
        g, w, m, s, size = (
            grad.data_ptr(),
            weight.data_ptr(),
            mean.data_ptr(),
            square.data_ptr(),
            weight.numel(),
        )
        if size:
            rows[(g | w | m | s | 2 * size) % 16 == 0].append((g, w, m, s, step.data_ptr(), size))
    betas = [float(beta) for beta in group["betas"]]
    logs = [math.log(max(beta, 1e-300)) for beta in betas]
    numbers = [float(group["lr"]), *logs, *(1 - beta for beta in betas), group["eps"], group["weight_decay"]]
    for aligned, chosen in rows.items():
        if chosen:
            table = torch.tensor(chosen, pin_memory=device.type == "cuda").to(device, non_blocking=True)
            blocks = _blocks(tuple(row[-1] for row in chosen), device)
            with torch.cuda.device(device if device.type == "cuda" else -1):
                adam_kernel[(len(blocks),)](
                    table,
                    blocks,
                    *map(float, numbers),
                    decoupled,
                    group["bias_correction"],
                    aligned,
                    num_warps=8,
                )
    torch.autograd.graph.increment_version(operands.weights)
