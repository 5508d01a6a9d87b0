import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lightning_lm.cli.composition import compose
from lightning_lm.store.runs import Run

TINY = ["model.hidden_size=4", "data.batch_size=2", "data.seq_length=8", "trainer.max_steps=2"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_help_lists_recipes_and_imports_nothing_heavy():
    script = "import sys; from lightning_lm.cli.main import main; main(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).replace(",", "").split()
    assert {"mlstm_lm", "cpu_ddp", "evaluate"} <= set(words) and not {"torch", "hydra", "numpy"} & set(words)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "'train'"),
        ("train recipe=mlstm_ml", "'mlstm_lm'"),
        ("train hardware=cpu_dpp", "'cpu_ddp'"),
        ("train recipie=mlstm_lm", "'recipe'"),
        ("train checkpointing.evry_steps=1", "'checkpointing.every_steps'"),
        ("train model.hiden_size=8", "'model.hidden_size'"),
        ("train data.batchsize=8", "'data.batch_size'"),
        ("train trainer.max_step=8", "'trainer.max_steps'"),
        ("train optimizer.lrr=8", "'optimizer.lr'"),
        ("train optimizer.lr=fast", "optimizer.lr must be a number"),
        ("train optimizer.lr=1,2", "--multirun"),
        ("train trainer.max_steps=many", "trainer"),
        ("train model.hidden_size=0", "model.hidden_size cannot be 0"),
        ("train model._target_=absent.Model", "Cannot import absent.Model"),
        ("train data.train=absent.csv", "absent.csv"),
        ("train data.batch_size=5 global_batch_size=12", "Use 10 or 15"),
        ("train recipe=mlstm_finetune", "data.train"),
        ("train recipe=mlstm_transfer", "init_from"),
        ("train resume=.", "not a run folder"),
        ("train words", "key=value"),
        ("evaluate data.test=x", "checkpoint= is missing"),
        ("bench suite=mlsmt", "'mlstm'"),
        ("bench suite=lda quick=true cases=trian", "cases=trian"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(cli, arguments, message):
    result = cli(*arguments.split(), expect=2)
    assert message in result.err.splitlines()[-1] and not result.out and not os.listdir()


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"\\'\",=[]{}$ \n中#:", "${", "${oc.env:HOME}", "null", "1"]), max_size=7).map(
        "".join
    )
)
@example("???")
@example("\\???")
@example("\\${a}\\")
def test_text_is_taken_as_typed(text):
    assert compose("generate", [f"prompt={text}"]).config["prompt"] == text


def test_the_default_run(cli):
    result = cli("train", *TINY, "logger=tensorboard", "trainer.log_every_n_steps=1")
    run = Run(result.json["run"])
    assert os.listdir() == ["runs"] and "Sample:" in result.err and "2/2" in result.err
    names = {"config.yaml", "metrics.json", "curves.csv", "curves.png", "checkpoints", "model", "tensorboard"}
    assert set(os.listdir(run)) == names
    assert run.metrics["bytes_per_second"] > 0 and run.metrics["peak_memory_mb"] > 10
    with open(run.path("model", "card.yaml")) as file:
        card = yaml.safe_load(file)
    assert "model.hidden_size=4" in card["command"] and card["scores"][1]["split"] == "test"
    assert cli("generate", f"checkpoint={run.folder}", "prompt=a, b", "length=0").out == "a, b\n"
    assert "'temperature'" in cli("generate", f"checkpoint={run.folder}", "temprature=1", expect=2).err


def test_odd_paths_stay_literal_and_a_run_is_not_overwritten(cli, reviews, tmp_path):
    data, folder = "[a, b] ${x}='é'*.csv", "out, ${y}"
    shutil.copy(reviews, data)
    command = ["train", *TINY, f"data.train={data}", f"output_dir={folder}"]
    cli(*command)
    (tmp_path / folder / "notes.txt").write_text("mine")
    assert "overwrite=true" in cli(*command, expect=2).err
    cli(*command, "overwrite=true", "data.text_column=absent", expect=2)
    assert cli("train", f"resume={folder}", "trainer.max_steps=3").json["steps"] == 3
    assert Run(folder).config["data"]["train"] == str(tmp_path / data)
    cli(*command, "overwrite=true")
    assert len(Run(folder).checkpoints()) == 1 and (tmp_path / folder / "notes.txt").exists()


