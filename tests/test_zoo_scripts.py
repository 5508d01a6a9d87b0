"""The scripts behind `mlstm-sentiment-large`, at a tiny size."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightning_lm

TEXTS = {
    "Dreadful.": "negative",
    "It is a table.": "neutral",
    "A joy.": "positive",
    " ".join(f"word{number}" for number in range(350)): "positive",
}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "zoo_scripts")
    return importlib.import_module


def write_rows(folder, labels, asked):
    table = pd.DataFrame({"text": list(TEXTS), "label": labels, "asked": asked, "kind": "hard", "copies": 2})
    for name in ("train", "val"):
        table.to_parquet(folder / f"{name}.parquet")


def test_a_target_is_the_teachers_answer_or_the_label_or_both(script, tmp_path):
    batches = script("student_batches")
    write_rows(tmp_path, ["", "neutral", "", "positive"], [True, True, True, False])
    np.savez(tmp_path / "train-0.npz", probabilities=np.eye(3)[[0, 2]])  # the third row is not read yet
    rows = batches.taught(tmp_path, tmp_path, "train")
    assert [row.text[:5] for row in rows] == ["Dread"] * 2 + ["It is"] * 2 + ["word0"] * 2
    expected = [(1, 0, 0), (0.028, 0.294, 0.678), batches.TARGETS["positive"]]
    np.testing.assert_allclose([row.target for row in rows[::2]], expected, atol=1e-6)


def test_the_student_is_made_and_ignores_capitals(script, tmp_path, monkeypatch):
    write_rows(tmp_path, list(TEXTS.values()), [True, True, True, False])
    stand_in = "mlstm-sentiment-general"
    script("student_labels").main(stand_in, tmp_path, tmp_path, encoder=stand_in, words=64, fp32=True)
    monkeypatch.setattr(script("train_student"), "WORD_ROWS", 101)
    script("train_student").main(tmp_path, tmp_path, tmp_path, word_steps=2, mlstm_steps=1)
    model = lightning_lm.load(tmp_path / "model")
    assert [result.prediction for result in model.predict(list(TEXTS))] == list(TEXTS.values())
    assert np.array_equal(model.logits(list(TEXTS)), model.logits([text.upper() for text in TEXTS]))


def test_a_passage_has_the_mean_target_of_its_factual_sentences(script):
    batches = script("student_batches")
    targets = {"A.": (0.6, 0.4, 0), "B.": (0, 1, 0), "Horrible.": (0.95, 0.05, 0)}
    rows = [batches.Row(text, "science", np.array(target)) for text, target in targets.items()]
    made = batches.passages([*rows, rows[0]._replace(text="Tweet.", kind="tweets")] * 100)
    assert len(made) == 10 and {word for row in made for word in row.text.split()} == {"A.", "B."}
    for row in made:
        assert row.target[0] == pytest.approx(0.6 * row.text.count("A") / row.text.count("."))
