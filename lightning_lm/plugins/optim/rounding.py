"""Updating half-precision tensors in fp32, a part at a time, and rounding them back without bias.

bf16 keeps the high 16 bits of an fp32 value. Adding 16 evenly distributed bits before the cut rounds up with
the probability of the share that is cut, so an update below bf16's spacing survives on average.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_lm.torch_internals import copy_each, is_sharded

PERIOD = 4096  # neighbours in memory get different bits, which repeat after so many values
GOLDEN_STRIDE = 40503  # 2^16 / 1.618, whose multiples fill the range evenly over any stretch of steps
PHASE_STRIDE = 1003 * 2**16 // PERIOD
_QUIET_NAN = 0x7FC00000
_LARGEST_ON_CPU = 2**18  # values in a part, so that its four fp32 copies stay in the cache


def rounding_bits(step: Tensor | int, device: torch.device) -> Tensor:
    """They depend on the step alone, so every rank and a resumed run round alike, with no generator."""
    count = step.long() if isinstance(step, Tensor) else step
    return (_phases(device) + count * GOLDEN_STRIDE % 2**16).bitwise_and_(0xFFFF)


@cache
def _phases(device: torch.device) -> Tensor:
    return torch.arange(PERIOD, dtype=torch.int32, device=device) * PHASE_STRIDE


@contextmanager
def fp32_copies(
    read: Sequence[Tensor], written: Sequence[Tensor], bits: Tensor | None, buffer: Tensor | None = None
) -> Iterator[list[Tensor]]:
    """Copies of `read` and `written`. The latter go back, rounded with `bits` or else to nearest."""
    tensors = [*written, *read]
    sizes = [tensor.numel() for tensor in tensors]
    total, periods = sum(sizes), -(-sum(sizes[: len(written)]) // PERIOD)
    if buffer is None or len(buffer) < total + PERIOD:
        buffer = torch.empty(total + PERIOD, dtype=torch.float32, device=tensors[0].device)
    pieces = zip(buffer[:total].split_with_sizes(sizes), tensors, strict=True)
    copies = [piece if tensor.ndim == 1 else piece.view_as(tensor) for piece, tensor in pieces]
    copy_each(copies, tensors)
    yield copies[len(written) :] + copies[: len(written)]
    if bits is not None:
        patterns = buffer[: periods * PERIOD].view(torch.int32).view(periods, PERIOD)
        if not patterns.is_cpu:  # a GPU's NaN is all ones, and would carry over into -0
            patterns.clamp_(max=_QUIET_NAN)
        patterns.add_(bits).bitwise_and_(-(2**16))
    copy_each(list(written), copies[: len(written)])


def part_size(optimizer: Optimizer, device: torch.device) -> int:
    """A 32nd of this rank's values, so that four fp32 copies of a part cost half a byte a parameter."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    values = sum(p.numel() // p.device_mesh.size() if is_sharded(p) else p.numel() for p in params)
    size = max(values // 32 // PERIOD, 1) * PERIOD
    return min(size, _LARGEST_ON_CPU) if device.type == "cpu" else size


def parts_in_fp32(
    rows: Sequence[Sequence[Tensor]], size: int, bits: Tensor | None
) -> Iterator[tuple[list[int], list[list[Tensor]]]]:
    """For an elementwise update. A row is a gradient, then the weight and the moments that it changes.

    Yields fp32 copies of about `size` values of each column, and the row that each piece is from.
    """
    buffer = torch.empty(len(rows[0]) * size + PERIOD, dtype=torch.float32, device=rows[0][0].device)
    for part in _parts(rows, size):
        owners, grads, *columns = map(list, zip(*part, strict=True))
        with fp32_copies(grads, [piece for column in columns for piece in column], bits, buffer) as copies:
            yield owners, [copies[start : start + len(part)] for start in range(0, len(copies), len(part))]


def _parts(rows: Sequence[Sequence[Tensor]], size: int) -> Iterator[list[tuple[int | Tensor, ...]]]:
    part: list[tuple[int | Tensor, ...]] = []
    held = 0
    for index, row in enumerate(rows):
        for pieces in _split(row, size):
            if part and held + pieces[0].numel() > size:
                yield part
                part, held = [], 0
            part.append((index, *pieces))
            held += pieces[0].numel()
    if part:
        yield part


def _split(row: Sequence[Tensor], size: int) -> Iterator[Sequence[Tensor]]:
    if (count := row[0].numel()) <= size:
        return iter([row])
    if all(tensor.is_contiguous() for tensor in row):
        return zip(*(tensor.view(-1).split(size) for tensor in row), strict=True)
    return zip(*(tensor.split(max(1, size * len(tensor) // count)) for tensor in row), strict=True)