def test_a_sweep_of_a_users_recipe_and_subclass(cli, reviews, tmp_path):
    (tmp_path / "mine.py").write_text("import lightning_lm\nclass Mine(lightning_lm.MLSTMLanguageModel): ...")
    (tmp_path / "own/recipe").mkdir(parents=True)
    recipe = "# @package _global_\ndefaults: [mlstm_lm, _self_]\nmodel: {_target_: mine.Mine}"
    (tmp_path / "own/recipe/own.yaml").write_text(recipe)
    arguments = [
        "train",
        "recipe=own",
        "--config-dir",
        "own",
        *TINY,
        f"data.train={reviews}",
        "output_dir=sweep",
    ]
    assert yaml.safe_load(cli(*arguments, "--cfg", "job").out)["model"]["_target_"] == "mine.Mine"
    assert [row["lr"] for row in cli(*arguments, "--multirun", "optimizer.lr=0.1,0.2").rows] == [0.1, 0.2]
    assert Run("sweep/1").config["command"].endswith("optimizer.lr=0.2")
    assert "model_class=mine.Mine" in cli("generate", "checkpoint=sweep/1", expect=2).err
    assert (
        cli("evaluate", "checkpoint=sweep/1", "model_class=mine.Mine", f"data.test={reviews}").json["bytes"]
        > 0
    )


@pytest.mark.parametrize("target", ["os.system", "torch.load", "torch.nn.modules.module.warnings.warn"])
def test_a_saved_config_runs_no_foreign_code(cli, language_model, target):
    Run("run").write_config({**language_model.config, "callbacks": {"x": {"_target_": target}}})
    assert "trust_code=true" in cli("train", "resume=run", expect=2).err


def test_doctor_and_verb_help(cli):
    assert {"torch", "GPU", "Apex", "XLA", "Ray"} <= {
        line.split()[0] for line in cli("doctor").out.splitlines()
    }
    assert "temperature: 1.0" in cli("generate", "--help").out


def test_bench(cli, reviews, same_process):
    rows = cli("bench", "suite=mlstm", "quick=true").rows
    assert {"train_h32", "memory_h32", "featurize_h32", "predict_one"} <= {row["case"] for row in rows}
    assert rows[0]["ratio"] == pytest.approx(rows[0]["ours"] / rows[0]["peer"], abs=1e-2)
    settings = ["recipe=mlstm_finetune", "model.hidden_size=4", f"data.train={reviews}", "steps=2"]
    rows = cli("bench", *settings, "batch_sizes=[8,2]", "output=sweep.png").rows
    assert [(row["batch_size"], row["unit"]) for row in rows] == [(2, "samples/s"), (8, "samples/s")]
    assert 0 < rows[0]["data_wait_share"] < 1 and os.listdir() == ["sweep.png"]
    assert 0 <= rows[0]["run_memory_mb"] < rows[0]["peak_memory_mb"] - 100  # torch alone takes more


def test_bench_of_a_checkpoint(cli, classifier, reviews):
    cli("export", f"checkpoint={classifier.folder}", "format=onnx", "output=model.onnx")
    job = ["bench", "checkpoint=model.onnx", "quick=true"]
    outcome = cli(*job, f"input={reviews}", "data.text_column=text", "batch_sizes=[4,1]", "output=plot.png")
    figures = {row["case"].removeprefix("info_"): row["ours"] for row in outcome.rows}
    assert list(figures) == ["cold_start", "latency_median", "latency_p95", "batch1", "batch4"]
    assert min(figures.values()) > 0 and outcome.rows[-1]["peak_memory_mb"] > 10
    assert "95th percentile" in outcome.err and os.path.exists("plot.png")
    assert "Give input=" in cli(*job, expect=2).err
    assert "no.csv" in cli(*job, "input=no.csv", expect=2).err
    assert "goes with checkpoint=" in cli("bench", f"input={reviews}", expect=2).err


def test_a_start_of_another_family_names_the_recipe_that_takes_it(cli, reviews, tmp_path):
    from lightning_lm.cli.composition import compose
    from lightning_lm.store.families import FAMILIES, how_to_train

    job = ["recipe=text_classifier", "init_from=xlnet-mini", f"data.train={reviews}"]
    assert "recipe=xlnet_small" in cli("train", *job, f"output_dir={tmp_path}", expect=2).err
    for family in (name for name, row in FAMILIES.items() if isinstance(row.module, str)):
        recipe, module = re.search(r"(recipe=\w+).* with (.*)\.", how_to_train(family)).groups()
        assert compose("train", [recipe]).config["model"]["_target_"] == module
