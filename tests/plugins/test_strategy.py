import os
import signal
import time

import lightning as L
import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from plugin_toys import Regressor, fit, loader, quiet_trainer, rows, weights
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.testing import assert_close
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler

from lightning_lm.errors import UserError
from lightning_lm.plugins import LargeBatchDDPStrategy, LossScaler, ScaledPrecision

RULE = {"lr_scaling": "linear", "base_batch_size": 8, "max_lr": 0.03}


def rank():
    return int(os.environ["LOCAL_RANK"])


def fit_on_two(module, plugin=None, epochs=3, callbacks=(), resume=None, **options):
    strategy = LargeBatchDDPStrategy(global_batch_size=32, **options)
    options = {"strategy": strategy, "devices": 2, "callbacks": list(callbacks), "gradient_clip_val": 0.5}
    return fit(module, plugin, data=loader(8), resume=resume, max_epochs=epochs, **options)


def fit_alone(module):
    """The stock Trainer, with whole global batches in the order that Lightning shuffles them for DDP."""
    sampler = DistributedSampler(rows(), num_replicas=1, rank=0)
    fit(module, steps=6, data=DataLoader(rows(), 32, sampler=sampler), gradient_clip_val=0.5)


def train_every_way():
    results = {}
    fit_on_two(
        module := Regressor(seed=rank()), callbacks=[ModelCheckpoint(".", "{step}", save_top_k=-1)], **RULE
    )
    results["fp32"] = weights(module)
    fit_on_two(module := Regressor(), resume="step=2.ckpt", **RULE)
    results["resumed"] = weights(module)
    for mode in ("fp16", "fp16_master"):
        fit_on_two(
            module := Regressor(seed=rank()), ScaledPrecision(mode), gradient_as_bucket_view=True, **RULE
        )
        results[mode] = weights(module)
    calls = []
    fit_on_two(Regressor(), ddp_comm_hook=lambda _, bucket: calls.append(1) or allreduce_hook(None, bucket))
    strategy = LargeBatchDDPStrategy(global_batch_size=256, lr_scaling="linear", base_batch_size=8)
    trainer = fit(Regressor(lr=0.01), steps=1, data=loader(8, count=36), strategy=strategy, devices=2)
    return {
        **results,
        "hook_calls": len(calls),
        "lr_of_36_rows": trainer.optimizers[0].param_groups[0]["initial_lr"],
    }


def test_two_processes_equal_one_with_the_same_global_batch(on_ranks, tmp_path):
    first, second = on_ranks(train_every_way)
    fit_alone(alone := Regressor(lr=0.03))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first["fp32"], weights(alone))
    assert_close(first["resumed"], first["fp32"], rtol=0, atol=0)
    for mode in ("fp16", "fp16_master"):
        assert (first[mode] - weights(alone)).norm() < 0.01 * (weights(Regressor()) - weights(alone)).norm()
    assert first["hook_calls"] == 6 and first["lr_of_36_rows"] == pytest.approx(0.01 * 36 / 8)
    said = (tmp_path / "rank0.log").read_text()
    assert "Global batch 32 = 8 rows x 2 devices x 2 accumulated" in said and "rate 0.03 (the cap)" in said
    saved = torch.load("step=2.ckpt")["large_batch"]
    assert (saved["global_batch_size"], saved["lr_scaling"], saved["lr"]) == (32, "linear", [0.03])


def overflow_on_one_rank():
    def spoil(trainer, module):  # after the exchange, so that the other rank's gradients are finite
        if (rank(), trainer.global_step) == (1, 2):
            module.net[0].bias.grad.fill_(torch.inf)

    module, plugin = Regressor(), ScaledPrecision(scaler=LossScaler(64, hysteresis=1))
    fit_on_two(module, plugin, callbacks=[LambdaCallback(on_after_backward=spoil)])
    return weights(module), plugin.scaler.skipped_steps, plugin.scaler.scale


def test_all_ranks_skip_together(on_ranks):
    first, second = on_ranks(overflow_on_one_rank)
    assert_close(first, second, rtol=0, atol=0)
    assert first[1:] == (1, 32)


def train_compressed():
    results = {}
    for compression, mode in [(None, None), ("fp16", None), ("powersgd", None), ("powersgd", "fp16_master")]:
        module = Regressor(poison={5} if mode and rank() else (), width=32)
        module.net.insert(3, nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh()))
        plugin = mode and ScaledPrecision(mode, LossScaler(64, growth_interval=10))
        fit_on_two(module, plugin, 30, compression=compression, powersgd_rank=2, bucket_cap_mb=0.002)
        loss = module.loss(loader().dataset.tensors).item()
        results[compression, mode] = weights(module), loss, plugin.scaler.skipped_steps if plugin else 0
    return results


def test_compression_works_on_gloo_with_many_buckets_and_through_an_overflow(on_ranks):
    first, second = on_ranks(train_compressed)
    assert_close(first, second, rtol=0, atol=0)
    plain, plain_loss, _ = first.pop((None, None))
    for (_, mode), (compressed, loss, skips) in first.items():
        assert not torch.equal(compressed, plain)
        assert loss < 2 * plain_loss < 0.1
        assert skips == bool(mode)


