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
def check(network, lengths, state):
    batch = pad_bytes([random.Random(length).randbytes(length) for length in lengths]).values()
    exact = copy.deepcopy(network).double().read(*batch, state=state, pooling=POOLING).features
    ours = whole_texts.features(network.rnn, network.embedding.weight, *batch, state, POOLING, int)
    torch.testing.assert_close(ours, exact.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("units", "halved", "threads"), [(128, False, 1), (160, True, 3)])
def test_any_lengths_and_a_change_of_weights(units, halved, threads, monkeypatch):
    monkeypatch.setattr(whole_texts, "BYTES_PER_CALL", 100)
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    network, rng = ByteNetwork(MLSTMSettings(hidden_size=units)).eval(), random.Random(0)
    if halved:  # as the zoo stores them, which the kernel packs in half the space
        network.half().float()
    for count in (1, 2, 7, 30):
        check(network, [rng.randint(1, 70) for _ in range(count)], rng.choice("ch"))
    network.rnn.layers[0].w_hh.data[3, 5] += 0.5
    check(network, [40, 1, 9], "c")
