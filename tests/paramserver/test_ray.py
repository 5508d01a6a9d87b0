"""Ray itself: where it connects, and what happens when its processes fail."""

import ipaddress
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from lightning_lm.errors import UserError
from lightning_lm.paramserver import JobFailed, ParameterServer, Table, Updater

pytestmark = pytest.mark.ray


def count_for_ever(worker, table):
    while True:
        table.get()
        table.add(None, [[1]] * table.shape[0])
        table.clock()


def test_a_private_ray_listens_only_on_loopback_and_reaches_for_nothing_outside(
    private_ray, _ray_server, guard_log
):
    assert _ray_server.run(lambda worker: os.environ["HOME"]) == [os.environ["HOME"]] * 2
    assert os.environ["RAY_AUTH_MODE"] == "token"
    logs = Path(private_ray._private.worker._global_node.get_logs_dir_path())
    deadline = time.monotonic() + 120  # The query would come just before this line of the dashboard's.
    while not any("Usage reporting is disabled" in log.read_text() for log in logs.glob("dashboard*.log")):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    notes = guard_log.read_text()
    assert "mocked get_cloud_from_metadata_requests in dashboard.py" in notes and "outside" not in notes

    family = {process.pid for process in [psutil.Process(), *psutil.Process().children(recursive=True)]}
    sockets = [each for each in psutil.net_connections("inet") if each.pid in family]
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 5
    for each in sockets:
        assert ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:")).is_loopback, each


def test_the_mock_would_notice_the_metadata_query(guard_log, tmp_path):
    code = "from ray._common.usage import usage_lib; usage_lib.get_cluster_config_to_report('absent.yaml')"
    subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "GUARD_LOG": str(tmp_path / "log")}, check=True
    )
    assert "outside: metadata services" in (tmp_path / "log").read_text()


def test_more_waiting_reads_than_a_shard_has_threads_do_not_shut_out_the_push_they_wait_for(_ray_server):
    def job(worker, table):
        if worker.rank == 0:
            table.clock()
            for row in range(0, 40, 2):
                table.prefetch([row], next_clock=False)
        worker.gather(None)
        if worker.rank == 1:
            table.add(None, [[1]] * 40)
        return table.get().sum()

    _ray_server._seat = ParameterServer(2)._seat
    assert _ray_server.run(job, Table(40, 1)) == [40, 40]


def test_what_cannot_be_shared_is_refused(private_ray):
    class Slotted:
        __slots__ = ("table",)

    hidden, lock = Slotted(), threading.Lock()
    hidden.table = Table(1, 1)
    for job, words in ((lambda w: hidden, "cannot be shared"), (lambda w: lock, "cannot be sent")):
        with pytest.raises(UserError, match=words):
            ParameterServer(2, address="local").run(job)


class Doomed(Updater):
    """Sends its own shard a signal, in the middle of an update."""

    def __init__(self, number):
        self.number = number

    def update(self, values, deltas, states):
        values += deltas
        if values.max() > 3:
            os.kill(os.getpid(), self.number)


@pytest.mark.parametrize("number, words", [(signal.SIGKILL, "has died"), (signal.SIGSTOP, "does not answer")])
def test_a_killed_or_frozen_shard_ends_the_job(private_ray, capsys, number, words):
    server, table = ParameterServer(1, address="local"), Table(2, 1, updater=Doomed(number))
    server.run(lambda worker, table: [table.add([0], [[0]]), table.clock()], table)
    server._team._timeout = 3  # not before the shard has started, which may be slow
    with pytest.raises(JobFailed, match=words):
        server.run(count_for_ever, table)
    with pytest.raises(JobFailed, match="Load a snapshot"):
        table.get()
    assert not capsys.readouterr().out


def test_after_a_worker_is_killed_the_job_goes_on_from_its_snapshot(private_ray, tmp_path):
    def job(worker, table, again):
        for step in range(worker.load(tmp_path / "snapshot") if again else 0, 6):
            if step == 3 and not again:
                worker.save(tmp_path / "snapshot", step)
            if step == 5 and worker.rank == 1 and not again:
                os.kill(os.getpid(), signal.SIGKILL)
            table.add(None, table.get() + 1)
            table.clock()

    with ParameterServer(2, address="local") as server:
        with pytest.raises(JobFailed, match="has died"):
            server.run(job, table := Table(1, 1), False)
        server.run(job, table, True)
        assert table.get() == 3**6 - 1  # each of two workers adds x + 1, so x + 1 triples at a clock
        with pytest.raises(ZeroDivisionError):  # a worker's own error arrives as itself
            server.run(lambda worker, table: [1 / (1 - worker.rank), count_for_ever(worker, table)], table)


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_no_file_behind(guard_log, survivors, tmp_path):
    code = """if True:
        from lightning_lm.paramserver import ParameterServer, Table
        import signal

        def job(worker, table):
            table.get()
            print(__import__("ray")._private.worker._global_node.get_temp_dir_path(), flush=True)
            while True:
                table.clock()
                table.get()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        ParameterServer(address="local").run(job, Table(1, 1))
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment["HOME"] = str(tmp_path)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **options) as job:
        try:
            folder = Path(job.stdout.readline().strip())
            family = psutil.Process(job.pid).children(recursive=True)
            assert folder.name.startswith("ray-") and len(family) > 3
            os.killpg(job.pid, signal.SIGINT)
            assert "KeyboardInterrupt" in job.communicate(timeout=60)[1]
        finally:
            job.kill()
    assert not survivors(family) and not folder.exists() and not (tmp_path / ".ray").exists()
    assert "outside" not in guard_log.read_text()
