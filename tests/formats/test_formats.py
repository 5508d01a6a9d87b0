"""What users stored with a released format still opens, gives the same answers, and resumes."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import lightning_lm
from lightning_lm.plugins import ShardedStrategy
from lightning_lm.store.card import FORMAT_VERSION
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.loader import open_model

pytestmark = pytest.mark.usefixtures("blank_figures")
HERE = Path(__file__).parent
REMOVED = HERE / "1-removed"  # runs of recipes that are gone
RUNS = sorted(config.parent for config in HERE.glob("*/*/config.yaml") if REMOVED not in config.parents)


def test_every_family_has_a_run_of_the_present_version():
    built_in = {name for name, family in FAMILIES.items() if isinstance(family.module, str)}
    present = {run.name for run in RUNS if run.parent.name.partition("-")[0] == str(FORMAT_VERSION)}
    assert present == built_in


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run(run, cli, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    maker, family = runpy.run_path(str(HERE / "make.py")), run.name
    monkeypatch.chdir(shutil.copytree(run.parent, tmp_path / "stored"))
    expected = json.loads(Path("answers.json").read_text())[family]
    assert maker["answer"](family) == pytest.approx(expected, rel=1e-3, abs=0.03 if family == "lda" else 1e-7)
    data = maker["DATA"].get(family, "texts.csv")
    resume = ["train", f"resume={family}", f"data.train={data}"]
    if family in ("tfidf", "few_shot"):  # one pass is all that they take
        assert cli(*resume).json["val_accuracy"] == 1
    else:
        assert cli(*resume, "trainer.max_steps=3").json["steps"] == 3
    if run.parent.name == "1":
        assert open_model(family).card.arguments.get("calibration_temperature", 1) == 1


def test_stored_shards_merge_into_the_weights_of_the_model_folder(tmp_path):
    run = HERE / "1-sharded" / "mlstm_classifier"
    checkpoint = run / "checkpoints" / "step-00000002.ckpt"
    assert len(list(run.glob("checkpoints/*.ckpt.shards/*.pt"))) == 2
    ShardedStrategy.merge_checkpoint(checkpoint, tmp_path / "whole.ckpt")
    torch.testing.assert_close(torch.load(tmp_path / "whole.ckpt")["state_dict"], open_model(run).weights)


def test_a_run_of_a_removed_recipe_loads_and_starts_another(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(REMOVED, tmp_path / "stored"))
    expected = json.loads(Path("answers.json").read_text())["mlstm_distill"]
    settings = ["data.train=texts.csv", "data.batch_size=2", "trainer.max_steps=1", "optimizer.lr=0"]
    for number, start in enumerate(["mlstm_distill", "mlstm_distill/checkpoints/step-00000002.ckpt"]):
        cli("train", f"init_from={start}", *settings, f"output_dir=next{number}")
        for model in map(lightning_lm.load, (start, f"next{number}")):
            assert model.embed(["A very good film"])[0].tolist() == pytest.approx(expected, rel=1e-3)
            assert model.sentiment_unit() == (1, 1)
    for old in (["recipe=mlstm_distill"], ["resume=mlstm_distill", "data.train=texts.csv"]):
        assert "was removed. Train a teacher with recipe=tfidf" in cli("train", *old, expect=2).err
    with pytest.raises(lightning_lm.UserError, match="recipe=distill"):
        from lightning_lm import MLSTMDistillation  # noqa: F401
