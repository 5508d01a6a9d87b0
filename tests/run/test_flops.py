"""Operation counts against the equations, and the peak that they are set against."""

import pytest
import torch
import torch.nn.functional as F

from lightning_lm.models.mlstm.network import ByteNetwork
from lightning_lm.models.mlstm.settings import MLSTMSettings
from lightning_lm.run.timing import flops
from lightning_lm.torch_internals import has_onednn_linear


def count(forward):
    with flops.counting() as counter:
        forward().sum().backward()
    return counter.get_total_flops()


def test_the_mlstms_own_kernels_are_counted():
    network = ByteNetwork(MLSTMSettings(hidden_size=128))
    network(torch.zeros(16, 32, dtype=torch.long))  # its first call tries the kernels out
    short, long = (count(lambda n=n: network(torch.zeros(n, 32, dtype=torch.long))[0]) for n in (16, 32))
    assert long - short == 16 * 32 * 6 * (5 * 128 + 256) * 128  # the input's tables cost the same in both


def test_torchs_fused_cpu_kernels_are_counted():
    lstm, x = torch.nn.LSTM(8, 16, bidirectional=True), torch.ones(5, 3, 8, requires_grad=True)
    assert count(lambda: lstm(x)[0]) == 2 * 5 * 3 * 6 * 4 * 16 * (8 + 16)
    q = torch.ones(2, 4, 10, 8, requires_grad=True)
    assert count(lambda: F.scaled_dot_product_attention(q, q, q)) == 7 * 2 * (2 * 4 * 10 * 10 * 8)


@pytest.mark.skipif(not has_onednn_linear(), reason="needs oneDNN")
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_the_peak_is_that_of_the_faster_library_and_never_of_an_emulation(monkeypatch, precision):
    def seconds(work, device):
        assert work.args[0].dtype == torch.float32
        return 2 * len(work.args[0]) ** 3 / (1e9 if work.func is torch.mm else 2e9)

    monkeypatch.setattr(flops, "_seconds", seconds)
    monkeypatch.setattr(flops, "cpu_computes_in", lambda precision: precision == "fp32")
    assert flops.peak_flops(torch.device("cpu"), precision) == pytest.approx(2e9)


@pytest.mark.parametrize(
    ("gpu", "precision", "operators", "peak"),
    [
        ("NVIDIA A100-SXM4-40GB", "bf16-mixed", [], 312e12),
        ("NVIDIA A100-SXM4-40GB", "32-true", [], 19.5e12),
        ("NVIDIA A100-SXM4-40GB", "32-true", [torch.ops.aten.convolution], 156e12),
        ("Unheard of", "16-mixed", [], 1e12),
    ],
)
def test_a_gpus_peak_is_its_makers_or_else_measured(monkeypatch, gpu, precision, operators, peak):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: (8, 0))
    monkeypatch.setattr(flops, "_measured_peak", lambda *_: 1e12)
    assert flops.peak_flops(torch.device("cuda"), precision, operators) == peak
