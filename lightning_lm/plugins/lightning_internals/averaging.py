"""Lightning's WeightAveraging, made to work on half and on sharded weights."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from lightning_lm.plugins.lightning_internals import replaced


@contextmanager
def averages_in_fp32(trainer: Trainer) -> Iterator[None]:
    """For half weights. WeightAveraging would mix dtypes, and round its average in every validation."""
    with ExitStack() as stack:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging) and (average := callback._average_model) is not None:
                update = partial(_update_from_fp32, average.update_parameters, average.module)
                stack.enter_context(replaced(average, "update_parameters", update))
                stack.enter_context(replaced(callback, "_swap_models", partial(_lend_average, callback, [])))
        yield


def _update_from_fp32(
    usual: Callable[[Any], None], average: torch.nn.Module, module: LightningModule
) -> None:
    pairs = zip(module.parameters(), average.parameters(), strict=True)
    usual(
        SimpleNamespace(
            parameters=lambda: (mine.to(theirs) for mine, theirs in pairs), buffers=module.buffers
        )
    )


def _lend_average(callback: WeightAveraging, own: list[Tensor], module: LightningModule) -> None:
    """One call puts the average in the module, and the next one its `own` values back."""
    tensors = [tensor.data for tensor in (*module.parameters(), *module.buffers())]
    if own:
        for tensor in tensors:
            tensor.copy_(own.pop(0))
    else:
        own.extend(tensor.to("cpu", copy=True) for tensor in tensors)
        callback._copy_average_to_current(module)


@contextmanager
def averaging_within(trainer: Trainer, context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Have each WeightAveraging read and write the module's weights in `context`."""

    def within(usual: Callable[[LightningModule], None], module: LightningModule) -> None:
        with context():
            usual(module)

    with ExitStack() as stack:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging):
                methods = (
                    (callback._average_model, "update_parameters"),
                    (callback, "_copy_average_to_current"),
                )
                for owner, name in methods:
                    stack.enter_context(replaced(owner, name, partial(within, getattr(owner, name))))
        yield