class Scorer(L.LightningModule):
    """Logs in all the ways that modules do, without a thought for ranks of unequal length."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(1, 1), nn.BatchNorm1d(1)
        self.accuracy = torchmetrics.Accuracy("binary")
        self.auroc = nn.ModuleList(torchmetrics.AUROC("multiclass", num_classes=2) for _ in range(2))
        self.seen = []

    def training_step(self, batch):
        return self.layer(self.norm(batch[0][:, :1])).sum()

    def validation_step(self, ids, batch_idx, dataloader_idx=0):
        if self.trainer.state.fn == "test":
            self.seen.extend(ids.tolist())
        values, labels = (ids + 1.0) ** 2, ids % 2
        self.log("mean", values.mean(), sync_dist=True)
        self.log("unsynced", values.mean())
        self.log("both", values.mean(), on_step=True, on_epoch=True, sync_dist=True)
        self.log("sum", values.sum(), reduce_fx="sum", sync_dist=True)
        self.log("max", values.max(), reduce_fx="max")
        self.auroc[dataloader_idx].update(torch.stack([values.sin(), values.cos()], 1).softmax(1), labels)
        self.log("auroc", self.auroc[dataloader_idx])
        self.accuracy.update(ids % 3 == 0, labels)

    def on_validation_epoch_end(self):
        self.log("accuracy", self.accuracy.compute())
        self.accuracy.reset()

    test_step, on_test_epoch_end = validation_step, on_validation_epoch_end

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


ROW_COUNTS = [(1,), (7,), (10, 1), (2, 12)]


class OwnBatches(BatchSampler):
    pass


def loader_of(count, world_size):
    ids = torch.arange(count)
    if count == 7:
        return DataLoader(ids, batch_sampler=OwnBatches(SequentialSampler(ids), 3, drop_last=False))
    own_sampler = count == 10 and world_size > 1
    return DataLoader(ids, 3, sampler=DistributedSampler(ids, world_size, rank()) if own_sampler else None)


def evaluate(world_size):
    results = []
    for counts in ROW_COUNTS:
        module, data = Scorer(), [loader_of(count, world_size) for count in counts]
        strategy = "large_batch_ddp" if world_size > 1 else "auto"
        trainer = quiet_trainer(strategy=strategy, devices=world_size, max_epochs=2, limit_train_batches=2)
        trainer.fit(module, loader(4), data)
        during_fit = {name: value.item() for name, value in trainer.callback_metrics.items()}
        results.append(((during_fit, trainer.test(module, data, verbose=False)), module.seen))
    return results


@pytest.mark.filterwarnings("ignore:No (positive|negative) samples")
def test_evaluation_is_exact_for_any_row_count(on_ranks):
    ranks = on_ranks(evaluate, 3, world_size=3)
    for index, (expected, every_row) in enumerate(evaluate(1)):
        assert len(expected[0]) > 6
        for results in ranks:
            assert_close(results[index][0], expected, rtol=1e-6, atol=0)
        assert sorted(row for results in ranks for row in results[index][1]) == sorted(every_row)


def misuse():
    class Gathering(Regressor):
        def test_step(self, ids):
            self.all_gather(ids)

    manual = Regressor()
    manual.automatic_optimization = False

    def trainer(**options):
        return quiet_trainer(strategy=LargeBatchDDPStrategy(32), devices=2, max_steps=1, **options)

    for message, attempt in {
        "Use 20 or 40": lambda: trainer().fit(Regressor(), loader(10)),
        "on the Trainer too": lambda: trainer(accumulate_grad_batches=3).fit(Regressor(), loader(8)),
        "manual optimization": lambda: trainer().fit(manual, loader(8)),
        "a batch_size": lambda: trainer().fit(Regressor(), list(loader(8))),
        "CatMetric": lambda: trainer().test(Gathering(), DataLoader(torch.arange(3), 2)),
    }.items():
        with pytest.raises(UserError, match=message):
            attempt()
    strategy = LargeBatchDDPStrategy(exact_evaluation=False)
    return quiet_trainer(strategy=strategy, devices=2).test(Gathering(), DataLoader(torch.arange(3), 2))


def test_what_cannot_work_is_refused(on_ranks):
    assert on_ranks(misuse) == [[{}], [{}]]
    for options in ({"compression": "bf16"}, {"lr_scaling": "linear"}, {"max_lr": 1.0}, {"batch_size": 0}):
        with pytest.raises(UserError):
            LargeBatchDDPStrategy(**options)


def train_until(victim, signal_number):
    def fail(trainer, *_):
        if (rank(), trainer.global_step) == (victim, 3):
            os.kill(os.getpid(), signal_number)

    callbacks = [LambdaCallback(on_train_batch_start=fail), ModelCheckpoint(".", "last")]
    fit_on_two(Regressor(), callbacks=callbacks, heartbeat_timeout=2)


def go_on():
    def dawdle(trainer, *_):
        if (rank(), trainer.global_step) == (1, 3):
            time.sleep(3)

    callbacks = [LambdaCallback(on_train_batch_end=dawdle)]
    fit_on_two(module := Regressor(), resume="last.ckpt", callbacks=callbacks, heartbeat_timeout=2)
    return weights(module)


# A stopped process keeps its connections open, like a machine that has lost power or a peer under NCCL.
@pytest.mark.parametrize(
    "victim, signal_number, message",
    [
        (1, signal.SIGKILL, "Rank 0 stops: it has lost its connection"),
        (1, signal.SIGSTOP, "Rank 0 stops: rank 1 has failed or no longer answers"),
        (0, signal.SIGSTOP, "Rank 1 stops: rank 0's machine has failed or no longer answers"),
    ],
)
def test_the_others_end_when_a_rank_dies(start_ranks, tmp_path, victim, signal_number, message):
    survivor = start_ranks(train_until, victim, signal_number)[1 - victim]
    survivor.join(120)
    assert survivor.exitcode == 1
    assert message in (tmp_path / f"rank{1 - victim}.log").read_text()


def test_a_run_resumes_after_a_death_and_a_slow_rank_is_not_taken_for_dead(start_ranks, on_ranks):
    start_ranks(train_until, 0, signal.SIGKILL)[1].join(120)
    fit_alone(alone := Regressor())
    assert_close(on_ranks(go_on)[0], weights(alone))
