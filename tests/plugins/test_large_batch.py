import pytest
import torch
from torch.optim import lr_scheduler as schedules
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler

from lightning_lm.errors import UserError
from lightning_lm.plugins.ddp.large_batch import (
    accumulation_steps,
    multiply_lr,
    peak_lr,
    rows_per_step,
    scaled_lr,
)


def test_accumulation_follows_from_the_hardware():
    assert [accumulation_steps(2048, 128, devices) for devices in (1, 8, 16)] == [16, 2, 1]
    with pytest.raises(UserError, match="Use 768 or 1024"):
        accumulation_steps(1000, 128, 2)
    with pytest.raises(UserError, match="Use 256, or another batch_size"):
        accumulation_steps(128, 128, 2)


def test_the_rules():
    assert scaled_lr(5e-4, 512, "linear", 128, 3e-3) == 2e-3
    assert scaled_lr(5e-4, 32768, "linear", 128, 3e-3) == 3e-3
    assert scaled_lr(5e-4, 512, "sqrt", 128, None) == 1e-3
    assert scaled_lr(5e-4, 512, None, None, None) == 5e-4
    with pytest.raises(UserError, match="base_batch_size"):
        scaled_lr(5e-4, 512, "linear", None, None)


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer, lr: schedules.LambdaLR(optimizer, lambda step: step / 10),
        lambda optimizer, lr: schedules.OneCycleLR(optimizer, lr, total_steps=12),
        lambda optimizer, lr: schedules.SequentialLR(
            optimizer,
            [schedules.LinearLR(optimizer, 0.1), schedules.CosineAnnealingLR(optimizer, 7, eta_min=lr / 10)],
            [3],
        ),
    ],
)
def test_scaling_equals_having_asked_for_the_larger_rate(make):
    def rates(lr, factor):
        optimizer = torch.optim.SGD([torch.zeros(1)], lr)
        schedule = make(optimizer, lr)
        assert peak_lr(optimizer) == lr
        multiply_lr(optimizer, [schedule], factor)
        history = []
        for _ in range(10):
            history.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            schedule.step()
        return history

    assert rates(0.1, 4) == pytest.approx(rates(0.4, 1))


def test_a_step_has_no_more_rows_than_an_epoch():
    rows = range(36)
    samplers = [None, DistributedSampler(rows, 2, 0), RandomSampler(rows, True, num_samples=1000)]
    assert [rows_per_step(256, DataLoader(rows, 4, sampler=each)) for each in samplers] == [36, 36, 256]
    assert rows_per_step(256, iter(rows)) == 256


@pytest.mark.parametrize(
    ("settings", "rows"),
    [(["recipe=mlstm_finetune"], 36), (["recipe=mlstm_lm", "data.seq_length=20"], 18)],
)
def test_a_run_scales_its_learning_rate_for_the_rows_that_it_has(cli, tmp_path, settings, rows):
    (tmp_path / "rows.csv").write_text(
        "text,label\n" + "".join(f"review {n},{n % 2}\n" for n in range(10, 46))
    )
    settings += ["data.train=rows.csv", "data.split=[1]", "model.hidden_size=4", "trainer.max_steps=1"]
    settings += ["global_batch_size=256", "lr_scaling.rule=linear", "lr_scaling.base_batch_size=2"]
    settings += ["optimizer.lr=0.001", "schedule.name=constant", "schedule.warmup=0", "output_dir=run"]
    reported = cli("train", *settings).json["lr"]
    (optimizer,) = torch.load("run/checkpoints/step-00000001.ckpt")["optimizer_states"]
    assert optimizer["param_groups"][0]["lr"] == pytest.approx(reported) == pytest.approx(0.001 * rows / 2)
