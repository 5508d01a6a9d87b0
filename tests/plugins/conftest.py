import multiprocessing
import socket
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))  # for plugin_toys, here and in the ranks


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


@pytest.fixture
def start_ranks(tmp_path, free_port):
    """Starts a test file's function on several gloo ranks, forked from a server that has Lightning loaded."""
    from plugin_toys import run_rank

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lightning_lm.plugins.ddp.strategy", "pytest", "torch._dynamo"])
    started = []

    def start(function, *args, world_size=2, variables=None):
        port, ranks = free_port(), []
        for rank in range(world_size):
            environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
            environment |= variables(rank) if variables else {"LOCAL_RANK": rank, "WORLD_SIZE": world_size}
            job = (function.__code__.co_filename, function.__name__, args, environment, tmp_path, rank)
            ranks.append(context.Process(target=run_rank, args=job))
            ranks[-1].start()
        started.extend(ranks)
        return ranks

    yield start
    for process in started:
        process.kill()
        process.join()


@pytest.fixture
def on_ranks(start_ranks, tmp_path):
    """Runs a function on every rank, and gives what each returned."""
    import torch

    def run(function, *args, **options):
        ranks = start_ranks(function, *args, **options)
        for process in ranks:
            process.join(180)
        logs = "\n".join((tmp_path / f"rank{rank}.log").read_text() for rank in range(len(ranks)))
        assert [process.exitcode for process in ranks] == [0] * len(ranks), logs
        return [torch.load(tmp_path / f"rank{rank}.pt") for rank in range(len(ranks))]

    return run
