"""Runs of a user's own modules, data modules, families and data in memory."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.cli import LightningCLI

import lightning_lm
from lightning_lm import UserError
from lightning_lm.run.checkpointing import resume_command
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.loader import open_model
from lightning_lm.store.runs import Run

OWN = """
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import nn
from torch.utils.data import DataLoader, Dataset

import lightning_lm


class Plain(LightningModule):
    def __init__(self, width, lr=0.05):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, width), nn.Dropout(0.1), nn.Linear(width, 1))
        self.rate = lr

    def training_step(self, batch, index):
        self.log("train_loss", loss := (self.layers(batch[0]) - batch[1]).square().mean())
        return loss

    def validation_step(self, batch, index):
        self.log("val/gap", (self.layers(batch[0]) - batch[1]).abs().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


class Noisy(Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.tensor([index / 12]), torch.tensor([index / 6]) + 0.01 * torch.randn(1)


class Points(LightningDataModule):
    def __init__(self, batch_size=4):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        return DataLoader(Noisy(), self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(Noisy(), self.batch_size)


class Late(Plain):
    def setup(self, stage):
        self.layers = nn.Linear(1, 1)

    def test_step(self, batch, index):
        self.log("test_gap", (self.layers(batch[0]) - batch[1]).abs().mean())

    def predict_step(self, batch, index):
        return {"out": {"y": self.layers(batch[0])[:, 0], "step": 0}}


class SizedByData(Late):
    def setup(self, stage):
        self.layers = nn.Linear(self.trainer.datamodule.features, 1)


class Centred(LightningDataModule):
    features, mean = 1, 0.0

    def setup(self, stage):
        if stage == "fit":
            self.mean = 11.0
        self.rows = [(torch.tensor([x - self.mean]), torch.tensor([x - 10.0])) for x in (10, 11, 12)]

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]

    def train_dataloader(self):
        return DataLoader(self.rows, 3)

    test_dataloader = predict_dataloader = train_dataloader


class Reviews(LightningDataModule):
    def train_dataloader(self):
        rows = [("good", "positive"), ("bad", 0), ("dull", "negative")]
        return DataLoader(rows, 2, collate_fn=self.trainer.lightning_module.collator())

    val_dataloader = test_dataloader = train_dataloader


class OwnStep(lightning_lm.MLSTMClassifier):
    def validation_step(self, batch, index):
        self.log("val_loss", float(abs(self.global_step - 2)), batch_size=1)


class LengthPredictor(lightning_lm.Predictor):
    @staticmethod
    def build_network(arguments):
        return torch.nn.Linear(1, 1)

    def predict(self, texts):
        return [len(text) for text in texts]


class Length(lightning_lm.BaseModule):
    family = "length"

    def __init__(self, **common):
        super().__init__(**common)
        self.network = LengthPredictor.build_network({})


lightning_lm.register_family("length", module=Length, predictor=LengthPredictor, data=Points)
"""
CUSTOM = ["recipe=custom", "model._target_=own.Plain", "model.width=3", "data._target_=own.Points"]
TINY = {"model.hidden_size": 4, "data.batch_size": 4, "trainer.max_steps": 3}
FRAME = pd.DataFrame({"text": ["good", "bad", "great", "dull, yes"] * 4, "label": ["pos", "neg"] * 8})


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr("lightning_lm.store.families.FAMILIES", dict(FAMILIES))
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    monkeypatch.setattr("lightning_lm.run.run_writer.save_figure", lambda *_: None)
    Path("own.py").write_text(OWN)
    yield
    sys.modules.pop("own", None)


def last_weights(folder):
    return torch.load(Run(folder).checkpoints()[-1])["state_dict"]


def assert_same_end(first, second):
    torch.testing.assert_close(last_weights(first), last_weights(second), atol=0, rtol=0)


def test_a_plain_module_gets_curves_a_best_model_and_an_exact_resume(cli):
    settings = ["trainer.max_epochs=3", "checkpointing.every_steps=1", "checkpointing.keep=null"]
    settings += ["monitor=val/gap", "monitor_mode=min", "trainer.log_every_n_steps=1"]
    metrics = cli("train", *CUSTOM, *settings, "output_dir=whole").json
    curves = pd.read_csv("whole/curves.csv")
    assert metrics["val_gap"] == pytest.approx(curves["val/gap"].min()) and curves["train_loss"].count() == 9
    best = torch.load(Run("whole").checkpoint_path(metrics["best_step"]))["state_dict"]
    torch.testing.assert_close(open_model("whole").weights, dict(best))
    for steps in (2, 3, 7):
        shutil.copytree("whole", part := f"part{steps}", ignore=shutil.ignore_patterns("metrics.json"))
        for path in Run(part).checkpoints()[steps:]:
            os.remove(path)
        cli("train", f"resume={part}", "trust_code=true")
        assert_same_end(part, "whole")
    assert "own.Plain" in cli("predict", "checkpoint=whole", "text=a", expect=2).err


@pytest.mark.parametrize("kind", ["own.Late", "own.SizedByData"])
def test_layers_that_setup_builds_and_the_datas_state_are_restored(cli, kind):
    job = ["recipe=custom", f"model._target_={kind}", "model.width=3", "data._target_=own.Centred"]
    trained = cli("train", *job, "trainer.max_epochs=80", "output_dir=run").json
    assert trained["test_gap"] < 0.05
    torch.testing.assert_close(open_model("run").weights, dict(last_weights("run")))
    for checkpoint in ("run", Run("run").checkpoints()[-1]):
        assert (
            cli("evaluate", f"checkpoint={checkpoint}", "trust_code=true").json["gap"] == trained["test_gap"]
        )
    rows = cli("predict", "checkpoint=run", "trust_code=true").rows
    assert [row["out"] for row in rows] == [pytest.approx({"y": y, "step": 0}, abs=0.1) for y in range(3)]

    shutil.copytree("run/model", "alone")
    alone = ["checkpoint=alone", f"model_class={kind}", "data._target_=own.Centred"]
    assert "Centred keeps a state" in cli("evaluate", *alone, expect=2).err
    if kind == "own.Late":
        assert lightning_lm.load("alone", model_class=kind).layers.bias.item() == pytest.approx(1, abs=0.1)
    else:
        with pytest.raises(UserError, match="fails with no Trainer"):
            lightning_lm.load("alone", model_class=kind)
    assert resume_command(Run("run")).endswith("/run trust_code=true")


def test_a_plain_module_is_benchmarked_and_its_mistakes_are_named(cli, same_process):
    rows = cli("bench", *CUSTOM, "steps=2", "batch_sizes=[2,6]").rows
    assert [row["batch_size"] for row in rows] == [2, 6] and rows[0]["samples_per_second"] > 0
    assert "its own optimizer" in cli("train", *CUSTOM, "optimizer.lr=0.1", expect=2).err
    assert "'width'" in cli("train", *CUSTOM[:2], CUSTOM[3], expect=2).err
    assert "Did you mean 'gap'" in cli("train", *CUSTOM, "monitor=gaps", "monitor_mode=min", expect=2).err


def test_a_recipe_takes_an_own_data_module(cli):
    settings = ["model.hidden_size=4", "model.class_weights=balanced", "data._target_=own.Reviews"]
    metrics = cli("train", "recipe=mlstm_finetune", *settings, "output_dir=run").json
    assert metrics["val_rows"] == metrics["test_rows"] == 3
    assert lightning_lm.load("run").predict("good")[0].prediction in ("negative", "positive")


def test_an_own_validation_step_still_picks_a_best_model():
    overrides = {**TINY, "data.train": FRAME, "trainer.val_check_interval": 1}
    run = lightning_lm.train(
        "mlstm_finetune", {**overrides, "model._target_": importlib.import_module("own").OwnStep}
    )
    assert (run.metrics["best_step"], run.metrics["val_loss"]) == (2, 0)
    assert run.config["model"]["_target_"] == "own.OwnStep"


def test_data_in_memory_trains_as_its_file_does_and_resumes(monkeypatch):
    FRAME.to_csv("rows.csv", index=False)
    constant = {**TINY, "schedule": {"name": "constant", "warmup": 0}}
    lightning_lm.train("mlstm_finetune", {**constant, "data.train": Path("rows.csv"), "output_dir": "file"})
    run = lightning_lm.train("mlstm_finetune", {**constant, "data.train": FRAME, "trainer.max_steps": 2})
    assert "dull" not in Path(run.path("config.yaml")).read_text()
    with pytest.raises(UserError, match="cannot hold"):
        lightning_lm.train(overrides={"resume": run})
    with pytest.raises(UserError, match="not what it was"):
        lightning_lm.train(overrides={"resume": run, "data.train": FRAME.replace("good", "fine")})
    loads, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    lightning_lm.train(overrides={"resume": run, "data.train": FRAME.to_dict("list"), "trainer.max_steps": 3})
    assert len(loads) == 1
    assert_same_end(run, "file")


def test_from_texts_takes_any_iterable():
    data = lightning_lm.TextClassificationData.from_texts(iter(FRAME.text), torch.tensor([1, 0] * 8))
    batch = next(iter(data.train_dataloader()))
    assert [text[0] == "g" for text in batch["inputs"]] == batch["targets"].bool().tolist()
    pairs = lightning_lm.TextClassificationData.from_texts([("a", "b"), ("c", "d")])
    assert list(pairs.predict_dataloader()) == [[("a", "b"), ("c", "d")]]
    tokens = lightning_lm.WordVectorData.from_texts([["new york", "is"], ["is", "new york"]], min_count=1)
    assert sorted(lightning_lm.Word2Vec.for_data(tokens).vocabulary.words) == ["is", "new york"]
    with pytest.raises(UserError, match="2 texts and 1 labels"):
        lightning_lm.TextClassificationData.from_texts(["a", "b"], [1])
    with pytest.raises(UserError, match="from_texts"):
        lightning_lm.TextClassificationData(["A fine film", "A dull film"]).setup("fit")


def test_a_model_checkpoint_a_torch_scheduler_and_a_logger_by_override(cli, reviews):
    settings = [f"{key}={value}" for key, value in TINY.items()]
    settings += ["callbacks.top._target_=lightning.pytorch.callbacks.ModelCheckpoint", "logger=tensorboard"]
    settings += [
        "schedule._target_=torch.optim.lr_scheduler.StepLR",
        "schedule.step_size=2",
        "optimizer.lr=1",
    ]
    cli("train", "recipe=mlstm_finetune", *settings, f"data.train={reviews}", "output_dir=run")
    cli("train", "resume=run", "trainer.max_steps=4")
    assert torch.load(Run("run").checkpoints()[-1])["optimizer_states"][0]["param_groups"][0][
        "lr"
    ] == pytest.approx(0.01)
    (theirs,) = Path("run").rglob("*step=4.ckpt")
    assert lightning_lm.load(theirs).predict("good")[0].confidence >= 0.5
    logged = yaml.safe_load(Path("run/tensorboard/hparams.yaml").read_text())
    assert logged["hidden_size"] == 4 and logged["data"]["batch_size"] == 4


def test_an_own_family_predicts_from_the_command_line(cli, monkeypatch):
    importlib.import_module("own").Length().save_pretrained("length")

    def forget():
        del sys.modules["own"], lightning_lm.store.families.FAMILIES["length"]

    forget()
    assert "model_class=" in cli("predict", "checkpoint=length", "text=abc", expect=2).err
    assert cli("predict", "checkpoint=length", "model_class=own.Length", "text=abc").json["prediction"] == 3
    forget()
    Path("own-1.dist-info").mkdir()
    Path("own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    Path("own-1.dist-info/entry_points.txt").write_text("[lightning_lm.families]\nlength = own\n")
    importlib.metadata.MetadataPathFinder().invalidate_caches()
    assert cli("predict", "checkpoint=length", "text=abcd").json["prediction"] == 4


def test_lightning_cli_starts_from_the_zoo(reviews, monkeypatch):
    pytest.importorskip("jsonargparse")
    monkeypatch.setattr(sys, "argv", ["main.py"])
    arguments = ["fit", "--model=lightning_lm.from_pretrained", "--model.checkpoint=mlstm-sentiment"]
    arguments += ["--model.freeze_backbone=true", "--model.optimizer.lr=0.01", "--trainer.max_steps=1"]
    arguments += [
        "--data=lightning_lm.TextClassificationData",
        f"--data.train={reviews}",
        "--data.batch_size=2",
    ]
    tuned = LightningCLI(args=arguments).model.stored().weights
    changed = [
        n for n, start in open_model("mlstm-sentiment").weights.items() if not tuned[n].equal(start.float())
    ]
    assert sorted(changed) == ["network.head.0.bias", "network.head.0.weight"]
    (checkpoint,) = Path("lightning_logs").rglob("*.ckpt")
    assert lightning_lm.load(checkpoint).predict("Superb.")[0].prediction == "positive"


@pytest.mark.slow
def test_our_data_under_the_strategys_global_batch_and_in_memory_on_two_ranks():
    Path("main.py").write_text(
        """
import sys

import torch
from lightning.pytorch import Trainer

import lightning_lm
from lightning_lm.plugins import LargeBatchDDPStrategy

table = {"text": ["good", "bad", "great", "dull"] * 4, "label": ["pos", "neg"] * 8}


def fit(batch_size, **hardware):
    torch.manual_seed(0)
    val = {name: column[:2] for name, column in table.items()}
    data = lightning_lm.TextClassificationData(table, val, batch_size=batch_size)
    module = lightning_lm.MLSTMClassifier.for_data(data, hidden_size=4, optimizer={"name": "sgd", "lr": 1.0})
    Trainer(max_steps=2, accelerator="cpu", logger=False, **hardware).fit(module, data)
    return module


alone = fit(8)
shared = fit(2, devices=2, strategy=LargeBatchDDPStrategy(global_batch_size=8))
torch.testing.assert_close(shared.state_dict(), alone.state_dict())
assert shared.scores["val"]["rows"] == 2
"""
    )
    with subprocess.Popen([sys.executable, "main.py"]) as script:
        run = lightning_lm.train("mlstm_finetune", {**TINY, "data.train": FRAME, "hardware": "cpu_ddp"})
    assert script.returncode == 0 and run.metrics["processes"] == 2
