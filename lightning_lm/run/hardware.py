"""From the `hardware` node to a device, or to a Trainer's arguments."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from lightning_lm.core.instantiate import build
from lightning_lm.errors import UserError
from lightning_lm.run.process import TPU_CORE, local_rank
from lightning_lm.run.settings import Arguments, Hardware
from lightning_lm.signatures import check_keywords
from lightning_lm.store.families import resolve_class
from lightning_lm.torch_internals import cpu_converts_bf16, cpu_supports

log = logging.getLogger(__name__)
Result = TypeVar("Result")
PRECISIONS = {
    "auto": None,  # but see `for_training`
    "fp32": None,
    "fp16": torch.float16,
    "fp16_master": torch.float16,
    "bf16": torch.bfloat16,
    "bf16_true": torch.bfloat16,
}


def find_accelerator(hardware: Hardware) -> str:
    """The kind of device that this machine will use: "cpu", "cuda", "mps" or "tpu"."""
    accelerator = hardware.accelerator
    if hardware.threads is not None:
        torch.set_num_threads(hardware.threads)
    if accelerator == "tpu":
        _tpu_cores(hardware)
        return "tpu"
    if accelerator == "mps":
        if not torch.backends.mps.is_available():
            raise UserError("hardware=mps needs an Apple GPU, and torch finds none. Use hardware=cpu.")
        if hardware.devices not in (1, "all", "auto", -1) or hardware.num_nodes != 1:
            raise UserError("hardware=mps uses one GPU. Set hardware.devices=1 and hardware.num_nodes=1.")
        return "mps"
    if accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        reason = "no CUDA device is visible" if torch.backends.cuda.is_built() else "this torch has no CUDA"
        raise UserError(f"This hardware needs a GPU, and {reason}. Use hardware=cpu.")
    devices, count = hardware.devices, torch.cuda.device_count()
    if isinstance(devices, int) and devices > count:
        raise UserError(f"hardware.devices={devices}, and this machine has {count} GPUs.")
    if isinstance(devices, list) and not (devices and max(devices) < count):
        raise UserError(f"hardware.devices={devices}, and this machine has the GPUs {list(range(count))}.")
    if hardware.precision.startswith("bf16") and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise UserError("This GPU has no bf16. Use hardware=gpu_fp16.")
    return "cuda"


def for_training(hardware: Hardware, overrides: Arguments) -> Hardware:
    """What `auto` means where a GPU trains by gradients. Anywhere else it means plain fp32."""
    if find_accelerator(hardware) != "cuda" or overrides.get("accelerator") == "cpu":
        return hardware
    if hardware.tf32 == "auto" and user_chose_tf32():
        hardware = hardware.replace(tf32=None)
    # Any of these keys of the `trainer` node may bring a precision of its own.
    free = hardware.precision == "auto" and not overrides.keys() & {"precision", "plugins", "strategy"}
    if free and torch.cuda.is_bf16_supported(including_emulation=False):
        log.info("Training in bf16, which this GPU has. For full precision, set hardware.precision=fp32.")
        hardware = hardware.replace(precision="bf16")
    elif (
        hardware.tf32 == "auto"
        and not PRECISIONS[hardware.precision]
        and torch.cuda.get_device_capability()[0] >= 8
    ):
        log.info("Training in fp32 with TF32 products. For exact ones, set hardware.tf32=false.")
    return hardware.replace(tf32=True) if hardware.tf32 == "auto" else hardware


def user_chose_tf32() -> bool:
    """Once `fp32_precision` is set, torch refuses to read the older switches, which Lightning still uses."""
    try:
        _ = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return True
    return False


def cpu_computes_in(precision: str) -> bool:
    """Whether this CPU has instructions for a precision. Without them torch emulates it."""
    if (dtype := PRECISIONS[precision]) is None:
        return True
    return cpu_supports(dtype) and not (dtype == torch.bfloat16 and cpu_converts_bf16())


def warn_of_emulation(accelerator: str, precision: str) -> None:
    if accelerator == "cpu" and not cpu_computes_in(precision):
        log.warning(
            "This CPU has no %s instructions, so that precision can be ten times slower here. For speed, "
            "set hardware.precision=fp32.",
            precision.partition("_")[0],
        )


def inference_device(hardware: Hardware) -> tuple[str, torch.dtype | None]:
    """Predicting uses one device, whatever the count: of a list, the first."""
    if (device := find_accelerator(hardware)) == "tpu":
        log.info("A TPU trains and evaluates. This runs on its host's CPU.")
        return "cpu", None
    warn_of_emulation(device, hardware.precision)
    if device == "cuda":
        _set_up_gpu(hardware)
        if isinstance(hardware.devices, list):
            device = f"cuda:{hardware.devices[0]}"
    return device, PRECISIONS[hardware.precision]


def _set_up_gpu(hardware: Hardware) -> None:
    if isinstance(devices := hardware.devices, list):  # for what runs before the Trainer, like a teacher
        torch.cuda.set_device(devices[local_rank() % len(devices)])
    if isinstance(allowed := hardware.tf32, bool):
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        torch.backends.cudnn.allow_tf32 = allowed


@contextmanager
def gpu_settings(hardware: Hardware) -> Iterator[None]:
    """Surrounds a job. `hardware.tf32` does not outlast it."""
    on_gpu, before = find_accelerator(hardware) == "cuda", None
    if on_gpu and isinstance(hardware.tf32, bool):
        before = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    if on_gpu:
        _set_up_gpu(hardware)
    try:
        yield
    finally:
        if before is not None:
            torch.set_float32_matmul_precision(before[0])
            torch.backends.cudnn.allow_tf32 = before[1]


def loader_workers(hardware: Hardware) -> int:
    """How many processes prepare the batches of one GPU, where the data's own keys do not say."""
    from lightning_lm.core.loader import workers_fork

    if not workers_fork() or find_accelerator(hardware) != "cuda":
        return 0
    devices = hardware.devices
    if isinstance(devices, list):
        devices = len(devices)
    elif not isinstance(devices, int) or devices < 1:
        devices = torch.cuda.device_count()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(hardware.workers, max(1, cores // devices - 1))


def as_list(value: Any) -> list[Any]:
    """For the Trainer's arguments that take one thing, a list of them, or nothing."""
    if isinstance(value, list):
        return value
    return [value] if value else []


def trainer_arguments(hardware: Hardware, overrides: Arguments) -> dict[str, Any]:
    """`overrides` is the `trainer` node, which wins wherever both speak."""
    from lightning_lm.plugins import LossScaler, ScaledPrecision
    from lightning_lm.plugins.checkpoint_io import AtomicCheckpointIO
    from lightning_lm.run.ranks import cluster_plugins

    accelerator, devices = find_accelerator(hardware), hardware.devices
    if accelerator == "tpu":
        return _tpu_arguments(hardware, overrides)
    if devices in ("all", "auto", -1):
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    arguments: Arguments = {"accelerator": accelerator, "devices": devices, "num_nodes": hardware.num_nodes}
    arguments |= build(overrides, "trainer")
    plugins = [*as_list(arguments.get("plugins")), AtomicCheckpointIO()]
    if PRECISIONS[hardware.precision] and "precision" not in overrides:
        check_keywords(LossScaler, hardware.loss_scale or {}, "hardware.loss_scale.")
        scaler = LossScaler(**hardware.loss_scale) if hardware.loss_scale else None
        plugins.append(ScaledPrecision(hardware.precision, scaler))
    if "strategy" not in overrides and _needs_strategy(
        hardware, arguments["num_nodes"], arguments["devices"]
    ):
        arguments["strategy"] = build(hardware.strategy, "hardware.strategy")
        plugins += cluster_plugins()
    if hardware.threads is not None:  # or Lightning shares out the cores by its own rule
        os.environ["OMP_NUM_THREADS"] = str(hardware.threads)
    return {**arguments, "plugins": plugins}


def _needs_strategy(hardware: Hardware, nodes: int, devices: int | str | list[int]) -> bool:
    count = len(devices) if isinstance(devices, list) else devices
    if nodes != 1 or count not in (1, "auto"):
        return True
    from lightning.pytorch.strategies import DDPStrategy

    # Even one worker has use for the parameter server, as its tables may be on other machines.
    kind = resolve_class((hardware.strategy or {}).get("_target_"))
    if not isinstance(kind, type) or issubclass(kind, DDPStrategy):
        return False
    from lightning_lm.plugins import ParameterServerStrategy

    return issubclass(kind, ParameterServerStrategy)


def on_devices(hardware: Hardware, work: Callable[[], Result]) -> Result | None:
    """Do a whole job. Lightning starts the other processes of a CPU or GPU job itself, but not a TPU's.

    Those are forks, and give no result.
    """
    if hardware.accelerator != "tpu" or _tpu_cores(hardware) == 1:
        return work()
    from lightning_lm.plugins.xla import on_every_core

    def as_rank(rank: int) -> None:
        TPU_CORE.set(rank)
        work()

    on_every_core(as_rank)
    return None


def _tpu_cores(hardware: Hardware) -> int:
    from lightning_lm.plugins.xla import count_cores

    if hardware.precision not in ("auto", "bf16", "fp32"):
        raise UserError(f"A TPU has no {hardware.precision}. Set hardware.precision=bf16 or fp32.")
    if hardware.num_nodes != 1:
        raise UserError("hardware=tpu uses the cores of one host. Set hardware.num_nodes=1.")
    cores, wanted = count_cores(), hardware.devices
    if wanted not in (1, cores, "all", "auto", -1):
        raise UserError(f"A TPU job takes one core or all {cores}. Set hardware.devices=1 or all.")
    return 1 if wanted == 1 else cores


def _tpu_arguments(hardware: Hardware, overrides: Arguments) -> dict[str, Any]:
    from lightning_lm.plugins import xla

    cores = _tpu_cores(hardware)
    # XLA's tensors are lazy, and it cannot follow those that inference mode makes.
    arguments: dict[str, Any] = {"accelerator": "tpu", "devices": cores, "inference_mode": False}
    if cores > 1:
        arguments["strategy"] = xla.EveryCoreXLAStrategy()
    arguments |= build(overrides, "trainer")
    plugins = [*as_list(arguments.get("plugins")), xla.XLAAtomicCheckpointIO()]
    if "precision" not in overrides:
        plugins.append(xla.XLAMixedPrecision(hardware.precision == "bf16"))
    return {**arguments, "plugins": plugins}
