"""Weights in bf16 alone. The oracle is the same optimizer in fp32, on the same gradients."""

import copy
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, LambdaCallback, ModelCheckpoint, WeightAveraging
from lightning_lm.benchmarks.harness import peak_megabytes
from plugin_toys import Regressor, fit, loader, quiet_trainer, weights
from torch import nn, optim
from torch.testing import assert_close

from lightning_lm.errors import UserError
from lightning_lm.plugins import FusedAdam, Muon, ScaledPrecision
from lightning_lm.plugins.optim.elementwise import step_without_loss
from lightning_lm.plugins.optim.rounding import fp32_copies, rounding_bits

CPU = torch.device("cpu")
OPTIMIZERS = {
    "FusedAdam": FusedAdam,
    "Muon": Muon,
    "AdamW": partial(optim.AdamW, amsgrad=True),
    "fused Adam": partial(optim.Adam, fused=True),
    "Adamax": optim.Adamax,
    "RAdam": lambda params, lr: optim.RAdam(params, 10 * lr),
    "RMSprop": partial(optim.RMSprop, centered=True, momentum=0.5),
    "Adagrad": lambda params, lr: optim.Adagrad(params, 5 * lr, initial_accumulator_value=1),
    "Adadelta": lambda params, lr: optim.Adadelta(params, 300 * lr),
    "SGD": optim.SGD,
    "SGD with momentum": partial(optim.SGD, momentum=0.5),
}


def rounded(values, step):
    target = torch.zeros(len(values), dtype=torch.bfloat16)
    with fp32_copies([], [target], rounding_bits(step, CPU)) as (wide,):
        wide.copy_(values)
    return target.float()


