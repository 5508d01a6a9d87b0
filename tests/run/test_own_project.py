"""A Hydra project of a user's, `examples/own_project`, in every job."""

import importlib
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch import Trainer

import lightning_lm
from lightning_lm import UserError
from lightning_lm.store.runs import CARD_KEY, Run

PROJECT = Path(__file__).parents[2] / "examples" / "own_project"
TINY = ["model.net.width=8", "model.net.heads=2", "model.net.layers=1", "data.context=8", "data.batch_size=4"]
TINY += ["data.path=text.txt", "trainer.max_steps=4", "trainer.val_check_interval=2", "hardware=cpu"]
TINY += ["checkpointing.every_steps=2", "--config-dir", "conf"]
JOB = ["recipe=custom", "model=gpt", "data=bytes", "trainer=short", "callbacks=best", *TINY]
NAMED = ["model_class=gpt.GPT", "model.net._target_=gpt.Transformer", "data._target_=gpt.Bytes"]


@pytest.fixture(scope="module", autouse=True)
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(PROJECT, tmp_path_factory.mktemp("own") / "project"))
        patch.setattr(sys, "path", [*sys.path, os.getcwd()])
        patch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
        Path("text.txt").write_bytes(Path("gpt.py").read_bytes()[:900])
        yield
    sys.modules.pop("gpt", None)


@pytest.fixture(scope="module")
def run(cli, project):
    cli("train", *JOB, "output_dir=run")
    return Run("run")


def by_hand(run):
    """The module and its test rows, with no code of ours."""
    gpt = importlib.import_module("gpt")
    module = gpt.GPT(gpt.Transformer(8, 2, 1, 8), partial(torch.optim.AdamW, lr=1))
    torch.manual_seed(0)
    (data := gpt.Bytes("text.txt", 8)).setup("test")
    module.load_state_dict(torch.load(run.checkpoint_path(run.metrics["best_step"]))["state_dict"])
    return module.eval(), next(iter(data.test_dataloader()))


def cut_back(run, folder):
    shutil.copytree(run.folder, folder, ignore=shutil.ignore_patterns("metrics.json", "best.ckpt", "*4.ckpt"))
    return Run(folder)


def assert_same_end(first, second):
    ends = [torch.load(each.checkpoint_path(4))["state_dict"] for each in (first, second)]
    torch.testing.assert_close(*ends, atol=0, rtol=0)


def test_its_groups_count_and_hydras_folder_is_the_runs(cli, run):
    assert run.metrics["steps"] == 4 and run.config["trainer"]["gradient_clip_val"] == 1
    # The recipe's ten epochs would end a longer `trainer` early.
    cli(
        "train",
        *(key for key in JOB if "max_steps" not in key),
        "trainer.limit_train_batches=0",
        "output_dir=long",
    )
    assert Run("long").config["trainer"].get("max_epochs") is None
    assert os.path.isfile("run/checkpoints/best.ckpt")
    assert "--config-dir" in cli("train", "recipe=custom", "trainer=short", expect=2).err
    assert "short" in cli("train", *JOB, "trainer=shrot", expect=2).err


def test_an_experiment_gives_each_job_its_folder(cli):
    rows = cli("train", "experiment=learning_rates", *TINY, "output_dir=sweep").rows
    assert [row["model.optimizer.lr"] for row in rows] == [1e-3, 1e-2]
    assert all(os.path.isfile(f"sweep/{job}/checkpoints/best.ckpt") for job in (0, 1))


def test_from_python_with_a_profiler(caplog):
    keys = [*JOB[1:-2], f"hydra.searchpath=[file://{os.getcwd()}/conf]"]
    run = lightning_lm.train("custom", [*keys, "trainer.profiler=simple"])
    assert os.path.isfile(run.path("checkpoints", "best.ckpt"))
    assert "training_step" in Path(run.path("fit-profile.txt")).read_text() and "training_step" in caplog.text


def test_it_resumes_with_a_partial_optimizer_in_its_hyperparameters(cli, run):
    part = cut_back(run, "part")
    assert "trust_code=true" in cli("train", "resume=part", expect=2).err
    cli("train", *JOB, "resume=part")  # its classes are named again
    assert_same_end(part, run)
    assert os.path.isfile("part/checkpoints/best.ckpt")  # and not in the folder that it was copied from


