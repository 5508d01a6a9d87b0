"""What a scheduler, a disk or a second job can do to a run. None of it may lose work or change the result."""

import errno
import io
import multiprocessing
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, LightningModule

from lightning_lm.cli.main import main
from lightning_lm.io import storage
from lightning_lm.store.curves import read_curves
from lightning_lm.store.loader import open_model
from lightning_lm.store.runs import Run

ROOT = Path(__file__).resolve().parents[2]
TINY = ["recipe=mlstm_finetune", "model.hidden_size=24", "data.batch_size=16", "trainer.max_steps=10"]
TINY += ["trainer.log_every_n_steps=1", "checkpointing.every_steps=4", "data.train=reviews.csv"]
linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends POSIX signals")


class Interfere(Callback):
    """In step 5 of a first attempt, sends a signal to this process, or waits for the test's `go`."""

    def __init__(self, number=0, hook="on_after_backward"):
        self.number = number
        setattr(self, hook, self.act)

    def act(self, trainer, module):
        if trainer.global_step < 4 or os.path.exists("reached"):
            return
        Path("reached").touch()
        if self.number:
            signal.raise_signal(self.number)
        else:
            wait_for("go")


class OwnLoader(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.linspace(0, 1, 30)[:, None], shuffle=True, num_workers=1)


INTERFERE = "callbacks.test._target_=cluster_tests.Interfere"


def wait_for(name):
    deadline = time.monotonic() + 120
    while not os.path.exists(name):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, reviews):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "cluster_tests", sys.modules[__name__])
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    monkeypatch.setattr("lightning_lm.run.run_writer.save_figure", lambda _, path: Path(path).touch())
    shutil.copy(reviews, "reviews.csv")


_unbroken = []


@pytest.fixture
def whole(cli, tmp_path_factory):
    """An unbroken run, made once."""
    if not _unbroken:
        _unbroken.append(
            Run(cli("train", *TINY, f"output_dir={tmp_path_factory.mktemp('whole')}").json["run"])
        )
    return _unbroken[0]


@pytest.fixture
def cut(whole):
    """That run, as a kill before its last step would have left it."""
    shutil.copytree(whole, "run")
    os.remove("run/metrics.json")
    os.remove("run/checkpoints/step-00000010.ckpt")
    return Run("run")


def assert_same(folder, whole):
    for part in (os.fspath, lambda run: run.checkpoints()[-1]):
        weights = [open_model(part(run)).weights for run in (Run(folder), whole)]
        torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert Run(folder).metrics["val_loss"] == whole.metrics["val_loss"]


@contextmanager
def job(*arguments, output=None):
    """The command in a process group of its own."""

    def start():
        os.setsid()
        if output is not None:
            sys.stdout, sys.stderr = (os.fdopen(os.dup(output), "w", 1) for _ in range(2))
        sys.exit(main(arguments))

    process = multiprocessing.get_context("fork").Process(target=start)
    process.start()
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    """The variables of a job, and an `scontrol` that notes its arguments."""
    variables = {
        "JOB_ID": 77,
        "JOB_NAME": "job",
        "NTASKS": 1,
        "NNODES": 1,
        "PROCID": 0,
        "LOCALID": 0,
        "NODEID": 0,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name, line in (("scontrol", 'echo "$@" >> asked'), ("srun", 'printf "%s\\n" "$@"')):
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)


@linux
@pytest.mark.usefixtures("slurm")
@pytest.mark.parametrize(
    "options", [["output_dir=runs/a"], ["overwrite=true", "output_dir=runs/a"], [], ["-m"]]
)
def test_a_requeued_job_goes_on_by_itself(cli, whole, monkeypatch, options):
    command = ["train", *TINY, INTERFERE, f"callbacks.test.number={int(signal.SIGUSR1)}", *options]
    cli(*command, expect=128 + signal.SIGUSR1)
    assert Path("asked").read_text() == "requeue 77\n" and not list(Path().rglob("hpc_ckpt*"))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    again = cli(*command)
    assert "step-00000005.ckpt" in again.err and len(os.listdir("runs")) == 1
    assert_same(again.json["run"], whole)
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


