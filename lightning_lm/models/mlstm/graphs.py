"""Replaying a loop of small CUDA kernels as one CUDA graph."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)
Tensors = tuple[Any, ...]  # each a tensor or None


class Graphs:
    """Calls `function(settings, *tensors)`; once a shape has come back often enough, replays a recording.

    A graph keeps its own copy of all its tensors, so only a few are kept.
    """

    def __init__(self, function: Callable[..., Tensors], warm_up: int = 3, limit: int = 4) -> None:
        self.function, self.warm_up, self.limit = function, warm_up, limit
        self.seen: Counter[Hashable] = Counter()
        self.recorded: dict[Hashable, tuple[Any, Tensors, Tensors]] = {}

    def __call__(self, settings: Hashable, *tensors: Tensor | None) -> Tensors:
        shapes = tuple(None if t is None else (t.shape, t.dtype, t.device) for t in tensors)
        key = (settings, shapes, torch.is_inference_mode_enabled())
        if key not in self.recorded and len(self.recorded) < self.limit:
            self.seen[key] += 1
            if self.seen[key] > self.warm_up:
                self._record(key, settings, tensors)
        if key not in self.recorded:
            return self.function(settings, *tensors)
        graph, inputs, outputs = self.recorded[key]
        for static, tensor in zip(inputs, tensors, strict=True):
            if static is not None:
                static.copy_(tensor)
        graph.replay()
        return _copies(outputs)

    def _record(self, key: Hashable, settings: Hashable, tensors: Tensors) -> None:
        inputs, graph = _copies(tensors), torch.cuda.CUDAGraph()
        try:
            # "thread_local", since data loaders and NCCL call CUDA from their own threads meanwhile.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                outputs = self.function(settings, *inputs)
        except RuntimeError as error:
            log.warning("The mLSTM runs without CUDA graphs: %s", str(error).partition("\n")[0])
            self.limit = 0
        else:
            self.recorded[key] = (graph, inputs, outputs)


def _copies(tensors: Tensors) -> Tensors:
    return tuple(None if tensor is None else tensor.clone() for tensor in tensors)


def graphs_pay(state: Tensor, sizes: tuple[int, ...]) -> bool:
    """Whether a window has a shape that will recur, with steps so small that launches outweigh the work."""
    rows, units = sizes[0], state.shape[1]
    if not state.is_cuda or os.environ.get("LIGHTNING_LM_CUDA_GRAPHS") == "0":
        return False
    small = len(sizes) >= 16 and sizes[0] == sizes[-1] and rows * units * units <= 1 << 28
    return small and not torch.cuda.is_current_stream_capturing()
