"""One writer at a time for a local run folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_lm.errors import UserError
from lightning_lm.io import storage


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Hold `folder/.lock`. Folders that were made for it, and stay empty, are removed again."""
    if storage.is_url(folder) or os.path.isfile(folder):
        yield
        return
    path = Path(folder).resolve() / ".lock"
    with ExitStack() as stack:
        for parent in reversed(path.parents):
            if not parent.exists():
                stack.callback(_remove, parent)
        try:
            stack.enter_context(FileLock(path, timeout=0))
        except Timeout:
            raise UserError(
                f"Another run is writing to {folder}. Wait for it, or choose another output_dir."
            ) from None
        stack.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    """A file or an empty folder, where that can be done."""
    with suppress(OSError):
        (os.rmdir if path.is_dir() else os.unlink)(path)
