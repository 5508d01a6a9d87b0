"""`compile=true` and `ema.decay=`, as callbacks."""

from functools import partial

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.plugins import ShardedStrategy
from lightning_lm.run.settings import RunSettings
from lightning_lm.run.trainable import Trainable


class Compile(Callback):
    """Compiles `training_step`, and so all that it calls. No submodule is wrapped, so no key changes."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch.compiler.reset()  # or the jobs of a sweep would share torch's limit on recompiling
        # torch fails as it traces Lightning's `log`.
        vars(module).update(
            training_step=torch.compile(module.training_step), log=torch.compiler.disable(module.log)
        )

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        del module.training_step, module.log


def _moving_average(decay: float, average: Tensor, current: Tensor, count: Tensor | int) -> Tensor:
    """torch's own would round an integer buffer down, and let frozen weights drift."""
    if not (average.is_floating_point() or average.is_complex()):
        return current
    return torch.where(average == current, current, average.lerp(current.to(average.dtype), 1 - decay))


def add_compile_and_ema(settings: RunSettings, module: LightningModule, trainer: Trainer) -> None:
    """They come after the run's checkpoints, the last of which must see the weights before the average."""
    callbacks, decay = trainer.callbacks, settings.ema.decay  # type: ignore[attr-defined]
    if (settings.compile or decay is not None) and not Trainable(module).uses_gradients:
        key = "compile" if settings.compile else "ema.decay"
        raise UserError(f"{type(module).__name__} trains no network by gradients, so {key} would do nothing.")
    if settings.compile:
        if settings.hardware.accelerator == "tpu":
            raise UserError("A TPU compiles every step already. Leave out compile=true.")
        callbacks.append(Compile())
    if decay is not None:
        if any(isinstance(each, WeightAveraging | StochasticWeightAveraging) for each in callbacks):
            raise UserError("A callback averages the weights already. Leave out either it or ema.decay.")
        # A whole copy of a sharded model may not fit on a GPU.
        on_gpu = trainer.strategy.root_device.type == "cuda" and not isinstance(
            trainer.strategy, ShardedStrategy
        )
        callbacks.append(WeightAveraging("cuda" if on_gpu else None, avg_fn=partial(_moving_average, decay)))
