import base64
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import lightning_lm
from lightning_lm import FewShotClassifier, TextClassificationData, TfidfClassifier, UserError
from lightning_lm.models.linear.form import form_features
from lightning_lm.tasks.classification.transformer_runner import embed_with_layers

pytestmark = pytest.mark.usefixtures("blank_figures")
STORED = Path(__file__).parents[2] / "formats/1"
TOPICS = {"food": "soup bread rice", "sport": "goal match team", "money": "bank loan price"}
ROWS = [
    (f"{start} {word} {end}", topic)
    for topic, words in TOPICS.items()
    for word in words.split()
    for start in ("the", "a good")
    for end in ("today", "again")
]
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
NEW = ["my soup", "what a goal", "bank"]


def fitted(module, data=None, **loaders):
    trainer = Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1)
    trainer.fit(module, datamodule=data, **loaders)
    return module


@pytest.fixture(scope="module")
def few_shot(tmp_path_factory):
    """A run whose encoder is gone by the time that it is used."""
    folder = tmp_path_factory.mktemp("few_shot")
    shutil.copytree(STORED / "xlnet/model", folder / "encoder")
    settings = {"data.train": {"text": TEXTS, "label": LABELS}, "init_from": str(folder / "encoder")}
    run = lightning_lm.train("few_shot", {**settings, "output_dir": str(folder / "run")})
    shutil.rmtree(folder / "encoder")
    return run


def test_few_shot_needs_no_validation_rows_and_keeps_its_encoder(few_shot):
    metrics, model = few_shot.metrics, lightning_lm.load(few_shot)
    assert (metrics["val_rows"], metrics["val_folds"], metrics["baseline_accuracy"]) == (36, 5, 1)
    shares = metrics["feature_shares"]
    assert shares["tfidf"] + shares["form"] > 0.8  # the encoder is all but untrained
    assert [result.prediction for result in model.predict(NEW)] == list(TOPICS)
    assert set(os.listdir(few_shot.model)) == {
        "README.md",
        "card.yaml",
        "model.safetensors",
        "terms.json",
        "encoder.zip",
    }
    np.testing.assert_array_equal(model.embed(NEW), lightning_lm.load(STORED / "xlnet").embed(NEW))


@pytest.mark.parametrize("family", ["xlnet", "text_classifier"])
def test_layer_features_ignore_padding(family):
    pytest.importorskip("transformers")
    model, texts = lightning_lm.load(STORED / family), ["a very very good film plot", "bad"]
    together, alone = embed_with_layers(model, texts), embed_with_layers(model, texts[1:])
    torch.testing.assert_close(together["layers"][1:], alone["layers"], atol=1e-5, rtol=0)
    np.testing.assert_array_equal(together["embedding"], model.embed(texts))


@pytest.mark.parametrize("family", ["mlstm_lm", "word2vec", "few_shot"])
def test_any_model_of_texts_is_an_encoder(family, few_shot, tmp_path):
    start = few_shot if family == "few_shot" else STORED / family
    data = TextClassificationData.from_texts(TEXTS, ["good" in text for text in TEXTS])
    module = fitted(FewShotClassifier.for_data(data, start, c_values=[10]), data)
    module.save_pretrained(tmp_path / "model")
    model = lightning_lm.load(tmp_path / "model")
    assert model.predict(["a good day", "the day"]) == module.predictor().predict(["a good day", "the day"])
    assert model.predict("a good day")[0].prediction.lower() == "true"
    np.testing.assert_allclose(model.embed(TEXTS), lightning_lm.load(start).embed(TEXTS), atol=1e-6)


def test_a_model_is_fitted_again_on_more_rows_of_its_classes(few_shot):
    data = TextClassificationData.from_texts([*TEXTS, "zebra"], [*LABELS, LABELS[0]])
    module = fitted(FewShotClassifier.for_data(data, few_shot, c_values=[100]), data)
    assert [result.prediction for result in module.predictor().predict([*NEW, "zebra"])] == [
        *TOPICS,
        LABELS[0],
    ]


def test_form_tells_apart_texts_of_the_same_words():
    plain, reworded, shouted, question = form_features(
        ["it is a cat now", "it is a dog now", "it is a CAT now", "is it a cat now"]
    )
    assert (plain != reworded).sum() == 2  # one of the endings
    assert (plain != shouted).sum() == 1 and (plain != question).sum() == 6


def test_a_rare_term_is_learnt_and_not_stored(tmp_path):
    rows = {"text": [*TEXTS, "password hunter2xyz"], "label": [*LABELS, "secret"]}
    run = lightning_lm.train("tfidf", {"data.train": rows, "output_dir": str(tmp_path)})
    assert lightning_lm.load(run).predict("hunter2xyz")[0].prediction == "secret"
    stored = [*tmp_path.glob("model/*"), *tmp_path.glob("checkpoints/*.ckpt")]
    assert len(stored) == 5 and not any(b"hunt" in path.read_bytes() for path in stored)


