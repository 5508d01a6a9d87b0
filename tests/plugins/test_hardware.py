"""The hardware files, and the mLSTM in half precision."""

import itertools
import shutil
import sys

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities import rank_zero_only
from plugin_toys import quiet_trainer
from torch.testing import assert_close

from lightning_lm import LanguageModelData, MLSTMLanguageModel
from lightning_lm.cli.composition import compose
from lightning_lm.cli.main import group_options
from lightning_lm.plugins import ScaledPrecision
from lightning_lm.run.hardware import inference_device, trainer_arguments
from lightning_lm.run.process import is_first_rank, local_rank
from lightning_lm.run.settings import Hardware

pytestmark = pytest.mark.usefixtures("blank_figures")
TINY = ["model.hidden_size=16", "model.embedding_size=8", "data.batch_size=4", "data.seq_length=8"]
TINY += ["data.split=[0.999,0.001]", "trainer.enable_progress_bar=false"]
GPU_HARDWARE = ["gpu", "gpu_fp16", "gpu_bf16", "multi_gpu", "multi_gpu_sharded"]


@pytest.mark.parametrize("pairs", ["some", pytest.param("all", marks=pytest.mark.slow)])
def test_every_recipe_composes_with_every_hardware_and_neither_sets_the_others_keys(pairs):
    recipes, hardwares = group_options("recipe"), group_options("hardware")
    assert "mlstm_lm_large_batch" in recipes
    assert {"auto", "cpu", "cpu_ddp", "cpu_fp16", "multi_node", *GPU_HARDWARE} <= set(hardwares)
    learned, where = {}, {}
    for recipe, hardware in itertools.product(recipes, hardwares):
        if pairs == "some" and recipe != "mlstm_lm" and hardware not in ("cpu", "multi_gpu"):
            continue
        config = compose("train", [f"recipe={recipe}", f"hardware={hardware}"]).config
        node = config.pop("hardware")
        for key in ("accelerator", "precision"):  # a teacher runs where its student does
            assert config["data"].pop(f"teacher_{key}", node[key]) == node[key]
        assert where.setdefault(hardware, node) == node, (recipe, hardware)
        assert learned.setdefault(recipe, config) == config, (recipe, hardware)
        assert not config["trainer"].keys() & {"accelerator", "devices", "num_nodes", "precision", "strategy"}


