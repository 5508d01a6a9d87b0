import pytest
import torch
from torch.optim import lr_scheduler as schedules

from lightning_lm.errors import UserError
from lightning_lm.plugins.ddp.large_batch import accumulation_steps, multiply_lr, peak_lr, scaled_lr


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
