"""`doctor`: what is found on this machine, and what will be used."""

import os
import platform
from contextlib import suppress
from importlib import metadata

import torch

from lightning_lm import __version__
from lightning_lm.errors import UserError
from lightning_lm.io.storage import cache_folder, cache_home
from lightning_lm.plugins.optim.apex import apex_status
from lightning_lm.run.hardware import cpu_computes_in


def _version(distribution: str, absent: str = "not installed") -> str:
    """Read from the metadata: importing Ray or torch-xla would start them up."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return absent


def _cache() -> str:
    with suppress(OSError):
        if cache_folder("") == cache_home():
            return str(cache_home())
    return f"none: {cache_home()} cannot be written. Set LIGHTNING_LM_CACHE to keep compiled kernels."


def _mlstm_kernels() -> str:
    """Found by building them for the first GPU."""
    from lightning_lm.models.mlstm.cuda_gates import kernels_for

    return f"{kernels_for(torch.device('cuda', 0), torch.float32, 256).name}, on the GPU"


def run(arguments: list[str]) -> None:
    if arguments:
        raise UserError("doctor takes no arguments.")
    gpus = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    no_gpu = "none visible" if torch.backends.cuda.is_built() else "none (this torch has no CUDA)"
    backends = [name for name in ("gloo", "nccl") if torch.distributed.is_backend_available(name)]
    vectors = torch.backends.cpu.get_cpu_capability()
    lines = {
        "lightning-lm": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": torch.__version__,
        "Lightning": _version("lightning"),
        "CPU": f"{os.cpu_count()} cores with {vectors}, {torch.get_num_threads()} threads",
        "bf16 on CPU": "native" if cpu_computes_in("bf16") else "emulated, and slow",
        "GPU": ", ".join(f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GiB)" for gpu in gpus) or no_gpu,
        "hardware=auto": f"uses {gpus[0].name if gpus else 'the CPU'}, in fp32",
        "distributed": ", ".join(backends) or "not available",
        "mLSTM kernels": _mlstm_kernels() if gpus else "numba, on the CPU",
        "Triton": _version("triton"),
        "Apex": str(apex_status()),
        "XLA": _version("torch-xla", "torch-xla is not installed"),
        "Ray": _version("ray"),
        **{
            package: _version(package, f'not installed (pip install ".[{extra}]")')
            for package, extra in (("transformers", "hf"), ("onnxruntime", "onnx"), ("gcsfs", "gcs"))
        },
        "cache": _cache(),
    }
    for name, value in lines.items():
        print(f"{name:<15}{value}")
