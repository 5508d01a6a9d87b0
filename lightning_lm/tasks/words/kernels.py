"""What the numba kernels of several families share: threads, random draws and prefetching."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

from lightning_lm.io.kernel_cache import cached_njit

Result = TypeVar("Result")

# Without numba's runtime a function cannot allocate, and spends nothing on counting references to arrays.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
kernel: Callable[[Any], Any] = cached_njit(**_OPTIONS)
inlined: Callable[[Any], Any] = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
intrinsic: Callable[[Any], Any] = extending.intrinsic


def in_threads(work: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """`work` on each item, each in a thread of its own."""
    items = list(items)
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(len(items) - 1) as pool:
        others = pool.map(work, items[1:])
        return [work(items[0]), *others]


def seed_from(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0] >> 2)


@inlined
def uniform(seed: int, counter: int) -> float:
    """Draw number `counter` of a SplitMix64 stream, in [0, 1). With no state, a kernel can look ahead."""
    x = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def fill_alias(shares: np.ndarray, others: np.ndarray, queue: np.ndarray, size: int) -> None:
    """Turn the first `size` weights in `shares` into Walker's alias table, in place. `queue` is scratch."""
    total, under, over = 0.0, 0, size
    for i in range(size):
        total += shares[i]
    for i in range(size):
        shares[i], others[i] = shares[i] * size / total, i
        if shares[i] < 1:
            queue[under] = i
            under += 1
        else:
            over -= 1
            queue[over] = i
    done = 0
    while done < over < size:  # a bin that falls short joins the waiting ones, by moving the border
        small, large = queue[done], queue[over]
        others[small] = large
        shares[large] -= 1 - shares[small]
        over += shares[large] < 1
        done += 1


def alias_table(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shares, others = np.array(weights, np.float64), np.empty(len(weights), np.uint32)
    fill_alias(shares, others, np.empty_like(others), len(weights))
    return shares, others


@inlined
def draw_alias(shares: np.ndarray, others: np.ndarray, size: int, draw: float) -> int:
    slot = np.uint32(min(int(draw * size), size - 1))
    other = others[slot]
    return slot if draw * size - slot < shares[slot] else other


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, index_kind: Any) -> Any:
    """For intrinsics: the byte pointer to an element of a flat, contiguous array."""
    data = context.make_array(kind)(context, builder, array).data
    index = context.cast(builder, index, index_kind, types.int64)
    return builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to load an element into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start, word = address(context, builder, array, *values, index), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, context.get_abi_sizeof(context.get_data_type(array.dtype)), 64):
            builder.call(function, [builder.gep(start, [word(offset)]), word(0), word(3), word(1)])

    return types.none(array, index), generate
