import json
import os
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import lightning_lm
from lightning_lm import MLSTMClassifier
from lightning_lm.models.mlstm.network import ByteNetwork
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.probe import fit_probe

TEXTS = ["The film is good", "!", "I found it very very awful", "é" * 70]


def test_transfer_reports_both_fits_and_draws_them(classifier, language_model):
    metrics, model = classifier.metrics, lightning_lm.load(classifier)
    assert metrics["val_accuracy"] == 1 and 0.5 <= metrics["val_top_units_accuracy"] <= 1
    assert {"weights.png", "top_unit.png", "confusion_matrix.png"} <= set(os.listdir(classifier))
    assert [p.prediction for p in model.predict(TEXTS[::2])] == ["pos", "neg"]
    np.testing.assert_array_equal(model.embed(TEXTS), lightning_lm.load(language_model).embed(TEXTS))
    weights = model.network.head[0].weight[1]
    assert model.sentiment_unit() == (weights.abs().argmax(), weights[weights.abs().argmax()].sign())


def test_transfer_takes_features_from_the_cache(
    cli, classifier, language_model, reviews, tmp_path, monkeypatch
):
    monkeypatch.setattr(ByteNetwork, "read", None)
    settings = [
        f"init_from={language_model.folder}",
        f"data.train={reviews}",
        "model.top_units=3",
        "model.c_values=30",
    ]
    assert (
        len(cli("train", "recipe=mlstm_transfer", *settings, f"output_dir={tmp_path}").json["val_top_units"])
        == 3
    )
    assert cli("train", f"resume={tmp_path}").json["val_accuracy"] == 1


def test_the_probe_keeps_the_first_best_c():
    torch.manual_seed(0)
    x = torch.randn(200, 5)
    y = (x[:, 3] < 0).long()
    x[:, 3] += x[:, 3].sign()
    probe = fit_probe(Labels("binary", ["a", "b"]), (x, y), (x, y), [1e-4, 0.1, 1.0], None)
    peer = LogisticRegression(C=0.1, l1_ratio=1.0, solver="liblinear").fit(x, y)
    assert (probe.c, probe.ranking()[0]) == (0.1, 3)
    np.testing.assert_allclose(probe.signed(), peer.coef_[0], atol=0.02)


LABELS = {
    "multiclass": (lambda text: {"label": text.split()[0]}, "accuracy"),
    "multilabel": (lambda text: {"long": int("very" in text), "film": int("film" in text)}, "f1_macro"),
    "regression": (lambda text: {"score": text.count("very") + 0.5}, "pearson"),
}


@pytest.mark.parametrize("recipe", ["mlstm_finetune", "mlstm_transfer"])
@pytest.mark.parametrize("task", LABELS)
def test_each_task_is_found_and_learnt(cli, language_model, reviews, tmp_path, task, recipe):
    label, metric = LABELS[task]
    texts = [line.rpartition(",")[0].strip('"') for line in reviews.read_text("utf-8").splitlines()[1:]]
    (tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"text": text, **label(text)}) for text in texts)
    )
    own = ["optimizer.lr=0.02", "data.batch_size=28", "model.head_sizes=[16]", "trainer.max_steps=90"]
    settings = own if recipe == "mlstm_finetune" else ["model.pooling=[mean,max]", "model.c_values=[30]"]
    settings = [*settings, f"init_from={language_model.folder}", f"data.train={tmp_path / 'rows.jsonl'}"]
    cli("train", f"recipe={recipe}", *settings, f"output_dir={tmp_path / 'run'}")
    assert lightning_lm.load(tmp_path / "run").labels.task == task
    assert (
        cli("evaluate", f"checkpoint={tmp_path / 'run'}", f"data.test={tmp_path / 'rows.jsonl'}").json[metric]
        > 0.9
    )


def test_results_depend_on_neither_batch_nor_order(classifier):
    model = lightning_lm.load(classifier)
    together = [p.probabilities["pos"] for p in model.predict(TEXTS[::-1])][::-1]
    assert together == pytest.approx(
        [model.predict(text)[0].probabilities["pos"] for text in TEXTS], abs=1e-5
    )
    assert model.predict([]) == [] and model.embed([]).shape == (0, 24)


