"""A run that is stopped and resumed ends with the weights of an unbroken one, bit for bit."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Callback

from lightning_lm import MLSTMLanguageModel
from lightning_lm.store.loader import open_model
from lightning_lm.store.runs import Run

TINY = ["model.hidden_size=8", "model.dropout=0.1", "checkpointing.every_steps=1", "checkpointing.keep=null"]
RECIPES = {
    # Three steps an epoch, so that resuming meets the edges of epochs and of validations.
    "lm": ["data.batch_size=2", "global_batch_size=4", "data.seq_length=-3", "trainer.max_steps=8"],
    "classifier": [
        "recipe=mlstm_finetune",
        "data.batch_size=20",
        "global_batch_size=40",
        "trainer.max_epochs=2",
    ],
}
RECIPES["lm"] += ["trainer.val_check_interval=4", "data.split=[30,1]", "data.reset=document"]
RECIPES["classifier"] += [
    "model.tune_thresholds=true",
    "model.lm_loss_weight=0.1",
    "model.class_weights=balanced",
]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    monkeypatch.setattr("lightning_lm.run.run_writer.save_figure", lambda *_: None)
    monkeypatch.setattr("lightning_lm.MLSTMLanguageModel.sample_for_log", lambda self: None)


@pytest.fixture(scope="module")
def lines(reviews, tmp_path_factory):
    """For the language model, whose windows grow with its data."""
    path = tmp_path_factory.mktemp("lines") / "lines.csv"
    path.write_bytes(b"".join(reviews.read_bytes().splitlines(keepends=True)[:32]))
    return path


def last_weights(folder):
    return open_model(Run(folder).checkpoints()[-1]).weights


def assert_equal(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def cut_back(whole, folder, steps):
    """A copy of a run as a crash after `steps` steps would have left it."""
    shutil.copytree(whole, folder)
    for path in Run(folder).checkpoints()[steps:]:
        os.remove(path)
    os.remove(folder / "metrics.json")
    return folder


def logged(folder):
    rows = [line.split(",") for line in (folder / "curves.csv").read_text().splitlines()]
    rows = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    return [{k: v for k, v in row.items() if k.startswith(("step", "train", "val"))} for row in rows]


@pytest.mark.parametrize("recipe", RECIPES)
def test_from_every_step(cli, reviews, lines, tmp_path, recipe):
    whole, data = tmp_path / "whole", lines if recipe == "lm" else reviews
    settings = [*TINY, *RECIPES[recipe], f"data.train={data}", "trainer.log_every_n_steps=1"]
    metrics = cli("train", *settings, f"output_dir={whole}").json
    for steps in range(metrics["steps"] + 1):
        folder = cut_back(whole, tmp_path / str(steps), steps)
        again = cli("train", f"resume={folder}").json
        assert_equal(last_weights(folder), last_weights(whole))
        assert_equal(open_model(folder).weights, open_model(whole).weights)
        same = [name for name in metrics if name.startswith(("val_", "step", "best"))]
        assert [again[name] for name in same] == [metrics[name] for name in same]
        assert logged(folder) == logged(whole)


def test_longer_with_another_batch_size_and_past_a_damaged_checkpoint(cli, lines, tmp_path):
    settings = [*TINY, *RECIPES["lm"], "model.dropout=0", f"data.train={lines}", "schedule.name=constant"]
    cli("train", *settings, f"output_dir={tmp_path / 'whole'}")
    cli("train", *settings, f"output_dir={tmp_path / 'part'}", "trainer.max_steps=5")
    (tmp_path / "part/checkpoints/step-00000006.ckpt").write_bytes(b"PK")
    resumed = cli("train", f"resume={tmp_path / 'part'}", "trainer.max_steps=8", "data.batch_size=4")
    assert "Passing over" in resumed.err and resumed.json["accumulation"] == 1
    torch.testing.assert_close(
        last_weights(tmp_path / "part"), last_weights(tmp_path / "whole"), atol=1e-4, rtol=0
    )
    assert "cannot change" in cli("train", f"resume={tmp_path / 'part'}", "optimizer.lr=1", expect=2).err


def test_without_optimizer_state_at_a_url(cli, lines):
    url, settings = "memory://runs/small", ["checkpointing.save_optimizer=false", "checkpointing.keep=1"]
    cli("train", *TINY, *RECIPES["lm"], *settings, f"data.train={lines}", f"output_dir={url}")
    resumed = cli("train", f"resume={url}", "trainer.max_steps=9")
    assert "moments start afresh" in resumed.err and resumed.json["steps"] == 9
    assert Run(url).checkpoints() == [f"{url}/checkpoints/step-00000009.ckpt"]


def test_the_first_command_resumes_unless_its_data_changed(cli, lines, tmp_path):
    data = shutil.copy(lines, tmp_path)
    command = [
        "train",
        "recipe=mlstm_lm",
        *TINY,
        *RECIPES["lm"],
        f"data.train={data}",
        f"output_dir={tmp_path / 'run'}",
    ]
    cli(*command, "trainer.max_steps=1")
    assert cli(*command, "trainer.max_steps=2", f"resume={tmp_path / 'run'}").json["steps"] == 2
    with open(data, "a") as file:
        file.write("one more,pos\n")
    assert "when this run began" in cli("train", f"resume={tmp_path / 'run'}", expect=2).err


def test_a_run_that_diverges_keeps_its_good_checkpoints(cli, lines, tmp_path, monkeypatch):
    step = MLSTMLanguageModel.training_step

    def failing(self, batch, batch_idx):
        return step(self, batch, batch_idx) * (torch.nan if self.global_step == 3 else 1)

    monkeypatch.setattr(MLSTMLanguageModel, "training_step", failing)
    settings = [*TINY, *RECIPES["lm"], f"data.train={lines}", f"output_dir={tmp_path}"]
    assert "diverged by step 4" in cli("train", *settings, expect=2).err
    assert len(Run(tmp_path).checkpoints()) == 3
    assert all(weight.isfinite().all() for weight in last_weights(tmp_path).values())


def test_early_stopping_holds_after_a_resume(cli, reviews, tmp_path):
    settings = [
        "recipe=mlstm_finetune",
        "optimizer.lr=0",
        "trainer.max_epochs=9",
        "early_stopping.patience=1",
    ]
    first = cli("train", *TINY, *settings, f"data.train={reviews}", f"output_dir={tmp_path}").json
    assert first["steps"] == 2 * first["best_step"] == cli("train", f"resume={tmp_path}").json["steps"]
    assert (
        cli("train", f"resume={tmp_path}", "early_stopping.patience=2").json["steps"]
        == 3 * first["best_step"]
    )


class SignalAt(Callback):
    def __init__(self, number):
        self.number = number

    def on_after_backward(self, trainer, module):
        if trainer.global_step == 3:
            signal.raise_signal(self.number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(cli, lines, tmp_path, monkeypatch, number):
    monkeypatch.setitem(sys.modules, "signals", sys.modules[__name__])
    settings = [
        *TINY,
        *RECIPES["lm"],
        f"data.train={lines}",
        "checkpointing.every_steps=null",
        "global_batch_size=2",
    ]
    cli("train", *settings, f"output_dir={tmp_path / 'whole'}")
    stop = ["callbacks.stop._target_=signals.SignalAt", f"callbacks.stop.number={int(number)}"]
    stopped = cli("train", *settings, *stop, f"output_dir={tmp_path / 'part'}", expect=128 + number)
    assert f"resume={tmp_path / 'part'}" in stopped.err
    assert os.listdir(tmp_path / "part/checkpoints") == ["step-00000004.ckpt"]
    assert "trust_code=true" in cli("train", f"resume={tmp_path / 'part'}", expect=2).err
    cli("train", f"resume={tmp_path / 'part'}", "trust_code=true")
    assert_equal(last_weights(tmp_path / "part"), last_weights(tmp_path / "whole"))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_kill_in_the_middle_of_a_save(cli, lines, tmp_path):
    settings = [*TINY, *RECIPES["lm"], f"data.train={lines}"]
    stall = (
        "import os, sys, time; from lightning_lm.cli.main import main; replace = os.replace\n"
        "os.replace = lambda a, b: print() or time.sleep(99) if '5.ckpt' in str(b) else replace(a, b)\n"
        "main(sys.argv[1:])"
    )
    command = [sys.executable, "-uc", stall, "train", *settings, f"output_dir={tmp_path / 'part'}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"\n"
        process.kill()
    assert any(name.endswith(".partial") for name in os.listdir(tmp_path / "part/checkpoints"))
    cli("train", f"resume={tmp_path / 'part'}")
    cli("train", *settings, f"output_dir={tmp_path / 'whole'}")
    assert_equal(last_weights(tmp_path / "part"), last_weights(tmp_path / "whole"))
    assert sorted(os.listdir(tmp_path / "part/checkpoints")) == sorted(
        os.listdir(tmp_path / "whole/checkpoints")
    )


def average(kind, **options):
    node = {"_target_": f"lightning.pytorch.callbacks.{kind}", **options}
    return [f"callbacks.average.{key}={value}" for key, value in node.items()]


@pytest.mark.parametrize(
    "settings",
    [
        [*average("EMAWeightAveraging", decay=0.9), "monitor_mode=min"],
        [*average("WeightAveraging"), "monitor_mode=max"],  # so that the best is not the last
    ],
    ids=["last", "earlier"],
)
def test_averaged_weights_earn_their_scores(cli, reviews, tmp_path, settings):
    whole, data = tmp_path / "whole", [f"data.{stage}={reviews}" for stage in ("train", "val", "test")]
    job = ["recipe=mlstm_finetune", "data.batch_size=64", "trainer.max_epochs=2", "optimizer.lr=0.02"]
    job += ["monitor=loss", "model.calibrate=true"]
    metrics = cli("train", *TINY, *job, *data, *settings, f"output_dir={whole}").json
    assert metrics["best_step"] == (4 if "monitor_mode=min" in settings else 2)
    # Lightning's own checkpoint holds the average, and the raw weights beside it.
    checkpoint = torch.load(Run(whole).checkpoint_path(metrics["best_step"]))
    assert_equal(open_model(whole).weights, dict(checkpoint["state_dict"]))
    scored = cli("evaluate", f"checkpoint={whole}", f"data.test={reviews}").json
    for name in ("loss", "calibration_error"):
        assert [metrics[f"val_{name}"], metrics[f"test_{name}"]] == pytest.approx(
            [scored[name]] * 2, abs=1e-5
        )
    for steps in (3, 4):
        folder = cut_back(whole, tmp_path / str(steps), steps)
        if metrics["best_step"] == 4:  # it was not written yet
            shutil.rmtree(folder / "model")
        assert cli("train", f"resume={folder}").json["val_loss"] == metrics["val_loss"]
        assert_equal(open_model(folder).weights, open_model(whole).weights)
