"""Lets an experiment's file sweep over any key that can be typed, whether or not a YAML file lists it."""

from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from lightning_lm.cli.overrides import translate


class OpenKeys(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        sweeper = config.hydra.sweeper
        if params := sweeper.get("params"):
            names = (typed.partition("=")[0] for typed in translate("train", (f"{key}=0" for key in params)))
            with read_write(sweeper):
                sweeper.params = dict(zip(names, params.values(), strict=True))
