"""The time of an update alone: the scaler's work and the optimizer's."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import HalfPrecision, MixedPrecision
from lightning_lm.benchmarks.harness import Result, Settings, median_seconds, result
from lightning_lm.benchmarks.plugins_fits import step_milliseconds, stepwise
from torch import Tensor, nn
from torch.utils.data import DataLoader

from lightning_lm.plugins import FusedAdam, ScaledPrecision
from lightning_lm.plugins.optim.apex import apex_status

log = logging.getLogger(__name__)


def _transformer_weights(width: int, layers: int, device: str) -> list[nn.Parameter]:
    block = nn.TransformerEncoderLayer(width, 4, 4 * width, device="meta")
    shapes = [param.shape for param in block.parameters()] * layers
    return [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]


def gpu_adam(settings: Settings, device: str) -> Iterator[Result]:
    """A step on the weights of 16 transformer blocks of width 512: 50 million parameters."""
    pairs: dict[str, Any] = {"info_gpu_fused_adam": (FusedAdam, partial(torch.optim.AdamW, fused=True))}
    if (status := apex_status()).usable:
        pairs["info_gpu_apex"] = (partial(FusedAdam, backend="apex"), partial(FusedAdam, backend="torch"))
    else:
        log.warning("Apex is not timed: %s.", status)
    for case, kinds in pairs.items():
        if settings.wants(case):
            params = _transformer_weights(32 if settings.quick else 512, 16, device)
            for param in params:
                param.grad = torch.randn_like(param)
            ours, peer = (kind(params) for kind in kinds)
            times = median_seconds({"ours": ours.step, "peer": peer.step}, rounds=11, warm_up=2)
            notes = {"parameters": sum(param.numel() for param in params), "backend": ours.backend}
            yield result(case, 1e3 * times["ours"], 1e3 * times["peer"], "ms/step", lower_wins=True, **notes)


class _OnlyUpdates(LightningModule):
    """Its backward pass only fills buffers: a real one would hide the scaler's work."""

    def __init__(self, width: int, optimizer: Callable[..., torch.optim.Optimizer]) -> None:
        super().__init__()
        self.weights, self.optimizer = nn.ParameterList(_transformer_weights(width, 8, "cpu")), optimizer

    def on_train_start(self) -> None:
        # Allocating anew would time the page faults, which differ from thread to thread.
        self.gradients = [torch.empty_like(weight) for weight in self.weights]

    def training_step(self, batch: Any) -> Tensor:
        return torch.full((), 1e-3, device=self.device)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = torch.mul(weight.detach(), loss, out=gradient)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer(self.parameters())


def scaler_step(settings: Settings, device: str) -> Iterator[Result]:
    """Both sides get the same optimizer. The warm-up outlasts the 100 steps in which our scaler measures."""
    cases: dict[str, tuple[Any, float | None]] = {
        "scaler_step": (FusedAdam, 1.0),
        # Stock Lightning cannot clip here, but the optimizer unscales for it.
        "info_scaler_step_torch_fused_unclipped": (partial(torch.optim.AdamW, fused=True), None),
    }
    for name, (optimizer, clip) in cases.items():
        case = name if device == "cpu" else f"info_gpu_{name.removeprefix('info_')}"
        if not settings.wants(case):
            continue
        plugins = {"ours": ScaledPrecision(), "peer": MixedPrecision("16-mixed", device)}
        fits = {
            side: stepwise(
                _OnlyUpdates(8 if settings.quick else 256, optimizer),
                DataLoader(range(10**4)),  # type: ignore[arg-type]
                accelerator=device,
                plugins=plugin,
                gradient_clip_val=clip,
            )
            for side, plugin in plugins.items()
        }
        times = step_milliseconds(fits, *((2, 1) if settings.quick else (100, 100)))
        yield result(case, times["ours"], times["peer"], "ms/step", lower_wins=True)


def adam_host_time(settings: Settings) -> Iterator[Result]:
    """On 400 tensors of 16 values, where the arithmetic is nothing beside the Python."""
    if settings.wants("adam_host_time"):
        params = [nn.Parameter(torch.randn(16)) for _ in range(400)]
        for param in params:
            param.grad = torch.randn_like(param)
        steps = {"ours": FusedAdam(params).step, "peer": torch.optim.AdamW(params, fused=True).step}
        times = median_seconds(steps, rounds=3 if settings.quick else 201, warm_up=2)
        yield result("adam_host_time", 1e3 * times["ours"], 1e3 * times["peer"], "ms/step", lower_wins=True)


def bf16_update(settings: Settings, device: str) -> Iterator[Result]:
    """What stochastic rounding costs, beside a fused kernel that rounds to nearest."""
    case = "info_update_bf16_true" if device == "cpu" else "info_gpu_update_bf16_true"
    if settings.wants(case):
        sides: dict[str, Any] = {
            "ours": (FusedAdam, ScaledPrecision("bf16_true")),
            "peer": (partial(torch.optim.AdamW, fused=True), HalfPrecision("bf16-true")),
        }
        fits = {
            side: stepwise(
                _OnlyUpdates(8 if settings.quick else 256 if device == "cpu" else 1024, optimizer),
                DataLoader(range(10**4)),  # type: ignore[arg-type]
                accelerator=device,
                plugins=plugin,
            )
            for side, (optimizer, plugin) in sides.items()
        }
        times = step_milliseconds(fits, 2 if settings.quick else 31, warm_up=2)
        yield result(case, times["ours"], times["peer"], "ms/step", lower_wins=True)
