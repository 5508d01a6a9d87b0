"""Sweeps, with Hydra's real plugins, on a module whose scores are known in closed form."""

import csv
import json
import os
import shutil
import statistics
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_lm
from lightning_lm.cli.sweep import translate_with_choices
from lightning_lm.io.bundled import bundled
from lightning_lm.store.runs import Run

BOWL = """
import os, torch, lightning as L
from lightning_lm import UserError

class Bowl(L.LightningModule):
    def __init__(self, x=0.0, note=""):
        super().__init__()
        if x < 0:
            raise UserError("x is negative.")
        self.x, self.weight = x, torch.nn.Parameter(torch.ones(()))
    def training_step(self, batch, index):
        self.log("train_loss", self.weight**2)
        return self.weight**2
    def validation_step(self, batch, index):
        loss = (self.x - 3) ** 2 + int(os.environ["PL_GLOBAL_SEED"]) ** 2 / 8
        self.log_dict({"val_loss": loss, "val_accuracy": 1 / (1 + abs(self.x - 7))}, batch_size=1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.zeros(2))
    val_dataloader = train_dataloader
"""
JOB = [
    "train",
    "recipe=custom",
    "model._target_=bowl.Bowl",
    "trainer.max_epochs=1",
    "trainer.log_every_n_steps=1",
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    Path("bowl.py").write_text(BOWL)


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_a_grid_over_seeds_and_its_comparison(cli, tmp_path):
    result = cli(*JOB, "-m", "model.x=1,4", "seed=0,2", "output_dir=sweep")
    assert [(row["model.x"], row["seed"], row["val_loss"]) for row in result.rows] == [
        *((1, 0, 4.0), (1, 2, 4.5), (4, 0, 1.0), (4, 2, 1.5))
    ]
    assert "Best run: sweep/2, with val_loss 1.0000. model.x=4 seed=0" in result.err
    assert [row["run"] for row in table("sweep/results.csv")] == [
        f"{tmp_path}/sweep/{n}" for n in (2, 3, 0, 1)
    ]

    rows = cli("compare", "input=.").rows
    assert [(row["model.x"], row["seed"]) for row in rows] == [(4, 0), (4, 2), (1, 0), (1, 2)]
    assert (rows[0]["seeds"], rows[0]["val_loss_mean"]) == (2, 1.25)
    assert rows[0]["val_loss_std"] == pytest.approx(statistics.stdev([1, 1.5]))
    assert rows[0]["peak_memory_mb"] > 10 and "seconds" in rows[0] and "model._target_" not in rows[0]
    worst_first = cli("compare", "input=sweep/[02]", "monitor=accuracy", "monitor_mode=min").rows
    assert [row["model.x"] for row in worst_first] == [1, 4] and "seed" not in worst_first[0]
    assert "'val_accuracy'" in cli("compare", "input=sweep", "monitor=val_acuracy", expect=2).err
    assert "holds no run" in cli("compare", "input=bowl.py", expect=2).err

    # A run that was cut off comes last, and resume= takes up the whole sweep.
    os.remove("sweep/2/metrics.json")
    shutil.rmtree("sweep/3")
    assert cli("compare", "input=sweep").rows[-1]["finished"] is False
    again = cli(*JOB, "-m", "model.x=1,4", "seed=0,2", "output_dir=sweep", "resume=sweep")
    assert again.rows[:2] == result.rows[:2] and [row["val_loss"] for row in again.rows[2:]] == [1.0, 1.5]


def test_the_page_and_the_table_keep_text_as_text(cli):
    cli(*JOB, "model.x=1", "model.note='=1+<script>'", "output_dir=all/<b>$x$")
    cli(*JOB, "model.x=2", "output_dir=all/plain")
    cli("compare", "input=all", "output=page.html")
    page = Page("page.html")
    assert "=1+<script>" in page.text and "all/<b>$x$" in page.text
    assert not {"script", "b", "link", "img"} & {tag for tag, _ in page.tags}
    lines = [each["id"] for _, each in page.tags if each.get("id", "").startswith("line-0-")]
    assert sorted(lines) == ["line-0-run0-group0-", "line-0-run1-group1-"]
    assert "overwrite=true" in cli("compare", "input=all", "output=page.html", expect=2).err
    cli("compare", "input=all", "output=table.csv")
    assert [row["model.note"] for row in table("table.csv")] == ["", "'=1+<script>"]


def test_released_runs_are_compared_by_their_recipes(cli):
    rows = cli("compare", f"input={Path(__file__).parents[1] / 'formats/1'}").rows
    assert {"lda", "word2vec", "mlstm_lm"} <= {row["name"] for row in rows}
    assert all(row["finished"] for row in rows) and "model.num_topics" not in rows[0]


def test_a_failed_job_does_not_stop_the_others(cli):
    result = cli(*JOB, "-m", "model.x=-1,3", expect=2)
    assert [row["model.x"] for row in result.rows] == [3] and result.err.endswith("error: x is negative.\n")
    (path,) = Path("runs").glob("*/results.csv")
    assert [row["error"] for row in table(path)] == ["", "x is negative."]


@pytest.mark.parametrize(
    ("options", "best", "sign"),
    [
        (["monitor=accuracy"], 7, -1),  # Optuna minimizes unless it is told otherwise
        (["monitor=val_accuracy", "hydra.sweeper.direction=maximize"], 7, 1),
    ],
)
def test_optuna_optimizes_the_monitored_score(cli, options, best, sign):
    pytest.importorskip("optuna")
    search = [
        "hydra/sweeper=optuna",
        "hydra/sweeper/sampler=grid",
        "hydra.sweep.dir=study",
        "model.x=choice(-1,3,7)",
    ]
    result = cli(*JOB, "-m", *search, "hydra.sweeper.n_jobs=1", *options, "output_dir=sweep", expect=2)
    found = yaml.safe_load(Path("study/optimization_results.yaml").read_text())
    winner = next(row for row in result.rows if row["model.x"] == best)
    assert list(found["best_params"].values()) == [best]
    assert found["best_value"] == sign * winner[winner["monitor"]]
    assert table("sweep/results.csv")[0]["run"] == winner["run"]


def test_optuna_keeps_its_trials_in_sqlite(cli):
    optuna = pytest.importorskip("optuna")
    storage = f"sqlite:///{os.getcwd()}/trials.db"
    search = [f"storage={storage}", "study_name=bowl", "n_trials=2", "n_jobs=1"]
    search = ["hydra/sweeper=optuna", *(f"hydra.sweeper.{each}" for each in search)]
    rows = cli(*JOB, "-m", *search, "model.x=interval(0.0,9.0)").rows
    trials = optuna.load_study(study_name="bowl", storage=storage).trials
    assert [trial.value for trial in trials] == pytest.approx([row["val_loss"] for row in rows])


def test_scores_from_cross_validation_rank_a_sweep(cli, reviews):
    command = ["train", "recipe=tfidf", f"data.train={reviews}"]
    result = cli(*command, "-m", "model.c_values=[0.01],[30]", "monitor=loss")
    assert {row["monitor"] for row in result.rows} == {"val_loss"}
    assert "model.c_values=[30]" in result.err.split("Best run")[1]
    assert "Did you mean 'loss'" in cli(*command, "monitor=los", "monitor_mode=min", expect=2).err


@pytest.mark.slow
def test_optuna_with_the_joblib_launcher(cli, capfd):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    from joblib.externals.loky import get_reusable_executor

    plugins = ["hydra/sweeper=optuna", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    try:
        result = cli(*JOB, "-m", *plugins, "hydra.sweeper.n_trials=4", "model.x=interval(0.0,9.0)")
    finally:
        get_reusable_executor().shutdown()
    rows = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert [row["val_loss"] for row in rows] == pytest.approx(
        [(r["model.x"] - 3) ** 2 for r in rows], abs=1e-4
    )
    (sweep,) = Path("runs").iterdir()
    best = min(rows, key=lambda row: row["val_loss"])
    assert (
        len(rows) == 4 and table(sweep / "results.csv")[0]["run"] == best["run"] and "Best run" in result.err
    )


def test_checkpoints_and_data_are_swept_with_choice(cli, reviews, classifier, same_process):
    lines = reviews.read_text("utf-8").splitlines(keepends=True)
    Path("a, ${b}.csv").write_text("".join(lines[:11]), "utf-8")
    for name in ("c.csv", "d.csv", "choice(c.csv,d.csv)"):
        Path(name).write_text("".join(lines[:21]), "utf-8")
    shutil.copytree(classifier, "copy")
    command = ["evaluate", "-m", "output_dir=scores"]
    rows = cli(
        *command, f"checkpoint=choice({classifier.folder},copy)", "data.test=choice('a, ${b}.csv', c.csv)"
    ).rows
    assert [(row["checkpoint"], row["data.test"], row["rows"]) for row in rows] == [
        (checkpoint, *data)
        for checkpoint in (classifier.folder, "copy")
        for data in (("a, ${b}.csv", 10), ("c.csv", 20))
    ]
    assert len(table("scores/results.csv")) == 4
    command.append("overwrite=true")
    assert cli(*command, "checkpoint=copy", "data.test=c.csv,d.csv").json["rows"] == 40
    assert (
        cli(*command, "checkpoint=copy", "data.test=choice(c.csv,d.csv)", "data.format=csv").json["rows"]
        == 20
    )

    tiny = ["recipe=mlstm_finetune", "model.hidden_size=4", "data.train=choice(d.csv,[c.csv,d.csv])", "-m"]
    rows = cli("train", *tiny, "trainer.max_steps=1", "output_dir=sweep").rows
    assert [row["val_rows"] for row in rows] == [2, 4]
    assert "data.train=d.csv" in Run("sweep/0").config["command"]
    rows = cli("bench", *tiny, "steps=1", "output_dir=timings").rows
    assert [row["data.train"] for row in rows] == ["d.csv", "[c.csv,d.csv]"]
    assert len(table("timings/results.csv")) == 2


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab/.,= ()[]*{}$é'", min_size=1, max_size=6), min_size=2, max_size=3))
def test_any_quoted_path_is_one_choice(paths):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    typed = "checkpoint=choice(" + ", ".join(f'"{path}"' for path in paths) + ")"
    parsed = OverridesParser.create().parse_override(translate_with_choices("evaluate", typed))
    assert [item.text.replace("\\${", "${") for item in parsed.value().list] == paths


@pytest.mark.parametrize("name", sorted(path.stem for path in bundled("conf").glob("experiment/*.yaml")))
@pytest.mark.slow
def test_the_example_experiments_run(cli, reviews, language_model, name):
    fewer = {
        "lr_and_seeds": [
            "model.hidden_size=4",
            "data.seq_length=8",
            "data.batch_size=2",
            "optimizer.lr=0.01",
        ],
        "topic_count": ["model.num_topics=2,3"],
        "tune_classifier": [f"init_from={language_model.folder}", "hydra.sweeper.n_trials=2"],
    }
    result = cli("train", f"experiment={name}", f"data.train={reviews}", "trainer.max_steps=1", *fewer[name])
    scores = [row[row["monitor"]] for row in result.rows]
    assert len(set(scores)) > 1 and f"{min(scores):.4f}" in result.err.split("Best run")[1]


def test_an_experiment_sweeps_a_key_that_no_yaml_file_lists(cli, reviews, tmp_path):
    (tmp_path / "mine" / "experiment").mkdir(parents=True)
    (tmp_path / "mine" / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [{override /recipe: lda}]\n"
        "hydra: {mode: MULTIRUN, sweeper: {params: {model.num_topics: '2,3', model.alpha: '1,2'}}}\n"
    )
    typed = [f"data.train={reviews}", "trainer.max_steps=1", "model.alpha=0.5", "output_dir=swept"]
    cli("train", "experiment=mine", "--config-dir", str(tmp_path / "mine"), *typed)
    cards = [lightning_lm.load(f"swept/{job}").card.arguments for job in range(2)]
    assert [(card["num_topics"], card["alpha"]) for card in cards] == [(2, 0.5), (3, 0.5)]


@pytest.mark.wandb
def test_each_job_has_its_own_wandb_run_and_a_resumed_one_continues(cli, monkeypatch, tmp_path):
    wandb = pytest.importorskip("wandb")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    finished, finish = [], wandb.Run.finish

    def noting(run, *arguments):
        finished.append((run.id, run.name, run.group, dict(run.config), run.summary["val_loss"]))
        finish(run, *arguments)

    monkeypatch.setattr(wandb.Run, "finish", noting)
    try:
        cli(*JOB, "-m", "model.x=1,4", "logger=wandb", "output_dir=sweep")
        cli("train", "resume=sweep/1", "trust_code=true", "trainer.max_epochs=2")
        assert wandb.run is None
    finally:
        wandb.teardown()
    ids, names, groups, configs, losses = zip(*finished, strict=True)
    assert ids[0] != ids[1] == ids[2] and names[:2] == ("sweep/0", "sweep/1") and set(groups) == {"sweep"}
    assert [config["model"]["x"] for config in configs] == [1, 4, 4] and losses == (4.0, 1.0, 1.0)
    logs = list(Path("sweep/1/wandb").glob(f"offline-run-*/run-{ids[1]}.wandb"))
    assert logs and all(
        b"bowl.Bowl" in log.read_bytes() and b"train_loss" in log.read_bytes() for log in logs
    )
