"""`hardware=tpu`, on an imitation of torch-xla and, under `make test-xla`, on its CPU device."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lightning_lm.io import storage
from lightning_lm.store.loader import open_model

HAS_XLA = importlib.util.find_spec("torch_xla") is not None
SETTINGS = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v4-8"}
READY = HAS_XLA and SETTINGS.items() <= os.environ.items()
ON_XLA = [pytest.mark.xla, pytest.mark.skipif(not READY, reason="run by `make test-xla`")]
REAL, SIMULATED = "tpu_stand_in.py", "simulated_xla.py"


def on_xla(test):
    return ON_XLA[0](ON_XLA[1](test))


def jobs(*commands, cores=1, expect=0, script=REAL):
    """For each command, what it printed and XLA's counts so far; or, for a failure, the message.

    They share a fresh process, those on XLA first: after a backward pass on the CPU, autograd fails on XLA.
    """
    environment = {**os.environ, **SETTINGS, "CPU_NUM_DEVICES": str(cores)}
    command = [sys.executable, Path(__file__).with_name(script), json.dumps(commands)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == expect, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return done.stderr if expect else [a | b for a, b in zip(lines[::2], lines[1::2], strict=True)]


@pytest.fixture
def train(start, opinions):
    data = [f"init_from={start}", f"data.train={opinions / 'singles.csv'}", "global_batch_size=16"]
    return ["train", "recipe=xlnet_imdb", "hardware=tpu", "optimizer.lr=1e-2", *data]


def weights(run, step):
    return open_model(f"{run}/checkpoints/step-{step:08d}.ckpt").weights


@pytest.mark.parametrize(
    ("script", "cores"),
    [(SIMULATED, 3), pytest.param(REAL, 1, marks=ON_XLA), pytest.param(REAL, 2, marks=ON_XLA)],
)
def test_fp32_training_matches_the_cpus(train, opinions, tmp_path, script, cores):
    exact = [
        *train,
        "model.dropout=0",
        "model.attention_dropout=0",
        "optimizer.eps=1e-4",
        "trainer.max_steps=4",
        "global_batch_size=12",
        "data.batch_size=2",
    ]
    evaluate = ["evaluate", f"checkpoint={tmp_path / 'tpu'}", f"data.test={opinions / 'singles.csv'}"]
    tpu = ["hardware=tpu", "hardware.precision=fp32"]
    results = jobs(
        [*exact, *tpu, f"output_dir={tmp_path / 'tpu'}"],
        [*evaluate, *tpu],
        [*exact, "hardware=cpu", f"output_dir={tmp_path / 'cpu'}"],
        evaluate,
        cores=cores,
        script=script,
    )
    ours, plain = results[:2], results[2:]
    torch.testing.assert_close(weights(tmp_path / "tpu", 4), weights(tmp_path / "cpu", 4), rtol=0, atol=1e-4)
    assert (ours[0]["processes"], ours[1]["rows"]) == (cores, 160)
    assert ours[0]["val_loss"] == pytest.approx(plain[0]["val_loss"], abs=1e-4)
    assert ours[1]["loss"] == pytest.approx(plain[1]["loss"], abs=1e-4)


@pytest.mark.parametrize("script", [SIMULATED, pytest.param(REAL, marks=ON_XLA)])
def test_a_plain_modules_metrics_cover_the_rows_of_all_cores(tmp_path, script):
    job = ["train", "recipe=custom", "model._target_=row_scores.RowScores", "hardware=tpu"]
    job += ["hardware.precision=fp32"]
    five, one, resumed = jobs(
        [*job, "model.rows=5", "trainer.max_epochs=2", f"output_dir={tmp_path / 'five'}"],
        [*job, "model.rows=1", "trainer.max_epochs=2", f"output_dir={tmp_path / 'one'}"],
        [*job, f"resume={tmp_path / 'one'}", "trainer.max_epochs=3"],
        cores=2,
        script=script,
    )
    assert (five["val_loss"], five["val_total"], five["val_last"]) == (3, 15, 5)  # of the first epoch
    assert (one["val_loss"], one["val_total"], one["val_last"]) == (0, 1, 1)  # the second core has no row
    assert (resumed["val_loss"], resumed["steps"]) == (-1, 3)


@on_xla
def test_bf16_learns_stops_compiling_and_resumes_from_a_bucket(train, bucket, tmp_path):
    train += ["schedule.total_steps=108"]
    _, resumed, whole, longer = jobs(
        [*train, f"output_dir={bucket}/run", "trainer.max_steps=20"],
        ["train", f"resume={bucket}/run", "trainer.max_steps=54"],
        [*train, f"output_dir={tmp_path}", "trainer.max_steps=54"],
        [*train, f"output_dir={tmp_path / 'longer'}", "trainer.max_steps=108"],
    )
    assert resumed["val_accuracy"] == 1
    # The last new graph of a step comes in the fourth epoch. Reading a logged scalar at the end may add one.
    assert longer["compiled"] - 1 <= whole["compiled"] == resumed["compiled"]
    assert set(whole["on_the_host"]) <= {"aten::_local_scalar_dense"}
    assert "curves.png" in storage.names_in(f"{bucket}/run")
    last = weights(f"{bucket}/run", 54)
    assert {tensor.dtype for tensor in last.values()} == {torch.float32}
    torch.testing.assert_close(last, weights(tmp_path, 54), rtol=0, atol=0)


@on_xla
def test_what_a_tpu_cannot_do_is_refused(train, tmp_path):
    assert "no TPU" in jobs(train, cores=0, expect=2)
    assert "a few shapes" in jobs(["train", "hardware=tpu", f"output_dir={tmp_path}"], expect=2)


@pytest.mark.skipif(HAS_XLA, reason="torch-xla is installed")
def test_without_torch_xla_the_message_says_what_to_install(cli, train):
    command = 'pip install torch==2.9.0 "torch-xla[tpu]==2.9.0"'  # the pair that `make test-xla` installs
    assert command in cli(*train, expect=2).err
    assert "hardware.precision=bf16" in cli(*train, "hardware.precision=fp16", expect=2).err