@pytest.mark.parametrize(
    "hardware, variables, advice",
    [
        *[(name, {}, "needs a GPU") for name in GPU_HARDWARE],
        ("mps", {}, "needs an Apple GPU"),
        ("multi_node", {"MASTER_ADDR": "127.0.0.1"}, "with MASTER_PORT, NODE_RANK set"),
        ("cpu", {"WORLD_SIZE": "2"}, "2 processes were launched, but the hardware has 1"),
        (
            "cpu_ddp",
            {"SLURM_NTASKS": "3"},
            "--ntasks-per-node=3",
        ),
    ],
)
def test_hardware_that_is_absent_gets_one_line(cli, monkeypatch, tmp_path, hardware, variables, advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    for name in ("MASTER_PORT", "NODE_RANK"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (line,) = cli("train", f"hardware={hardware}", expect=2).err.splitlines()
    assert advice in line and not list(tmp_path.iterdir())


def test_an_apple_gpu_is_used_only_when_it_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    auto, mps = (
        Hardware(**compose("train", [f"hardware={name}"]).config["hardware"]) for name in ("auto", "mps")
    )
    assert (inference_device(auto), inference_device(mps)) == (("cpu", None), ("mps", None))
    assert trainer_arguments(mps, {}).items() >= {"accelerator": "mps", "devices": 1}.items()


@pytest.mark.gpu
@pytest.mark.parametrize("hardware", GPU_HARDWARE)
def test_each_gpu_file_learns_what_the_cpu_learns(cli, hardware):
    if "sharded" in hardware and "fakecuda" in sys.modules:
        pytest.skip("FSDP needs streams, and the simulated device has none")
    job = ["train", *TINY, "global_batch_size=32", "trainer.max_steps=6"]
    on_gpu, on_cpu = (cli(*job, f"hardware={name}").json["val_bits_per_byte"] for name in (hardware, "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=0.01)


def train_mlstm(plugin):
    """The held-out bits per byte after 100 steps, and how many of them the optimizer took."""
    torch.manual_seed(0)
    module = MLSTMLanguageModel(24, 8, optimizer={"lr": 0.02}, schedule={"name": "linear"})
    data = LanguageModelData(batch_size=8, seq_length=12, split=[0.99, 0, 0.01])
    trainer = quiet_trainer(plugins=plugin, max_steps=100, gradient_clip_val=1.0)
    trainer.fit(module, data)
    quiet_trainer().test(module, data, verbose=False)
    return module.scores["test"]["bits_per_byte"], trainer.optimizers[0].state_dict()["state"][0]["step"]


def test_the_mlstm_ends_within_one_percent_in_each_half_mode_and_skips_no_more_than_under_torch():
    full, _ = train_mlstm(None)
    _, torch_steps = train_mlstm(MixedPrecision("16-mixed", "cpu"))
    assert full < 4.5
    for mode in ("fp16", "fp16_master", "bf16"):
        half, steps = train_mlstm(ScaledPrecision(mode))
        assert half != full and half == pytest.approx(full, rel=0.01)
        assert steps >= max(99, torch_steps)


def test_a_run_resumes_exactly_and_under_another_precision(cli, tmp_path):
    def last(run):
        checkpoint = torch.load(max((tmp_path / run / "checkpoints").iterdir()))
        return {
            key: checkpoint[key]
            for key in ("state_dict", "optimizer_states", "loss_scaler")
            if key in checkpoint
        }

    job = ["train", *TINY, "hardware=cpu_fp16", "hardware.precision=fp16_master", "schedule.total_steps=12"]
    cli(*job, "trainer.max_steps=12", "output_dir=whole")
    cli(*job, "trainer.max_steps=4", "output_dir=parts")
    for run in ("same", "other"):
        shutil.copytree("parts", run)
    cli("train", "resume=same", "trainer.max_steps=12")
    assert_close(last("same"), last("whole"), rtol=0, atol=0)
    assert "loss_scale" in (tmp_path / "same" / "curves.csv").read_text()
    cli("train", "resume=other", "trainer.max_steps=8", "hardware=cpu")
    cli("train", "resume=other", "trainer.max_steps=12", "hardware=cpu_fp16")
    assert_close(last("other")["state_dict"], last("whole")["state_dict"], rtol=0, atol=2e-3)


SRUN = "SLURM_NTASKS=2 SLURM_NNODES=2 SLURM_NTASKS_PER_NODE=2 SLURM_NODEID=0 SLURM_LOCALID=0"
TORCHRUN = "TORCHELASTIC_RUN_ID=job WORLD_SIZE=4"


@pytest.mark.parametrize(
    ("variables", "first"),
    [
        (f"{SRUN} SLURM_PROCID=1 {TORCHRUN} RANK=0 LOCAL_RANK=0", True),  # torchrun orders nodes by name
        (f"{SRUN} SLURM_PROCID=0 {TORCHRUN} RANK=2 LOCAL_RANK=0", False),
        (f"{TORCHRUN} RANK=0 LOCAL_RANK=0 NODE_RANK=1", True),
        (f"{SRUN} SLURM_PROCID=0 NODE_RANK=1 RANK=1", True),
        (f"{SRUN} SLURM_PROCID=1 SLURM_LOCALID=1 RANK=0", False),
        (f"{SRUN} SLURM_JOB_NAME=bash SLURM_PROCID=1 NODE_RANK=0", True),
        ("NODE_RANK=0 RANK=0 LOCAL_RANK=1", False),
        ("NODE_RANK=1", False),
    ],
)
def test_the_first_rank_is_the_trainers(monkeypatch, variables, first):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    monkeypatch.setattr(rank_zero_only, "rank", 0)  # so that the Trainer's change to it is undone
    trainer = Trainer(accelerator="cpu", devices=2, num_nodes=2, strategy="ddp", logger=False)
    rank = trainer.strategy.cluster_environment.global_rank() or 2 * trainer.node_rank + trainer.local_rank
    assert is_first_rank() == (rank == 0) == first and local_rank() == trainer.local_rank
