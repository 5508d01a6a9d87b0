"""The arguments that every data module takes."""

import inspect
import sys

import pytest
import yaml
from lightning.pytorch.cli import LightningCLI

import lightning_lm as llm
from lightning_lm import UserError
from lightning_lm.io.tables.options import ReadOptions

pytestmark = pytest.mark.usefixtures("blank_figures")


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
        ("workers", "Its name is data.num_workers"),
    ],
)
def test_a_wrong_key_is_refused_by_name(key, message):
    with pytest.raises(UserError, match=message):
        llm.TopicData(**{key: 1})


class OwnData(llm.LanguageModelData):
    pass


@pytest.mark.parametrize("kind", ["lightning_lm.LanguageModelData", f"{__name__}.OwnData"])
def test_a_run_that_was_stored_with_workers_resumes(kind, tmp_path):
    (text := tmp_path / "text.txt").write_text("a few words\n" * 50)
    data = {"_target_": kind, "train": text, "batch_size": 2, "seq_length": 4}
    first = {"data": data, "model.hidden_size": 4, "trainer.max_steps": 1, "output_dir": tmp_path / "run"}
    with pytest.raises(UserError, match=r"Its name is data\.num_workers"):
        llm.train(overrides={**first, "data.workers": 0, "output_dir": tmp_path / "refused"})
    llm.train(overrides=first)
    config = yaml.safe_load((path := tmp_path / "run" / "config.yaml").read_text())
    config["data"]["workers"] = 0
    path.write_text(yaml.safe_dump(config))
    run = llm.train(overrides={"resume": tmp_path / "run", "trainer.max_steps": 2, "trust_code": True})
    assert run.metrics["steps"] == 2
