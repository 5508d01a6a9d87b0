"""The matrix products of the recurrence, each on the fastest route that the device has."""

from collections.abc import Callable

import torch
from torch import Tensor

from lightning_lm.torch_internals import (
    blas_lacks_avx512,
    has_onednn_linear,
    matmul,
    onednn_linear,
    onednn_packed,
    operators_are_watched,
)


def _operand(x: Tensor, dtype: torch.dtype) -> Tensor:
    # A CPU without half units is 30 times slower in half. Rounding the operands and the result of an fp32
    # product gives the same numbers, overflows included.
    emulated = x.device.type == "cpu" and dtype.itemsize == 2 and not has_onednn_linear(dtype)
    return x.to(dtype).float() if emulated else x.to(dtype)


def add_product(total: Tensor, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """total += a @ b, with the product computed in `dtype`."""
    if dtype == total.dtype == torch.float32 and total.is_cpu and blas_lacks_avx512():
        # Transposed and in parts, so that what oneDNN copies is small.
        for part, columns in zip(total.split(256, 1), b.split(256, 1), strict=True):
            part.add_(matmul(columns.T, a.T).T)
        return total
    if dtype == total.dtype:
        return total.addmm_(a, b)
    return total.add_((_operand(a, dtype) @ _operand(b, dtype)).to(dtype))


def repeated(weight: Tensor, dtype: torch.dtype, rows: int, steps: int) -> Callable[[Tensor], Tensor]:
    """x -> x @ weight.T, for a weight that meets `steps` small batches in turn.

    BLAS repacks the weight at every call, which at 32 rows costs as much as the product. oneDNN lets us
    pack it once, and `tiles` prefetches it too.
    """
    weight = _operand(weight, dtype)
    worth_packing = steps >= 8 and rows >= 2 and weight.numel() >= 128 * 128
    if worth_packing and weight.device.type == "cpu" and has_onednn_linear(weight.dtype):
        if dtype == torch.float32 and not operators_are_watched():
            from lightning_lm.models.mlstm import tiles

            if tiles.HAS_OPENMP and not any(side % (2 * tiles.LANES) for side in weight.shape):
                return tiles.repeated(weight)
        packed = onednn_packed(weight.contiguous(), max(rows, 32))
        if weight.dtype == dtype == torch.float32:
            return lambda x: onednn_linear(x, packed)
        return lambda x: onednn_linear(_operand(x, dtype), packed).to(dtype).to(x.dtype)
    return lambda x: (_operand(x, dtype) @ weight.t()).to(dtype).to(x.dtype)
