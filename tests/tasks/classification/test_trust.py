"""Splits, calibration and the scores that could mislead."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning_lm.benchmarks.harness import peak_megabytes
from torchmetrics.functional.classification import multiclass_calibration_error

import lightning_lm
from lightning_lm import MLSTMClassifier, TextClassificationData
from lightning_lm.tasks.classification.calibration import fit_temperature
from lightning_lm.tasks.classification.figures import results_figure
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import class_scores
from lightning_lm.tasks.classification.splits import stratified_split

THREE = Labels("multiclass", list("abc"))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(0, 9))
def test_a_stratified_split_gives_each_class_its_share(counts, seed):
    classes = np.repeat(np.arange(len(counts)), counts)
    sizes = {"val": max(1, len(classes) // 10), "test": max(1, len(classes) // 5)}
    parts = stratified_split(classes, sizes, np.random.default_rng(seed))
    assert sorted(np.concatenate(list(parts.values()))) == list(range(len(classes)))
    for number, count in enumerate(counts):
        held = {name: (classes[rows] == number).sum() for name, rows in parts.items()}
        assert held["train"] >= 1 and (held["val"] >= 1) == (count > 1) and (held["test"] >= 1) == (count > 2)
        assert all(abs(held[name] - count * size / len(classes)) <= 2 for name, size in sizes.items())


def test_a_config_without_stratify_keeps_its_split_and_repeats_are_counted(caplog):
    texts, labels = [f"text {n}" for n in range(200)], ["rare"] * 2 + ["common"] * 198
    test = {"text": ["Text  7", "new"], "label": ["common"] * 2}
    old, new = (
        TextClassificationData.from_texts(texts, labels, split=[9, 1], test=test, **options)
        for options in ({}, {"stratify": True})
    )
    old.setup("fit"), new.setup("fit")
    released = np.sort(np.random.default_rng([0, *b"split"]).permutation(200)[:20])
    assert old.examples["val"].rows.tolist() == released.tolist()
    assert np.bincount(new.examples["val"].targets).tolist() == [19, 1]
    assert new.repeated == {"val": 0, "test": 1} and "1 of the 2 test rows repeat" in caplog.text


@pytest.mark.parametrize("stratify", [False, True])
def test_copies_stay_on_one_side_unless_the_config_is_a_released_one(stratify):
    texts = [spelling.format(n) for spelling in ("it's {}", "It's  {}", "it&#39;s {}") for n in range(40)]
    options = {"labels": [n % 2 for n in range(120)], "split": [2, 1, 1], "stratify": stratify}
    old = TextClassificationData.from_texts(texts, group_copies=False, **options)
    new = TextClassificationData.from_texts(texts, **options)
    old.setup("fit"), new.setup("fit")
    sides = [set(examples.rows % 40) for examples in new.examples.values()]
    assert sorted(map(len, sides)) == [10, 10, 20] and len(set.union(*sides)) == 40
    assert sum(map(len, new.examples.values())) == 120 and new.repeated == {"val": 0, "test": 0}
    random = np.random.default_rng([0, *b"split"])
    if stratify:
        released = stratified_split(np.arange(120) % 2, {"val": 30, "test": 30}, random)["val"]
    else:
        released = np.sort(random.permutation(120)[:30])
    assert old.examples["val"].rows.tolist() == released.tolist()


def test_a_class_with_no_row_is_not_perfect():
    scores = class_scores(THREE, torch.eye(3)[:2], torch.tensor([0, 1]))
    assert (scores["f1_macro"], scores["absent_classes"]) == (pytest.approx(2 / 3), ["c"])


def test_the_temperature_undoes_overconfidence():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 3)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(THREE, 3 * logits, targets) == pytest.approx(3, rel=0.07)
    peer = multiclass_calibration_error((3 * logits).softmax(1), targets, 3, n_bins=15).item()
    assert class_scores(THREE, 3 * logits, targets)["calibration_error"] == pytest.approx(peer, abs=1e-3)
    few = 5 * torch.eye(3)
    assert (few / fit_temperature(THREE, few, torch.arange(3))).softmax(1).max() < 0.95


def test_a_run_stores_its_temperature_and_every_path_uses_it(cli, classifier, reviews):
    model, texts = lightning_lm.load(classifier), ["The film is good", "Well, it is dull"]
    raw = lightning_lm.load(classifier, calibration_temperature=1.0)
    assert model.settings.calibration_temperature != 1
    torch.testing.assert_close(
        model.logits(texts) * model.settings.calibration_temperature, raw.logits(texts)
    )
    results = model.predict(TextClassificationData(reviews).file("train", False).texts)
    scores = cli("evaluate", f"checkpoint={classifier.folder}", f"data.test={reviews}").json
    assert scores["accuracy"] == 1
    assert scores["calibration_error"] == pytest.approx(
        1 - np.mean([r.confidence for r in results]), abs=1e-4
    )


def test_thousands_of_classes_need_no_square_matrix():
    labels = Labels("multiclass", [str(n) for n in range(8000)])
    rows = labels, torch.randn(20, 8000), torch.arange(20), None
    assert peak_megabytes(lambda: (class_scores(*rows), results_figure(*rows, "test"))) < 10


def test_three_classes_on_a_file_of_two(cli, tmp_path):
    module = MLSTMClassifier(2, labels=["negative", "neutral", "positive"])
    module.network.head[0].load_state_dict({"weight": torch.zeros(3, 2), "bias": torch.tensor([0.0, 9, 1])})
    module.save_pretrained(tmp_path / "model")
    for labels, expected in (
        ("1110", (0.75, 1)),
        (["positive", "neutral", "neutral", "negative"], (0.5, None)),
    ):
        (tmp_path / "t.csv").write_text("text,label\n" + "".join(f"a film,{label}\n" for label in labels))
        scores = cli("evaluate", f"checkpoint={tmp_path / 'model'}", f"data.test={tmp_path / 't.csv'}").json
        assert (scores["accuracy"], scores.get("neutral_share")) == expected


def test_a_classifier_does_not_start_a_language_model_unasked(cli, classifier, reviews):
    refusal = cli("train", f"init_from={classifier.folder}", f"data.train={reviews}", expect=2)
    assert "recipe=few_shot" in refusal.err


def test_a_small_file_gets_more_epochs(cli, reviews, tmp_path):
    run = ["train", "recipe=mlstm_finetune", f"data.train={reviews}", "model.hidden_size=2", "min_steps=15"]
    assert cli(*run, "data.split=null", f"output_dir={tmp_path}").json["steps"] == 16
