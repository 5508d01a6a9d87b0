"""Joining a cluster: two machines that share no disk, and whose link is cut in mid-run."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import walled_cluster

from lightning_lm.errors import UserError
from lightning_lm.paramserver import JobFailed, ParameterServer, Table, ray_session


def count(worker, table, snapshot, cut):
    for step in range(6):
        if step == 2:
            worker.save(snapshot)
        if step == 4 and cut and worker.rank == 0:
            walled_cluster.ip("link set outer2 down")
        table.add(None, table.get() + 1)
        table.clock()
    return socket.gethostname(), snapshot.exists()


def scenario(snapshot):
    address, report = walled_cluster.start(2, snapshot.parent), {}
    code = f"from lightning_lm.paramserver.ray_session import connected; connected('{address}').__enter__()"
    stranger = {**os.environ, "RAY_AUTH_TOKEN": "wrong"}
    report["stranger"] = subprocess.run(
        [sys.executable, "-c", code], env=stranger, capture_output=True, text=True
    ).stderr
    with ParameterServer(2, shards=2, address=address) as server:
        report["workers"] = server.run(count, table := Table(2, 1), snapshot, False)
        report["whole"] = table.get().tolist()
        server._team._timeout, started = 3, time.monotonic()
        try:
            server.run(count, table := Table(2, 1), snapshot, True)
        except JobFailed as error:
            report["cut"] = str(error)
    report["seconds"] = time.monotonic() - started
    ParameterServer().run(lambda worker, _: worker.load(snapshot), table)
    print(json.dumps({**report, "snapshot": table.get().tolist()}))


@pytest.mark.ray
@pytest.mark.slow
def test_a_job_runs_on_a_cluster_with_a_token_and_ends_when_a_link_is_cut(guard_log, tmp_path):
    probe = "ip link add one type veth peer name two && ip link add hub type bridge"
    if sys.platform != "linux" or subprocess.run([*walled_cluster.WALLS, "sh", "-c", probe]).returncode:
        pytest.skip("needs the right to make network namespaces")
    command = [*walled_cluster.WALLS, sys.executable, __file__, tmp_path / "snapshot"]
    environment = {**os.environ, "GUARD_NODE": walled_cluster.HEAD}  # the guard reads it as a process starts
    report = json.loads(subprocess.check_output(command, env=environment, timeout=400))
    assert report["workers"] == [[socket.gethostname(), True], ["node2", False]]
    # Each of two workers adds x + 1, so x + 1 triples at a clock.
    assert report["whole"] == [[3**6 - 1]] * 2 and report["snapshot"] == [[3**2 - 1]] * 2
    assert "refused the token" in report["stranger"]
    assert "does not answer" in report["cut"] and report["seconds"] < 60
    assert "outside" not in guard_log.read_text()


def test_a_missing_token_or_cluster_is_named_before_ray_is_imported(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    monkeypatch.setattr("lightning_lm.paramserver.ray_session._users", [])
    monkeypatch.setattr("lightning_lm.paramserver.ray_session._session", ExitStack())
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = ParameterServer(address=f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UserError, match="Set RAY_AUTH_TOKEN"):
            server.run(print)
        (tmp_path / "token").write_text("secret")
        with pytest.raises(UserError, match="No Ray cluster answers"):
            server.run(print)
    assert "ray" not in sys.modules


def test_only_a_private_ray_needs_the_release_that_was_checked(monkeypatch):
    calls = []
    ray = SimpleNamespace(__version__="2.70.0", is_initialized=lambda: False, nodes=list, shutdown=list)
    ray.init = lambda address, **_: calls.append(address)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(ray_session, "_users", [])
    monkeypatch.setattr(ray_session, "_session", ExitStack())
    monkeypatch.setenv("RAY_AUTH_TOKEN", "secret")
    with pytest.raises(UserError, match=r'pip install "ray==2\.61'), ray_session.connected("local"):
        pass
    with ray_session.connected("auto"):
        assert calls == ["auto"]


if __name__ == "__main__":
    scenario(Path(sys.argv[1]))
