"""Whether a run's data files still hold what they held when it began."""

import hashlib
import logging
import os
from contextlib import suppress
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import expand, walk

log = logging.getLogger(__name__)


def local_paths(source: Any) -> list[str]:
    """The files and folders of a source. Pipes, URLs, tables and a user's own values have none."""
    if isinstance(source, str | list):
        with suppress(UserError):  # a source that only the family understands
            paths = [item for item in expand(source) if isinstance(item, str)]
            return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]
    return []


def _files(path: str) -> list[tuple[str, str]]:
    """Each file with its name inside a folder, which can be a label. The source itself may be renamed."""
    if os.path.isfile(path):
        return [("", path)]
    files = [file for file in walk(path) if os.path.isfile(file) and not file.endswith("/lock.mdb")]
    runs = tuple(file.removesuffix("config.yaml") for file in files if file.endswith("/config.yaml"))
    return [(os.path.relpath(file, path), file) for file in files if not file.startswith(runs)]


def fingerprint(source: Any) -> str | None:
    """A digest of every byte. It is cached, so files are read again only once they were touched."""
    files = [pair for path in local_paths(source) for pair in _files(path)]
    if not files:
        return None
    marks, size = hashlib.sha256(), 0
    for name, file in files:
        status = os.stat(file)
        size += status.st_size
        marks.update(ascii((name, file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return storage.cached("fingerprints", marks.hexdigest(), lambda: _digest(files, size)).decode()


def _digest(files: list[tuple[str, str]], size: int) -> bytes:
    if size > 5e9 or len(files) > 100_000:
        log.info("Reading %.1f GB once, to notice later edits. check_data=false skips this.", size / 1e9)
    digest = hashlib.sha256()
    for name, file in files:
        with open(file, "rb") as content:
            digest.update(os.fsencode(name) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16].encode()
