"""Refusing an absurd size in a card or an override before it takes the machine's memory."""

import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from lightning_lm.errors import UserError

#: How many more numbers than its stored weights a network may make while it is built, as for a new head.
_SLACK = 1 << 27
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)


def _is_ours(module: str) -> bool:
    return module.startswith("lightning_lm.")


class _Budget(TorchFunctionMode):
    """Counts the numbers that torch is asked for, and refuses before the one request too many is met."""

    def __init__(self, builder: type, numbers: int, message: str) -> None:
        super().__init__()
        self.builder, self.left, self.message = builder, numbers, message

    def _counts(self) -> bool:
        """Of a user's class, only what its bases of ours build counts: its own part may be of any size."""
        return _is_ours(self.builder.__module__) or any(
            _is_ours(frame.f_globals.get("__name__", "")) and type(frame.f_locals.get("self")) is self.builder
            for frame, _ in traceback.walk_stack(None)
        )

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _FACTORIES and args and self._counts():
            shape = args[0] if isinstance(args[0], Sequence) else args
            self.left -= math.prod(shape)
            if self.left < 0:
                raise UserError(self.message.format(shape=list(shape)))
        return func(*args, **(kwargs or {}))


@contextmanager
def size_guard(builder: type, weights: Mapping[str, torch.Tensor] | None = None) -> Iterator[None]:
    """Surrounds the building of a network: one that takes these `weights`, or else a new one."""
    if weights is None:
        numbers = psutil.virtual_memory().total // 4
        problem = "The model does not fit in this machine's memory"
    else:
        numbers = 2 * sum(tensor.numel() for tensor in weights.values()) + _SLACK
        problem = "The model's arguments do not fit its weights"
    advice = "Check the sizes in the card and under model."
    try:
        with _Budget(builder, numbers, f"{problem}: building it asks for a tensor of {{shape}}. {advice}"):
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        raise UserError(
            f"The model does not fit in the memory that this process may use. {advice}"
        ) from error
