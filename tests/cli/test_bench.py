"""`bench` against planted costs. Time is a clock that only the planted delays move."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch
from lightning_lm.benchmarks import planted

import lightning_lm
from lightning_lm.cli import bench_sizes
from lightning_lm.cli.bench_baseline import write_results
from lightning_lm.errors import UserError
from lightning_lm.run.memory import OutOfMemory

MODULE = ["recipe=custom", "hardware=cpu", f"data._target_={planted.PLANTED}.Batches"]
PLANTED = ["bench", *MODULE, f"model._target_={planted.PLANTED}.Planted", "repeats=3"]
DELAYS = ["data.data_ms=10", "model.forward_ms=20", "model.backward_ms=30", "model.optimizer_ms=40"]
STORED = Path(__file__).parents[1] / "formats" / "1-bench" / "result.json"
PEAK = 1e6
OWN = """
import torch
from lightning_lm.benchmarks import planted

class Manual(planted.Planted):
    def __init__(self):
        super().__init__(forward_ms=20, backward_ms=30, optimizer_ms=40)
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        self.optimizers().step()

class Logs(planted.Planted):
    def on_train_batch_end(self, *_):
        planted.spend(30)
        self.log("train/tokens_per_second", 777.0)

class Tested(planted.Planted):
    def test_step(self, batch):
        self.log("test_mean", self(batch).mean())

class TestBatches(planted.LightningDataModule):
    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size

    def test_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(6, 8), self.batch_size)

class Small(planted.Planted):
    def forward(self, batch):
        if len(batch) > 40:
            raise torch.OutOfMemoryError
        return super().forward(batch)
