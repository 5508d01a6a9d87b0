"""Replaying a loop of small CUDA kernels as one CUDA graph."""

import gc
import logging
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_lm.torch_internals import clear_cublas_workspaces

log = logging.getLogger(__name__)
Tensors = dict[str, Tensor]
_one_capture_at_a_time = threading.Lock()


class Eager:
    """Runs a loop on the caller's own tensors."""

    def __init__(self) -> None:
        self.constants: Tensors = {}

    def hold(self, constants: Tensors) -> None:
        """Give these to every loop from now on."""
        self.constants = constants

    def run(self, loop: Callable[..., None], settings: Hashable, given: Tensors, results: Tensors) -> None:
        """`loop(settings, **tensors)` reads `given` and writes `results`. A tensor may be in both."""
        loop(settings, **self.constants, **{**given, **results})


class Replayed(Eager):
    """Runs a loop as a graph on static copies of its tensors.

    A name has one static tensor. Graphs for fewer rows use its first rows, and so need no memory for it.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.lock = device, threading.Lock()
        self.statics: Tensors = {}
        self.graphs: dict[Hashable, tuple[Any, set[str]]] = {}

    def hold(self, constants: Tensors) -> None:
        self.constants = {name: self._static(name, value).copy_(value) for name, value in constants.items()}

    def run(self, loop: Callable[..., None], settings: Hashable, given: Tensors, results: Tensors) -> None:
        statics = {name: self._static(name, value) for name, value in {**given, **results}.items()}
        everything = {**self.constants, **statics}
        key = (loop, settings, *((name, len(value)) for name, value in everything.items()))
        if key not in self.graphs and not Graphs.failed:
            _copy(given, statics, given)
            if (
                graph := _record(partial(loop, settings, **everything), self.device, self._pool())
            ) is not None:
                self.graphs[key] = graph, set(everything)
        if key not in self.graphs:
            super().run(loop, settings, given, results)
            return
        _copy(given, statics, given)
        self.graphs[key][0].replay()
        _copy(statics, results, results)

    def _pool(self) -> Any:
        """The graphs never run at once and keep nothing in their memory, so they share it."""
        return next(
            (graph.pool() for graph, _ in self.graphs.values() if torch.backends.cuda.is_built()), None
        )

    def _static(self, name: str, like: Tensor) -> Tensor:
        if name not in self.statics or len(self.statics[name]) < len(like):
            self.graphs = {key: entry for key, entry in self.graphs.items() if name not in entry[1]}
            with torch.inference_mode(False):  # or training could not write to it
                self.statics[name] = torch.empty(like.shape, dtype=like.dtype, device=like.device)
        return self.statics[name][: len(like)]


def _copy(sources: Tensors, targets: Tensors, names: Tensors) -> None:
    for name in names:
        targets[name].copy_(sources[name])


class Graphs:
    """The graphs of one model, and their memory, which is freed with it."""

    failed: ClassVar[bool] = False

    def __init__(self) -> None:
        self.replayed: dict[Hashable, Replayed] = {}

    @staticmethod
    def available() -> bool:
        """Not inside a capture of the user's own, which records the loop anyway."""
        wanted = os.environ.get("LIGHTNING_LM_CUDA_GRAPHS") == "1"
        return wanted and not (Graphs.failed or torch.cuda.is_current_stream_capturing())

    @contextmanager
    def reserved(self, device: torch.device, dtype: torch.dtype) -> Iterator[Replayed]:
        """For one thread at a time. Each stream has its own, since no lock orders the work of two."""
        key = device, dtype, torch.cuda.current_stream(device), torch.backends.cuda.matmul.fp32_precision
        replayed = self.replayed.setdefault(key, Replayed(device))
        with replayed.lock:
            yield replayed


@cache
def _side_stream(device: torch.device, beside: object) -> torch.cuda.Stream:
    """One for each stream that replays, since a pool's memory is reused only on the stream that freed it."""
    return torch.cuda.Stream(device)


def _record(work: Callable[[], None], device: torch.device, pool: Any) -> Any:
    """A graph of `work`, or None. `device` is the current one."""
    stream, graph = _side_stream(device, torch.cuda.current_stream(device)), torch.cuda.CUDAGraph()
    # If a capture fails, `torch.cuda.graph` does not go back to the stream that it came from. This does.
    # What torch allocates for its generator in inference mode, a later capture could not write to.
    with _one_capture_at_a_time, torch.cuda.stream(stream), torch.inference_mode(False), torch.no_grad():
        torch.cuda.synchronize(device)
        work()  # kernels are compiled outside the capture
        # A graph records the address of cuBLAS's workspace. Lightning frees those at each setup and teardown,
        # and so does the end of any graph in some releases of torch. So it must be made in the graph's pool.
        clear_cublas_workspaces()
        collecting = gc.isenabled()
        gc.disable()  # freeing another model's graph would spoil this capture
        try:
            # "thread_local", since data loaders and NCCL call CUDA from their own threads meanwhile.
            with torch.cuda.graph(graph, pool, stream=stream, capture_error_mode="thread_local"):
                work()
        except RuntimeError as error:
            log.warning("The mLSTM runs without CUDA graphs: %s", str(error).partition("\n")[0])
            Graphs.failed, graph = True, None  # type: ignore[assignment]
            # The generator still believes in the capture, and would refuse every draw. Its clone does not.
            for generator in torch.cuda.default_generators[device.index : device.index + 1]:
                generator.graphsafe_set_state(generator.clone_state())
        finally:
            clear_cublas_workspaces()  # or the next capture would take this one
            if collecting:
                gc.enable()
        torch.cuda.synchronize(device)
    return graph
