import copy
import csv
import sys
from functools import partial
from itertools import permutations

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from plugin_toys import Regressor, fit, loader, quiet_trainer, weights
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close
from torch.utils.data import DataLoader

from lightning_lm.errors import UserError
from lightning_lm.plugins import FusedAdam, LossScaler, ScaledPrecision

MODES = ["fp16", "fp16_master", "bf16"]
each_mode = pytest.mark.parametrize("mode", [*MODES, "bf16_true"])
each_mode_with_fp32_updates = pytest.mark.parametrize("mode", MODES)
each_fp16_mode = pytest.mark.parametrize("mode", MODES[:2])


def gradient_norm(module):
    return torch.nn.utils.get_total_norm([param.grad for param in module.parameters()]).item()


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@each_mode
def test_it_computes_in_half_and_learns_what_fp32_learns(mode, accelerator):
    full, half, seen = Regressor(), Regressor(), set()
    half.net[0].register_forward_hook(lambda layer, _, output: seen.add((layer.weight.dtype, output.dtype)))
    fit(full, steps=60, gradient_clip_val=1.0)
    fit(half, ScaledPrecision(mode), steps=60, gradient_clip_val=1.0, accelerator=accelerator, devices=1)
    computed = torch.bfloat16 if mode.startswith("bf16") else torch.float16
    assert seen == {(computed if mode in ("fp16_master", "bf16_true") else torch.float32, computed)}
    everything = loader().dataset.tensors
    assert half.loss(everything).item() == pytest.approx(full.loss(everything).item(), rel=0.01)


@each_fp16_mode
@pytest.mark.parametrize("weight", [1e-7, 1.0, 1e4])
def test_it_finds_the_scale_for_a_loss_of_any_size(mode, weight):
    sgd = {"optimizer": torch.optim.SGD, "lr": 0.05 / weight, "weight": weight}
    full, half, plugin = Regressor(**sgd), Regressor(**sgd), ScaledPrecision(mode)
    fit(half, plugin, steps=100)
    fit(full, steps=100)
    assert plugin.scaler.skipped_steps == (weight == 1e4)
    assert (weights(half) - weights(full)).norm() < 0.05 * (weights(Regressor()) - weights(full)).norm()


@each_mode
def test_a_bad_batch_costs_one_skip_and_changes_nothing(mode):
    states = []

    def record(trainer, module, *_):
        state = ScaledPrecision.full_state_dict(module)
        optimizer = trainer.optimizers[0].state_dict()
        schedule = trainer.lr_scheduler_configs[0].scheduler.state_dict()
        states.append(copy.deepcopy([state, optimizer["state"], optimizer["param_groups"], schedule]))

    plugin = ScaledPrecision(mode)
    callbacks = [LambdaCallback(on_train_batch_end=record)]
    trainer = fit(Regressor(poison={3}, norm=True), plugin, steps=6, callbacks=callbacks)
    assert_close(states[3], states[2], rtol=0, atol=0)
    assert plugin.scaler.skipped_steps == 1
    assert trainer.lr_scheduler_configs[0].scheduler.last_epoch == states[5][1][0]["step"] == 5


def test_a_norm_that_counts_no_batches_survives_a_skip():
    module = Regressor(poison={1}, norm=True)
    module.net[1].num_batches_tracked = None
    fit(module, ScaledPrecision("bf16"), steps=3)
    assert module.net[1].running_mean.isfinite().all()


@each_fp16_mode
def test_real_overflows_lower_the_scale_and_are_logged(mode):
    plugin = ScaledPrecision(mode, LossScaler(2**20, hysteresis=1))
    logger = CSVLogger(".", name="", version="")
    trainer = fit(Regressor(), plugin, steps=12, logger=logger, log_every_n_steps=1)
    with open("metrics.csv") as file:
        logged = [(float(row["loss_scale"]), float(row["skipped_steps"])) for row in csv.DictReader(file)]
    skips = plugin.scaler.skipped_steps
    assert 3 <= skips <= 6
    assert len(logged) == 12 and logged[0] == (2**19, 1) and logged[-1][1] == skips
    assert all(scale == 2 ** (20 - skipped) for scale, skipped in logged)
    assert trainer.callback_metrics["skipped_steps"] == skips


def test_an_epoch_schedule_moves_although_the_last_step_was_skipped():
    class PerEpoch(Regressor):
        def configure_optimizers(self):
            optimizers, (config,) = super().configure_optimizers()
            return optimizers, [config["scheduler"]]

    trainer = fit(PerEpoch(poison={3}), ScaledPrecision(), steps=8)
    assert trainer.lr_scheduler_configs[0].scheduler.last_epoch == 2