@linux
@pytest.mark.usefixtures("slurm")
def test_the_manuals_sbatch_script_with_a_warning_after_the_last_step(cli, whole, monkeypatch):
    (script,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/clusters.md").read_text("utf-8"), re.DOTALL)
    assert "#SBATCH --signal=USR1@" in script and "#SBATCH --requeue" in script
    _, *command = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    command = [word for word in command if not word.startswith(("hardware", "recipe", "data"))]
    command += [
        *TINY,
        INTERFERE,
        "callbacks.test.hook=on_fit_end",
        f"callbacks.test.number={int(signal.SIGUSR1)}",
    ]
    cli(*command, expect=128 + signal.SIGUSR1)
    assert Path("asked").read_text() == "requeue 77\n"
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert_same(cli(*command).json["run"], whole)
    monkeypatch.setenv("SLURM_JOB_ID", "78")
    assert "already holds a run" in cli(*command, expect=2).err


@pytest.mark.usefixtures("slurm")
def test_a_checkpoint_that_lightning_left_under_slurm_is_not_loaded(cli, cut, whole):
    shutil.copy(cut.checkpoints()[0], "run/hpc_ckpt_1.ckpt")
    cli("train", "resume=run")
    assert_same("run", whole)


@linux
@pytest.mark.parametrize(("name", "own_loader"), [("SIGTERM", False), ("SIGHUP", False), ("SIGTERM", True)])
def test_a_signal_to_the_whole_group_saves(cli, whole, name, own_loader):
    settings = [*TINY, "data.num_workers=2"]
    if own_loader:
        settings = ["recipe=custom", "model._target_=cluster_tests.OwnLoader"]
    with job("train", *settings, INTERFERE, "output_dir=run") as process:
        wait_for("reached")
        os.killpg(process.pid, signal.Signals[name])
        time.sleep(0.2)  # for a worker to die, if it is going to
        Path("go").touch()
        process.join(120)
    assert process.exitcode == 128 + signal.Signals[name]
    assert Run("run").checkpoints()[-1].endswith("step-00000005.ckpt")
    if not own_loader:
        cli("train", "resume=run", "trust_code=true", "data.num_workers=0")
        assert_same("run", whole)


@linux
def test_a_folder_has_one_writer_until_that_is_killed(cli, whole):
    with job("train", *TINY, "data.num_workers=1", INTERFERE, "output_dir=run") as process:
        wait_for("reached")
        config = Path("run/config.yaml").read_bytes()
        for second in (
            ["resume=run", "trust_code=true"],
            [*TINY, "seed=1", "output_dir=run", "overwrite=true"],
        ):
            assert "Another run is writing" in cli("train", *second, expect=2).err
        assert Path("run/config.yaml").read_bytes() == config
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its loader's worker still lives
        cli("train", "resume=run", "trust_code=true", "data.num_workers=0")
    assert_same("run", whole)
    assert not os.path.exists("run/.lock")


@linux
def test_training_goes_on_when_nobody_reads_its_output(whole):
    reader, writer = os.pipe()
    os.close(reader)
    with job("train", *TINY, "-m", "seed=1,0", "output_dir=sweep", output=writer) as process:
        process.join(120)
    os.close(writer)
    assert process.exitcode == 0 and os.path.exists("sweep/results.csv")
    assert_same("sweep/1", whole)


def test_a_checkpoint_with_zeros_inside_is_passed_over(cli, whole):
    shutil.copytree(whole, "run")
    last = Path(Run("run").checkpoints()[-1])
    content = bytearray(last.read_bytes())
    largest = max(open_model(last).weights.values(), key=torch.numel)
    start = content.index(largest.numpy().tobytes())
    content[start : start + 4096] = bytes(4096)
    last.write_bytes(content)
    assert "is damaged" in cli("evaluate", f"checkpoint={last}", "data.test=reviews.csv", expect=2).err
    assert "step-00000008.ckpt" in cli("train", "resume=run").err
    assert_same("run", whole)


def test_data_is_known_by_its_content(cli, cut):
    os.rename("reviews.csv", "moved.csv")
    edited = Path("moved.csv").read_bytes().replace(b"good,pos", b"good,neg", 1)
    cli("train", "resume=run", "data.train=moved.csv", "trainer.max_steps=9")
    before = os.stat("moved.csv")
    Path("moved.csv").write_bytes(edited)
    os.utime("moved.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "data.train is not what it was" in cli("train", "resume=run", expect=2).err


def test_a_folders_fingerprint_covers_its_labels_but_not_the_runs_in_it(whole):
    from lightning_lm.run.fingerprints import fingerprint

    os.makedirs("texts/pos")
    Path("texts/pos/1.txt").write_text("good")
    first = fingerprint("texts")
    shutil.copytree(whole, "texts/run")
    assert fingerprint("texts") == first
    os.rename("texts/pos", "texts/neg")
    assert fingerprint("texts") != first


def test_a_full_disk_gets_a_message_and_the_run_resumes(cli, cut, whole, monkeypatch):
    class Full(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > 100_000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "open", lambda path, mode: Full(path, mode), raising=False)
        said = cli("train", "resume=run", expect=2).err
    assert "is full" in said and f"resume={cut.folder}" in said
    assert os.listdir("run/checkpoints") == ["step-00000008.ckpt"]
    cli("train", "resume=run")
    assert_same("run", whole)


@pytest.mark.parametrize(
    ("saved", "copies"),
    [
        (lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), 0),
        (lambda text: (text.replace(",", ";").replace(".", ",") + ";;\n").encode(), 0),
        (lambda text: text.replace(",", "\t").encode("utf-16"), 0),
        (lambda text: (text + re.sub("[^,\n]+", "note", text.splitlines()[0])).encode(), 1),
    ],
)
def test_curves_that_a_spreadsheet_saved(cli, cut, whole, saved, copies):
    Path("run/curves.csv").write_bytes(content := saved(Path("run/curves.csv").read_text()))
    cli("train", "resume=run")
    losses = [[row.get("train_loss") for row in read_curves(run)[0].values()] for run in (cut, whole)]
    assert losses[0] == losses[1] and len(losses[0]) == 10
    assert [path.read_bytes() for path in Path("run").glob("curves-edited-*")] == [content] * copies


@pytest.mark.parametrize("recipe", ["lda", "word2vec", "mlstm_finetune"])
def test_resuming_at_the_last_checkpoint_loses_nothing(cli, recipe):
    def results():
        files = {
            path.name: path.read_bytes() for path in Path("run/model").iterdir() if path.name != "card.yaml"
        }
        scores = {
            key: value for key, value in Run("run").metrics.items() if key.startswith(("train_", "val_"))
        }
        return files, scores, open_model("run").card.scores, sorted(os.listdir("run"))

    size = {
        "lda": "model.examples=3",
        "word2vec": "data.min_count=1",
        "mlstm_finetune": "model.hidden_size=4",
    }
    cli(
        "train",
        f"recipe={recipe}",
        size[recipe],
        "data.train=reviews.csv",
        "trainer.max_epochs=1",
        "output_dir=run",
    )
    first = results()
    assert first[1] and ("examples.json" in first[0]) == (recipe == "lda")
    assert "finished already" in cli("train", "resume=run").err and results() == first
    for path in (*Path("run").glob("*.png"), Path("run/metrics.json")):
        path.unlink()
    shutil.rmtree("run/model")
    cli("train", "resume=run")
    assert results() == first


def test_a_finished_run_of_the_release_keeps_its_example_texts(cli):
    released = ROOT / "tests/formats/1"
    shutil.copytree(released / "lda", "run")
    cli("train", "resume=run", f"data.train={released / 'texts.csv'}")
    for name in ("model/examples.json", "metrics.json"):
        assert Path("run", name).read_bytes() == (released / "lda" / name).read_bytes()


def test_kernels_are_cached_under_our_folder_or_nowhere(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", "")
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    source = "from lightning_lm.io.kernel_cache import cached_njit\n"
    source += "@cached_njit()\ndef twice(x):\n    return 2 * x"
    Path("kernel.py").write_text(source)
    monkeypatch.setenv("LIGHTNING_LM_CACHE", str(tmp_path / "cache"))
    assert runpy.run_path("kernel.py")["twice"](2) == 4 and list(Path("cache/numba").rglob("*.nbi"))

    Path("__pycache__").touch()  # no folder can be made below a file, not even by root
    for name in ("LIGHTNING_LM_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    assert "cannot be written" in cli("doctor").out
    cli("train", "recipe=lda", "model.num_topics=2", "data.train=reviews.csv", "trainer.max_epochs=1")
    monkeypatch.setattr(storage, "_temporary_cache", lambda: os.mkdir("__pycache__/tmp"))
    assert runpy.run_path("kernel.py")["twice"](3) == 6 and "cannot be written" in cli("doctor").out


def test_no_kernel_asks_numba_itself_for_a_cache():
    users = [
        path.name
        for path in (ROOT / "lightning_lm").rglob("*.py")
        if "(cache=True" in path.read_text("utf-8")
    ]
    assert users == ["kernel_cache.py"]


@pytest.mark.parametrize("native", [False, True])
def test_bf16_on_a_cpu_without_it_is_named(cli, monkeypatch, native):
    monkeypatch.setattr("lightning_lm.run.hardware.cpu_supports", lambda dtype: native)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    said = cli("train", *TINY, "trainer.max_steps=1", "hardware=cpu", "hardware.precision=bf16").err
    assert said.count("no bf16 instructions") == (0 if native else 1)
