"""Refusing an absurd size in a card or an override before it takes the machine's memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from lightning_lm.errors import UserError

#: Arguments that cost time or memory which no single tensor shows, and the most that each may be.
LIMITS = {
    "num_layers": 1000,
    "height": 1024,
    "width": 8192,
    "control_points": 1000,
    "senses": 1000,
    "embedding_size": 65_536,
    "window": 10_000,
    "negatives": 10_000,
}
#: How many more numbers than its stored weights a network may make while it is built, as for a new head.
_SLACK = 1 << 27
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)


class _Budget(TorchFunctionMode):
    """Counts the numbers that torch is asked for, and refuses before the one request too many is met."""

    def __init__(self, numbers: int, message: str) -> None:
        super().__init__()
        self.left, self.message = numbers, message

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _FACTORIES and args:
            shape = args[0] if isinstance(args[0], Sequence) else args
            self.left -= math.prod(shape)
            if self.left < 0:
                raise UserError(self.message.format(shape=list(shape)))
        return func(*args, **(kwargs or {}))


@contextmanager
def bounded(
    builder: type, arguments: Mapping[str, Any], weights: Mapping[str, torch.Tensor] | None = None
) -> Iterator[None]:
    """Surrounds the building of a network: one that takes these `weights`, or else a new one."""
    ours = builder.__module__.startswith("lightning_lm.")
    for name, limit in LIMITS.items():
        if ours and isinstance(value := arguments.get(name), int | float) and value > limit:
            raise UserError(f"{name} may be at most {limit:,}, not {value:,}.")
    if weights is None or not ours:  # a user's class may build more than any weights show
        numbers, problem = (
            psutil.virtual_memory().total // 4,
            "The model does not fit in this machine's memory",
        )
    else:
        numbers = 2 * sum(tensor.numel() for tensor in weights.values()) + _SLACK
        problem = "The model's arguments do not fit its weights"
    advice = "Check the sizes in the card and under model."
    try:
        with _Budget(numbers, f"{problem}: building it asks for a tensor of {{shape}}. {advice}"):
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        raise UserError(
            f"The model does not fit in the memory that this process may use. {advice}"
        ) from error
