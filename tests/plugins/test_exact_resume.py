"""The oracle is a run that never stopped."""

import random

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from plugin_toys import Regressor, quiet_trainer, rows, weights
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler

from lightning_lm.errors import UserError
from lightning_lm.plugins import ExactResume


class Noisy(Dataset):
    def __init__(self, count=20):
        self.rows = rows(count)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        inputs, target = self.rows[index]
        return inputs + 0.1 * (torch.randn(8) + random.random() + np.random.rand()), target


class Stream(IterableDataset):
    def __iter__(self):
        data = Noisy()
        return (data[index] for index in torch.randperm(len(data)).tolist())


class Model(Regressor):
    """With dropout, and a schedule that falls whenever it is stepped after a validation."""

    def __init__(self, interval="epoch"):
        super().__init__()
        self.net.insert(1, nn.Dropout(0.3))
        self.interval, self.events = interval, []

    def training_step(self, batch, batch_idx):
        self.events.append(("train", self.current_epoch, batch_idx))
        self.log("constant", 1.0)
        return sum(map(self.loss, batch.values())) if isinstance(batch, dict) else self.loss(batch)

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.events.append(("val", self.global_step, torch.rand(()).item()))

    def on_train_epoch_end(self):
        self.events.append(("end", self.current_epoch, torch.rand(()).item()))

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # which starts the loader before a checkpoint is read
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.9, patience=0)
        config = {"scheduler": schedule, "monitor": "constant", "interval": self.interval}
        return {"optimizer": optimizer, "lr_scheduler": config}


class SaveEverywhere(L.Callback):
    """Saves in each hook of one epoch, and notes how much had happened."""

    def __init__(self, epoch):
        self.epoch, self.saved = epoch, {}

    def save(self, trainer, module, *_):
        if trainer.current_epoch == self.epoch and not trainer.sanity_checking:
            path = f"{len(self.saved)}.ckpt"
            self.saved[path] = len(module.events)
            trainer.save_checkpoint(path, weights_only=False)

    on_train_epoch_start = on_train_batch_start = on_train_batch_end = on_validation_end = save


def train(data, callbacks=(), resume=None, interval="epoch", **options):
    module = Model(interval)
    torch.seed() if resume else torch.manual_seed(5)
    options = {"max_epochs": 3, "num_sanity_val_steps": 1, **options}
    trainer = quiet_trainer(callbacks=[*callbacks, ExactResume()], **options)
    trainer.fit(module, data(), DataLoader(rows(4), 4), ckpt_path=resume)
    return module, trainer


def shuffled(count=20, **options):
    return DataLoader(Noisy(count), 4, shuffle=True, **options)


CASES = {
    "plain": (shuffled, {"val_check_interval": 2, "interval": "step"}),
    "accumulated": (shuffled, {"accumulate_grad_batches": 2, "max_steps": 8}),
    "stream": (lambda: DataLoader(Stream(), 7), {}),
    "two_loaders": (lambda: {"long": shuffled(16), "short": shuffled(4, generator=torch.Generator())}, {}),
}


@pytest.mark.parametrize(("case", "epoch"), [*zip(CASES, (1, 1, 1, 0), strict=True), ("stream", 0)])
def test_from_a_checkpoint_of_any_hook(case, epoch):
    data, options = CASES[case]
    whole, _ = train(data, [saver := SaveEverywhere(epoch)], **options)
    assert len(saver.saved) > 7
    for path, happened in saver.saved.items():
        resumed, _ = train(data, resume=path, **options)
        assert torch.equal(weights(resumed), weights(whole)), path
        repeated = len(resumed.events) - len(whole.events[happened:])  # an accumulation starts again
        assert 0 <= repeated < options.get("accumulate_grad_batches", 1)
        assert resumed.events == whole.events[happened - repeated :], path


def test_from_lightnings_own_checkpoints_and_after_max_steps():
    whole, _ = train(shuffled)
    train(shuffled, [ModelCheckpoint(".", "{step}", save_top_k=-1)], max_steps=7)[1].save_checkpoint(
        "end.ckpt"
    )
    for path in ("step=5.ckpt", "step=7.ckpt", "end.ckpt"):
        assert torch.equal(weights(train(shuffled, resume=path)[0]), weights(whole)), path


def test_with_persistent_workers_and_a_changing_accumulation():
    def data():
        return shuffled(num_workers=1, persistent_workers=True)

    saver = ModelCheckpoint(".", "{step}", save_top_k=-1, every_n_train_steps=1)
    whole, _ = train(data, [saver, GradientAccumulationScheduler({1: 2})], max_epochs=2)
    resumed, _ = train(data, [GradientAccumulationScheduler({1: 2})], "step=6.ckpt", max_epochs=2)
    assert torch.equal(weights(resumed), weights(whole))


def test_with_a_samplers_own_generator_and_loaders_that_are_made_again():
    def data():
        class Data(L.LightningDataModule):
            generator = torch.Generator().manual_seed(1)

            def train_dataloader(self):
                sampler = WeightedRandomSampler(torch.ones(20), 8, generator=self.generator)
                return DataLoader(Noisy(), 4, sampler=sampler)

        return Data()

    def fit(callbacks=(), resume=None):
        torch.manual_seed(5)
        trainer = quiet_trainer(
            callbacks=[*callbacks, ExactResume()], max_epochs=3, reload_dataloaders_every_n_epochs=1
        )
        trainer.fit(module := Model(), data(), ckpt_path=resume)
        return weights(module)

    whole = fit([saver := SaveEverywhere(1)])
    assert len(saver.saved) == 5
    for path in saver.saved:
        assert torch.equal(fit(resume=path), whole), path


def test_epochs_and_loaders_each_have_their_own_order():
    seen = []
    watch = L.pytorch.callbacks.LambdaCallback(
        on_train_batch_start=lambda _, __, batch, ___: seen.extend(str(b[1]) for b in batch.values())
    )
    train(lambda: {name: DataLoader(rows(20), 20, shuffle=True) for name in "ab"}, [watch])
    assert len(set(seen)) == 6


def test_loaders_of_both_kinds_are_refused():
    class KeepsItsPlace(DataLoader):
        state_dict, load_state_dict = lambda _: {}, lambda *_: None

    def data():
        return {"plain": shuffled(), "stateful": KeepsItsPlace(rows(20), 4)}

    train(data, max_steps=2)[1].save_checkpoint("two.ckpt")
    with pytest.raises(UserError, match="loaders of one kind"):
        train(data, resume="two.ckpt")
