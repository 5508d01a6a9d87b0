import contextlib
import os
import sys
from pathlib import Path

import psutil
import pytest

from lightning_lm.paramserver import ParameterServer

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))  # for table_toys, here and in the workers


@pytest.fixture(scope="session")
def guard_log(tmp_path_factory):
    """Every process started from now on loads guard/sitecustomize.py, and notes there what it stopped."""
    log = tmp_path_factory.mktemp("guard") / "log"
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(HERE / "guard"), str(HERE)]))
        patch.setenv("GUARD_LOG", str(log))
        yield log


@pytest.fixture(scope="session")
def private_ray(guard_log):
    """One start of Ray for all tests of this process: servers share the connection that is open."""
    from lightning_lm.paramserver.ray_session import connected

    with connected("local") as ray:
        for name in ("test_tables", "test_clocks", "test_ray", "test_strategy", "test_large"):
            for module in [each for key, each in sys.modules.items() if key.endswith(f"paramserver.{name}")]:
                ray.cloudpickle.register_pickle_by_value(module)  # workers cannot import a test file
        yield ray


@pytest.fixture(scope="session")
def _ray_server(private_ray):
    with ParameterServer(2, shards=2, address="local") as server:
        yield server


@pytest.fixture(params=["threads", pytest.param("ray", marks=pytest.mark.ray)])
def pair(request):
    """Makes a server of two workers and two shards, on each back end. On Ray they share their processes."""

    def make(**settings):
        if request.param == "threads":
            return ParameterServer(2, shards=2, **settings)
        server = request.getfixturevalue("_ray_server")
        server._seat = ParameterServer(2, **settings)._seat
        return server

    return make


@pytest.fixture
def survivors():
    """Gives those of some processes that are still running after a few seconds."""

    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    def find(processes):
        for _ in range(100):
            processes = list(filter(running, processes))
            psutil.wait_procs(processes, timeout=0.1)
        return processes

    return find
