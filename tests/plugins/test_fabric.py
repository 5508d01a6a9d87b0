import copy
from functools import partial

import lightning as L
import pytest
import torch
from plugin_toys import Regressor, loader, weights
from torch import nn, optim
from torch.testing import assert_close

from lightning_lm.errors import UserError
from lightning_lm.plugins import FusedAdam, LossScaler, ScaledPrecision

FUSED_SGD = partial(optim.SGD, lr=0.5, momentum=0.5, fused=True)


class Loop:
    """Two passes a step, and a parameter that belongs to no module."""

    def __init__(self, plugin=None, optimizer=FUSED_SGD, accelerator="cpu", **settings):
        self.fabric = fabric = L.Fabric(accelerator=accelerator, devices=1, plugins=plugin)
        network, self.offset = Regressor(**settings).net, nn.Parameter(torch.zeros(1, device=fabric.device))
        self.network, self.optimizer = fabric.setup(network, optimizer([*network.parameters(), self.offset]))
        self.state = {"network": self.network, "optimizer": self.optimizer, "precision": plugin}
        self.norms = []

    def run(self, steps, factor=1.0, **clipping):
        for _ in range(steps):
            self.optimizer.zero_grad()
            for inputs, targets in self.fabric.to_device(list(loader(32))):
                outputs = self.network(inputs * factor)
                assert outputs.dtype == torch.float32
                self.fabric.backward(nn.functional.mse_loss(outputs + self.offset, targets))
            self.norms.append(self.network.module[0].weight.grad.norm().item())
            self.fabric.clip_gradients(self.network, self.optimizer, **(clipping or {"max_norm": 0.1}))
            self.optimizer.step()
        return torch.cat([weights(self.network), self.offset.detach().cpu()])


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode, tolerance", [("fp16", 1e-3), ("bf16", 0.01), ("bf16_true", 0.02)])
@pytest.mark.parametrize("clipping", [{"max_norm": 0.1}, {"clip_val": 0.02}])
def test_it_follows_fp32_and_the_loop_sees_true_gradients(mode, tolerance, clipping, accelerator):
    full, half, seen = Loop(), Loop(ScaledPrecision(mode), accelerator=accelerator), set()
    half.network.module[0].register_forward_hook(lambda layer, _, output: seen.add(output.dtype))
    assert_close(half.run(4, **clipping), full.run(4, **clipping), rtol=0, atol=tolerance)
    assert half.norms == pytest.approx(full.norms, rel=5 * tolerance)
    assert seen == {torch.float16 if mode == "fp16" else torch.bfloat16}


@pytest.mark.parametrize("clipping", [{"max_norm": 0.1}, {"clip_val": 0.02}])
def test_overflows_are_skipped_until_the_scale_fits(clipping):
    plugin = ScaledPrecision(scaler=LossScaler(2**22, hysteresis=1))
    found, skips = Loop(plugin).run(10, **clipping), plugin.scaler.skipped_steps
    assert 3 <= skips <= 8 and plugin.scaler.scale == 2 ** (22 - skips)
    assert_close(found, Loop().run(10 - skips, **clipping), rtol=0, atol=1e-3)


def test_a_bad_batch_changes_nothing_and_many_stop_the_run():
    loop = Loop(ScaledPrecision(scaler=LossScaler(1, patience=3)), FusedAdam, norm=True)
    loop.run(1)

    def state():
        values = [value for value in loop.network.state_dict().values() if value.is_floating_point()]
        return copy.deepcopy([values, loop.optimizer.state_dict()["state"]])

    before = state()
    loop.run(1, factor=torch.nan)
    assert_close(state(), before, rtol=0, atol=0)
    with pytest.raises(UserError, match=r"3 steps in a row.*first in 0\.weight"):
        loop.run(2, factor=torch.nan)


@pytest.mark.parametrize("mode", ["fp16", "bf16_true"])
def test_resume_is_exact(mode):
    def make(seed):
        scaler = LossScaler(64, growth_interval=2)
        return Loop(ScaledPrecision(mode, scaler), partial(optim.AdamW, fused=True), seed=seed)

    first, second = make(0), make(1)
    first.run(3)
    first.fabric.save("run.ckpt", first.state)
    second.fabric.load("run.ckpt", second.state)
    second.offset.data.copy_(first.offset)
    assert torch.equal(second.run(3), first.run(3))
    assert second.state["precision"].scaler.scale == 512


def test_a_lightning_module_trains_and_a_closure_runs():
    fabric, module = L.Fabric(accelerator="cpu", plugins=ScaledPrecision()), Regressor()
    wrapped, optimizer = fabric.setup(module, FusedAdam(module.parameters(), lr=0.5))
    optimizer.step(lambda: fabric.backward(wrapped.training_step(next(iter(loader())))))
    moved = (weights(module) - weights(Regressor())).abs()
    assert_close(moved, torch.full_like(moved, 0.5), rtol=1e-3, atol=0)


def test_what_cannot_work_is_refused_with_a_way_out():
    with pytest.raises(UserError, match=r"Rprop could lose small updates.*Use mode 'bf16'"):
        Loop(ScaledPrecision("bf16_true"), optim.Rprop).run(1)
    with pytest.raises(UserError, match=r"needs a Trainer.*Use mode 'fp16'"):
        Loop(ScaledPrecision("fp16_master"))
