"""The word table, and the losses that teach a unit."""

import random
import re

import numpy as np
import pytest
import torch

from lightning_lm.models.mlstm import network as networks
from lightning_lm.models.mlstm import sampling
from lightning_lm.models.mlstm.network import ClassifierNetwork, pad_bytes
from lightning_lm.models.mlstm.onnx_export import write_onnx
from lightning_lm.models.mlstm.unit_losses import FULL_CELL, unit_losses
from lightning_lm.models.mlstm.words import MULTIPLIERS, PRIME, SPAN, WordTable
from lightning_lm.tasks.classification.labels import Labels

TEXTS = [b"\nNot GOOD, not good: incomprehensibilities \xf0\x9f\x98\x80 4/5", b"\n", b"\nA dull film"]


@pytest.fixture
def network():
    torch.manual_seed(0)
    made = ClassifierNetwork(3, state="h", pooling=["last", "mean", "max"], hidden_size=6, word_rows=101)
    torch.nn.init.normal_(made.words.table)
    return made.eval()


def test_a_row_is_a_hash_of_the_word_so_far_in_lower_case():
    text = bytes(random.Random(0).choices(b"abcXYZ09\xc3\xa9" * 3 + b" .'\n", k=400))
    expected = []
    for end in range(1, len(text) + 1):
        word = re.search(rb"[a-z0-9\x80-\xff]*\Z", text[:end].lower())[0][-SPAN:]
        expected.append(sum(byte * m for byte, m in zip(word[::-1], MULTIPLIERS, strict=False)) % PRIME % 997)
    assert WordTable(997, 4).rows(pad_bytes([text])["bytes"])[0].tolist() == expected


def states_of_the_plain_layer(network, text):
    values = torch.tensor([list(text)])
    return network.rnn(network.embedding(values[0]) + network.words(network.words.rows(values)[0]))[0]


def test_words_carry_over_from_window_to_window(network, monkeypatch):
    monkeypatch.setattr(networks, "WINDOW_VALUES", 1)
    monkeypatch.setattr(sampling, "WINDOW", 5)
    states = [states_of_the_plain_layer(network, text) for text in TEXTS]
    expected = torch.stack([torch.cat([h[-1], h.mean(0), h.amax(0)]) for h in states])
    torch.testing.assert_close(network.features(pad_bytes(TEXTS)), expected)
    torch.testing.assert_close(sampling.unit_values(network, TEXTS[0], 2, "h"), states[0][:, 2])


def test_generation_reads_the_word_that_it_is_writing(network):
    with torch.no_grad():
        network.decoder.weight *= 30
        network.decoder.bias[ord("a") : ord("z")] = 1000
    text = b"\nsome" + sampling.continuation(network, b"\nsome", 20, 0, None, 0, None).encode()
    likeliest = network.decode(states_of_the_plain_layer(network, text)).argmax(1)
    assert bytes(likeliest[4:-1].tolist()) == text[5:] and len(set(text[5:])) > 2


def test_onnx_finds_the_same_rows(network, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    write_onnx(network, Labels("multiclass", ["a", "b", "c"]), {}, tmp_path / "m.onnx")
    batch = pad_bytes(TEXTS)
    inputs = {name: value.long().numpy() for name, value in batch.items()}
    (got,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    np.testing.assert_allclose(got, network(batch).softmax(1).detach(), atol=1e-5)


def test_without_hints_the_unit_losses_are_those_of_plain_reading(network):
    batch, polarity = pad_bytes(TEXTS), torch.tensor([-0.8, 0.0, 0.5])
    result = unit_losses(network, batch, polarity, unit=2, hints=0.0)
    torch.testing.assert_close(result.logits, network(batch))
    nats = network.read(batch["bytes"], batch["lengths"], score=True).nats
    torch.testing.assert_close(result.next_byte, nats.sum() / (batch["lengths"] - 1).sum())
    errors = []
    for text, side in zip(TEXTS, polarity, strict=True):
        h, c = (sampling.unit_values(network, text, 2, state) for state in "hc")
        errors.append((c / FULL_CELL - side) ** 2 + (h - (FULL_CELL * side).tanh()) ** 2)
    torch.testing.assert_close(result.unit_error, torch.cat(errors).mean() / 2)