def test_a_model_that_stored_its_words_is_exported_and_saved_without_them(tmp_path):
    onnx = pytest.importorskip("onnx")
    old = STORED.with_name("1-linear") / "tfidf/model"
    terms, model = (old / "terms.json").read_bytes(), lightning_lm.load(old)
    assert b"good" in terms
    model.export("onnx", tmp_path / "new.onnx")
    TfidfClassifier.from_pretrained(old).save_pretrained(tmp_path / "saved")
    assert b"good" not in lightning_lm.load(tmp_path / "new.onnx").card.arguments["terms"]
    assert b"good" not in (tmp_path / "saved/terms.json").read_bytes()

    graph = onnx.load(tmp_path / "new.onnx")  # as 0.1.0 exported it
    (entry,) = [entry for entry in graph.metadata_props if entry.key.endswith("terms")]
    entry.value = base64.b64encode(terms)
    onnx.save(graph, tmp_path / "old.onnx")
    texts = ["a good film", "bad plot"]
    exported = lightning_lm.load(tmp_path / "old.onnx")
    np.testing.assert_allclose(exported.probabilities(texts), model.probabilities(texts), atol=1e-6)


def test_a_recognizer_is_no_encoder():
    with pytest.raises(UserError, match="features of texts"):
        FewShotClassifier.from_pretrained(STORED / "scene_text")


def test_tfidf_is_the_baseline_of_other_runs(cli, reviews, tmp_path):
    settings = [f"data.train={reviews}", "data.split=[1,3]"]
    own = cli("train", "recipe=tfidf", *settings, f"output_dir={tmp_path / 'a'}").json
    tiny = ["model.hidden_size=2", "trainer.max_steps=1", f"output_dir={tmp_path / 'b'}"]
    other = cli("train", "recipe=mlstm_finetune", *settings, *tiny)
    assert other.json["baseline_accuracy"] == other.json["val_baseline_accuracy"] == own["val_accuracy"] > 0.7
    assert "loses to the baseline" in other.err and "recipe=few_shot" in other.err
    assert cli("train", f"resume={tmp_path / 'a'}").json["val_accuracy"] == own["val_accuracy"]


@pytest.mark.parametrize("others", [["a"], ["a", "b"]])
def test_a_rare_class_is_found_by_default_and_by_the_baseline(others, cli, tmp_path):
    """A third of the rows that say "leak" are urgent, so that class is never the likeliest."""
    texts = [
        f"{'leak' if n < 48 else 'note'} {others[n % len(others)]} {chr(0x4E00 + n)}" for n in range(416)
    ]
    labels = ["urgent" if n < 16 else others[n % len(others)] for n in range(416)]
    (rows := tmp_path / "rows.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, texts, labels)))
    settings = [f"data.train={rows}", "data.split=[3,1]"]
    own = cli("train", "recipe=tfidf", *settings, f"output_dir={tmp_path / 'a'}").json
    assert own["val_f1_by_class"]["urgent"] > 0.3
    for thresholds, expected in (({}, "urgent"), ({"thresholds": None}, "a")):
        results = lightning_lm.load(tmp_path / "a", **thresholds).predict(["leak a", "note a"])
        assert [result.prediction for result in results] == [expected, "a"]

    tiny = ["model.hidden_size=2", "trainer.max_steps=1", f"output_dir={tmp_path / 'b'}"]
    other = cli("train", "recipe=mlstm_finetune", *settings, *tiny).json
    assert other["baseline_f1_macro"] == own["val_f1_macro"]
    assert lightning_lm.load(tmp_path / "b").card.arguments["thresholds"]


def test_thresholds_that_are_given_stay():
    data = TextClassificationData.from_texts(TEXTS, ["soup" in text for text in TEXTS])
    for module in (TfidfClassifier.for_data(data, thresholds=[0.9]), TfidfClassifier(thresholds=[0.9])):
        assert fitted(module, data).card().arguments["thresholds"] == [0.9]


@pytest.mark.parametrize(
    ("task", "labels", "label_of", "expected"),
    [
        ("multilabel", ["good", "soup"], lambda text: ["good" in text, "soup" in text], ["good", "soup"]),
        ("regression", ["y"], lambda text: 100 + 10 * ("good" in text), pytest.approx(110, abs=3)),
    ],
)
def test_other_tasks_from_a_plain_loader(task, labels, label_of, expected):
    module = TfidfClassifier(labels=labels, task=task)
    loader = DataLoader([(text, label_of(text)) for text in TEXTS], 8, collate_fn=module.collator())
    assert (
        fitted(module, train_dataloaders=loader).predictor().predict("a good soup")[0].prediction == expected
    )


@pytest.mark.parametrize("rows", [ROWS[::12], ROWS[::6], [*ROWS[:24], ROWS[-1]]])
def test_classes_of_one_or_two_rows_are_learnt(rows):
    data = TextClassificationData.from_texts(*zip(*rows, strict=True))
    text, label = rows[-1]
    assert fitted(TfidfClassifier.for_data(data), data).predictor().predict(text)[0].prediction == label
