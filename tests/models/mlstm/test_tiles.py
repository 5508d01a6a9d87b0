import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_lm.models.mlstm import products, tiles
from lightning_lm.run.timing.flops import counting
from lightning_lm.torch_internals import has_onednn_linear

pytestmark = pytest.mark.skipif(not tiles.HAS_OPENMP, reason="needs torch's OpenMP")


@pytest.mark.parametrize("lanes", [8, 16])
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(rows=st.integers(1, 35), panels=st.integers(1, 5), threads=st.integers(1, 3))
def test_a_repeated_product_is_that_of_float64_in_both_directions(lanes, rows, panels, threads):
    torch.manual_seed(0)
    weight, x, before = torch.randn(64, 32 * panels).t(), torch.randn(64, rows).t(), torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "LANES", lanes)
        torch.set_num_threads(threads)
        try:
            product = tiles.repeated(weight)
            results = [product(x), product(x)]
        finally:
            torch.set_num_threads(before)
    for result in results:
        torch.testing.assert_close(result.double(), x.double() @ weight.double().T, rtol=0, atol=2e-5)


@pytest.mark.parametrize("on_amd", [False, has_onednn_linear()])
def test_a_weights_gradient_is_that_of_float64_by_either_library(on_amd, monkeypatch):
    for module in ("torch_internals", "models.mlstm.products"):
        monkeypatch.setattr(f"lightning_lm.{module}.blas_lacks_avx512", lambda: on_amd)
    torch.manual_seed(0)
    total, a, b = torch.randn(90, 300), torch.randn(70, 90).T, torch.randn(70, 300)
    expected = total.double() + a.double() @ b.double()
    products.add_product(total, a, b, torch.float32)
    torch.testing.assert_close(total.double(), expected, rtol=0, atol=5e-5)


def test_a_counter_of_flops_sees_the_product():
    with counting() as counter:
        products.repeated(torch.ones(128, 128), torch.float32, 4, 8)(torch.ones(4, 128))
    assert counter.get_total_flops() >= 2 * 4 * 128 * 128
