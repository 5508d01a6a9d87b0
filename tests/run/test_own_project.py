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


def test_a_group_that_is_in_no_defaults_list_is_told_how_to_join(cli, tmp_path):
    (tmp_path / "more" / "paths").mkdir(parents=True)
    (tmp_path / "more" / "paths" / "default.yaml").write_text("root: somewhere")
    own = ["--config-dir", tmp_path / "more", "--cfg", "job"]
    assert "--config-dir FOLDER and type +paths=NAME" in cli("train", "paths=default", expect=2).err
    assert "type +paths=default" in cli("train", "paths=default", *own, expect=2).err
    assert "root: somewhere" in cli("train", "+paths=default", *own).out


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


EXTRAS = """
import gpt

class Scaled(gpt.GPT):
    scale = 1.0

    def __init__(self, net, optimizer, **others):
        super().__init__(net, optimizer)

    def forward(self, tokens):
        return super().forward(tokens) * self.scale

    def on_validation_start(self):
        self.scale = 3 if self.global_step <= 2 else -900

    def on_save_checkpoint(self, checkpoint):
        checkpoint["scale"] = self.scale

    def on_load_checkpoint(self, checkpoint):
        self.scale = checkpoint["scale"]
"""
SCALED = [*JOB, "model._target_=extras.Scaled"]


@pytest.fixture
def extras():
    Path("extras.py").write_text(EXTRAS)
    importlib.invalidate_caches()
    yield
    sys.modules.pop("extras", None)


def test_a_model_keeps_what_its_checkpoint_hooks_do(cli, extras):
    cli("train", *SCALED, "output_dir=scaled")
    run = Run("scaled")
    assert run.metrics["best_step"] == 2  # the second validation's logits are far out
    assert lightning_lm.load(run, trust_code=True).scale == 3
    assert lightning_lm.load(run.checkpoint_path(4), trust_code=True).scale == -900
    scores = cli("evaluate", "checkpoint=scaled", "trust_code=true").json
    assert scores["loss"] == pytest.approx(run.metrics["test_loss"])


def test_a_model_and_its_export_hold_no_secret_and_no_path(cli, extras, monkeypatch):
    monkeypatch.setenv("MY_LOGIN", "from-the-environment")
    private = ["model.login=${oc.env:MY_LOGIN}", "model.api_key=typed-key", "model.pad_token=PAD"]
    cli("train", *SCALED, *private, "model.samples=${hydra:runtime.output_dir}/samples", "output_dir=secret")
    cli("export", "checkpoint=secret", "trust_code=true", "format=onnx", "output=secret.onnx")
    shared = Path(shutil.copytree("secret/model", "shared"))
    content = b"".join(path.read_bytes() for path in (*shared.iterdir(), Path("secret.onnx")))
    assert not [
        text for text in ("from-the-environment", "typed-key", os.getcwd()) if text.encode() in content
    ]
    assert b"PAD" in content
    with pytest.raises(UserError, match=r"does not hold model\.login"):
        lightning_lm.load(shared, trust_code=True)
    assert lightning_lm.load(shared, trust_code=True, login="", api_key="", samples=".").scale == 3


def test_a_replaced_run_has_its_own_checkpoints_under_their_names(cli, run):
    shutil.copytree(run.folder, "again")
    cli("train", *JOB, "trainer.max_steps=2", "output_dir=again", "overwrite=true")
    assert sorted(os.listdir("again/checkpoints")) == ["best.ckpt", "step-00000002.ckpt"]
    assert torch.load("again/checkpoints/best.ckpt", weights_only=False)["global_step"] == 2


def test_bench_passes_over_callbacks_that_need_a_score(cli, same_process):
    stopping = ["_target_=lightning.pytorch.callbacks.EarlyStopping", "monitor=val/loss"]
    keys = [key for key in JOB if not key.startswith("trainer.")] + [f"callbacks.stop.{k}" for k in stopping]
    assert cli("bench", *keys, "trainer.limit_train_batches=2", "steps=3", "repeats=1").json["ours"] > 0


def test_an_export_takes_other_sizes_than_its_example(cli, run):
    onnxruntime = pytest.importorskip("onnxruntime")
    module, rows = by_hand(run)
    cli("export", "checkpoint=run", "trust_code=true", "format=onnx", "output=gpt.onnx")
    (logits,) = onnxruntime.InferenceSession("gpt.onnx").run(None, {"tokens": rows[:3, :5].numpy()})
    np.testing.assert_allclose(logits, module(rows[:3, :5]).detach(), atol=1e-5)
    assert "ONNX Runtime" in cli("predict", "checkpoint=gpt.onnx", "text=a", expect=2).err
