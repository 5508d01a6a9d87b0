"""The precision plugin and the optimizers on two processes, all in one launch."""

import os
from functools import partial

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from plugin_toys import Regressor, fit, rows, weights
from torch.distributed.fsdp import fully_shard
from torch.optim import AdamW
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

from lightning_lm.errors import UserError
from lightning_lm.plugins import FusedAdam, LargeBatchDDPStrategy, LossScaler, Muon, ScaledPrecision


class Sharded(Regressor):
    """The last layer has one row, so the second rank's shards of it are empty. One is cut unevenly."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.net.insert(3, torch.nn.Sequential(torch.nn.Linear(16, 17), torch.nn.Linear(17, 16)))

    def configure_model(self):
        if self.device_mesh is not None:
            for part in (self.net[0], self.net):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])


def spoil_one_shard(trainer, module):
    if trainer.global_step == 2 and trainer.global_rank == trainer.world_size - 1:
        grad = module.net[0].weight.grad
        (grad.to_local() if trainer.world_size > 1 else grad)[-1] = torch.inf


def train(devices, mode, scale=None, spoil=False, options=None, **settings):
    module, plugin = Sharded(**settings), mode and ScaledPrecision(mode, scale and LossScaler(scale))
    options = {"gradient_clip_val": 0.1, "max_epochs": 2, "devices": devices, **(options or {})}
    if devices > 1:
        options.setdefault("strategy", ModelParallelStrategy(devices, 1))
    if spoil:
        options["callbacks"] = [LambdaCallback(on_after_backward=spoil_one_shard)]
    in_order = DistributedSampler(rows(), devices, int(os.environ.get("LOCAL_RANK", 0)), shuffle=False)
    fit(module, plugin, data=DataLoader(rows(), 32 // devices, sampler=in_order), **options)
    state = ScaledPrecision.full_state_dict(module)
    assert {(type(value), value.dtype) for value in state.values()} == {(torch.Tensor, torch.float32)}
    return dict(state), plugin.scaler.skipped_steps if plugin else 0


def in_bf16(optimizer, **options):
    return {"mode": "bf16_true", "optimizer": partial(optimizer, eps=1e-3, **options), "lr": 0.03}


SGD = {"optimizer": torch.optim.SGD, "lr": 0.5}  # unlike Adam, it shows a wrong scale or norm
#: The settings, and how far from one process the weights may end, as a share of how far they moved.
CASES = {
    "measured scale": ({"mode": "fp16", **SGD}, 1e-3),
    "clipped while unscaling": ({"mode": "fp16", "scale": 64, "poison": {1}, **SGD}, 1e-3),
    "overflow in one shard": ({"mode": "fp16", "spoil": True, **SGD}, 1e-3),
    "accumulated": ({"mode": "fp16", "options": {"accumulate_grad_batches": 2}, **SGD}, 1e-3),
    "FusedAdam": ({"mode": "fp16"}, 1e-3),
    "Muon": ({"mode": None, "optimizer": Muon}, 1e-4),
    "bf16": ({"mode": "bf16", **SGD}, 0.005),
    "bf16_true": (in_bf16(FusedAdam), 0.03),
    "bf16_true, AdamW": (in_bf16(AdamW), 0.03),
    "bf16_true, Muon": (in_bf16(Muon), 0.25),  # it gives a gradient's rounding noise full weight
    "master weights": (in_bf16(FusedAdam, master_weights=True), 0.03),
}


def check_sharded_resume(name):
    settings = CASES[name][0]
    saving = {"callbacks": [ModelCheckpoint(name, "{step}", save_top_k=-1)]}
    whole = train(2, **settings, options=saving)
    assert_close(train(2, **settings, options={"resume": f"{name}/step=2.ckpt"}), whole, rtol=0, atol=0)


def train_in_fabric():
    """Each rank has gradients of its own, and only the second's overflow."""
    fabric = L.Fabric(accelerator="cpu", devices=2, strategy="ddp", plugins=(plugin := ScaledPrecision()))
    fabric.launch()
    network = Regressor().net
    wrapped, optimizer = fabric.setup(network, AdamW(network.parameters(), fused=True))
    for step in range(3):
        optimizer.zero_grad()
        fabric.backward(wrapped(torch.full((1, 8), fabric.global_rank + 1.0)).sum())
        if (step, fabric.global_rank) == (1, 1):
            network[0].bias.grad[0] = torch.inf
        fabric.clip_gradients(wrapped, optimizer, max_norm=0.1)
        optimizer.step()
    assert plugin.scaler.skipped_steps == 1
    return weights(network)


def on_each_rank():
    with pytest.raises(UserError, match=r"sharded weights.*Use mode 'fp16'"):
        train(2, "fp16_master")
    with pytest.raises(UserError, match=r"net\.1\.weight must stay in fp32.*Use mode 'bf16'"):
        train(2, "bf16_true", norm=True)
    for name in ("bf16_true", "bf16_true, Muon", "master weights"):
        check_sharded_resume(name)
    results = {name: train(2, **settings) for name, (settings, _) in CASES.items()}
    for compression in (None, "fp16", "powersgd"):
        strategy = LargeBatchDDPStrategy(compression=compression)
        results[f"DDP, {compression}"] = train(2, **CASES["bf16_true"][0], options={"strategy": strategy})
    return results | {"Fabric": train_in_fabric()}


def flat(state):
    return torch.cat([value.flatten() for value in state.values()])


def test_two_ranks_stay_identical_and_learn_what_one_process_learns(on_ranks):
    first, second = on_ranks(on_each_rank)
    assert_close(first, second, rtol=0, atol=0)
    for name, (settings, tolerance) in {**CASES, "DDP, None": CASES["bf16_true"]}.items():
        alone = train(1, **settings)
        assert alone[1] == ("poison" in settings or "spoil" in settings)
        assert first[name][1] == alone[1]
        start, found, expected = map(flat, (Sharded().state_dict(), first[name][0], alone[0]))
        assert (found - expected).norm() < tolerance * (expected - start).norm(), name
