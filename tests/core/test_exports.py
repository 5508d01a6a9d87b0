"""ONNX exports give their model's answers from raw input, in the serving environment."""

import json
import shutil
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import torch

import lightning_lm
from lightning_lm import MLSTMClassifier, UserError, XLNetClassifier

onnx = pytest.importorskip("onnx")
TESTS = Path(__file__).parents[1]
STORED = TESTS / "formats"
TEXTS = ["a fine film", "", "Où est le café? " * 9, "dull 😀", "x"]
CLASSIFIERS = {
    "mlstm": "mlstm-sentiment-general",
    "xlnet": "xlnet-small-imdb",
    "hub_encoder": STORED / "1/text_classifier",
    "tfidf": STORED / "1-linear/tfidf",
    "few_shot": STORED / "1-linear/few_shot",
}


def served(slim, *arguments):
    """`predict`, with only the packages of the serving environment."""
    printed = slim("serving", "-m", "lightning_lm", "predict", *arguments)
    return [json.loads(line) for line in printed.splitlines()]


def shares(results):
    return [list(result.probabilities.values()) for result in results if not result.error]


def check_scores(cli, model, export, *arguments):
    wanted, got = (cli("evaluate", f"checkpoint={each}", *arguments).json for each in (model, export))
    for name, value in wanted.items():
        assert got[name] == pytest.approx(value, abs=1e-3), name


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_classifier(family, cli, slim, tmp_path):
    model, path = lightning_lm.load(CLASSIFIERS[family]), tmp_path / "model.onnx"
    model.export("onnx", path)
    export, wanted = lightning_lm.load(path), model.predict(TEXTS)
    assert export.card.scores == model.card.without_paths().scores and export.predict(TEXTS)[1].error
    np.testing.assert_allclose(shares(export.predict(TEXTS)), shares(wanted), atol=1e-4)
    rough = shares(export.predict(TEXTS, int8=True))
    np.testing.assert_allclose(rough, shares(wanted), atol=0.05)
    np.testing.assert_allclose(shares(export.predict(TEXTS[:1], int8=True)), rough[:1], atol=5e-3)
    (row,) = served(slim, f"checkpoint={path}", f"text={TEXTS[0]}")
    assert row["probabilities"] == pytest.approx(wanted[0].probabilities, abs=1e-4)
    rows = zip(filter(None, TEXTS), cycle(model.labels.names))
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"{a},{b}\n" for a, b in rows), "utf-8")
    check_scores(cli, CLASSIFIERS[family], path, f"data.test={tmp_path}/rows.csv")


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        (
            {"task": "multilabel", "labels": ["a", "b"], "calibration_temperature": 0.2},
            ["text,a,b", "1,0", "0,1", "1,1"],
        ),
        ({"task": "regression", "labels": ["label"]}, ["text,label", "0.5", "-1.5", "2.25"]),
    ],
)
def test_other_tasks_score_as_their_model(settings, rows, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    MLSTMClassifier(hidden_size=8, **settings).save_pretrained("model")
    lightning_lm.load("model").export("onnx", "model.onnx")
    texts = ["", "a fine film,", "dull,", "so so,"]
    Path("rows.csv").write_text("\n".join(text + row for text, row in zip(texts, rows, strict=True)))
    check_scores(cli, "model", "model.onnx", "data.test=rows.csv")


def test_a_whole_picture(cli, slim, tmp_path):
    reader, picture = lightning_lm.load("scene-text-base"), TESTS / "pictures/screenshot.png"
    reader.export("onnx", tmp_path / "reader.onnx")
    lightning_lm.load("text-detector-base").export("onnx", tmp_path / "finder.onnx")
    wanted, job = reader.predict(picture, detect=True), f"checkpoint={tmp_path}/reader.onnx"
    rows = served(slim, job, f"detector={tmp_path}/finder.onnx", f"input={picture}")
    assert [row["prediction"] for row in rows] == [line.prediction for line in wanted]
    boxes = [line.box for line in wanted]
    np.testing.assert_allclose([row["box"] for row in rows], boxes, atol=0.5)

    (marked := tmp_path / "marked").mkdir()
    shutil.copy(picture, marked / "a.png")
    marks = [(*line.box[0], *line.box[2], line.prediction) for line in wanted[1:]]
    (marked / "gt_a.txt").write_text(
        "".join('{:.0f},{:.0f},{:.0f},{:.0f},"{}"\n'.format(*mark) for mark in marks)
    )
    scores = cli("evaluate", job, f"detector={tmp_path}/finder.onnx", f"data.test={marked}").json
    assert scores["word_recall"] == 1 and scores["detection_precision"] == pytest.approx(1 - 1 / len(wanted))
    line = TESTS / "pictures/line.png"
    (tmp_path / "gt.txt").write_text(f"{line}\tPlease keep this letter for our records\n")
    check_scores(cli, "scene-text-base", tmp_path / "reader.onnx", f"data.test={tmp_path}/gt.txt")

    rough = lightning_lm.load(tmp_path / "finder.onnx").predict(picture, int8=True)
    np.testing.assert_allclose([line.box for line in rough], boxes, atol=4)
    (rough,) = lightning_lm.load(tmp_path / "reader.onnx").predict(line, int8=True)
    assert rough.prediction == reader.predict(line)[0].prediction


class Sharper(XLNetClassifier):
    def forward(self, batch):
        return super().forward(batch) * 30 + torch.tensor([1.0, 0.0])


class Flipped(MLSTMClassifier):
    def forward(self, batch):
        return -super().forward(batch)


def test_a_forward_of_ones_own_is_exported_or_refused(tmp_path):
    model = lightning_lm.load(STORED / "1/xlnet", model_class=Sharper)
    model.export("onnx", tmp_path / "own.onnx")
    got = shares(lightning_lm.load(tmp_path / "own.onnx").predict(TEXTS))
    np.testing.assert_allclose(got, shares(model.predict(TEXTS)), atol=1e-4)
    assert not np.allclose(got, shares(lightning_lm.load(STORED / "1/xlnet").predict(TEXTS)), atol=0.05)
    with pytest.raises(UserError, match="Flipped has its own forward"):
        lightning_lm.load("mlstm-sentiment", model_class=Flipped).export("onnx", tmp_path / "no.onnx")
    assert not (tmp_path / "no.onnx").exists()


def test_a_graph_that_differs_from_its_model_is_not_kept(tmp_path):
    model = lightning_lm.load("mlstm-sentiment")
    model.network.register_forward_hook(lambda _, inputs, logits: -logits)
    with pytest.raises(UserError, match="does not give the model's results"):
        model.export("onnx", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_what_an_export_cannot_do_is_said(cli, reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("export", "checkpoint=mlstm-sentiment", "format=onnx", "output=exact.onnx")
    cli("export", "checkpoint=mlstm-sentiment", "format=onnx", "output=small.onnx", "int8=true")
    assert Path("small.onnx").stat().st_size < 0.6 * Path("exact.onnx").stat().st_size
    job = "checkpoint=small.onnx"
    assert cli("predict", job, "text=Worth every minute.").json["prediction"] == "positive"
    assert "runs as it is" in cli("evaluate", job, f"data.test={reviews}", "model.unit=1", expect=2).err
    with pytest.raises(UserError, match="cannot be trained"):
        MLSTMClassifier.from_pretrained("small.onnx")
    assert "An export cannot generate" in cli("generate", job, expect=2).err
    assert "runs as it is" in cli("predict", job, "text=a", "hardware.precision=bf16", expect=2).err
    Path("cut.onnx").write_bytes(Path("small.onnx").read_bytes()[:5000])
    assert "cut.onnx is damaged" in cli("predict", "checkpoint=cut.onnx", "text=a", expect=2).err
    shutil.copy("small.onnx", "a copy.ONNX")
    assert lightning_lm.load("a copy.ONNX").card.family == "mlstm_classifier"
