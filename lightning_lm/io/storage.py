"""Local paths and fsspec URLs behind one set of calls, with atomic writes.

Locations are strings: `pathlib` would collapse the `//` of a URL.
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from lightning_lm.errors import UserError

Location = str | os.PathLike[str]
PARTIAL = ".partial"


def is_url(location: Location) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", os.fspath(location)) is not None


def absolute(location: Location) -> str:
    text = os.fspath(location).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def join(location: Location, *names: str) -> str:
    return "/".join([os.fspath(location).rstrip("/"), *names])


def filesystem(location: Location) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it."""
    import fsspec

    location = absolute(location)
    if not is_url(location):
        return fsspec.filesystem("file"), location
    try:
        return fsspec.core.url_to_fs(location)
    except (ImportError, ValueError) as error:
        hint = ' Run: pip install ".[gcs]"' if location.startswith(("gs:", "gcs:")) else ""
        raise UserError(f"Cannot open {location}: {error}.{hint}") from error


def exists(location: Location) -> bool:
    if not is_url(location):
        return os.path.exists(absolute(location))
    fs, path = filesystem(location)
    return bool(fs.exists(path))


def is_folder(location: Location) -> bool:
    fs, path = filesystem(location)
    return bool(fs.isdir(path))


def names_in(folder: Location) -> list[str]:
    """The sorted names in a folder; none if it is absent."""
    fs, path = filesystem(folder)
    fs.invalidate_cache(path)
    if not fs.isdir(path):
        return []
    return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in fs.ls(path, detail=False))


def remove(location: Location) -> None:
    fs, path = filesystem(location)
    with suppress(FileNotFoundError):
        fs.rm(path, recursive=fs.isdir(path))


def open_binary(location: Location) -> IO[bytes]:
    fs, path = filesystem(location)
    return fs.open(path, "rb") if is_url(absolute(location)) else open(path, "rb")


def read_bytes(location: Location) -> bytes:
    with open_binary(location) as file:
        return file.read()


@contextmanager
def atomic_file(location: Location) -> Iterator[IO[bytes]]:
    """A seekable binary file that appears at `location` whole, or not at all."""
    target = absolute(location)
    if not is_url(target) and os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as stream:  # a pipe or device must be written to, never replaced
            yield stream
        return
    target = target if is_url(target) else os.path.realpath(target)
    # An object store shows an upload only once it is complete, so a URL is staged on local disk.
    folder = cache_folder("uploads") if is_url(target) else Path(target).parent
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{uuid.uuid4().hex}{PARTIAL}"
    try:
        with open(partial, "w+b") as file:
            yield file
            if not file.closed:
                file.flush()
                os.fsync(file.fileno())
        if is_url(target):
            fs, path = filesystem(target)
            fs.put_file(str(partial), path)
        else:
            os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(location: Location, content: bytes) -> None:
    with atomic_file(location) as file:
        file.write(content)


def cache_folder(name: str) -> Path:
    """A folder under `$LIGHTNING_LM_CACHE`, by default `~/.cache/lightning-lm`. All of it can be remade."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning-lm"
    folder = Path(os.environ.get("LIGHTNING_LM_CACHE") or base) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
