"""Modules for the strategy's tests. They are here so that the workers can import them."""

import os
import signal

import numpy as np
import psutil
import torch
from lightning.pytorch import Callback, LightningModule
from torch import nn
from torchmetrics import MeanSquaredError

from lightning_lm.core.data import BaseData
from lightning_lm.core.module import BaseModule
from lightning_lm.paramserver import AdaGrad, Table


class Regression(LightningModule):
    """One layer starts frozen, and one is never used."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 300), nn.BatchNorm1d(300), nn.Tanh(), nn.Linear(300, 1))
        self.layers[0].requires_grad_(False)
        self.unused, self.error = nn.Linear(2, 2), MeanSquaredError()
        self.double()

    def loss(self, batch):
        return (self.layers(batch[0]) - batch[1]).square().mean()

    def on_train_epoch_start(self):
        self.layers[0].requires_grad_(self.current_epoch > 0)

    def training_step(self, batch, index):
        self.log("loss", loss := self.loss(batch), sync_dist=True, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, index):
        self.error.update(self.layers(batch[0]), batch[1])
        self.log_dict({"metric": self.error, "plain": self.loss(batch)}, batch_size=len(batch[0]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.003, weight_decay=0.1)


class Counter(BaseModule):
    """Owns tables and knows nothing of Ray. A step counts one block of pairs, and fits their means."""

    family, monitor = "toy_counter", ("error", "min")

    def __init__(self, optimizer=None, schedule=None):
        super().__init__(optimizer, schedule)
        self.network = nn.Module()
        self.network.counts = Table(20, 50, "int32", sparse=True)
        self.network.means = Table(20, 1, "float64", updater=AdaGrad(5.0), init_range=1)

    def configure_optimizers(self):
        return None

    def training_step(self, block, index):
        counts, means, (rows, columns) = self.network.counts, self.network.means, block
        counts.add(rows, np.ones(len(rows), np.int32), columns)
        means.add(rows, means.get(rows) - columns[:, None])
        counts.clock()
        means.clock()

    def evaluation_step(self, block):
        pass

    def evaluation_results(self, stage):
        counts, means = self.network.counts.get().to_dense(), self.network.means.get()
        error = (counts * (np.arange(50) - means) ** 2).sum() / counts.sum()
        return {"error": float(error), "pairs": int(counts.sum())}


class Pairs(BaseData):
    pairs = np.random.default_rng(0).integers(0, (20, 50), (240, 2))

    def has(self, stage):
        return True

    def train_dataloader(self):
        return self.training_loader(
            lambda epoch: self.shuffled_rows(len(self.pairs), epoch), lambda key: tuple(self.pairs[key[0]].T)
        )

    def stage_loader(self, stage):
        return self.evaluation_loader([0], lambda key: key)


def ray_processes(kind):
    """Those that this process has started."""
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.is_running() and child.name().startswith(f"ray::{kind}")]


class Mishap(Callback):
    """At a step, the first worker is sent Ctrl-C, or kills the shards. A path in `once` notes that."""

    def __init__(self, step, interrupt=False, once=None):
        self.step, self.interrupt, self.once = step, interrupt, once

    def on_train_batch_end(self, trainer, *_):
        if trainer.is_global_zero and trainer.global_step == self.step:
            if self.once:
                if os.path.exists(self.once):
                    return
                os.mkdir(self.once)
            if self.interrupt:
                os.kill(os.getpid(), signal.SIGINT)
            for shard in [] if self.interrupt else ray_processes("Shard"):
                shard.kill()