@each_fp16_mode
@pytest.mark.parametrize("hook", ["on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"])
def test_hooks_see_true_gradients_while_accumulating(mode, hook):
    def norms(plugin):
        seen = []

        def record(trainer, module, *_):
            if module.net[0].weight.grad is not None:
                seen.append(gradient_norm(module))

        module = Regressor(optimizer=partial(torch.optim.AdamW, fused=True))
        fit(module, plugin, callbacks=[LambdaCallback(**{hook: record})], accumulate_grad_batches=3)
        return torch.tensor(seen)

    expected = norms(None)
    assert len(expected) >= 3
    assert_close(norms(ScaledPrecision(mode)), expected, rtol=5e-3, atol=0)


@each_mode_with_fp32_updates
def test_clipping_works_with_a_fused_optimizer(mode):
    module = Regressor(optimizer=partial(torch.optim.SGD, fused=True), lr=1.0)
    fit(module, ScaledPrecision(mode), steps=1, gradient_clip_val=0.01)
    assert (weights(module) - weights(Regressor())).norm().item() == pytest.approx(0.01, rel=1e-3)


@each_mode
@pytest.mark.parametrize("limit", [0.1, 100.0])
def test_clipping_while_unscaling_equals_clipping_after_a_hook(mode, limit):
    def train(*callbacks):
        module, plugin = (
            Regressor(poison={2}, optimizer=torch.optim.SGD),
            ScaledPrecision(mode, LossScaler(64)),
        )
        fit(module, plugin, steps=6, gradient_clip_val=limit, callbacks=list(callbacks))
        return weights(module), plugin.scaler.skipped_steps

    calls = []
    hooked = train(LambdaCallback(on_before_optimizer_step=lambda *_: calls.append(1)))
    assert_close(train(), hooked, rtol=0, atol=1e-7)
    assert (len(calls), hooked[1]) == (5, 1)


class TwoOptimizers(Regressor):
    """Manual optimization as GANs do it: toggling, two passes for a step, and clipping by hand."""

    def __init__(self, spoil=()):
        super().__init__()
        self.automatic_optimization = False
        self.spoil, self.batches = spoil, 0

    def training_step(self, batch):
        for index, (optimizer, schedule) in enumerate(
            zip(self.optimizers(), self.lr_schedulers(), strict=True)
        ):
            with self.toggled_optimizer(optimizer):
                self.zero_grad()
                self.manual_backward(self.loss(batch))
                self.manual_backward(self.loss(batch))
                if (self.batches, index) in self.spoil:
                    self.manual_backward(self.net[3 * index].bias.sum() * torch.inf)
                nn.utils.clip_grad_value_(self.parameters(), 0.2)
                optimizer.step()
                schedule.step()
        if self.trainer.is_last_batch:
            self.per_epoch.step()
        self.batches += 1

    def lr_schedulers(self):
        return super().lr_schedulers()[:2]

    def configure_optimizers(self):
        optimizers = [torch.optim.SGD(self.net[index].parameters(), 0.1, momentum=0.5) for index in (0, 3)]
        schedules = [
            torch.optim.lr_scheduler.ExponentialLR(each, 0.9) for each in (*optimizers, optimizers[1])
        ]
        self.per_epoch = schedules[2]
        return optimizers, schedules


@each_fp16_mode
def test_manual_optimization_follows_fp32_while_the_scale_moves(mode):
    full, half = TwoOptimizers(), TwoOptimizers()
    fit(full, steps=16)
    trainer = fit(half, ScaledPrecision(mode, LossScaler(16, growth_interval=1)), steps=16)
    assert trainer.callback_metrics["loss_scale"] == 16 * 2**8
    assert_close(weights(half), weights(full), rtol=0, atol=1e-3)


@each_fp16_mode
def test_each_optimizer_skips_for_itself_and_a_batch_counts_once(mode):
    module, plugin = TwoOptimizers(spoil={(1, 0), (1, 1), (3, 1)}), ScaledPrecision(mode)
    trainer = fit(module, plugin, steps=16)
    assert [config.scheduler.last_epoch for config in trainer.lr_scheduler_configs] == [7, 6, 2]
    assert plugin.scaler.skipped_steps == 2 and weights(module).isfinite().all()


