"""Which device the verbs use, and what they set up on it."""

import os
from contextlib import nullcontext
from pathlib import Path

import lightning as L
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import LambdaCallback
from tiny_recipes import STORED, Regression, train
from torch.overrides import TorchFunctionMode

import lightning_lm
from lightning_lm.run import ranks

pytestmark = pytest.mark.gpu
CLASSIFIER = STORED / "mlstm_classifier" / "model"


class Results(TorchFunctionMode):
    """The devices and dtypes of all the tensors that are made."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_cuda:
            self.seen.add((result.device.index, result.dtype))
        return result


@pytest.fixture(autouse=True)
def first_gpu_afterwards():
    yield
    torch.cuda.set_device(0)


def test_predict_uses_the_gpu_that_is_named(cli):
    last, job = (
        torch.cuda.device_count() - 1,
        ["predict", f"checkpoint={CLASSIFIER}", "text=" + "a fine film " * 3],
    )
    with Results() as results:
        row = cli(*job, f"hardware.devices=[{last}]").json
    assert {index for index, _ in results.seen} == {last}
    assert row["confidence"] == pytest.approx(cli(*job, "hardware=cpu").json["confidence"], abs=1e-5)
    assert "this machine has the GPUs [0" in cli(*job, f"hardware.devices=[{last + 1}]", expect=2).err


@pytest.mark.parametrize("family", ["mlstm_classifier", "xlnet", "../1-linear/tfidf", "../1-linear/few_shot"])
def test_prediction_makes_no_float64_on_the_device(family):
    """Apple's GPUs have none."""
    with Results() as results:
        lightning_lm.load(STORED / family, device="cuda").predict(["a fine film", "dull"])
    assert results.seen and torch.float64 not in {dtype for _, dtype in results.seen}


@pytest.mark.parametrize(("suite", "case"), [("mlstm", "train"), ("xlnet", "infer_128")])
def test_a_suite_takes_the_gpu_only_if_the_hardware_has_one(cli, suite, case):
    if suite == "xlnet":
        pytest.importorskip("transformers")
    for hardware in ("cpu", "gpu"):
        with Results() as results:
            assert cli("bench", f"suite={suite}", f"cases={case}", "quick=true", f"hardware={hardware}").rows
        assert bool(results.seen) == (hardware == "gpu")


class Witness(L.Callback):
    def on_train_start(self, trainer, module):
        loader = trainer.train_dataloader
        self.seen = loader.num_workers, loader.pin_memory, torch.get_float32_matmul_precision()


def test_a_gpu_gets_workers_pinned_memory_and_the_tf32_that_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none=False: "fork")

    def seen(**overrides):
        witness = Witness()
        overrides |= {"model.hidden_size": 4, "data.batch_size": 2, "data.seq_length": 4, "data.split": [1]}
        overrides |= {"trainer.max_steps": 1, "output_dir": str(tmp_path), "overwrite": True}
        train("mlstm_lm", {**overrides, "callbacks.witness": witness})
        return witness.seen

    assert seen() == (4, True, "high")
    assert seen(**{"data.num_workers": 0, "hardware.tf32": False}) == (0, True, "highest")
    assert seen(hardware="cpu") == (0, False, "highest")
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # A user's own choice stands.
    try:
        assert seen() == (4, True, "highest")
    finally:
        torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize(
    ("keys", "has_bf16", "precision", "said"),
    [
        ([], True, "bf16-mixed", "Training in bf16"),
        ([], False, "32-true", ""),
        (["hardware=gpu"], True, "32-true", ""),
        (["trainer.precision=32"], True, "32-true", ""),
        (["trainer.accelerator=cpu"], True, "32-true", ""),
    ],
)
def test_auto_trains_in_bf16_where_the_gpu_has_it(cli, monkeypatch, keys, has_bf16, precision, said):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: has_bf16)
    seen = []
    monkeypatch.setattr(Regression, "on_train_start", lambda module: seen.append(module.trainer.precision))
    job = ["train", "recipe=custom", "model._target_=tiny_recipes.Regression", "trainer.max_steps=1"]
    told = cli(*job, *keys, "output_dir=run").err
    assert seen == [precision] and said in told and ("in bf16" in told) == bool(said)
    assert "precision: bf16" not in Path("run/config.yaml").read_text()  # it may resume on another machine


