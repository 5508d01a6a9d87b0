"""Timing against a peer: interleaved, by the median, in one process with the same threads.

A suite is a file in this folder with `run(settings)`, which yields one `result` a case.
"""

import gc
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from lightning_lm.errors import import_extra

Result = dict[str, Any]
Engine = Callable[[dict[str, np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Settings:
    data: Any = None  # data.train=
    quick: bool = False  # tiny sizes, to show that the suite runs
    only: str | list[str] | None = None  # cases=
    device: str = "cpu"  # hardware=; a GPU is also the current one

    def wants(self, *cases: str) -> bool:
        prefixes = self.only if isinstance(self.only, list) else [self.only or ""]
        return any(case.startswith(str(prefix)) for case in cases for prefix in prefixes)


def median_seconds(
    work: Mapping[str, Callable[[], Any]], rounds: int = 5, warm_up: int = 1, calls: int = 1
) -> dict[str, float]:
    """Each contender's median time. They take turns of so many `calls`, and swap places from round to round.

    On a GPU, a turn needs several calls, or a contender would gain nothing from running ahead of the device.
    """
    times: dict[str, list[float]] = {name: [] for name in work}
    for number in range(warm_up + rounds):
        for name in list(work)[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            for _ in range(calls):
                work[name]()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values[warm_up:]) for name, values in times.items()}


def stock_session(model: bytes | Path) -> Any:
    """ONNX Runtime with torch's number of threads. They stop spinning after a run, as ours takes its turn."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def stock_engines(model: bytes, precision: str = "f32") -> dict[str, Engine]:
    """A graph's first output by ONNX Runtime, and by OpenVINO if it is installed. Only that has bf16."""
    engines: dict[str, Engine] = {}
    if precision == "f32":
        session = stock_session(model)
        engines["ONNX Runtime"] = lambda arrays: session.run(None, arrays)[0]
    if find_spec("openvino"):
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then reports nothing.
        core = import_module("openvino").Core()
        options = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": precision}
        # Pinning would hold this thread to one core for the other contenders too.
        compiled = core.compile_model(core.read_model(model), "CPU", options | {"ENABLE_CPU_PINNING": False})
        engines["OpenVINO"] = lambda arrays: compiled(arrays)[0]
    return engines


def against_fastest(
    ours: Mapping[str, Callable[[], Any]],
    peers: Mapping[str, Callable[[], Any]],
    count: int,
    unit: str,
    **rounds: int,
) -> list[Result]:
    """Each of our cases against the fastest of the peers. A call does `count` units of work."""
    if not (ours and peers):
        return []
    seconds = median_seconds({**ours, **peers}, **rounds)
    best = min(peers, key=seconds.__getitem__)
    return [result(case, count / seconds[case], count / seconds[best], unit, against=best) for case in ours]


def peak_megabytes(work: Callable[[], Any], device: str = "cpu") -> float:
    """The most tensor memory that `work` holds at once, beyond what was there before."""
    gc.collect()  # garbage that was freed meanwhile would lower the peak
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak / 1e6


def reserved_megabytes(work: Callable[[], Any]) -> float:
    """The most that `work` takes from the GPU. Unlike the tensors' peak, it counts the pools of graphs."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    work()
    return (torch.cuda.max_memory_reserved() - before) / 1e6


def result(
    case: str, ours: float, peer: float, unit: str, *, lower_wins: bool = False, **notes: Any
) -> Result:
    """A ratio above 1 means that we win. A case that carries no target is named `info_*`."""
    ratio = peer / ours if lower_wins else ours / peer
    figures = {"ours": float(f"{ours:.5g}"), "peer": float(f"{peer:.5g}")}
    notes |= {"lower_wins": True} if lower_wins else {}
    return {"case": case, **figures, "unit": unit, "ratio": round(ratio, 3), **notes}
