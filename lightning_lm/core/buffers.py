"""Large buffers for the CPU's kernels."""

import ctypes
import mmap
import sys
from functools import cache

from torch import Tensor


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty`. Linux is asked for huge pages, as by NumPy: small ones fault 512 times as often."""
    buffer = like.new_empty(shape)
    if sys.platform == "linux" and buffer.device.type == "cpu" and buffer.nbytes >= 1 << 22:
        skipped = -buffer.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(buffer.data_ptr() + skipped), ctypes.c_size_t(buffer.nbytes - skipped)
        _libc().madvise(start, size, getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL))
    return buffer


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