@pytest.mark.parametrize(("recipe", "keys"), [("word2vec", ["data.min_count=1"]), ("tfidf", [])])
def test_auto_keeps_fp32_where_no_network_is_trained(cli, reviews, recipe, keys):
    assert "Training in" not in cli("train", f"recipe={recipe}", f"data.train={reviews}", *keys).err


def test_a_transformers_batches_come_in_a_few_lengths(reviews):
    lengths = set()
    note = LambdaCallback(
        on_train_batch_start=lambda t, m, batch, n: lengths.add(batch["inputs"]["ids"].shape[1])
    )
    keys = {"data.train": str(reviews), "model.hidden_size": 8, "model.vocab_size": 60, "data.batch_size": 2}
    train("xlnet_small", {**keys, "trainer.max_steps": 6, "hardware.workers": 0, "callbacks.note": note})
    assert lengths == {32}


def test_a_run_of_the_release_resumes_on_a_gpu_without_workers():
    from lightning_lm.run.hardware import loader_workers
    from lightning_lm.run.settings import Hardware
    from lightning_lm.store.runs import Run

    hardware = Hardware(**Run(STORED / "mlstm_lm").config["hardware"])
    assert loader_workers(hardware.replace(accelerator="gpu")) == 0


@pytest.mark.parametrize("fails", [False, True])
def test_nccl_is_aborted_after_a_failure_and_destroyed_otherwise(monkeypatch, tmp_path, fails):
    aborted, usual = [], ranks.abort_process_group
    monkeypatch.setattr(ranks, "abort_process_group", lambda: aborted.append(usual()))
    monkeypatch.setattr(dist, "get_backend", lambda *_: "nccl")  # the simulated one says gloo
    with pytest.raises(ZeroDivisionError) if fails else nullcontext(), ranks.supervised():
        dist.init_process_group("nccl", init_method=Path(tmp_path, "store").as_uri(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(1, device="cuda"))
        if fails:
            raise ZeroDivisionError
    assert len(aborted) == fails and not dist.is_initialized()


def test_bench_waits_for_the_gpu_and_reads_its_memory_and_its_peak(cli, same_process, monkeypatch):
    from lightning_lm.benchmarks import planted

    now, queued = [0.0], []  # the GPU does its work only when the host waits for it

    def synchronize(device=None):
        now[0] += sum(queued) / 1e3
        queued.clear()

    monkeypatch.setattr(planted, "spend", queued.append)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 123e6)
    monkeypatch.setattr("lightning_lm.run.timing.flops._measured_peak", lambda *_: 1e16)
    monkeypatch.setattr("lightning_lm.run.timing.stopwatch.reference_seconds", lambda _: 1.0)
    for file in ("timing.stopwatch", "phases"):
        monkeypatch.setattr(f"lightning_lm.run.{file}.perf_counter", lambda: now[0])
    job = [f"model._target_={planted.PLANTED}.Planted", f"data._target_={planted.PLANTED}.Batches"]
    job += ["model.forward_ms=20", "model.backward_ms=30", "model.optimizer_ms=50", "repeats=2"]
    row = cli("bench", "recipe=custom", "hardware=gpu", *job).json
    assert (row["ours"], row["run_memory_mb"], row["environment"]["device"]) == (80, 123, "cuda")
    assert row["phases"] == {"data": 0, "forward": 0.2, "backward": 0.3, "optimizer": 0.5, "other": 0}
    assert row["mfu"] == pytest.approx(80 * 5 * 2 * 8**2 / 1e16)


def test_bench_counts_the_products_that_graphs_would_hide(cli, same_process):
    job = ["bench", "recipe=mlstm_lm", "model.hidden_size=32", "data.batch_size=4", "data.seq_length=32"]
    row = cli(*job, "hardware=gpu", "hardware.workers=0", "quick=true").json
    tables = 6 * 256 * 64 * 5 * 32 / (4 * 32)  # a step computes the input's products once for each id
    a_byte = 6 * (5 * 32 + 256) * 32 + 2 * 256 * 5 * 32  # the second is the product that sums by id
    assert row["flops_per_second"] / row["ours"] == pytest.approx(tables + a_byte, rel=0.01)
