"""Lets an experiment's file sweep over any key that can be typed, whether or not a YAML file lists it."""

from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from lightning_lm.cli.overrides import translate


class OpenKeys(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """The sweeper's `params` go before the typed overrides, which a sweeper reads in the same way."""
        sweeper, overrides = config.hydra.sweeper, config.hydra.overrides
        if params := sweeper.get("params"):
            names = (typed.partition("=")[0] for typed in translate("train", (f"{key}=0" for key in params)))
            swept = [f"{name}={values}" for name, values in zip(names, params.values(), strict=True)]
            with read_write(config.hydra):
                for override in reversed(swept):
                    overrides.task.insert(0, override)
                sweeper.params = None
                overrides.hydra.append(
                    "hydra.sweeper.params=null"
                )  # Hydra 1.4 compares each job's with these
