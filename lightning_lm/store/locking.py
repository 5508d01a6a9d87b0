"""One writer at a time for a local run folder."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lightning_lm.errors import UserError
from lightning_lm.io import storage

log = logging.getLogger(__name__)
_held: set[Path] = set()  # a POSIX lock does not keep out the process that holds it


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Hold `folder/.lock`. Folders that were made for it, and stay empty, are removed again.

    It is a POSIX lock, which works over NFS and ends with its process. Unlike `flock` it does not pass to a
    loader's forked workers, which outlive a killed run by seconds.
    """
    if storage.is_url(folder) or sys.platform == "win32" or os.path.isfile(folder):
        yield
        return
    path = Path(folder).resolve() / ".lock"
    busy = UserError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.")
    if path in _held:
        raise busy
    with ExitStack() as stack:
        _held.add(path)
        stack.callback(_held.remove, path)
        for parent in reversed(path.parents):
            if not parent.exists():
                stack.callback(_remove_if_empty, parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        file = stack.enter_context(open(path, "a"))
        if not _acquire(file.fileno(), path):
            raise busy
        stack.callback(path.unlink, missing_ok=True)
        yield


def _acquire(descriptor: int, path: Path) -> bool:
    import fcntl

    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        log.warning(
            "%s cannot be locked (%s). See that no other run writes to it.", path.parent, error.strerror
        )
    # The run that held it may have removed the file since it was opened here.
    return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
