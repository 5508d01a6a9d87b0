"""From the `hardware` node to a device, or to a Trainer's arguments."""

import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.run.instantiate import build
from lightning_lm.run.process import TPU_CORE
from lightning_lm.signatures import check_keywords
from lightning_lm.store.families import resolve_class

log = logging.getLogger(__name__)
PRECISIONS = {"fp32": None, "fp16": torch.float16, "fp16_master": torch.float16, "bf16": torch.bfloat16}


def find_accelerator(hardware: dict[str, Any]) -> str:
    """The kind of device that this machine will use: "cpu", "cuda" or "tpu"."""
    accelerator = hardware["accelerator"]
    check_choice("hardware.accelerator", accelerator, ("auto", "cpu", "gpu", "tpu"))
    check_choice("hardware.precision", hardware["precision"], PRECISIONS)
    if hardware["threads"] is not None:
        check_at_least(1, **{"hardware.threads": hardware["threads"]})
        torch.set_num_threads(hardware["threads"])
    if accelerator == "tpu":
        _tpu_cores(hardware)
        return "tpu"
    if accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        reason = "no CUDA device is visible" if torch.backends.cuda.is_built() else "this torch has no CUDA"
        raise UserError(f"This hardware needs a GPU, and {reason}. Use hardware=cpu.")
    if isinstance(hardware["devices"], int) and hardware["devices"] > (count := torch.cuda.device_count()):
        raise UserError(f"hardware.devices={hardware['devices']}, and this machine has {count} GPUs.")
    if hardware["precision"] == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise UserError("This GPU has no bf16. Use hardware=gpu_fp16.")
    return "cuda"


def cpu_computes_in(precision: str) -> bool:
    """Whether this CPU has instructions for a precision. Without them torch emulates it."""
    if PRECISIONS[precision] is None:
        return True
    if not torch.backends.mkldnn.is_available():
        return False
    if precision != "bf16":
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    # oneDNN also claims bf16 on older AVX-512 processors, where it converts each number.
    converts = torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and not converts


def warn_of_emulation(accelerator: str, precision: str) -> None:
    if accelerator == "cpu" and not cpu_computes_in(precision):
        log.warning(
            "This CPU has no %s instructions, so that precision can be ten times slower here. For speed, "
            "set hardware.precision=fp32.",
            precision.removesuffix("_master"),
        )


def inference_device(hardware: dict[str, Any]) -> tuple[str, torch.dtype | None]:
    """Predicting uses one device, whatever the count."""
    if (accelerator := find_accelerator(hardware)) == "tpu":
        log.info("A TPU trains and evaluates. This runs on its host's CPU.")
        return "cpu", None
    warn_of_emulation(accelerator, hardware["precision"])
    return accelerator, PRECISIONS[hardware["precision"]]


def as_list(value: Any) -> list[Any]:
    """For the Trainer's arguments that take one thing, a list of them, or nothing."""
    if isinstance(value, list):
        return value
    return [value] if value else []


def trainer_arguments(hardware: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`overrides` is the `trainer` node, which wins wherever both speak."""
    from lightning_lm.plugins import LossScaler, ScaledPrecision
    from lightning_lm.plugins.checkpoint_io import AtomicCheckpointIO
    from lightning_lm.run.ranks import cluster_plugins

    accelerator, devices = find_accelerator(hardware), hardware["devices"]
    if accelerator == "tpu":
        return _tpu_arguments(hardware, overrides)
    if devices in ("all", "auto", -1):
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    arguments = {"accelerator": accelerator, "devices": devices, "num_nodes": hardware["num_nodes"]}
    arguments |= build(overrides, "trainer")
    plugins = [*as_list(arguments.get("plugins")), AtomicCheckpointIO()]
    if hardware["precision"] != "fp32" and "precision" not in overrides:
        check_keywords(LossScaler, hardware["loss_scale"], "hardware.loss_scale.")
        scaler = LossScaler(**hardware["loss_scale"]) if hardware["loss_scale"] else None
        plugins.append(ScaledPrecision(hardware["precision"], scaler))
    if "strategy" not in overrides and _needs_strategy(
        hardware, arguments["num_nodes"], arguments["devices"]
    ):
        arguments["strategy"] = build(hardware["strategy"], "hardware.strategy")
        plugins += cluster_plugins()
    if hardware["threads"] is not None:  # or Lightning shares out the cores by its own rule
        os.environ["OMP_NUM_THREADS"] = str(hardware["threads"])
    return {**arguments, "plugins": plugins}


def _needs_strategy(hardware: dict[str, Any], nodes: int, devices: int | str | list[int]) -> bool:
    count = len(devices) if isinstance(devices, list) else devices
    if nodes != 1 or count not in (1, "auto"):
        return True
    from lightning.pytorch.strategies import DDPStrategy

    # Even one worker has use for the parameter server, as its tables may be on other machines.
    kind = resolve_class((hardware["strategy"] or {}).get("_target_"))
    if not isinstance(kind, type) or issubclass(kind, DDPStrategy):
        return False
    from lightning_lm.plugins import ParameterServerStrategy

    return issubclass(kind, ParameterServerStrategy)


def on_devices(hardware: dict[str, Any], work: Callable[[], None]) -> None:
    """Do a whole job. Lightning starts the other processes of a CPU or GPU job itself, but not a TPU's."""
    if hardware["accelerator"] != "tpu" or _tpu_cores(hardware) == 1:
        return work()
    from lightning_lm.plugins.xla import on_every_core

    def as_rank(rank: int) -> None:
        TPU_CORE.set(rank)
        work()

    on_every_core(as_rank)


def _tpu_cores(hardware: dict[str, Any]) -> int:
    from lightning_lm.plugins.xla import count_cores

    if hardware["precision"] not in ("bf16", "fp32"):
        raise UserError(f"A TPU has no {hardware['precision']}. Set hardware.precision=bf16 or fp32.")
    if hardware["num_nodes"] != 1:
        raise UserError("hardware=tpu uses the cores of one host. Set hardware.num_nodes=1.")
    cores, wanted = count_cores(), hardware["devices"]
    if wanted not in (1, cores, "all", "auto", -1):
        raise UserError(f"A TPU job takes one core or all {cores}. Set hardware.devices=1 or all.")
    return 1 if wanted == 1 else cores


def _tpu_arguments(hardware: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    from lightning_lm.plugins import xla

    cores = _tpu_cores(hardware)
    # XLA's tensors are lazy, and it cannot follow those that inference mode makes.
    arguments: dict[str, Any] = {"accelerator": "tpu", "devices": cores, "inference_mode": False}
    if cores > 1:
        arguments["strategy"] = xla.EveryCoreXLAStrategy()
    arguments |= build(overrides, "trainer")
    plugins = [*as_list(arguments.get("plugins")), xla.XLAAtomicCheckpointIO()]
    if "precision" not in overrides:
        plugins.append(xla.XLAMixedPrecision(hardware["precision"] == "bf16"))
    return {**arguments, "plugins": plugins}