"""


class Machine:
    """Work takes `slowness` times as long on a core, and waits `load` times as long again for one."""

    def __init__(self):
        self.running, self.queued, self.slowness, self.load = 0.0, 0.0, 1.0, 0.0

    def spend(self, milliseconds):
        self.running += milliseconds / 1e3 * self.slowness
        self.queued += milliseconds / 1e3 * self.slowness * self.load

    def reference(self, calls):
        self.spend(calls * 0.3)
        return 3e-4 * self.slowness


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("timed_modules.py").write_text(OWN)


@pytest.fixture
def machine(monkeypatch, same_process):
    machine, timing = Machine(), "lightning_lm.run.timing"
    for file in ("timing.stopwatch", "phases", "monitoring"):
        monkeypatch.setattr(f"lightning_lm.run.{file}.perf_counter", lambda: machine.running + machine.queued)
    monkeypatch.setattr(f"{timing}.stopwatch.thread_time", lambda: machine.running)
    monkeypatch.setattr(f"{timing}.stopwatch._queued_seconds", lambda: (machine.queued, 0.0))
    monkeypatch.setattr(f"{timing}.stopwatch.reference_seconds", machine.reference)
    monkeypatch.setattr(f"{timing}.flops._measured_peak", lambda *_: PEAK)
    monkeypatch.setattr(f"{timing}.environment._cpu_name", lambda: "A processor")
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda _: None)
    monkeypatch.setattr(planted, "spend", machine.spend)
    return machine


def own(name):
    return ["bench", *MODULE, f"model._target_=timed_modules.{name}", "repeats=2"]


def test_the_figures_are_the_planted_ones(cli, machine):
    row = cli(*PLANTED, *DELAYS, "profile=true", "output_dir=traces").json
    assert (row["ours"], row["unit"], row["spread"], row["steps"]) == (80, "samples/s", 0, 4)
    assert row["phases"] == {"data": 0.1, "forward": 0.2, "backward": 0.3, "optimizer": 0.4, "other": 0}
    assert row["flops_per_second"] == 80 * 5 * 2 * 8**2 and row["mfu"] == row["flops_per_second"] / PEAK
    assert row["environment"]["torch"] == torch.__version__ and row["environment"]["precision"] == "32-true"
    assert len(row["operators"]) == 10 and "aten::addmm" in Path(row["trace"]).read_text()
    assert os.listdir("traces") == ["trace.json"]

    row = cli(*PLANTED, *DELAYS, "global_batch_size=32").json  # four batches to each optimizer step
    assert row["ours"] == pytest.approx(32 / 0.28, rel=1e-4)
    assert row["phases"]["optimizer"] == pytest.approx(1 / 7, abs=1e-4)
    phases = cli(*own("Manual"), "data.data_ms=10").json["phases"]
    assert phases == {"data": 0.1, "forward": 0.2, "backward": 0.3, "optimizer": 0.4, "other": 0}


def test_logging_is_not_waiting_for_data_and_a_logged_rate_is_reported(cli, machine):
    row = cli(*own("Logs"), "model.forward_ms=10").json
    assert (row["ours"], row["unit"], row["samples_per_second"]) == (777, "tokens/s", 200)
    assert (row["data_wait_share"], row["phases"]["other"]) == (0, 0.75)
    train = ["train", *own("Logs")[1:-1], "trainer.max_steps=6", "data.data_ms=10"]
    assert cli(*train).json["data_wait_share"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("work", "slowness", "load", "slowdown"),
    [(1, 1.4, 0, 0), (1, 1, 1, 0), (1.3, 1.2, 0.5, 0.3), (1.3, 0.92, 0, 0.3), (0.5, 1, 0, -0.5)],
)
def test_a_baseline_tells_slower_work_from_a_slower_machine(cli, machine, work, slowness, load, slowdown):
    machine.slowness, machine.load = slowness, load
    outcome = cli(*PLANTED, f"model.forward_ms={100 * work}", f"baseline={STORED}", expect=int(work > 1))
    assert outcome.json["slowdown"] == pytest.approx(slowdown, abs=1e-3)
    assert (outcome.json["baseline"], outcome.json["steps"]) == (80, 4)
    assert ("Slower than the baseline. batch 8: 30.0%" in outcome.err) == (work > 1)


def test_a_baseline_of_something_else_is_refused(cli, machine):
    def refusal(*keys, old="", new=""):
        Path("other.json").write_text(STORED.read_text().replace(old, new))
        outcome = cli(*keys, "baseline=other.json", expect=2)
        assert "slowdown" not in outcome.out
        return outcome.err

    job = [*PLANTED, "model.forward_ms=100"]
    assert "this is recipe=mlstm_lm" in refusal("bench", "recipe=mlstm_lm")
    assert "this is recipe=custom of timed_modules.Small" in refusal(*own("Small"))
    assert "this is suite=" in refusal("bench", "suite=mlstm")
    assert "measured cuda (A processor), and this is cpu" in refusal(*job, old='"cpu"', new='"cuda"')
    assert "none of these cases" in refusal(*job, "batch_sizes=[4]")
    assert "Upgrade" in refusal(*job, old='"format_version": 1', new='"format_version": 2')
    assert "not written by bench" in refusal(*job, old="{", new="")
    assert "results.0.ours" in refusal(*job, old='"ours": 80.0', new='"ours": "fast"')
    assert "is an input" in refusal(*job, "output=other.json", "overwrite=true")
    assert "absent.json" in cli(*job, "baseline=absent.json", expect=2).err


def test_a_sweep_ends_in_one_table_one_plot_and_one_file(cli, machine, tmp_path):
    sweep = [*PLANTED, "-m", "model.forward_ms=200,100", "output_dir=sweep", "overwrite=true"]
    err = cli(*sweep, "output=all.json").err
    assert err.count("spread") == 1 and err.rindex("forward_ms=100") < err.rindex("forward_ms=200")
    assert sorted(os.listdir("sweep")) == ["results.csv", "results.png"]
    rows = cli(*sweep, "data.data_ms=20", "baseline=all.json", "output=all.png", expect=1).rows
    assert [row["slowdown"] for row in rows] == pytest.approx([0.1, 0.2])
    assert [path.name for path in tmp_path.glob("all*.png")] == ["all.png"]


def test_a_result_file_holds_no_absolute_path():
    write_results([({"data.train": "/home/me/a.csv"}, {"trace": "/home/me/trace.json"})], "result.json")
    assert json.loads(Path("result.json").read_text())["results"] == [{"settings": {"data.train": "a.csv"}}]


def test_a_size_that_does_not_fit_keeps_the_other_rows(cli, machine):
    job = [*own("Small"), "model.forward_ms=100"]
    outcome = cli(*job, "batch_sizes=[64,8]", "output=result.json")
    assert [(row["ours"], row.get("error")) for row in outcome.rows] == [(80, None), (None, "out of memory")]
    assert "No batch size fits" in cli(*job, "batch_sizes=64", expect=2).err
    rows = cli(*job, "batch_sizes=auto", "steps=1").rows
    assert [(row["batch_size"], "error" in row) for row in rows] == [
        *((8, False), (16, False), (32, False), (64, True), (48, True), (40, False))
    ]
    assert [row["batch_size"] for row in cli(*job, "batch_sizes=auto", "data.rows=16").rows] == [8, 16]


@pytest.mark.parametrize(
    ("limit", "free", "largest"), [(1000, 9000, 58), (None, 1000, 57), (430, 9000, 3), (None, 9000, 64)]
)
def test_the_search_ends_near_the_limit(limit, free, largest):
    def measure(size):
        if size > 64:
            raise UserError("The data is too short.")
        held = 400 + 10 * size
        return {"ours": 100, "units_per_step": size, "peak_memory_mb": held, "free_memory_mb": free - held}

    rows = list(bench_sizes.measure_sizes({"batch_sizes": "auto", "max_memory_mb": limit}, [8], measure))
    assert max(row["batch_size"] for row in rows if "error" not in row) == largest


def test_a_fresh_process_that_is_killed_is_out_of_memory():
    assert bench_sizes.in_fresh_process(os.getpid) != os.getpid()
    with pytest.raises(OutOfMemory, match="killed"):
        bench_sizes.in_fresh_process(signal.raise_signal, signal.SIGKILL)
    with pytest.raises(UserError, match="status 3"):
        bench_sizes.in_fresh_process(os._exit, 3)


@pytest.mark.slow
def test_each_job_of_a_sweep_has_its_own_memory(cli):
    large, small = cli(*PLANTED, "-m", "model.row_mb=25,5", "quick=true").rows
    assert 200 <= large["run_memory_mb"] < 240
    assert large["run_memory_mb"] - small["run_memory_mb"] == pytest.approx(160, abs=8)


def test_a_recipe_that_a_solver_fits_is_timed_whole(cli, same_process, reviews):
    row = cli(
        "bench", "recipe=tfidf", f"data.train={reviews}", f"data.val={reviews}", "model.c_values=[1]"
    ).json
    assert (row["repeats"], row["units_per_step"]) == (1, 121)


def test_a_suite_has_its_peer_as_the_reference(cli, monkeypatch):
    from lightning_lm.benchmarks.harness import result

    def suite(ours, peer, *keys, expect=0):
        cases = [
            result("rate", 100 / ours, 50 / peer, "rows/s"),
            result("time", ours, peer, "s", lower_wins=True),
        ]
        monkeypatch.setattr("lightning_lm.benchmarks.mlstm.run", lambda _: cases)
        return [row.get("slowdown") for row in cli("bench", "suite=mlstm", *keys, expect=expect).rows]

    suite(1, 1, "output=suite.json")
    assert suite(2, 2, "baseline=suite.json") == [0, 0]
    assert suite(1.25, 1, "baseline=suite.json", expect=1) == [0.25, 0.25]
    assert suite(1, 0.5, "baseline=suite.json") == [0.1, 0.1]  # a peer that gained is no slowdown of ours


def test_a_predictor_is_compared_with_its_baseline(cli, machine, classifier, reviews, monkeypatch):
    cost = [10]
    kind = type(lightning_lm.load(classifier))
    monkeypatch.setattr(kind, "predict", lambda _, rows: [machine.spend(cost[0]) for _ in rows])
    job = ["bench", f"checkpoint={classifier.folder}", f"input={reviews}", "quick=true", "batch_sizes=[4]"]
    assert cli(*job, "output=result.json").rows[-1]["ours"] == 100
    assert os.path.dirname(reviews) not in Path("result.json").read_text()
    cost[0] = 13
    assert cli(*job, "baseline=result.json", expect=1).rows[-1]["slowdown"] == pytest.approx(0.3)


def test_a_trained_module_is_timed_on_its_own_steps(cli, machine):
    cli("train", *own("Tested")[1:-1], *DELAYS, "trainer.max_steps=1", "output_dir=run")
    job = ["bench", "checkpoint=run", "hardware=cpu", "model_class=timed_modules.Tested", "repeats=2"]
    rows = cli(*job, f"data._target_={planted.PLANTED}.Batches", "batch_sizes=[3,6]", "output=a.json").rows
    assert [(row["ours"], row["step"]) for row in rows] == [(100, "predict_step"), (200, "predict_step")]
    assert rows[0]["phases"]["data"] == 0.3333 and rows[0]["flops_per_second"] == 100 * 2 * 2 * 8**2
    slowed = cli(*job, "trust_code=true", "batch_sizes=3", "model.forward_ms=29", "baseline=a.json", expect=1)
    assert slowed.json["slowdown"] == pytest.approx(0.3)
    row = cli(*job, "data._target_=timed_modules.TestBatches", "batch_sizes=2").json
    assert (row["ours"], row["step"]) == (100, "test_step")
    assert "input= does not apply" in cli(*job, "input=a.csv", expect=2).err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["repeats=0"], "repeats must be"),
        (["batch_sizes=all"], "unless it is auto"),
        (["max_memory_mb=lots"], "max_memory_mb must be"),
        (["output=result.csv"], ".json or .png"),
        (["batch_sizes=auto", "global_batch_size=64"], "Leave one out"),
        (["resume=run"], "init_from="),
    ],
)
def test_bad_keys(cli, keys, message):
    assert message in cli(*PLANTED, *keys, expect=2).err


def test_the_stored_result_has_the_fields_of_a_new_one(cli, machine):
    cli(*PLANTED, "model.forward_ms=100", "output=result.json")
    old, new = (json.loads(path.read_text())["results"][0] for path in (STORED, Path("result.json")))
    assert old.keys() <= new.keys() and old["machine"] == pytest.approx(new["machine"], abs=1e-6)
