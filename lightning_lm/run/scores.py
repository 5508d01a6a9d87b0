"""A run's scores: the module's own and whatever else was logged, and the one that ranks them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from lightning_lm.errors import UserError, check_choice
from lightning_lm.run.trainable import trainable

_WORDS_BY_MODE = {
    "min": {"loss", "error", "perplexity", "bits", "mse", "rmse", "mae", "cer", "wer"},
    "max": {"accuracy", "acc", "f1", "mcc", "pearson", "spearman", "npmi", "likelihood", "auroc", "auc"}
    | {"precision", "recall", "agreement", "r2"},
}


def score_name(logged: str) -> str:
    """A logged name without its stage: `val_loss`, `val/loss` and `test_loss` are all "loss"."""
    return re.sub(r"^(val|test)[_/]", "", logged)


@dataclass(frozen=True)
class Monitor:
    """The validation score that picks the best model. It is `chosen` if the user named it."""

    name: str
    mode: str
    chosen: bool = False

    @classmethod
    def of(cls, config: Mapping[str, Any], default: tuple[str, str]) -> "Monitor":
        """From the keys `monitor` and `monitor_mode`. `default` is the module's."""
        chosen, mode = config.get("monitor"), config.get("monitor_mode")
        name = default[0] if chosen is None else score_name(str(chosen))
        if mode is None and name == default[0]:
            mode = default[1]
        if mode is None:
            words = set(re.split("[^a-z0-9]", name.lower()))
            modes = [each for each, known in _WORDS_BY_MODE.items() if words & known]
            if len(modes) != 1:
                raise UserError(f"Say which way monitor={chosen} is better: add monitor_mode=min or max.")
            mode = modes[0]
        check_choice("monitor_mode", mode, _WORDS_BY_MODE)
        return cls(name, mode, chosen is not None)

    def rank(self, scores: Mapping[str, Any]) -> tuple[float, float]:
        """Higher is better. The loss breaks ties, as accuracies tie often on a small set."""
        sign = 1 if self.mode == "max" else -1
        return sign * scores[self.name], -scores.get("loss", 0.0)


def stage_scores(module: LightningModule, stage: str, logged: Mapping[str, Any]) -> dict[str, Any]:
    own = trainable(module).scores.get(stage, {})
    extra = {score_name(name): float(value) for name, value in logged.items()}
    # With several loaders, the first one's scores go by their plain names too.
    first = {name.removesuffix("/dataloader_idx_0"): value for name, value in extra.items()}
    return {**own, **{name: value for name, value in (extra | first).items() if name not in own}}


def evaluate(
    trainer: Trainer, module: LightningModule, data: LightningDataModule | None, stage: str
) -> dict[str, Any]:
    loop = trainer.validate if stage == "val" else trainer.test
    logged = loop(module, datamodule=data, verbose=False)
    return stage_scores(module, stage, {name: value for part in logged for name, value in part.items()})
