"""Where the time of a Trainer's steps goes, from the actions that it reports to its profiler."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from time import perf_counter

from lightning.pytorch import Trainer
from lightning.pytorch.profilers import Profiler

PHASES = ("data", "forward", "backward", "optimizer")
_ACTIONS = {
    **dict.fromkeys(("train_dataloader_next", "predict_next", "test_next", "val_next"), "data"),
    **dict.fromkeys(("run_training_epoch", "on_before_batch_transfer", "batch_to_device"), "data"),
    **dict.fromkeys(("training_step", "predict_step", "test_step", "validation_step"), "forward"),
    **dict.fromkeys(("optimizer_step", "optimizer_zero_grad", "lr_scheduler_step"), "optimizer"),
    "on_before_backward": "backward",
}
#: The actions whose phases end with an action, if not its own alone. An epoch starts its loader's workers
#: before the first batch. Manual optimization reports the hooks round the backward pass, and not the pass.
_ENDS = {
    "train_dataloader_next": ("train_dataloader_next", "run_training_epoch"),
    "on_before_backward": (),
    "on_after_backward": ("on_before_backward",),
}


@cache
def _last_name(action: str) -> str:
    return "" if action.startswith("[Callback]") else action.rpartition(".")[2]


class PhaseClock(Profiler):
    """Stands in for a Trainer's profiler until `close`, and passes everything on to it.

    Actions nest, as the optimizer's step holds the forward pass. Time goes to the innermost.

    Args:
        wait: Called before each reading, so that a GPU's work counts in the phase that asked for it.
    """

    def __init__(self, trainer: Trainer, wait: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)
        self._trainer, self._wait = trainer, wait
        self._inner: Profiler = trainer.profiler  # type: ignore[attr-defined]
        self._open: list[str] = []
        self._mark = 0.0
        trainer.profiler = self  # type: ignore[attr-defined]

    def close(self) -> None:
        self._trainer.profiler = self._inner  # type: ignore[attr-defined]

    def start(self, action_name: str) -> None:
        self._inner.start(action_name)
        if (name := _last_name(action_name)) in _ACTIONS:
            self._read()
            self._open.append(name)

    def stop(self, action_name: str) -> None:
        name = _last_name(action_name)
        for ended in _ENDS.get(name, (name,)):
            if ended in self._open:
                self._read()
                self._open.remove(ended)
        self._inner.stop(action_name)

    def _read(self) -> None:
        self._wait()
        now = perf_counter()
        if self._open:
            self.seconds[_ACTIONS[self._open[-1]]] += now - self._mark
        self._mark = now

    def shares(self, total: float) -> dict[str, float]:
        """Of `total` seconds. What is in no phase is `other`."""
        shares = {phase: round(self.seconds[phase] / total, 4) for phase in PHASES}
        return shares | {"other": round(max(0.0, 1 - sum(shares.values())), 4)}
