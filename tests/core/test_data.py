"""The arguments that every data module takes."""

import inspect
import sys

import pytest
from lightning.pytorch.cli import LightningCLI

import lightning_lm as llm
from lightning_lm import UserError
from lightning_lm.io.tables.options import ReadOptions


def test_help_and_lightning_cli_show_the_reading_options(monkeypatch):
    assert set(vars(ReadOptions())) < set(inspect.signature(llm.BaseData).parameters)
    monkeypatch.setattr(sys, "argv", ["main.py"])
    sizes = ["--model.channels=16", "--model.hidden_size=4", "--model.head=attention", "--model.charset=ab"]
    reading = ["--data.separator=tab", "--data.text_column=file", "--data.label_column=[a,b]"]
    cli = LightningCLI(llm.SceneTextRecognizer, llm.SceneTextData, args=sizes + reading, run=False)
    assert cli.model.hparams["head"] == "attention"
    expected = ReadOptions(separator="\t", text_column="file", label_column=("a", "b"))
    assert cli.datamodule.read_options == expected


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("txt_column", "Did you mean 'data.text_column'"),
        ("min_cont", "Did you mean 'data.min_count'"),
        ("num_workers", "Its name is data.workers"),
    ],
)
def test_a_wrong_key_is_refused_by_name(key, message):
    with pytest.raises(UserError, match=message):
        llm.TopicData(**{key: 1})
