"""The precision plugin and the optimizers on two processes, all in one launch."""

import os

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.strategies import ModelParallelStrategy
from plugin_toys import Regressor, fit, rows
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

from lightning_lm.errors import UserError
from lightning_lm.plugins import LossScaler, ScaledPrecision


class Sharded(Regressor):
    """The last layer has one row, so the second rank's shards of it are empty."""

    def configure_model(self):
        if self.device_mesh is not None:
            for part in (self.net[0], self.net):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])


def spoil_one_shard(trainer, module):
    if trainer.global_step == 2 and trainer.global_rank == trainer.world_size - 1:
        grad = module.net[0].weight.grad
        (grad.to_local() if trainer.world_size > 1 else grad)[-1] = torch.inf


def train(devices, mode, scale=None, spoil=False, options=None, **settings):
    module, plugin = Sharded(**settings), ScaledPrecision(mode, scale and LossScaler(scale))
    options = {"gradient_clip_val": 0.1, "max_epochs": 2, "devices": devices, **(options or {})}
    if devices > 1:
        options.setdefault("strategy", ModelParallelStrategy(devices, 1))
    if spoil:
        options["callbacks"] = [LambdaCallback(on_after_backward=spoil_one_shard)]
    in_order = DistributedSampler(rows(), devices, int(os.environ.get("LOCAL_RANK", 0)), shuffle=False)
    fit(module, plugin, data=DataLoader(rows(), 32 // devices, sampler=in_order), **options)
    state = ScaledPrecision.full_state_dict(module)
    assert {(type(value), value.dtype) for value in state.values()} == {(torch.Tensor, torch.float32)}
    return dict(state), plugin.scaler.skipped_steps


SGD = {"optimizer": torch.optim.SGD, "lr": 0.5}  # unlike Adam, it shows a wrong scale or norm
CASES = {
    "measured scale": {"mode": "fp16", **SGD},
    "clipped while unscaling": {"mode": "fp16", "scale": 64, "poison": {1}, **SGD},
    "overflow in one shard": {"mode": "fp16", "spoil": True, **SGD},
    "accumulated": {"mode": "fp16", "options": {"accumulate_grad_batches": 2}, **SGD},
    "FusedAdam": {"mode": "fp16"},
    "bf16": {"mode": "bf16", **SGD},
}


def on_each_rank():
    with pytest.raises(UserError, match=r"sharded weights.*Use mode 'fp16'"):
        train(2, "fp16_master")
    return {name: train(2, **case) for name, case in CASES.items()}


def test_two_ranks_learn_what_one_process_learns(on_ranks):
    first, second = on_ranks(on_each_rank)
    assert_close(first, second, rtol=0, atol=0)
    for name, case in CASES.items():
        alone = train(1, **case)
        assert alone[1] == ("poison" in case or "spoil" in case)
        assert_close(
            {name: first[name]}, {name: alone}, rtol=0, atol=2e-4 if case["mode"] == "fp16" else 3e-3
        )
