"""An operator that only some CPUs have is used only where it works."""

import importlib.util
import threading

import pytest
import torch

from lightning_lm import torch_internals


@pytest.fixture
def fresh():
    """A copy of the module that has tried nothing yet."""
    module = importlib.util.module_from_spec(torch_internals.__spec__)
    torch_internals.__spec__.loader.exec_module(module)
    return module


def test_onednn_is_used_only_where_it_gives_the_right_product(fresh, monkeypatch):
    x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    assert fresh.has_onednn_linear() == x86
    fresh.has_onednn_linear.cache_clear()
    monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_supported", raising=False)
    assert not (fresh.has_onednn_linear() or fresh.cpu_supports(torch.bfloat16) or fresh.cpu_converts_bf16())


@pytest.mark.parametrize("openmp", [True, False])
def test_calls_run_side_by_side_and_an_interrupt_gets_out(openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(torch_internals, "_openmp_parallel", lambda: None)
    torch.set_num_threads(3)
    meeting, arrivals = threading.Barrier(3, timeout=30), []
    torch_internals.on_torch_threads([lambda: arrivals.append(meeting.wait())] * 3)
    assert sorted(arrivals) == [0, 1, 2]

    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        torch_internals.on_torch_threads([int, interrupted])
