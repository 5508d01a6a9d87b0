"""Whether a run's data files still hold what they held when it began."""

import hashlib
import logging
import os
from contextlib import suppress
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import expand, is_hidden, is_hub, walk

log = logging.getLogger(__name__)
#: What file systems call the mark of a file's version, the surest first. fsspec's `ukey` ignores HTTP's.
_VERSION_KEYS = ("crc32c", "ETag", "etag", "blob_id", "Last-Modified", "mtime", "created")


def _locations(source: Any) -> list[str]:
    if isinstance(source, str | list):
        with suppress(UserError):  # a source that only the family understands
            return [item for item in expand(source) if isinstance(item, str)]
    return []


def local_paths(source: Any) -> list[str]:
    """The files and folders of a source. Pipes, URLs, tables and a user's own values have none."""
    return [path for path in _locations(source) if os.path.isfile(path) or os.path.isdir(path)]


def _outside_runs(files: list[str]) -> list[str]:
    runs = tuple(file.removesuffix("config.yaml") for file in files if file.endswith("/config.yaml"))
    return [file for file in files if not file.startswith(runs)]


def _files(path: str) -> list[tuple[str, str]]:
    """Each file with its name inside a folder, which can be a label. The source itself may be renamed."""
    if os.path.isfile(path):
        return [("", path)]
    files = [file for file in walk(path) if os.path.isfile(file) and not file.endswith("/lock.mdb")]
    return [(os.path.relpath(file, path), file) for file in _outside_runs(files)]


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


def remote_versions(source: Any) -> dict[str, str]:
    """For each URL and Hub set of a source, a text that changes when it does. No content is read."""
    versions = {url: _url_version(url) for url in _locations(source) if storage.is_url(url)}
    for name in filter(is_hub, _locations(source)):
        if revision := _hub_revision(name.removeprefix("hf:").partition(":")[0]):
            versions[name] = revision
    return versions


def _url_version(url: str) -> str:
    with storage.reaching(url) as (fs, path):
        entry = fs.info(path)
        files = fs.find(path, detail=True) if entry["type"] == "directory" else {path: entry}
    marks = [
        (name, files[name]["size"], next((files[name][k] for k in _VERSION_KEYS if k in files[name]), None))
        for name in _outside_runs(sorted(files))
        if not any(map(is_hidden, name.removeprefix(path).split("/")))
    ]
    return hashlib.sha256(ascii([tuple(map(str, mark)) for mark in marks]).encode()).hexdigest()[:16]


def _hub_revision(name: str) -> str | None:
    from huggingface_hub import dataset_info

    if not os.path.isdir(name):
        # Offline, `datasets` reads its cache. Of any other failure it says more, when it loads the set.
        with suppress(Exception):
            return dataset_info(name, timeout=10).sha
    return None
