"""The floating-point operations of some work, and the most that its device can do in a second."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import torch
from lightning.fabric.utilities.throughput import get_available_flops
from torch.utils.flop_counter import FlopCounterMode

from lightning_lm.run.hardware import cpu_computes_in
from lightning_lm.torch_internals import has_onednn_linear, onednn_linear, onednn_packed, uncounted_operators

Shape = torch.Size


def _accumulated(total: Shape, a: Shape, b: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(a) * b[-1]


def _linear(x: Shape, *_: Any, out_shape: Shape, **__: Any) -> int:
    return 2 * math.prod(out_shape) * x[-1]


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    """Masked scores count too, as in torch's formula for a GPU."""
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward(gradient: Shape, query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    """The scores are computed again."""
    return 2 * math.prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


def _recurrent(passes: int, x: Shape, first: Any, second: Shape, *_: Any, **__: Any) -> int:
    """Each position meets each matrix. cuDNN takes a list of all weights, and oneDNN one layer's two."""
    weights = first if isinstance(first, list) else [first, second]
    return 2 * passes * math.prod(x[:-1]) * sum(math.prod(shape) for shape in weights if len(shape) == 2)


_FORMULAS: dict[str, Callable[..., int]] = {
    "accumulated": _accumulated,
    "linear": _linear,
    "attention": _attention,
    "attention_backward": _attention_backward,
    "recurrent": partial(_recurrent, 1),
    "recurrent_backward": partial(_recurrent, 2),
}


@contextmanager
def counting() -> Iterator[FlopCounterMode]:
    """Counts matrix products, convolutions and attention as they run. Compiled code would hide them."""
    formulas = {op: _FORMULAS[kind] for kind, operators in uncounted_operators().items() for op in operators}
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    with torch.compiler.set_stance("force_eager"), counter:
        yield counter


def peak_flops(device: torch.device, precision: str, operators: Iterable[object] = ()) -> float | None:
    """A second's operations of one process, in Lightning's `precision`, for work with these `operators`."""
    dtype = {"16": torch.float16, "bf16": torch.bfloat16, "64": torch.float64}.get(
        precision.partition("-")[0], torch.float32
    )
    if device.type == "cpu":
        half = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(dtype, "fp32")
        return _measured_peak(device, dtype if cpu_computes_in(half) else torch.float32)
    if device.type != "cuda":
        return None
    by_cudnn = any("conv" in name or "cudnn" in name for name in map(str, operators))
    with warnings.catch_warnings(action="ignore"):  # of a GPU or a dtype that Lightning does not list
        listed = [get_available_flops(device, dtype)]
        in_tf32 = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
        if by_cudnn and dtype == torch.float32 and in_tf32:
            listed.append(get_available_flops(device, "tfloat32"))
    # Lightning takes some GPUs for slower ones with a like name.
    return max(_measured_peak(device, dtype), *(flops or 0 for flops in listed))


def _measured_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The fastest product of square matrices by any library. On AMD's CPUs oneDNN can double torch's BLAS."""
    peak, side, seconds = 0.0, 128, 0.0
    while seconds < 0.01 and side < 8192:
        side *= 2
        square = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(device, dtype)
        routes: list[Callable[[], Any]] = [partial(torch.mm, square, square)]
        if device.type == "cpu" and has_onednn_linear(dtype):
            routes.append(partial(onednn_linear, square, onednn_packed(square, side)))
        seconds = min(_seconds(route, device) for _ in range(8) for route in routes)
        peak = max(peak, 2 * side**3 / seconds)
    return peak


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def _seconds(work: Callable[[], Any], device: torch.device) -> float:
    synchronize(device)
    start = perf_counter()
    work()
    synchronize(device)
    return perf_counter() - start
