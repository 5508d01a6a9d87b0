"""The convolutions over words, and long texts that the mLSTM leaves to the bag."""

import random
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import lightning_lm
from lightning_lm import MLSTMClassifier, MLSTMTransfer, TextClassificationData
from lightning_lm.errors import UserError
from lightning_lm.models.mlstm import word_network
from lightning_lm.models.mlstm.network import pad_bytes
from lightning_lm.models.mlstm.word_network import DILATIONS, WEIGHT_FLOOR, WordNetwork, word_keys

WORDS = ["good", "Not", "BAD", "film", "don't", "4/5", "😀", "café", "!?", "doog", "x" * 30, "\n", "’"]


def drawn(count, seed=0, words=WORDS):
    rng = random.Random(seed)
    return "".join(word + rng.choice([" ", " ", ""]) for word in rng.choices(words, k=count))


TEXTS = [drawn(300), "", "good", " \n", drawn(5, 1), drawn(40, 2), "zebra, BAD"]


def batch_of(texts):
    return pad_bytes([text.encode() for text in texts])


def split(text):
    return re.findall(r"[a-z0-9]+|\S", text.lower())


@pytest.fixture
def module():
    torch.manual_seed(0)
    made = MLSTMClassifier(8, labels=["a", "b", "c"], word_rows=31, word_vectors=13, long_bytes=60)
    made.network.word_network.choose_words([batch_of(TEXTS[:1])])
    torch.nn.init.normal_(made.network.words.table)
    return made.eval()


def test_two_words_have_one_key_only_if_they_are_the_same_in_lower_case():
    keys = word_keys(*batch_of(TEXTS).values())
    pairs = {
        pair
        for text, row in zip(TEXTS, keys, strict=True)
        for pair in zip(split(text), row[row > 0].tolist(), strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len({key for _, key in pairs}) > len(WORDS)


@pytest.mark.parametrize("room", [2, 9])
def test_the_commonest_words_get_rows_and_the_others_row_0(room):
    words = WordNetwork(room, 2)
    words.choose_words([batch_of(["a b B", "c"]), batch_of(["c C"])])
    a, b, c, d = words.rows(word_keys(*batch_of(["a b c d"]).values()))[0, 1:].tolist()
    assert d == 0 and (a == 0) == (room == 2) and len({0, b, c}) == 3


def test_packed_windows_give_what_convolutions_give_for_each_text_alone(module, monkeypatch):
    words, expected = module.network.word_network.double(), []
    for text in ("good", TEXTS[0], TEXTS[5]):
        x = words.widen(words.vectors(words.rows(word_keys(*batch_of([text]).values()))[0, 1:]))
        for norm, layer, step in zip(words.norms, words.layers, DILATIONS, strict=False):
            kernel = layer.weight.view(len(layer.weight), 3, -1).transpose(1, 2)
            x = x + F.glu(F.conv1d(norm(x).T, kernel, layer.bias, padding=step, dilation=step).T)
        x = words.norms[-1](x).relu()
        weights = words.weigh(x).sigmoid()
        features = torch.cat([(weights * x).sum(0) / (weights.sum() + WEIGHT_FLOOR), x.amax(0)])
        expected.append(words.output(words.hidden(features).relu()))
    monkeypatch.setattr(word_network, "WINDOW_WORDS", 50)
    got = words(*batch_of(["good", TEXTS[0], TEXTS[5]]).values())
    torch.testing.assert_close(got, torch.stack(expected), atol=1e-12, rtol=0)


def test_the_bag_replaces_the_mlstm_beyond_long_bytes_but_embed_reads_on(module):
    network, batch = module.network, batch_of(["a" * 60, "a" * 61, "a" * 60 + "b"])
    features, bag = network.features(batch), network.words(*batch.values())
    expected = torch.cat([network.classify(features[:1]), bag[1:]]) + network.word_network(*batch.values())
    torch.testing.assert_close(network(batch), expected)
    torch.testing.assert_close(network.logits(features, batch), expected)
    assert not torch.allclose(features[1], features[2])
    network(batch_of(["a" * 61])).sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())


def test_a_folder_and_its_export_answer_alike(module, tmp_path):
    pytest.importorskip("onnxruntime")
    module.save_pretrained(tmp_path / "model", dtype=torch.float16)
    model = lightning_lm.load(tmp_path / "model")
    model.export("onnx", tmp_path / "model.onnx")
    export = lightning_lm.load(tmp_path / "model.onnx")
    for texts in (TEXTS, TEXTS[:1], TEXTS[1:2]):
        expected = module(module.encode(texts)).softmax(1).detach()
        np.testing.assert_allclose(model.probabilities(texts), expected, atol=2e-3)
        np.testing.assert_allclose(export.probabilities(texts), model.probabilities(texts), atol=1e-5)


def test_words_come_from_the_data_and_their_vectors_outlast_the_labels(tmp_path, reviews):
    data = TextClassificationData(reviews)
    module = MLSTMClassifier.for_data(data, hidden_size=4, word_vectors=500, word_rows=5, long_bytes=9)
    words = module.network.word_network
    assert words.rows(word_keys(*batch_of(["awful zebra"]).values()))[0, 1:].bool().tolist() == [True, False]
    module.save_pretrained(tmp_path)
    other = MLSTMClassifier.for_data(data, tmp_path, labels=["a", "b"]).network
    assert other.word_network.keys.equal(words.keys) and other.long_bytes is None
    assert other.word_network.vectors.weight.equal(words.vectors.weight)
    assert not other.word_network.output.weight.equal(words.output.weight)
    assert MLSTMTransfer.for_data(data, tmp_path).network.word_network is None


def test_settings_that_would_leave_a_text_unread_are_refused():
    with pytest.raises(UserError, match="long_bytes needs"):
        MLSTMClassifier(4, long_bytes=9)
    module = MLSTMClassifier(4, word_vectors=5)
    with pytest.raises(UserError, match="has no words yet"):
        loader = DataLoader([("a", 0)], collate_fn=module.collator())
        Trainer(max_steps=1, logger=False, enable_checkpointing=False).fit(module, loader)