def test_a_run_of_the_first_release_has_objects_in_its_checkpoints_and_no_arguments(cli, run):
    old = cut_back(run, "old")
    checkpoint = torch.load(old.checkpoint_path(2))
    checkpoint["hyper_parameters"]["optimizer"] = partial(torch.optim.AdamW)
    del checkpoint[CARD_KEY]
    torch.save(checkpoint, old.checkpoint_path(2))
    card = yaml.safe_load(Path("old/model/card.yaml").read_text())
    del card["arguments"]
    Path("old/model/card.yaml").write_text(yaml.safe_dump(card))
    for source in ("old", old.checkpoint_path(2)):
        assert lightning_lm.load(source, trust_code=True).net.blocks[0].self_attn.num_heads == 2
    old.write_config(old.config | {"trust_code": True})  # a folder cannot vouch for itself
    assert "could run code" in cli("train", *JOB, "resume=old", expect=2).err
    cli("train", "resume=old", "trust_code=true")
    assert_same_end(old, run)


def test_loading_imports_only_what_is_named_or_trusted(cli, run, monkeypatch):
    monkeypatch.delitem(sys.modules, "gpt")
    with pytest.raises(UserError, match=r"model_class=gpt\.GPT"):
        lightning_lm.load(run)
    assert yaml.safe_load(cli("zoo", "run").out)["arguments"]["net"]["width"] == 8
    assert "gpt" not in sys.modules
    with pytest.raises(UserError, match=r"would run gpt\.Transformer"):
        lightning_lm.load(run, model_class="gpt.GPT")
    assert "would run gpt.Bytes" in cli("evaluate", "checkpoint=run", *NAMED[:2], expect=2).err
    module = lightning_lm.load(run.model, model_class="gpt.GPT", net={"_target_": "gpt.Transformer"})
    assert module.net.head.weight is module.net.embedding.weight and not module.training
    torch.testing.assert_close(module.state_dict(), by_hand(run)[0].state_dict(), atol=0, rtol=0)
    assert "do not fit" in cli("evaluate", "checkpoint=run", *NAMED, "model.net.layers=2", expect=2).err


@pytest.mark.parametrize(
    "keys", [["checkpoint=run", *NAMED], ["checkpoint=run/checkpoints/best.ckpt", "trust_code=true"]]
)
def test_evaluate_scores_the_runs_own_split(cli, run, keys):
    module, rows = by_hand(run)
    loss = torch.nn.functional.cross_entropy(module(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten()).item()
    assert cli("evaluate", *keys).json == {"loss": pytest.approx(loss)}
    assert run.metrics["test_loss"] == pytest.approx(loss)


def test_predict_writes_a_row_for_each_input(cli, run):
    module, rows = by_hand(run)
    cli("predict", "checkpoint=run", "trust_code=true", "batch_size=2", "output=rows.parquet")
    table = pd.read_parquet("rows.parquet")
    assert table["prompt"].tolist() == [bytes(row).decode() for row in rows[:, :-1].tolist()]
    assert table["next_byte"].tolist() == module(rows[:, :-1])[:, -1].argmax(1).tolist()
    assert "text= does not" in cli("predict", "checkpoint=run", "trust_code=true", "text=a", expect=2).err


def test_any_checkpoint_of_lightnings_loads(run, tmp_path):
    module, _ = by_hand(run)
    module.hparams.clear()
    trainer = Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(module)
    trainer.save_checkpoint(path := tmp_path / "own.ckpt")
    net = type(module.net)(8, 2, 1, 8)
    loaded = lightning_lm.load(path, model_class=type(module), net=net, optimizer=None)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), atol=0, rtol=0)


def test_an_export_takes_other_sizes_than_its_example(cli, run):
    onnxruntime = pytest.importorskip("onnxruntime")
    module, rows = by_hand(run)
    cli("export", "checkpoint=run", "trust_code=true", "format=onnx", "output=gpt.onnx")
    (logits,) = onnxruntime.InferenceSession("gpt.onnx").run(None, {"tokens": rows[:3, :5].numpy()})
    np.testing.assert_allclose(logits, module(rows[:3, :5]).detach(), atol=1e-5)
    assert "ONNX Runtime" in cli("predict", "checkpoint=gpt.onnx", "text=a", expect=2).err
