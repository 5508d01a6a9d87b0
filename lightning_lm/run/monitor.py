"""The score that ranks the models of a run, and the runs of a sweep."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning_lm.errors import UserError, check_choice

_WORDS_BY_MODE = {
    "min": {"loss", "error", "perplexity", "bits", "mse", "rmse", "mae", "cer", "wer"}
    | {"seconds", "memory"},
    "max": {"accuracy", "acc", "f1", "mcc", "pearson", "spearman", "npmi", "likelihood", "auroc", "auc"}
    | {"precision", "recall", "agreement", "r2", "second"},
}


def score_name(logged: str) -> str:
    """A logged name without its stage: `val_loss`, `val/loss` and `test_loss` are all "loss"."""
    return re.sub(r"^(val|test)[_/]", "", logged)


def usual_mode(name: str) -> str | None:
    """Whether a score is better at its "min" or its "max", where its name tells."""
    words = set(re.split("[^a-z0-9]", name.lower()))
    modes = [mode for mode, known in _WORDS_BY_MODE.items() if words & known]
    return modes[0] if len(modes) == 1 else None


@dataclass(frozen=True)
class Monitor:
    """The validation score that picks the best model. It is `chosen` if the user named it."""

    name: str
    mode: str
    chosen: bool = False

    @classmethod
    def of(cls, chosen: str | None, mode: str | None, default: tuple[str, str]) -> "Monitor":
        """From the keys `monitor` and `monitor_mode`. `default` is the module's."""
        name = default[0] if chosen is None else score_name(str(chosen))
        if mode is None and name == default[0]:
            mode = default[1]
        mode = mode or usual_mode(name)
        if mode is None:
            raise UserError(f"Say which way monitor={chosen} is better: add monitor_mode=min or max.")
        check_choice("monitor_mode", mode, _WORDS_BY_MODE)
        return cls(name, mode, chosen is not None)

    @classmethod
    def of_metrics(cls, metrics: Mapping[str, Any]) -> "Monitor | None":
        """A run's, by its key in `metrics`. Where the run recorded none, its first validation score."""
        if "monitor" in metrics:
            return cls(metrics["monitor"], metrics["monitor_mode"])
        for key in metrics:
            if key.startswith("val_") and (mode := usual_mode(key)):
                return cls(key, mode)
        return None

    def rank(self, scores: Mapping[str, Any]) -> tuple[float, float]:
        """Higher is better. The loss breaks ties, as accuracies tie often on a small set."""
        sign = 1 if self.mode == "max" else -1
        return sign * scores[self.name], -scores.get("loss", 0.0)
