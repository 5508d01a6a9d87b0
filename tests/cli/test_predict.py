import io
import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch

import lightning_lm
from lightning_lm.core.predictor import Predictor
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.writer import GridWriter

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
    assert [float(row["confidence_2"]) for row in rows[::2]] == pytest.approx(
        [p.confidence for p in wanted[::2]], abs=1e-5
    )
    assert rows[1]["prediction_2"] in (None, "")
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


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_each_class_can_have_a_column(predict, classifier, suffix):
    predict("input=in.csv", f"output=out.{suffix}", "probability_columns=true")
    rows = list(open_table(f"out.{suffix}").rows())
    assert list(rows[0])[3:] == ["prediction_2", "confidence_2", "probability_neg", "probability_pos"]
    wanted = lightning_lm.load(classifier).predict(TEXTS[0])[0].probabilities["pos"]
    assert float(rows[0]["probability_pos"]) == pytest.approx(wanted, abs=1e-5)
    assert not rows[1]["probability_pos"]


def test_sigterm_leaves_no_partial_file(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(GridWriter, "write", lambda self, rows: signal.raise_signal(signal.SIGTERM))
    before = signal.getsignal(signal.SIGTERM)
    predict("input=in.csv", "output=out.csv", expect=143)
    assert os.listdir(tmp_path) == ["in.csv"] and signal.getsignal(signal.SIGTERM) == before


def test_the_reported_exports(cli, shared, monkeypatch):
    monkeypatch.chdir(shared / "inputs/exports")
    expected = {
        name: case["expected"] for name, case in json.loads(Path("expected.json").read_bytes()).items()
    }

    def predict(name):
        return cli("predict", "checkpoint=mlstm-sentiment", f"input={name}")

    blank = predict("blank_texts.csv")
    assert [row["prediction"] for row in blank.rows] == expected["blank_texts.csv"]["predictions"]
    assert "2 of 4 rows get no prediction. The first: There is no text." in blank.err
    assert [row["prediction"] for row in predict("survey.csv").rows] == ["positive"] * 4
    for name in ("croatian_cp1250.txt", "fasttext.txt"):
        assert [row["text"] for row in predict(name).rows] == expected[name]["texts"]
    renamed = cli(
        "evaluate", "checkpoint=mlstm-sentiment", "data.test=polarity_1_2.csv", "model.labels=[1,2]"
    )
    assert (renamed.json["rows"], renamed.json["accuracy"]) == (8, 1)


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_closed_pipe_is_no_error(predict, monkeypatch, format):
    def closed(self, data):
        raise BrokenPipeError(32, "Broken pipe")

    monkeypatch.setattr("lightning_lm.io.tables.writer._StandardOutput.write", closed)
    assert "error" not in predict("input=in.csv", f"format={format}").err.lower()


def test_a_lack_of_memory_gets_advice(cli, classifier, monkeypatch):
    def too_large(*arguments, **options):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr("lightning_lm.models.mlstm.network.ByteNetwork.read", too_large)
    assert "Lower batch_size" in cli("predict", f"checkpoint={classifier.folder}", "text=good", expect=2).err
