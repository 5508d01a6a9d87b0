import pytest
import torch
import torch.nn.functional as F

from lightning_lm.tasks.pictures import winograd
from lightning_lm.tasks.pictures.layers import ConvUnit


@pytest.mark.parametrize("shape", [(2, 5, 4, 26), (1, 3, 8, 8), (3, 4, 5, 7), (2, 2, 1, 1)])
def test_it_is_the_plain_convolution_in_float64(shape):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in (shape, (6, shape[1], 3, 3), (6,))]
    ours, exact = winograd.conv2d(*inputs), F.conv2d(*(each.double() for each in inputs), padding=1).float()
    torch.testing.assert_close(ours, exact, atol=2e-4, rtol=0)
    weights = torch.randn_like(exact)
    gradients = (torch.autograd.grad(each, inputs, weights) for each in (ours, exact))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


@pytest.mark.parametrize("fixed", [False, True])
def test_a_unit_that_uses_it_is_its_layers_in_turn(fixed, monkeypatch):
    monkeypatch.setattr(winograd, "blas_lacks_avx512", lambda: False)
    unit, x = ConvUnit(64, 64).train(not fixed), torch.randn(4, 64, 8, 16)
    unit.fixed_statistics = fixed
    unit.norm.running_mean.normal_()
    assert winograd.is_faster(unit.conv, x)
    torch.testing.assert_close(unit(x), unit.norm(unit.conv(x)).relu(), atol=2e-4, rtol=0)
