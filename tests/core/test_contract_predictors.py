"""A subclass's `forward`, and a classifier's `encode`, govern what its predictor does, or that refuses."""

import inspect
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import lightning_lm
from lightning_lm import UserError
from lightning_lm.core.prediction import Embeds, Explains, Generates, Predicts
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import open_model
from lightning_lm.tasks.classification.predictor import ClassifierPredictor

STORED = Path(__file__).parents[1] / "formats"
PREDICTORS = {name: row.part("predictor") for name, row in FAMILIES.items() if isinstance(row.predictor, str)}
CLASSIFIERS = [name for name, kind in PREDICTORS.items() if issubclass(kind, ClassifierPredictor)]
#: Their graphs are traced, which is slow. test_exports.py has the trace of a transformer's own forward.
TRACED = ("xlnet", "text_classifier")
TEXTS = ["a very good film", "a bad plot"]


def over(names):
    return pytest.mark.parametrize("name", names)


def stored(name):
    if name == "text_classifier":
        pytest.importorskip("transformers")
    return min(STORED.glob(f"1*/{name}"))


def load(name, **methods):
    kind = type("Mine", (FAMILIES[name].part("module"),), methods) if methods else None
    return lightning_lm.load(stored(name), model_class=kind)


def shares(model, texts=TEXTS, **options):
    return np.array([list(result.probabilities.values()) for result in model.predict(texts, **options)])


def refused(own, action, *arguments, **options):
    with pytest.raises(UserError, match=f"Mine has its own {own}"):
        action(*arguments, **options)


@over(PREDICTORS)
def test_a_predictor_is_shallow_and_offers_only_what_it_can_do(name):
    chain = inspect.getmro(PREDICTORS[name])[:-1]
    assert len(chain) <= 3 and all(len(kind.__bases__) == 1 for kind in chain)
    model = load(name)
    for verb, protocol in {
        "predict": Predicts,
        "embed": Embeds,
        "generate": Generates,
        "explain": Explains,
    }.items():
        assert isinstance(model, protocol) == hasattr(type(model), verb)
        if not isinstance(model, protocol):
            with pytest.raises(UserError, match=r"It can: \w+|only a classifier can"):
                getattr(model, verb)("text")


@over(CLASSIFIERS)
def test_a_classifiers_forward(name, tmp_path):
    def forward(self, inputs):
        return self.network(inputs) * 0 + torch.tensor([0.0, 2.0])

    model = load(name, forward=forward)
    second = torch.sigmoid(torch.tensor(2 / model.settings.calibration_temperature)).item()
    np.testing.assert_allclose(shares(model), [[1 - second, second]] * 2, atol=1e-6)

    model.explain(tmp_path / "mine.html", text=TEXTS[0])
    load(name).explain(tmp_path / "base.html", text=TEXTS[0])
    mine, base = (
        re.findall(r"<span style=\"([^\"]*)", (tmp_path / f"{n}.html").read_text()) for n in ("mine", "base")
    )
    assert len(set(mine)) == 1 < len(set(base)), "No word moves a constant score."

    if name in TRACED:
        refused("forward", model.export, "huggingface", tmp_path / "export")
    else:
        refused("forward", model.export, "onnx", tmp_path / "export")
        refused("forward", model.predict, TEXTS, int8=True)
    assert not (tmp_path / "export").exists()


@over(CLASSIFIERS)
def test_a_classifiers_encode(name, tmp_path):
    def encode(self, texts):
        return (
            FAMILIES[name].part("module").encode(self, [text.replace("dire", "very good") for text in texts])
        )

    model, base = load(name, encode=encode), load(name)
    wanted = shares(base, ["a very good film"])
    assert not np.array_equal(shares(base, ["a dire film"]), wanted)
    np.testing.assert_array_equal(shares(model, ["a dire film"]), wanted)
    if isinstance(base, Embeds):
        np.testing.assert_array_equal(model.embed("a dire film"), base.embed("a very good film"))
    refused("encode", model.predict, TEXTS, int8=True)
    for format in ("onnx", "huggingface")[: 1 + (name in TRACED)]:
        refused("encode", model.export, format, tmp_path / "export")


def test_an_mlstm_classifier_reads_no_bytes_behind_its_forward(tmp_path):
    class Mine(lightning_lm.MLSTMClassifier):
        def forward(self, inputs):
            return -super().forward(inputs)

    model = Mine(4, 4, decoder=True).predictor()
    refused("forward", model.generate, "a")
    refused("forward", model.explain, tmp_path / "unit.html", unit=0)


