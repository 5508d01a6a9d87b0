"""Ranks that return None or run out of data. The oracle is a plain loop over the batches that count."""

import os

import pytest
import torch
from plugin_toys import Regressor, loader, quiet_trainer, weights
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset

from lightning_lm.plugins import ExactResume, LargeBatchDDPStrategy, ScaledPrecision, ShardedStrategy

BATCHES = list(loader(4, count=48))
#: The numbers of each rank's batches. A step returns None for those in `NONE`.
EVEN, UNEVEN = ([0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]), ([0, 1, 2], [6, 7, 8, 9, 10, 11])
NONE = {0, 2, 3, 8, 9, 11}


class Skipping(Regressor):
    def __init__(self, none=(), manual=False, sparse=False):
        super().__init__()
        self.none, self.automatic_optimization = none, not manual
        self.offset = nn.Embedding(12, 1, sparse=sparse)

    def loss(self, number):
        inputs, targets = BATCHES[number]
        return super().loss((inputs, targets + self.offset(torch.tensor(number))))

    def training_step(self, number):
        if number in self.none:
            return None
        self.log("loss", loss := self.loss(number), sync_dist=True, on_epoch=True, batch_size=4)
        if not self.automatic_optimization:
            self.optimizers().zero_grad()
            self.manual_backward(loss)
            self.optimizers().step()
        return loss

    def validation_step(self, batch):
        self.log("validated", 1.0)

    def configure_optimizers(self):  # Adam would hide a wrong factor, and momentum shows a step of zeros
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)


class Stream(IterableDataset):
    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        return iter(self.numbers)


def in_one_process(shares, none=(), accumulation=1, **_):
    module = Skipping()
    optimizer = module.configure_optimizers()
    for start in 2 * list(range(0, 6, accumulation)):
        numbers = [
            n for share in shares for n in share[start : start + accumulation] if n not in (None, *none)
        ]
        if numbers:
            optimizer.zero_grad()
            torch.stack([module.loss(number) for number in numbers]).mean().backward()
            optimizer.step()
    return weights(module)


def on_two(shares, accumulation=1, stream=False, kind="ddp", mode=None, stop=None, **options):
    numbers = shares[int(os.environ["LOCAL_RANK"])]
    resume = None
    for steps in (stop, -1) if stop else (-1,):
        module = Skipping(**options)
        strategy = LargeBatchDDPStrategy(find_unused_parameters=kind == "unused")
        trainer = quiet_trainer(
            strategy=ShardedStrategy() if kind == "sharded" else strategy,
            plugins=mode and ScaledPrecision(mode),
            callbacks=[ExactResume()] if stop else [],
            **{"devices": 2, "max_epochs": 2, "max_steps": steps, "use_distributed_sampler": False},
            accumulate_grad_batches=accumulation,
        )
        data = DataLoader(Stream(numbers) if stream else numbers, collate_fn=lambda rows: rows[0])
        trainer.fit(module, data, DataLoader([0]), ckpt_path=resume)
        trainer.save_checkpoint(resume := "uneven.ckpt")
    assert trainer.global_step == 12 // accumulation and "validated" in trainer.callback_metrics
    return weights(module)


CASES = {
    "none": {"shares": EVEN, "none": NONE},
    "none_accumulated": {"shares": EVEN, "none": NONE, "accumulation": 2},
    "none_unused": {"shares": EVEN, "none": NONE, "kind": "unused"},
    "none_sparse": {"shares": EVEN, "none": NONE, "sparse": True},
    "none_fp16": {"shares": EVEN, "none": NONE, "accumulation": 2, "mode": "fp16"},
    "none_from_the_loader": {"shares": ([0, None, 2, 3, 4, None], EVEN[1])},
    "shorter": {"shares": UNEVEN},
    "shorter_stream": {"shares": UNEVEN[::-1], "stream": True, "accumulation": 2, "none": {7}},
    "shorter_manual": {"shares": UNEVEN, "manual": True},
    "shorter_resumed": {"shares": UNEVEN, "stream": True, "stop": 4},
    "shorter_sharded": {"shares": UNEVEN, "kind": "sharded", "accumulation": 2},
}


def train_every_case():
    return {name: on_two(**case) for name, case in CASES.items()}


def test_two_processes_equal_one(on_ranks):
    first, second = on_ranks(train_every_case)
    assert_close(first, second, rtol=0, atol=0)
    for name, case in CASES.items():
        tolerance = 3e-3 if "mode" in case else 1e-6
        assert first[name].tolist() == pytest.approx(in_one_process(**case).tolist(), abs=tolerance), name