def test_one_failing_optimizer_stops_the_run():
    module = TwoOptimizers(spoil={(batch, 1) for batch in range(100)})
    with pytest.raises(UserError, match=r"first in net\.3\.bias"):
        fit(module, ScaledPrecision(scaler=LossScaler(patience=3)), steps=200)


@each_mode
def test_divergence_stops_the_run_and_the_last_good_checkpoint_stays(mode, tmp_path):
    def ruin(trainer, module, *_):
        if trainer.global_step == 6:
            module.net[3].weight.data.fill_(torch.inf)

    callbacks = [LambdaCallback(on_train_batch_start=ruin), ModelCheckpoint("saved", every_n_train_steps=5)]
    with pytest.raises(UserError, match=r"20 steps in a row.*first in net\.0\.weight.*learning rate"):
        fit(Regressor(), ScaledPrecision(mode), steps=100, callbacks=callbacks)
    (path,) = (tmp_path / "saved").iterdir()
    checkpoint = torch.load(path)
    assert checkpoint["global_step"] == 5
    assert all(value.isfinite().all() for value in checkpoint["state_dict"].values())


@each_mode
def test_resume_is_exact(mode):
    def run(**options):
        module, plugin = Regressor(poison={2, 7, 9}), ScaledPrecision(mode, LossScaler(growth_interval=3))
        trainer = fit(module, plugin, max_epochs=4, gradient_clip_val=1.0, **options)
        return weights(module), plugin.scaler.state_dict(), trainer.optimizers[0].state_dict()

    whole = run(callbacks=[ModelCheckpoint(".", "{step}", save_top_k=-1)])
    assert_close(run(resume="step=8.ckpt"), whole, rtol=0, atol=0)


@pytest.mark.parametrize("first, second", list(permutations([None, *MODES], 2)))
def test_resume_under_another_precision_loses_nothing(first, second):
    before, found = Regressor(), {}
    trainer = fit(before, first and ScaledPrecision(first), callbacks=[ModelCheckpoint(".", "run")])

    def record(trainer, module):
        state = ScaledPrecision.full_state_dict(module), trainer.optimizers[0].state_dict()
        found["state"] = copy.deepcopy(state)

    after, callbacks = Regressor(seed=1), [LambdaCallback(on_train_start=record)]
    fit(after, second and ScaledPrecision(second), max_epochs=2, resume="run.ckpt", callbacks=callbacks)
    assert_close(found["state"], (before.state_dict(), trainer.optimizers[0].state_dict()), rtol=0, atol=0)
    fit(straight := Regressor(), steps=8)
    assert_close(weights(after), weights(straight), rtol=0, atol=0.01)


def test_masters_gather_updates_that_fp16_would_lose():
    module = Regressor(lr=1e-6, optimizer=torch.optim.Adagrad)
    callbacks = [ModelCheckpoint(".", "weights", save_weights_only=True)]
    fit(module, ScaledPrecision("fp16_master"), callbacks=callbacks)
    moved = (weights(module) - weights(Regressor())).abs()
    assert moved.median() > 5e-7 and moved.max() < 4e-6
    assert_close(torch.load("weights.ckpt")["state_dict"], module.state_dict(), rtol=0, atol=0)


def test_masters_follow_edits_to_the_weights_and_late_parameter_groups():
    class Unfreezing(Regressor):
        def configure_optimizers(self):
            return FusedAdam(self.net[3].parameters(), lr=1e-2)

        def on_train_batch_end(self, *_):
            self.net[3].weight.data.clamp_(-0.125, 0.125)
            if self.global_step == 2:
                self.net[0].zero_grad()
                self.trainer.optimizers[0].add_param_group({"params": self.net[0].parameters()})

    full, half = Unfreezing(), Unfreezing()
    fit(full, steps=6)
    fit(half, ScaledPrecision("fp16_master"), steps=6)
    assert_close(weights(half), weights(full), rtol=0, atol=2e-3)


