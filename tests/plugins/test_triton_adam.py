"""The bf16 Adam kernel against torch's Adam in float64: on a GPU, or in Triton's interpreter."""

import importlib.util
import sys

import pytest
import torch

from lightning_lm.plugins.optim.adam_kernels import Operands
from lightning_lm.plugins.optim.fused_adam import bf16_kernel

GROUP = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.1}


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.triton), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request):
    if "fakecuda" in sys.modules or importlib.util.find_spec("triton") is None:
        pytest.skip("needs Triton")
    torch.manual_seed(0)
    return torch.device(request.param)


def update(device, rows, step, decoupled=True, **group):
    steps = [torch.tensor(float(step), device=device)] * len(rows)
    operands = Operands(*zip(*rows, strict=True), steps)
    bf16_kernel(device)(operands, GROUP | {"bias_correction": True} | group, decoupled)


@pytest.mark.parametrize(
    ("decoupled", "corrected", "step"), [(True, True, 1), (False, True, 70_000), (True, False, 3)]
)
def test_each_value_goes_to_a_neighbour_of_the_exact_one_with_no_bias(device, decoupled, corrected, step):
    blocks = [
        torch.rand(4, size + 8).add(0.5).to(device, torch.bfloat16) for size in (0, 1, 4096, 4104, 20_001)
    ]
    whole = [block.clone() for block in blocks]
    rows = [tuple(block[:, :-8]) for block in blocks]  # the odd sizes also leave the rows unaligned
    grad, weight, mean, square = torch.cat([block[:, :-8] for block in blocks], 1).cpu().double()
    weight.grad, peer = grad, torch.optim.Adam([weight], **GROUP, decoupled_weight_decay=decoupled)
    peer.state[weight] = {
        "step": torch.tensor(step - 1.0 if corrected else 1e9),
        "exp_avg": mean,
        "exp_avg_sq": square,
    }
    peer.step()
    update(device, rows, step, decoupled, bias_correction=corrected)
    exact = torch.stack([grad, weight, mean, square])
    errors = torch.cat([block[:, :-8] for block in blocks], 1).cpu().double() - exact
    assert (errors.abs() <= exact / 128).all() and not errors[0].any()
    assert errors.mean(1).abs().max() < 6e-5  # to nearest, the weights' would be their whole update
    assert all(torch.equal(now[:, -8:], then[:, -8:]) for now, then in zip(blocks, whole, strict=True))


def test_small_updates_add_up_in_every_weight(device):
    row = torch.tensor([[1.0], [0.9], [0], [0]]).to(device, torch.bfloat16).repeat(1, 64)
    start = row[1].float()
    for step in range(1, 101):
        update(device, [tuple(row)], step, lr=4e-4, weight_decay=0)
    assert (start - row[1] - 0.04).abs().max() < 2 / 256


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter
def test_a_gradient_that_is_not_finite_shows_in_the_weight(device):
    row = torch.ones(4, 3, dtype=torch.bfloat16, device=device)
    row[0, :2] = torch.tensor([torch.nan, torch.inf])
    update(device, [tuple(row)], 1)
    assert row[1].isnan().tolist() == [True, True, False]
