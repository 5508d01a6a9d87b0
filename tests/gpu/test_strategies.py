"""What needs a real GPU, but only one: our strategies over NCCL, and compiled steps."""

import sys

import lightning as L
import pytest
import torch
import torch.distributed as dist
from tiny_recipes import Regression, outcome, settings, train

from lightning_lm.plugins import FusedAdam, LargeBatchDDPStrategy, Muon, ScaledPrecision, ShardedStrategy

pytestmark = [pytest.mark.gpu, pytest.mark.skipif("fakecuda" in sys.modules, reason="needs a real GPU")]


class Deep(Regression):
    def __init__(self, optimizer):
        super().__init__()
        torch.manual_seed(0)
        self.optimizer, blocks = optimizer, (torch.nn.Linear(16, 16) for _ in range(2))
        self.layer = torch.nn.Sequential(torch.nn.Linear(4, 16), *blocks, torch.nn.Linear(16, 1))

    def configure_optimizers(self):
        return self.optimizer(self.parameters(), 1e-3)


def final_loss(module, **options):
    trainer = L.Trainer(devices=1, max_steps=16, gradient_clip_val=1.0, logger=False, **options)
    trainer.fit(module)
    return trainer.callback_metrics["val_loss"].item()


@pytest.mark.parametrize("optimizer", [FusedAdam, Muon])
@pytest.mark.parametrize("mode", [None, "fp16", "bf16", "bf16_true"])
@pytest.mark.parametrize("strategy", [LargeBatchDDPStrategy, ShardedStrategy])
def test_a_strategy_learns_over_nccl_what_the_cpu_learns(strategy, mode, optimizer):
    wanted, plugin = final_loss(Deep(optimizer), accelerator="cpu"), mode and ScaledPrecision(mode)
    try:
        found = final_loss(Deep(optimizer), accelerator="cuda", strategy=strategy(), plugins=plugin)
        assert dist.get_backend() == "nccl"
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    assert found == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("recipe", ["custom", "mlstm_lm", "xlnet_small"])
def test_a_compiled_run_learns_what_an_eager_one_learns(recipe, reviews):
    keys = settings(recipe, reviews.parent) | {"hardware.workers": 0, "ema.decay": 0.5}
    eager, compiled = (outcome(train(recipe, keys | {"compile": each})) for each in (False, True))
    assert eager and compiled == pytest.approx(eager, rel=0.05)