def test_rounding_is_to_a_neighbour_and_right_on_average():
    values = torch.tensor([1.001, -1.001, 3e-20, 1.999, -777.7])
    draws = torch.stack([rounded(values, step) for step in range(1000)])
    assert ((draws - values).abs() < values.abs() / 128).all()
    assert_close(draws.double().mean(0), values.double(), rtol=3e-5, atol=0)
    exact = torch.tensor([0, -0.0, 1.5, torch.inf, -torch.inf, torch.nan]).repeat(1000)
    assert_close(rounded(exact, 1), exact, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_updates_far_below_the_spacing_add_up(name):
    """bf16's spacing is 1/256 here, so rounding to nearest would move nothing."""
    torch.manual_seed(0)
    half = [(0.6 + 0.3 * torch.rand(shape)).bfloat16() for shape in [(80, 64), (300,), (), (8, 8, 9, 9)]]
    half[3] = half[3].contiguous(memory_format=torch.channels_last)
    start, full = torch.cat([each.flatten().float() for each in half]), [each.float() for each in half]
    for ours, theirs in zip(half, full, strict=True):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.float()
    ours, theirs = OPTIMIZERS[name](half, lr=2e-4), OPTIMIZERS[name](full, lr=2e-4)
    generator = torch.get_rng_state()
    for step in range(60):
        step_without_loss(ours, step)
        theirs.step()
    moved, expected = (torch.cat([each.flatten() for each in side]) - start for side in (half, full))
    assert moved @ expected / (expected @ expected) == pytest.approx(1, abs=0.03)
    assert (moved - expected).abs().max() < 4 / 256
    assert torch.equal(generator, torch.get_rng_state())
    for name, value in theirs.state[full[0]].items():
        found = ours.state[half[0]][name]
        assert found == 60 if name == "step" else (found - value).norm() < 0.02 * value.norm()
        assert name == "step" or found.dtype == torch.bfloat16


def test_a_second_moment_decays_under_stock_bf16_true_too():
    class Quiet(Regressor):
        def training_step(self, batch):
            return self.net[0].weight.sum() * (self.global_step == 0)

    trainer = fit(Quiet(), steps=101, precision="bf16-true", data=loader(1, 101))
    square = trainer.optimizers[0].state_dict()["state"][0]["exp_avg_sq"]
    assert square.float().mean().item() == pytest.approx(1e-3 * 0.999**100, rel=0.005)


@pytest.mark.parametrize("optimizer", [FusedAdam, optim.AdamW])
def test_the_peak_is_at_most_nine_bytes_a_parameter(optimizer, monkeypatch):
    # With AVX-512 and no bf16, oneDNN's product takes an fp32 copy of its weight.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)

    def train():
        module = Regressor(optimizer=optimizer)
        module.net = nn.Sequential(
            nn.Linear(8, 512), *(nn.Linear(512, 512) for _ in "abc"), nn.Linear(512, 1)
        )
        fit(module, ScaledPrecision("bf16_true"), steps=2, data=loader(1), gradient_clip_val=1.0)

    assert 8 < peak_megabytes(train) * 1e6 / (512 * (10 + 3 * 513)) <= 9


@pytest.mark.parametrize("name", ["Muon", "AdamW", "SGD"])
def test_resume_is_exact_with_other_optimizers(name):
    def run(**options):
        module = Regressor(optimizer=OPTIMIZERS[name])
        module.net.insert(1, nn.Linear(16, 16))
        fit(module, ScaledPrecision("bf16_true"), max_epochs=2, **options)
        return weights(module)

    whole = run(callbacks=[ModelCheckpoint(".", "{step}", save_top_k=-1)])
    assert torch.equal(run(resume="step=4.ckpt"), whole)


@pytest.mark.parametrize("other", [None, "fp16_master"])
def test_a_checkpoint_moves_to_and_from_other_modes(other):
    states, resume = [], None

    def record(trainer, module):
        state = ScaledPrecision.full_state_dict(module), trainer.optimizers[0].state_dict()["state"]
        states.append(copy.deepcopy(state))

    for epochs, mode in enumerate([other, "bf16_true", other], 1):
        callbacks = [
            LambdaCallback(on_train_start=record, on_train_end=record),
            ModelCheckpoint(".", str(epochs)),
        ]
        module = Regressor(seed=epochs - 1)
        fit(module, mode and ScaledPrecision(mode), max_epochs=epochs, resume=resume, callbacks=callbacks)
        resume = f"{epochs}.ckpt"
    assert_close(states[2], states[1], rtol=2**-8, atol=0, check_dtype=False)
    assert_close(states[4], states[3], rtol=0, atol=0, check_dtype=False)
    fit(straight := Regressor(), steps=12)
    assert_close(weights(module), weights(straight), rtol=0, atol=0.01)


def test_a_module_that_comes_in_bf16_loses_no_update_in_another_mode_either():
    def train(module, mode):
        fit(module, ScaledPrecision(mode))
        return weights(module).float()

    given, cast = (Regressor(optimizer=optim.AdamW, lr=1e-4) for _ in range(2))
    assert torch.equal(train(given.bfloat16(), "bf16"), train(cast, "bf16_true"))


def test_step_hooks_run_once_and_their_edits_count():
    def frozen(params, lr):
        optimizer = optim.SGD(params, lr)
        optimizer.register_step_pre_hook(lambda each, *_: calls.append(each.zero_grad(set_to_none=False)))
        return optimizer

    calls = []
    fit(module := Regressor(optimizer=frozen, lr=1.0), ScaledPrecision("bf16_true"))
    assert len(calls) == 4 and torch.equal(weights(module), weights(Regressor()).bfloat16().float())


def test_an_optimizer_that_could_lose_updates_is_refused_before_the_first_step():
    module = Regressor(optimizer=optim.Rprop)
    module.training_step = lambda batch: pytest.fail("a step began")
    with pytest.raises(UserError, match=r"Rprop could lose small updates.*Use mode 'bf16'"):
        fit(module, ScaledPrecision("bf16_true"))


class Validated(Regressor):
    def validation_step(self, batch):
        self.seen = weights(self)


def test_evaluating_alone_leaves_the_weights_unrounded():
    module = Validated()
    quiet_trainer(plugins=ScaledPrecision("bf16_true")).validate(module, loader(), verbose=False)
    assert torch.equal(weights(module), weights(Regressor()))


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", ["bf16_true", "fp16_master"])
@pytest.mark.parametrize("decay", [0.99, None])
def test_an_average_keeps_its_fp32_values_through_validations(mode, decay, accelerator):
    module, history = Validated(), []
    record = LambdaCallback(on_train_batch_end=lambda *_: history.append(weights(module).double()))
    average = EMAWeightAveraging(decay=decay) if decay else WeightAveraging()
    options = {"max_epochs": 1, "val_check_interval": 1, "limit_val_batches": 1, "devices": 1}
    callbacks = [record, average, ModelCheckpoint(".", "run")]
    trainer = quiet_trainer(
        plugins=ScaledPrecision(mode), callbacks=callbacks, accelerator=accelerator, **options
    )
    trainer.fit(module, loader(8), loader())
    expected = history[0]
    for count, each in enumerate(history[1:], 2):
        expected = expected.lerp(each, 1 - decay if decay else 1 / count)
    saved = torch.cat([value.flatten() for value in torch.load("run.ckpt", "cpu")["state_dict"].values()])
    assert_close(saved, expected.float(), rtol=0, atol=1e-6)
    assert_close(module.seen.float(), saved, rtol=2**-8, atol=1e-7)