def test_a_language_models_forward():
    def same(self, values, state=None, reset=None):
        return self.network(values, state, reset)

    def without_e(self, values, state=None, reset=None):
        logits, state = self.network(values, state, reset)
        return logits.index_fill(2, self.network.ids(torch.tensor([ord("e")])), -torch.inf), state

    def lowercase(self, values, state=None, reset=None):
        return self.network(torch.where((values >= 65) & (values <= 90), values + 32, values), state, reset)

    def reviews(forward):
        kind = type("Mine", (lightning_lm.MLSTMLanguageModel,), {"forward": forward})
        return lightning_lm.load("mlstm-reviews", model_class=kind)

    base, options = lightning_lm.load("mlstm-reviews"), {"length": 30, "seed": 0, "temperature": 0.5}
    for held in ({}, {"unit": 1, "value": 0.5}):
        wanted = base.generate("A ", **options, **held)
        assert reviews(same).generate("A ", **options, **held) == wanted
        assert "e" in wanted and "e" not in reviews(without_e).generate("A ", **options, **held)
    for state in "hc":
        _, values = reviews(lowercase).trace("SO BAD", unit=1, state=state)
        assert values == pytest.approx(base.trace("so bad", unit=1, state=state)[1], abs=1e-4)


def test_a_forward_that_bans_every_byte_is_refused():
    def forward(self, values, state=None, reset=None):
        logits, state = self.network(values, state, reset)
        return logits - torch.inf, state

    with pytest.raises(UserError, match="leaves no byte"):
        load("mlstm_lm", forward=forward).generate(temperature=0)


def test_a_recognizers_forward(tmp_path):
    def forward(self, images, labels=None):
        """Always the first character, and else the second."""
        return self.network(images, labels) * 0 + torch.tensor([0.0, 9, 5, 0, 0, 0])

    model, image = load("scene_text", forward=forward), STORED / "1/crops/good.png"
    assert [model.predict(image, allow=allow)[0].prediction for allow in (None, "bd")] == ["a", "b"]
    model.explain(tmp_path / "sheet.html", input=image)
    assert ">a</b>" in (tmp_path / "sheet.html").read_text()
    refused("forward", model.predict, image, int8=True)
    pytest.importorskip("onnx")
    model.export("onnx", tmp_path / "model.onnx")
    assert lightning_lm.load(tmp_path / "model.onnx").predict(image)[0].prediction == "a"


def test_a_detectors_forward(tmp_path):
    def forward(self, images):
        """The core of a line is wherever the image is dark."""
        darkness = -torch.nn.functional.avg_pool2d(images[:, :2], 2)
        return 20 * darkness

    model, image = load("text_detector", forward=forward), np.full((64, 160), 255, np.uint8)
    image[28:36, 40:120] = 0
    (line,) = model.predict(image)
    np.testing.assert_allclose(np.mean(line.box, 0), [80, 32], atol=1)
    pytest.importorskip("onnx")
    model.export("onnx", tmp_path / "model.onnx")
    for exported in (
        lightning_lm.load(tmp_path / "model.onnx").predict(image),
        model.predict(image, int8=True),
    ):
        np.testing.assert_allclose([each.box for each in exported], [line.box], atol=1)


def test_every_family_with_a_forward_is_covered():
    modules = {name: FAMILIES[name].part("module") for name in PREDICTORS}
    with_forward = {
        name for name, kind in modules.items() if kind.forward.__module__.startswith("lightning_lm.")
    }
    assert with_forward == {*CLASSIFIERS, "mlstm_lm", "scene_text", "text_detector"}


@over(["mlstm_classifier", *TRACED])
def test_a_pretrained_model_may_lack_only_its_head(name):
    whole = open_model(stored(name))
    of_the_task = ("labels", "task", "thresholds", "class_weights")
    card = replace(
        whole.card, arguments={k: v for k, v in whole.card.arguments.items() if k not in of_the_task}
    )
    weights = {
        k: v for k, v in whole.weights.items() if not re.match(r"network\.(head|output|model\.classifier)", k)
    }
    assert len(weights) < len(whole.weights)
    model = PREDICTORS[name].from_stored(StoredModel(card, weights))
    np.testing.assert_array_equal(model.embed(TEXTS), load(name).embed(TEXTS))

    lost = next(key for key in weights if "embedding" in key)
    del weights[lost]
    with pytest.raises(UserError, match=re.escape(lost.removeprefix("network."))):
        PREDICTORS[name].from_stored(StoredModel(card, weights))
