"""From arrays to outputs, by torch. The other runner is an export's `Graph`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_lm.core.transfers import upload
from lightning_lm.errors import UserError, check_choice


class TorchRunner:
    """Calls `module`, which is the network or the LightningModule around it, and so a subclass's `forward`.

    The device and the precision are the runner's alone.
    """

    def __init__(self, network: Any, module: nn.Module) -> None:
        self.network, self.module = network, module
        self.compute_dtype: torch.dtype | None = None
        self._process = os.getpid()
        # Once glibc has freed a block of nearly 32 MB, it keeps up to 64 MB for reuse. Until then it may
        # hand each layer's outputs back to the system, and the next layer faults on every page.
        np.empty(2**25 - 2**16, np.uint8)

    def __call__(self, arrays: Any) -> np.ndarray:
        return self.run(self.outputs, arrays)

    def outputs(self, batch: Any) -> Tensor:
        return self.module(batch)

    @torch.no_grad()
    def run(self, function: Callable[[Any], Tensor], arrays: Any) -> np.ndarray:
        """`function` on the arrays as tensors. The result is in at least fp32."""
        if os.getpid() != self._process:  # A fork has lost torch's threads, and would wait for them forever.
            self._process = os.getpid()
            torch.set_num_threads(1)
        with self.autocast():
            result = function(self.tensors(arrays, self.device))
        return result.to("cpu", torch.promote_types(result.dtype, torch.float32)).numpy()

    def tensors(self, value: Any, device: str | torch.device = "cpu") -> Any:
        """An array or a dict of them, as tensors. Anything else stays as it is."""
        if isinstance(value, Mapping):
            return {name: self.tensors(part, device) for name, part in value.items()}
        if isinstance(value, np.ndarray | Tensor):
            return upload(torch.as_tensor(value), torch.device(device))
        return value

    def to(self, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None) -> None:
        if isinstance(dtype, str):
            check_choice("dtype", dtype, ("float32", "float64", "float16", "bfloat16"))
            dtype = torch.__dict__[dtype]
        if isinstance(dtype, torch.dtype):
            half = dtype.itemsize == 2
            self.compute_dtype = dtype if half else None
            self.module.to(torch.float32 if half else dtype)
        if device is not None:
            self.module.to(device)

    @property
    def device(self) -> torch.device:
        return next((weight.device for weight in self.network.parameters()), torch.device("cpu"))

    def autocast(self) -> AbstractContextManager[Any]:
        """Its cache would hold a copy of every weight, and most are used once."""
        if not self.compute_dtype:
            return nullcontext()
        return torch.autocast(self.device.type, self.compute_dtype, cache_enabled=False)

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """On the CPU and without autocast, as the export will run."""
        device, self.compute_dtype, compute_dtype = self.device, None, self.compute_dtype
        try:
            with torch.inference_mode(False), torch.no_grad():
                self.to("cpu")
                yield
        finally:
            self.to(device, compute_dtype)

    def has_own(self, method: str) -> bool:
        """Whether this method of the module, or of the network that it calls, is a user's code."""
        found = (getattr(part, method, None) for part in (self.module, self.network))
        return any(code and not code.__module__.startswith("lightning_lm.") for code in found)

    def refuse_own(self, method: str, what: str, way_on: str) -> None:
        """For a path that would pass a subclass's `method` by."""
        if self.has_own(method):
            name = type(self.module).__name__
            raise UserError(f"{name} has its own {method}, which {what} cannot follow. {way_on}")


class CpuRunner(TorchRunner):
    """For a network of tables, which NumPy and numba read where they lie."""

    def to(self, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None) -> None:
        pass
