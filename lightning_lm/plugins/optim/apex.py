"""Finding NVIDIA Apex at run time, and driving its Adam kernel."""

import importlib
import importlib.util
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_lm.torch_internals import add_to_each

BUILD_COMMAND = (
    "APEX_CPP_EXT=1 APEX_CUDA_EXT=1 pip install --no-build-isolation git+https://github.com/NVIDIA/apex"
)


@dataclass(frozen=True)
class ApexStatus:
    """What was found under the name `apex`. As a string it is one line."""

    state: Literal["ready", "absent", "unrelated", "no_extensions", "no_device", "broken"]
    description: str

    @property
    def usable(self) -> bool:
        return self.state == "ready"

    def __str__(self) -> str:
        return self.description


def apex_status(device: torch.device | None = None) -> ApexStatus:
    """Whether Apex's Adam works on `device` (by default the current GPU), found by taking a step with it."""
    if "apex.multi_tensor_apply" not in sys.modules:
        # Look before importing: the other `apex` would pull in a web framework, or crash.
        spec = importlib.util.find_spec("apex")
        if spec is None:
            return ApexStatus("absent", "Apex is not installed")
        if not any(
            Path(folder, "multi_tensor_apply").is_dir() for folder in spec.submodule_search_locations or ()
        ):
            return ApexStatus(
                "unrelated", "the installed 'apex' is not NVIDIA's (that name on PyPI is unrelated)"
            )
    try:
        if not importlib.import_module("apex.multi_tensor_apply").multi_tensor_applier.available:
            return ApexStatus("no_extensions", "Apex is installed without CUDA extensions that load")
        if device is None and not torch.cuda.is_available():
            return ApexStatus("no_device", "Apex is installed, but there is no CUDA device")
        _take_trial_step(device or torch.device("cuda"))
    except Exception as error:  # A build for another torch or GPU can fail in any way.
        reason = str(error).strip().partition("\n")[0]
        return ApexStatus("broken", f"Apex is installed but does not work ({type(error).__name__}: {reason})")
    return ApexStatus("ready", "Apex works, with its CUDA extensions")


def _take_trial_step(device: torch.device) -> None:
    weight = torch.ones(1, dtype=torch.float32, device=device)
    weight.grad = torch.ones_like(weight)
    importlib.import_module("apex.optimizers").FusedAdam([weight], lr=0.5).step()
    if not abs(weight.item() - 0.5) < 1e-3:  # Adam's first step has length lr
        raise RuntimeError("a trial step gave the wrong result")


class ApexAdam:
    """Applies Apex's FusedAdam to state that is kept in torch's layout.

    Apex counts steps per group and ignores groups that are added later. So each set of parameters
    with a common step count gets an Apex optimizer of its own, which borrows their moments.
    """

    def __init__(self) -> None:
        self._optimizers: dict[tuple[int, ...], Optimizer] = {}

    def update(
        self, params: list[Tensor], state: dict[Tensor, Any], group: dict[str, Any], adam_w_mode: bool
    ) -> None:
        cohorts = defaultdict(list)
        for param in params:
            cohorts[param.device, int(state[param]["step"])].append(param)
        for (_, steps_taken), cohort in cohorts.items():
            optimizer = self._optimizer_for(cohort, adam_w_mode)
            optimizer.param_groups[0].update(
                step=steps_taken,
                lr=float(group["lr"]),
                bias_correction=group["bias_correction"],
                betas=group["betas"],
                eps=group["eps"],
                weight_decay=group["weight_decay"],
            )
            for param in cohort:
                optimizer.state[param] = {key: state[param][key] for key in ("exp_avg", "exp_avg_sq")}
            optimizer.step()
        add_to_each([state[param]["step"] for param in params], 1)

    def _optimizer_for(self, cohort: list[Tensor], adam_w_mode: bool) -> Optimizer:
        key = tuple(map(id, cohort))
        if key not in self._optimizers:
            if len(self._optimizers) >= 1024:  # layers dropped at random make new cohorts for ever
                self._optimizers.clear()
            self._optimizers[key] = importlib.import_module("apex.optimizers").FusedAdam(
                cohort, adam_w_mode=adam_w_mode
            )
        return self._optimizers[key]
