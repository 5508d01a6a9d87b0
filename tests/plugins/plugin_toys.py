"""Small modules that know nothing of the plugins, and the means to train them."""

import os
import runpy
import signal

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_lm.plugins import FusedAdam


class Regressor(L.LightningModule):
    """`poison` lists the steps whose input is NaN; `weight` multiplies the loss."""

    def __init__(self, poison=(), weight=1.0, seed=0, optimizer=FusedAdam, lr=1e-2, width=16, norm=False):
        super().__init__()
        torch.manual_seed(seed)
        middle = nn.BatchNorm1d(width) if norm else nn.Identity()
        self.net = nn.Sequential(nn.Linear(8, width), middle, nn.Tanh(), nn.Linear(width, 1))
        self.poison, self.weight, self.make_optimizer, self.lr = poison, weight, optimizer, lr

    def loss(self, batch):
        inputs, targets = batch
        if self.global_step in self.poison:
            inputs = inputs * torch.nan
        return nn.functional.mse_loss(self.net(inputs), targets) * self.weight

    def training_step(self, batch):
        return self.loss(batch)

    def configure_optimizers(self):
        optimizer = self.make_optimizer(self.parameters(), lr=self.lr)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Witness(L.Callback):
    """Notes each rank's folder and rate. Rank 1 dies at `fatal_step`."""

    def __init__(self, fatal_step=None):
        self.fatal_step = fatal_step

    def on_train_start(self, trainer, module):
        with open(f"witness{trainer.global_rank}.txt", "a") as file:
            print(trainer.default_root_dir, trainer.optimizers[0].param_groups[0]["lr"], file=file)

    def on_train_batch_start(self, trainer, *_):
        if (trainer.global_rank, trainer.global_step) == (1, self.fatal_step):
            os.kill(os.getpid(), signal.SIGKILL)


class Terminate(L.Callback):
    """Rank 1 is sent SIGTERM in its second step."""

    def on_train_batch_end(self, trainer, *_):
        if (trainer.global_rank, trainer.global_step) == (1, 2):
            os.kill(os.getpid(), signal.SIGTERM)


def rows(count=64):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(1))
    return TensorDataset(inputs, inputs[:, :2].sum(1, keepdim=True).sin())


def loader(batch_size=16, count=64):
    return DataLoader(rows(count), batch_size)


def quiet_trainer(**options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    checkpoints = any(
        isinstance(each, L.pytorch.callbacks.Checkpoint) for each in options.get("callbacks", ())
    )
    return L.Trainer(**{"accelerator": "cpu", "enable_checkpointing": checkpoints, **quiet, **options})


def fit(module, plugin=None, steps=4, data=None, resume=None, **options):
    """Runs that resume give `max_epochs`: under `max_steps`, Lightning adds a batch to the finished epoch."""
    trainer = quiet_trainer(plugins=plugin, max_steps=-1 if "max_epochs" in options else steps, **options)
    trainer.fit(module, loader() if data is None else data, ckpt_path=resume)
    return trainer


def weights(module):
    return torch.cat([param.detach().cpu().flatten() for param in module.parameters()])


def run_rank(path, function, args, environment, folder, rank):
    os.environ.update({name: str(value) for name, value in environment.items()})
    os.chdir(folder)
    with open(f"rank{rank}.log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.pop("PL_GLOBAL_SEED", None)
    torch.set_num_threads(1)
    torch.save(runpy.run_path(path)[function](*args), f"rank{rank}.pt")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
