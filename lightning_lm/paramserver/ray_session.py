"""Starting a Ray that stays on this machine, or joining a cluster. The only place that imports Ray first."""

import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from lightning_lm.errors import UserError, import_extra

log = logging.getLogger(__name__)

#: Keeping a private Ray on loopback rests on its internals, so each new release needs checking.
PRIVATE_RELEASE = "2.61"
# Despite its name it works on Linux too, and Ray reads it once, on import. Unless it is 0, Ray swaps
# 127.0.0.1 for the outward address, which it finds with a socket aimed at a public DNS server.
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_SETTINGS = {_CLUSTER_SWITCH: "0", "RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0"}
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process sees
_LONGEST_FOLDER = 30  # Ray adds about 70 characters to make a socket's path, which may have 103

_session = ExitStack()
_users: list[str] = []  # the address, once for each


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected. A process has one connection, which its users share."""
    if _users and _users[0] != address:
        raise UserError(f"This process is already using Ray at '{_users[0]}'. Close that server first.")
    try:
        if not _users:
            _session.enter_context(_private() if address == "local" else _joined(address))
        _users.append(address)
        try:
            yield sys.modules["ray"]
        finally:
            _users.pop()
    finally:
        if not _users:
            _session.close()


@contextmanager
def _private() -> Iterator[None]:
    with _environment(**_SETTINGS, RAY_AUTH_TOKEN=_TOKEN):
        ray = import_extra("ray", "cluster")
        if ray.is_initialized():
            raise UserError("Ray is already running in this process. To use that one, set address to 'auto'.")
        if not ray.__version__.startswith(f"{PRIVATE_RELEASE}."):
            raise UserError(
                f"Only Ray {PRIVATE_RELEASE} is known to stay on this machine, not {ray.__version__}. Run: "
                f'pip install "ray=={PRIVATE_RELEASE}.*". Or join a cluster, with hardware=ray_cluster.'
            )
        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise UserError(
                "Ray was imported before the parameter server could confine it to this machine. "
                f"Start a new process and leave the import out, or set {_CLUSTER_SWITCH}=0 before it."
            )
        short = len(tempfile.gettempdir()) + len("/ray-12345678") <= _LONGEST_FOLDER
        folder = tempfile.mkdtemp(prefix="ray-", dir=None if short else "/tmp")
        # Where this file is missing from HOME, Ray asks the clouds' metadata services, opt-out or not.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        log.info("Starting a private Ray on this machine.")
        _log_notices()
        try:
            with _environment(HOME=folder), _own_sigterm_handler():
                ray.init(
                    address="local",
                    _node_ip_address="127.0.0.1",
                    _temp_dir=folder,
                    include_dashboard=False,
                    num_cpus=0,  # or Ray starts an idle process for each
                    num_gpus=0,
                    resources={"TPU": 0},  # counting them is another query to a metadata service
                    object_store_memory=_object_store_bytes(),
                    _system_config={"worker_niceness": 0},  # at Ray's 15, shards starve on a busy machine
                    **_QUIET,
                )
            yield
        finally:
            processes = _processes_of(folder)
            ray.shutdown()
            _end(processes)
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield  # the user's own connection, which is theirs to end
        return
    token_file = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    if not os.environ.get("RAY_AUTH_TOKEN") and not os.path.isfile(token_file):
        raise UserError(
            "Joining a Ray cluster needs its token. Set RAY_AUTH_TOKEN, or RAY_AUTH_TOKEN_PATH to its file."
        )
    here = {} if address == "auto" else {"_node_ip_address": _own_address_towards(address)}
    with _environment(**_SETTINGS):
        ray = import_extra("ray", "cluster")
        _log_notices()
        try:
            try:
                with _own_sigterm_handler():
                    ray.init(address=address, **here, **_QUIET)
            except ray.exceptions.AuthenticationError as error:
                raise UserError(
                    f"The Ray cluster at {address} refused the token. Check RAY_AUTH_TOKEN."
                ) from error
            except (ConnectionError, RuntimeError) as error:
                raise UserError(
                    f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0].rstrip('.')}. "
                    "Run this on one of its nodes, with the same Python and Ray."
                ) from error
            log.info("Joined a Ray cluster of %d nodes.", sum(node["Alive"] for node in ray.nodes()))
            yield
        finally:
            ray.shutdown()


def _log_notices() -> None:
    """Whatever `log_to_driver` says, Ray prints its notices of failed tasks to stdout, among the results."""
    worker: Any = sys.modules.get("ray._private.worker")
    if worker is None or not hasattr(worker, "print_to_stdstream"):  # a cluster may have any release
        return
    _session.callback(setattr, worker, "print_to_stdstream", worker.print_to_stdstream)
    worker.print_to_stdstream = lambda data, *_, **__: log.debug("Ray: %s", "\n".join(data["lines"]))


def _own_address_towards(address: str) -> str:
    """Also fails within seconds on a wrong address, which Ray would try for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as probe:
            return probe.getsockname()[0]
    except (OSError, OverflowError) as error:
        raise UserError(
            f"No Ray cluster answers at {address} ({error}). Give its head's HOST:PORT."
        ) from error


def _object_store_bytes() -> int:
    """Only messages pass through it. Ray's default is a third of the memory."""
    limits = [4 * 2**30, psutil.virtual_memory().available // 8]
    limits += [shutil.disk_usage("/dev/shm").free * 3 // 4] if os.path.isdir("/dev/shm") else []
    return max(2**27, min(limits))


def _processes_of(folder: str) -> set[psutil.Process]:
    """The children that were started for the Ray in this folder, and all of theirs."""
    found: set[psutil.Process] = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if folder in " ".join(child.cmdline()):
                found |= {child, *child.children(recursive=True)}
    return found


def _end(processes: set[psutil.Process]) -> None:
    """Ray's workers and agents outlive its shutdown, by seconds or, if they are stopped, for good."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """Ray's would end its processes at once, before a checkpoint could be taken from them."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)
