"""The compiled loop over whole texts, against the plain path in float64."""

import copy
import random

import pytest
import torch

from lightning_lm.models.mlstm import whole_texts
from lightning_lm.models.mlstm.network import ByteNetwork, pad_bytes
from lightning_lm.models.mlstm.settings import MLSTMSettings

POOLING = ["last", "mean", "max", "min"]


@torch.no_grad()
def check(network, lengths, state, threads=1):
    batch = pad_bytes([random.Random(length).randbytes(length) for length in lengths]).values()
    torch.set_num_threads(1)  # More threads than cores make the plain path crawl.
    exact = copy.deepcopy(network).double().read(*batch, state=state, pooling=POOLING).features
    torch.set_num_threads(threads)
    ours = whole_texts.features(network.rnn, network.embedding.weight, *batch, state, POOLING, int)
    torch.testing.assert_close(ours, exact.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("units", "halved", "threads"), [(128, False, 1), (160, True, 3), (96, True, 7)])
@pytest.mark.parametrize("lanes", [8, 16])  # LLVM splits a vector that is too wide for this CPU.
def test_any_lengths_and_a_change_of_weights(units, halved, threads, lanes, monkeypatch):
    monkeypatch.setattr(whole_texts, "LANES", lanes)
    monkeypatch.setattr(whole_texts, "BYTES_PER_CALL", 100)
    monkeypatch.setattr(whole_texts, "UNITS_PER_THREAD", 32)
    torch.manual_seed(0)
    network, rng = ByteNetwork(MLSTMSettings(hidden_size=units)).eval(), random.Random(0)
    if halved:  # as the zoo stores them, which the kernel packs in half the space
        network.half().float()
    for count in (1, 2, 7, 30):
        check(network, [rng.randint(1, 70) for _ in range(count)], rng.choice("ch"), threads)
    network.rnn.layers[0].w_hh.data[3, 5] += 0.5
    check(network, [40, 1, 9], "c")
    for weight in (network.rnn.layers[0].w_mhh, network.embedding.weight):
        weight.data.neg_()  # Signs alone would cancel in a checksum of 32 bits.
        check(network, [40, 1, 9], "h")


@torch.no_grad()
def test_a_nan_gets_through():
    network = ByteNetwork(MLSTMSettings(hidden_size=128)).eval()
    network.embedding.weight[network.offset + ord("b")] = torch.nan
    features = network.read(*pad_bytes([b"aaa", b"aba"]).values()).features
    assert features[0].isfinite().all() and features[1].isnan().all()
