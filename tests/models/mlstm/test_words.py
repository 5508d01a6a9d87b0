"""The bag of words, and the losses that teach a unit."""

import itertools
import operator
import random
import re

import numpy as np
import pytest
import torch

from lightning_lm import MLSTMClassifier, TextClassificationData
from lightning_lm.models.mlstm import sampling
from lightning_lm.models.mlstm.classifier_predictor import MLSTMClassifierPredictor
from lightning_lm.models.mlstm.network import ClassifierNetwork, pad_bytes
from lightning_lm.models.mlstm.settings import MLSTMClassifierSettings
from lightning_lm.models.mlstm.unit_losses import FULL_CELL, unit_losses
from lightning_lm.models.mlstm.words import DAMPING, MULTIPLIERS, PAIR_MULTIPLIER, PRIME, SPAN
from lightning_lm.store.card import Card

TEXTS = [b"\nNot GOOD, not good: incomprehensibilities \xf0\x9f\x98\x80 4/5", b"\n", b"\nA dull film"]


@pytest.fixture
def network():
    torch.manual_seed(0)
    made = ClassifierNetwork(
        MLSTMClassifierSettings(
            hidden_size=6,
            labels=[0, 1, 2],
            word_rows=101,
            decoder=True,
            state="h",
            pooling=["last", "mean", "max"],
        )
    )
    torch.nn.init.normal_(made.words.table)
    return made.eval()


def test_the_bag_sums_the_words_and_pairs_of_each_text_in_lower_case(network):
    rng = random.Random(0)
    texts = [bytes(rng.choices(b"abcXYZ09\xc3\xa9" * 3 + b" .'\n", k=size)) for size in (90, 0, 1, 200, 7)]
    expected = []
    for text in texts:
        words = [word[::-1][:SPAN] for word in re.findall(rb"[a-z0-9\x80-\xff]+", text.lower())]
        hashes = [sum(map(operator.mul, word, MULTIPLIERS)) % PRIME for word in words]
        pairs = [((a + 1) * PAIR_MULTIPLIER + b) % PRIME for a, b in itertools.pairwise([0, *hashes])]
        rows = [key % 101 for key in hashes + pairs]
        expected.append(network.words.table[rows].sum(0) / (len(rows) + DAMPING) ** 0.5)
    torch.testing.assert_close(network.words(*pad_bytes(texts).values()), torch.stack(expected))
    assert not network.words(*pad_bytes([b"?!"]).values()).any()


def test_the_bag_stays_only_with_its_labels(tmp_path, reviews):
    module = MLSTMClassifier(4, word_rows=11, labels=["neg", "pos"])
    torch.nn.init.ones_(module.network.words.table)
    module.save_pretrained(tmp_path)
    data = TextClassificationData(reviews)
    assert MLSTMClassifier.for_data(data, tmp_path).network.words.table.all()
    assert MLSTMClassifier.for_data(data, tmp_path, labels=["a", "b"]).network.words is None
    assert not MLSTMClassifier.for_data(
        data, tmp_path, labels=["a", "b"], word_rows=11
    ).network.words.table.any()


def test_onnx_finds_the_same_rows(network, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    card = Card("mlstm_classifier", {"labels": ["a", "b", "c"], "task": "multiclass"})
    MLSTMClassifierPredictor(network, card).export("onnx", tmp_path / "m.onnx")
    for batch in map(pad_bytes, (TEXTS, TEXTS[1:2])):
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