class Assorted(L.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.sparse = nn.Embedding(5, 8), nn.Embedding(5, 8, sparse=True)
        self.norm, self.lstm, self.conv = nn.LayerNorm(8), nn.LSTM(8, 8), nn.Conv1d(3, 3, 1)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, dropout=0)
        self.head = nn.Linear(8, 5)
        self.head.weight = self.embed.weight

    def training_step(self, tokens):
        hidden = self.lstm(self.norm(self.embed(tokens) + self.sparse(tokens)))[0]
        logits = self.head(self.attention(self.conv(hidden)))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())

    def test_step(self, tokens):
        self.log("loss", self.training_step(tokens), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


@each_mode
def test_common_layers_train_and_evaluate_unchanged(mode):
    def loss(plugin):
        module, data = Assorted(), DataLoader(torch.arange(72).reshape(24, 3) % 5, 4)
        trainer = fit(module, plugin, steps=3, data=data, accumulate_grad_batches=2)
        result = trainer.test(module, data, verbose=False)[0]["loss"]
        assert {param.dtype for param in module.parameters()} == {torch.float32}
        return result

    assert loss(ScaledPrecision(mode)) == pytest.approx(loss(None), rel=0.03)


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", ["bf16", "bf16_true"])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_in_bf16_a_recurrent_layer_keeps_gradients_that_fp16_would_lose(kind, mode, accelerator):
    if kind is nn.GRU and accelerator == "cuda" and "fakecuda" in sys.modules:
        pytest.skip("the simulated device has no GRU")

    class Faint(L.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.first, self.rnn = nn.Linear(8, 8), kind(8, 16)

        def training_step(self, batch):
            packed = nn.utils.rnn.pack_sequence(list(self.first(batch)))
            return (
                1e-9 * self.rnn(packed)[0].data.float().square().sum()
                + 1e-9 * self.rnn(self.first(batch))[0].float().sum()
            )

        def on_before_optimizer_step(self, optimizer):
            self.seen = torch.cat([param.grad.flatten().cpu().double() for param in self.parameters()])
            self.twin = copy.deepcopy(self.rnn)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    full, half, data = Faint(), Faint(), DataLoader(torch.randn(4, 5, 8), 4)
    fit(full, steps=1, data=data)
    fit(half, ScaledPrecision(mode), steps=1, data=data, accelerator=accelerator, devices=1)
    assert (half.seen - full.seen).norm() < 0.02 * full.seen.norm()
    assert "forward" not in vars(half.rnn) and half.twin.forward.args == (half.twin,)


class LowRankUpdate(nn.Module):
    """A user's parametrization, with a matrix and a buffer of its own."""

    def __init__(self):
        super().__init__()
        self.left = nn.Parameter(torch.zeros(16, 2))
        self.register_buffer("right", torch.randn(2))

    def forward(self, weight):
        return weight + torch.mv(self.left, self.right)[:, None]


REPARAMETRIZATIONS = {
    "spectral_norm": parametrizations.spectral_norm,
    "spectral_norm_hook": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "weight_norm_hook": nn.utils.weight_norm,
    "orthogonal": parametrizations.orthogonal,
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "own": lambda layer: parametrize.register_parametrization(layer, "weight", LowRankUpdate()),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("name", REPARAMETRIZATIONS)
def test_masters_train_reparametrized_layers_as_fp32_does(name):
    def train(plugin):
        module, seen = Regressor(optimizer=torch.optim.SGD, lr=0.1), set()
        REPARAMETRIZATIONS[name](module.net[0])
        module.net[3].register_forward_hook(lambda layer, *_: seen.add(layer.weight.dtype))
        fit(module, plugin, steps=8)
        return module.state_dict(), seen

    (full, _), (half, seen) = train(None), train(ScaledPrecision("fp16_master"))
    assert_close(half, full, rtol=0, atol=1e-3)
    assert seen == {torch.float16}  # the other layers are still halved


def test_masters_work_with_gradients_that_are_zeroed_in_place():
    zeroed, dropped = Regressor({2}, optimizer=partial(FusedAdam, set_grad_none=False)), Regressor({2})
    for module in (zeroed, dropped):
        fit(module, ScaledPrecision("fp16_master"), steps=6)
    assert_close(weights(zeroed), weights(dropped), rtol=0, atol=0)


def test_a_step_that_returns_none_is_no_overflow():
    class Idle(Regressor):
        def training_step(self, batch):
            return None if self.global_step % 2 else self.loss(batch)

    trainer = fit(Idle(), ScaledPrecision("fp16_master"))
    assert trainer.callback_metrics["skipped_steps"] == 0
    assert trainer.optimizers[0].state_dict()["state"][0]["step"] == 2


def test_what_cannot_work_is_refused():
    with pytest.raises(UserError, match="Did you mean 'fp16_master'"):
        ScaledPrecision("fp16-master")
    with pytest.raises(UserError, match="LBFGS"):
        fit(Regressor(optimizer=torch.optim.LBFGS), ScaledPrecision())
    with pytest.raises(UserError, match=r"net\.0\.weight is fp16"):
        quiet_trainer(plugins=ScaledPrecision(), max_steps=1).fit(Regressor().half(), loader())