def test_a_head_is_kept_only_for_the_same_labels_and_features(classifier):
    head = MLSTMClassifier.from_pretrained(classifier).network.head[0].weight
    assert torch.equal(head, lightning_lm.load(classifier).network.head[0].weight)
    for change in ({"labels": ["cat", "dog"]}, {"state": "h"}):
        assert not torch.equal(
            MLSTMClassifier.from_pretrained(classifier, **change).network.head[0].weight, head
        )


class Spans(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.spans, self.tags = [], set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.value = float(dict(attributes)["title"]) if tag == "span" else None

    def handle_data(self, data):
        if getattr(self, "value", None) is not None:
            self.spans.append((data, self.value))
            self.value = None


def test_heatmap(cli, classifier, tmp_path):
    text, model = "<script>é中 $a$ & 😀", lightning_lm.load(classifier)
    cli(
        "explain",
        f"checkpoint={classifier.folder}",
        f"text={text}",
        "unit=0",
        f"output={tmp_path / 'a.html'}",
    )
    page = (tmp_path / "a.html").read_text("utf-8")
    parsed = Spans(page)
    assert [character for character, _ in parsed.spans] == list(text)
    assert "script" not in parsed.tags and not re.search("https?:", page)
    after_each = model.embed([text[: n + 1] for n in range(len(text))])[:, 0]
    np.testing.assert_allclose([value for _, value in parsed.spans], after_each, atol=1e-3)
    model.explain(tmp_path / "a.png", text=text * 9)
    assert len(Image.open(tmp_path / "a.png").getcolors(1 << 20)) > 20


@pytest.mark.parametrize("text", ["The film is מצוין", "الخدمة ممتازة"])
def test_right_to_left_text_is_not_drawn_backwards(classifier, tmp_path, text):
    model = lightning_lm.load(classifier)
    with pytest.raises(lightning_lm.UserError, match="right-to-left"):
        model.explain(tmp_path / "a.png", text=text)
    model.explain(tmp_path / "a.html", text=text)
    assert os.listdir(tmp_path) == ["a.html"] and 'dir="auto"' in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        {"state": "c", "calibration_temperature": 0.1},
        {"labels": list("abc"), "pooling": ["mean", "min", "last", "max"], "vocab_size": 257, "heads": 2},
        {"labels": list("ab"), "task": "multilabel", "num_layers": 2, "all_layers": True, "head_sizes": [4]},
        {"labels": list("abc"), "heads": 2, "calibration_temperature": 0.1},
        {"labels": list("ab"), "task": "multilabel", "heads": 2, "calibration_temperature": 0.1},
        {"task": "regression", "cleaning": "tweet", "pooling": "max"},
    ],
)
def test_onnx_matches_at_any_batch_size_and_length(cli, tmp_path, arguments):
    runtime = pytest.importorskip("onnxruntime")
    MLSTMClassifier(7, **arguments).save_pretrained(tmp_path / "model")
    cli("export", f"checkpoint={tmp_path / 'model'}", "format=onnx", f"output={tmp_path / 'm.onnx'}")
    model, session = lightning_lm.load(tmp_path / "model"), runtime.InferenceSession(tmp_path / "m.onnx")
    for texts in (TEXTS, TEXTS[:1]):
        (got,) = session.run(None, {name: value.numpy() for name, value in model.encode(texts).items()})
        wanted = [
            list(p.probabilities.values()) if p.probabilities else [p.prediction]
            for p in model.predict(texts)
        ]
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_transfer_that_is_cut_short_gives_no_model(cli, language_model, reviews, tmp_path):
    settings = [f"init_from={language_model.folder}", f"data.train={reviews}", "data.batch_size=40"]
    cli(
        "train",
        "recipe=mlstm_transfer",
        *settings,
        "trainer.max_time={seconds:1e-6}",
        f"output_dir={tmp_path}",
        expect=2,
    )
    assert "no usable model" in cli("predict", f"checkpoint={tmp_path}", "text=a", expect=2).err
    assert cli("train", f"resume={tmp_path}", "trainer.max_time=null").json["val_accuracy"] > 0.5
