import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_lm.errors import UserError
from lightning_lm.plugins import Muon
from lightning_lm.plugins.optim.muon import orthogonalized
from lightning_lm.torch_internals import has_onednn_linear


def by_svd(matrix):
    """The five steps on each singular value, in float64."""
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(20, 50), (50, 20), (16, 4, 2, 2)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_matrix_follows_the_equations_beside_others_of_its_shape(shape, device):
    torch.manual_seed(0)
    weights = [torch.randn(shape).to(device) for _ in range(3)]
    expected, mean, optimizer = weights[1].cpu().double(), 0, Muon(weights, lr=0.1, weight_decay=0.1)
    for _ in range(3):
        for number, weight in enumerate(weights):
            weight.grad = 10**number * torch.randn(shape).to(device)
        optimizer.step()
        mean = 0.95 * mean + 0.05 * (grad := weights[1].grad.cpu())
        direction = by_svd((0.05 * grad + 0.95 * mean).flatten(1))
        expected = 0.99 * expected - 0.1 * 0.2 * max(direction.shape) ** 0.5 * direction.view(shape)
    assert_close(weights[1].cpu().double(), expected, rtol=0, atol=1e-4)


@pytest.mark.skipif(not has_onednn_linear(), reason="needs oneDNN")
@pytest.mark.parametrize("shape", [(110, 300), (300, 110)])
def test_onednn_follows_the_equations(shape, monkeypatch):
    monkeypatch.setattr("lightning_lm.torch_internals.blas_lacks_avx512", lambda: True)
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    assert_close(orthogonalized(matrix[None])[0].double(), by_svd(matrix), rtol=0, atol=1e-4)


def test_a_vector_gets_adamw():
    ours, theirs = torch.ones(5), torch.ones(5)
    for weight, kind in ((ours, Muon), (theirs, torch.optim.AdamW)):
        optimizer = kind([weight], lr=0.1, betas=(0.9, 0.99), weight_decay=0.1)
        for step in range(4):
            weight.grad = torch.arange(5.0) - step
            optimizer.step()
    assert_close(ours, theirs)


class TF32(TorchDispatchMode):
    """The factors of a matrix product keep 10 bits of their mantissa."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator == torch.ops.aten.bmm.default:
            rounded = [((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32) for x in args[-2:]]
            args = (*args[:-2], *rounded)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("rank", [1, 4, 64])
def test_singular_values_stay_bounded_in_tf32(rank):
    """Like real gradients, these have a few strong directions."""
    torch.manual_seed(0)
    matrix = torch.randn(64, rank) / torch.arange(1, rank + 1) ** 2 @ torch.randn(rank, 256)
    with TF32():
        update, _ = orthogonalized(torch.stack([matrix, matrix]))  # batched, as on a GPU
    assert 0.6 < torch.linalg.matrix_norm(update, 2) < 1.25


def test_what_cannot_work_is_refused():
    with pytest.raises(UserError, match="momentum"):
        Muon([torch.ones(1)], momentum=1.0)
    weight = torch.ones(1, dtype=torch.float16)
    weight.grad = weight.clone()
    with pytest.raises(UserError, match="fp16_master"):
        Muon([weight]).step()
