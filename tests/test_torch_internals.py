"""Without a private operator, or with one that has changed, the public way gives the same results."""

import importlib.util

import pytest
import torch

from lightning_lm import torch_internals

NAMES = ("_foreach_add_", "_foreach_mul_", "_foreach_copy_", "_amp_foreach_non_finite_check_and_unscale_")


@pytest.fixture
def fresh():
    """A copy of the module that has tried nothing yet."""
    module = importlib.util.module_from_spec(torch_internals.__spec__)
    torch_internals.__spec__.loader.exec_module(module)
    return module


@pytest.mark.parametrize("fate", ["kept", "removed", "changed"])
def test_operators_on_lists(fresh, monkeypatch, fate):
    calls = []
    for name in NAMES:
        if fate == "removed":
            monkeypatch.delattr(torch, name)
        elif fate == "changed":
            monkeypatch.setattr(torch, name, lambda *_: None)
        else:
            usual = getattr(torch, name)
            monkeypatch.setattr(torch, name, lambda *given, usual=usual: calls.append(usual(*given)))
    tensors, overflow = [torch.zeros(2), torch.zeros(1)], torch.zeros(())
    fresh.copy_each(tensors, [torch.tensor([1.0, 2.0]), torch.tensor([torch.inf])])
    fresh.add_to_each(tensors, 1)
    fresh.multiply_each(tensors, torch.tensor(4.0))
    fresh.check_and_unscale(tensors, overflow, torch.tensor(0.5))
    assert (torch.cat(tensors).tolist(), overflow.item()) == ([4, 6, torch.inf], 1)
    assert len(calls) == (8 if fate == "kept" else 0)  # a trial and a use of each


def test_onednn_is_used_only_where_it_gives_the_right_product(fresh, monkeypatch):
    x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    assert fresh.has_onednn_linear() == x86
    fresh.has_onednn_linear.cache_clear()
    monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_supported", raising=False)
    assert not (fresh.has_onednn_linear() or fresh.cpu_supports(torch.bfloat16) or fresh.cpu_converts_bf16())
