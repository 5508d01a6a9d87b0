"""Making the C library give a freed block's memory back, which is what sharding on the CPU lives on."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FIRST_THRESHOLD, _LAST_THRESHOLD = 2**17, 2**25  # glibc raises its own from the one to the other


@contextmanager
def freed_memory_returned() -> Iterator[None]:
    """FSDP frees large buffers in every layer. glibc would keep them, as holes that outgrow the saving."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _FIRST_THRESHOLD)
    yield
    libc.mallopt(_M_MMAP_THRESHOLD, _LAST_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LAST_THRESHOLD)
