import io
import os
import sys

import pytest

import lightning_lm
from lightning_lm.core.predictor import Predictor
from lightning_lm.io.tables.reader import open_table

TABLE = 'id,text,prediction\n007,The film is good,mine\n2,,x\n3,"=1+1, ""bad""\nfilm",y\n'
TEXTS = ["The film is good", "", '=1+1, "bad"\nfilm']


@pytest.fixture
def predict(cli, classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Predictor, "rows_per_call", 2)
    (tmp_path / "in.csv").write_text(TABLE)
    return lambda *arguments, **options: cli(
        "predict", f"checkpoint={classifier.folder}", *arguments, **options
    )


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"])
def test_every_row_and_column_comes_out(predict, classifier, suffix):
    predict("input=in.csv", f"output=out.{suffix}")
    rows, wanted = list(open_table(f"out.{suffix}").rows()), lightning_lm.load(classifier).predict(TEXTS)
    assert list(rows[0]) == ["id", "text", "prediction", "prediction_2", "confidence_2", "probabilities_2"]
    assert [(row["id"], row["prediction"]) for row in rows] == [("007", "mine"), ("2", "x"), ("3", "y")]
    assert [float(row["confidence_2"]) for row in rows] == pytest.approx(
        [p.confidence for p in wanted], abs=1e-5
    )
    assert rows[2]["text"] == "'" * (suffix in ("csv", "tsv")) + TEXTS[2]


def test_text_and_standard_input(predict, monkeypatch):
    row = predict("text=Well, it is good").json
    assert (row["text"], row["prediction"]) == ("Well, it is good", "pos")
    assert row["confidence"] == row["probabilities"]["pos"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"The film is good\nThe film is bad\n")))
    assert [row["prediction"] for row in predict().rows] == ["pos", "neg"]


def test_nothing_is_overwritten(predict, tmp_path):
    os.symlink("in.csv", "link.csv")
    assert "is an input" in predict("input=in.csv", "output=link.csv", "overwrite=true", expect=2).err
    assert "overwrite=true" in predict("text=a", "output=in.csv", expect=2).err
    assert (tmp_path / "in.csv").read_text() == TABLE


def test_a_language_model_names_the_transfer_command(cli, language_model):
    assert (
        "recipe=mlstm_transfer"
        in cli("predict", f"checkpoint={language_model.folder}", "text=a", expect=2).err
    )
