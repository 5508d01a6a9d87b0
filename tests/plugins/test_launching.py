"""The mLSTM from the command line, on each way of launching ranks."""

import ctypes
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

from lightning_lm.cli.main import main

JOB = [
    *("train", "recipe=mlstm_lm_large_batch", "model.hidden_size=16", "model.embedding_size=8"),
    *("data.seq_length=8", "data.batch_size=2", "global_batch_size=8", "lr_scaling.base_batch_size=4"),
    *("data.split=[0.99,0.003,0.001]", "trainer.max_steps=6", "trainer.enable_progress_bar=false"),
    *("checkpointing.every_steps=2", "trainer.val_check_interval=6"),
]
WITNESS = "callbacks.witness._target_=plugin_toys.Witness"


def command(*arguments):
    return main(arguments)


@pytest.fixture(scope="module")
def alone(cli, tmp_path_factory):
    """One process, with the whole global batch at once."""
    folder = tmp_path_factory.mktemp("alone")
    cli(*JOB, "hardware=cpu", "data.batch_size=8", f"output_dir={folder}")
    return folder


def assert_same_run(folder, expected):
    def outcome(run):
        metrics = json.loads((run / "metrics.json").read_text())
        last = torch.load(max((run / "checkpoints").iterdir()))
        scores = {name: value for name, value in metrics.items() if name.startswith(("val_", "test_", "lr"))}
        return load_file(run / "model" / "model.safetensors"), last["lanes"], scores

    assert_close(outcome(Path(folder)), outcome(expected), rtol=1e-5, atol=2e-6)


def assert_ranks_agree(jobs):
    first, second = (Path(f"witness{rank}.txt").read_text().splitlines() for rank in (0, 1))
    assert first == second and len(set(first)) == jobs


def launch_itself(*arguments):
    os.environ.update(PYTHONPATH=str(Path(__file__).parent))
    del os.environ["MASTER_PORT"]
    return main(arguments)


@pytest.mark.slow
def test_a_sweep_launches_its_own_ranks_and_two_processes_equal_one(on_ranks, alone):
    arguments = [*JOB, "hardware=cpu_ddp", WITNESS, "output_dir=sweep", "optimizer.lr=0.002,0.0005", "-m"]
    one_slurm_task = {"SLURM_NTASKS": 1, "SLURM_PROCID": 0, "SLURM_JOB_NAME": "sweep"}
    assert on_ranks(launch_itself, *arguments, world_size=1, variables=lambda _: one_slurm_task) == [0]
    assert_ranks_agree(jobs=2)
    assert yaml.safe_load(Path("sweep/0/config.yaml").read_text())["derived"]["lr"] == 3e-3  # the cap
    assert_same_run("sweep/1", alone)


def torchrun(*arguments):
    from torch.distributed import run

    Path("command.py").write_text("from lightning_lm.cli.main import main\nassert main() == 0")
    address = ["--master-addr=127.0.0.1", f"--master-port={os.environ['MASTER_PORT']}"]
    run.main(["--nproc-per-node=2", *address, "--start-method=fork", "--run-path", "command.py", *arguments])


@pytest.mark.slow
def test_a_sweep_under_torchrun(on_ranks, alone):
    arguments = [*JOB, "hardware=cpu_ddp", WITNESS, "optimizer.lr=0.002,0.0005", "--multirun"]
    on_ranks(torchrun, *arguments, world_size=1, variables=lambda _: {})
    assert_ranks_agree(jobs=2)
    (sweep,) = Path("runs").iterdir()
    assert_same_run(sweep / "1", alone)


def slurm(rank):
    job = {"SLURM_JOB_ID": 7, "SLURM_JOB_NAME": "job", "SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2}
    return {**job, "SLURM_NNODES": 1, "SLURM_NODEID": 0, "SLURM_PROCID": rank, "SLURM_LOCALID": rank}


def test_under_slurm_a_rank_dies_and_the_run_resumes(start_ranks, on_ranks, alone):
    arguments = [*JOB, "hardware=cpu_ddp", "output_dir=run", WITNESS, "callbacks.witness.fatal_step=5"]
    first, _ = start_ranks(command, *arguments, variables=slurm)
    first.join(120)
    said = Path("rank0.log").read_text()
    assert torch.load("rank0.pt") == 2 and "Traceback" not in said
    assert "error: Rank 0 stops: it has lost its connection" in said
    assert on_ranks(
        command, "train", "resume=run", "callbacks.witness=null", "trust_code=true", variables=slurm
    ) == [0, 0]
    assert "Resuming from" in Path("rank0.log").read_text()
    assert_same_run("run", alone)


def on_a_node(*arguments):
    """Each node is a network namespace. One cable joins the two, and there is no other route."""
    node = int(os.environ["NODE_RANK"])
    assert ctypes.CDLL(None).unshare(0x40000000) == 0  # CLONE_NEWNET

    def ip(words):
        deadline = time.monotonic() + 60  # the other node may not be there yet
        while subprocess.run(["ip", *words().split()], capture_output=True).returncode:
            assert time.monotonic() < deadline, words()
            time.sleep(0.05)

    note = Path("first_node")
    if node == 0:
        note.with_suffix(".part").write_text(str(os.getpid()))
        note.with_suffix(".part").rename(note)
    else:
        ip(
            lambda: (
                f"link add cable1 type veth peer name cable0 netns {note.read_text()}"
                if note.exists()
                else ""
            )
        )
    ip(lambda: f"address add 192.0.2.{node + 1}/30 dev cable{node}")
    ip(lambda: f"link set cable{node} up")
    ip(lambda: "link set lo up")
    return main(arguments)


def node(rank):
    return {"NODE_RANK": rank, "MASTER_ADDR": "192.0.2.1", "GLOO_SOCKET_IFNAME": f"cable{rank}"}


@pytest.fixture(scope="module")
def namespaces():
    probe = ["unshare", "--net", "ip", "link", "add", "type", "veth"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs iproute2 and the right to make network namespaces")


def test_multi_node_across_two_network_namespaces(namespaces, on_ranks, alone):
    arguments = [*JOB, "hardware=multi_node", "hardware.accelerator=cpu", WITNESS]
    assert on_ranks(on_a_node, *arguments, variables=node) == [0, 0]
    assert_ranks_agree(jobs=1)
    (folder,) = Path("runs").iterdir()
    assert_same_run(folder, alone)
