"""Local paths and fsspec URLs behind one set of calls, with atomic writes.

Locations are strings: `pathlib` would collapse the `//` of a URL.
"""

import errno
import functools
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from lightning_lm.errors import UserError

Location = str | os.PathLike[str]
PARTIAL = ".partial"
#: Each is told of every file that is about to be read. See `outputs.guarded`.
READ_WATCHERS: list[Callable[[Location], None]] = []


def is_url(location: Location) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", os.fspath(location)) is not None


def absolute(location: Location) -> str:
    """With "/" between its parts, which Windows takes too."""
    text = os.fspath(location).removeprefix("file://")
    if is_url(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/")


def is_within(location: Location, folder: Location) -> bool:
    """Whether `location` is `folder` or lies below it, however the two are spelled."""

    def spellings(place: Location) -> list[str]:
        place = absolute(place)
        if is_url(place):
            return [join(place, "")]
        return [
            join(os.path.normcase(each).replace(os.sep, "/"), "") for each in (place, os.path.realpath(place))
        ]

    return any(inner.startswith(outer) for inner in spellings(location) for outer in spellings(folder))


def join(location: Location, *names: str) -> str:
    return "/".join([os.fspath(location).rstrip("/"), *names])


def filesystem(location: Location) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it."""
    import fsspec

    location = absolute(location)
    if not is_url(location):
        return fsspec.filesystem("file"), location
    try:
        fs, path = fsspec.core.url_to_fs(location)
    except (ImportError, ValueError) as error:
        hint = ' Run: pip install ".[gcs]"' if location.startswith(("gs:", "gcs:")) else ""
        raise UserError(f"Cannot open {location}: {error}.{hint}") from error
    fs.invalidate_cache()  # another client may have changed the bucket since it was listed
    return fs, path


@contextmanager
def reaching(location: Location) -> Iterator[tuple[Any, str]]:
    """`filesystem`, for calls that may fail on a bucket. An absent file is still a FileNotFoundError."""
    found = filesystem(location)
    try:
        yield found
    except Exception as error:  # Each fsspec backend has its own errors for credentials and networks.
        if isinstance(error, FileNotFoundError | UserError) or not is_url(absolute(location)):
            raise
        raise UserError(
            f"Cannot reach {location}: {str(error).rstrip('.') or type(error).__name__}."
        ) from error


@contextmanager
def on_disk(folder: Location, variable: str | None = None) -> Iterator[None]:
    """Names the disk that ran full while `folder` was written to. `variable` is what moves that folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        if isinstance(error.__context__, UserError):  # Closing a file retries the write that failed.
            raise error.__context__ from None
        remedy = f", or set {variable} to a folder on another" if variable else ""
        raise UserError(f"The disk that holds {folder} is full. Make room on it{remedy}.") from error


def on_temporary_disk() -> AbstractContextManager[None]:
    return on_disk(tempfile.gettempdir(), "TMPDIR")


def exists(location: Location) -> bool:
    if not is_url(location):
        return os.path.exists(absolute(location))
    with reaching(location) as (fs, path):
        return bool(fs.exists(path))


def is_folder(location: Location) -> bool:
    with reaching(location) as (fs, path):
        return bool(fs.isdir(path))


def names_in(folder: Location) -> list[str]:
    """The sorted names in a folder; none if it is absent."""
    with reaching(folder) as (fs, path):
        if not fs.isdir(path):
            return []
        return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in fs.ls(path, detail=False))


def files_in(folder: Location) -> list[str]:
    """The files at any depth, by their paths within the folder."""
    with reaching(folder) as (fs, path):
        return [file.removeprefix(f"{path}/") for file in fs.find(path) if file != path]


def remove(location: Location) -> None:
    """A file, or a folder with all that it holds."""
    with reaching(location) as (fs, path), suppress(FileNotFoundError):
        if not is_url(absolute(location)):
            fs.rm(path, recursive=fs.isdir(path))
            return
        for file in fs.find(path):  # one by one, since `rm` takes a name with [1] for a pattern
            fs.rm_file(file)
        if _has_folders(fs):
            for folder in sorted(fs.find(path, withdirs=True), reverse=True):
                fs.rmdir(folder)


def _has_folders(fs: Any) -> bool:
    """As over SFTP. fsspec's object stores, where a folder is only a prefix, are the asynchronous ones."""
    return not fs.async_impl


def copy(source: str, target: str) -> None:
    """By a hard link, or within the object store, where that can be done."""
    if not (is_url(source) or is_url(target)):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(OSError):
            os.link(source, target)
            return
    elif source.partition("://")[0] == target.partition("://")[0]:
        with _writing(target) as (fs, path):
            fs.cp_file(filesystem(source)[1], path)
        return
    with open_binary(source) as original, atomic_file(target) as file:
        shutil.copyfileobj(original, file)


def move(source: str, target: str) -> None:
    """A file, over any that is there, within one disk or store."""
    if is_url(source):
        copy(source, target)
        remove(source)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def announce_read(location: Location) -> None:
    for watch in READ_WATCHERS:
        watch(location)


def open_binary(location: Location) -> IO[bytes]:
    announce_read(location)
    if not is_url(path := absolute(location)):  # which spares a cold start the import of fsspec
        return open(path, "rb")
    with reaching(location) as (fs, path):
        return fs.open(path, "rb")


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
    partial = folder / f".{uuid.uuid4().hex}{PARTIAL}"
    with on_disk(folder, "LIGHTNING_LM_CACHE" if is_url(target) else None):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "w+b") as file:
                yield file
                if not file.closed:
                    file.flush()
                    os.fsync(file.fileno())
            if is_url(target):
                with _writing(target) as (fs, path):
                    fs.put_file(str(partial), path)
            else:
                os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _writing(url: str) -> Iterator[tuple[Any, str]]:
    """`reaching`, once the file's folder is there. A bucket is never made: its name may be a typing error."""
    with reaching(url) as (fs, path):
        try:
            if _has_folders(fs):
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield fs, path
        except FileNotFoundError as error:
            raise UserError(f"Cannot write {url}: its bucket does not exist. Create it first.") from error


def write_bytes(location: Location, content: bytes) -> None:
    with atomic_file(location) as file:
        file.write(content)


def cache_home() -> Path:
    """`$LIGHTNING_LM_CACHE`, by default `~/.cache/lightning-lm`. All of it can be remade."""
    if chosen := os.environ.get("LIGHTNING_LM_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning-lm"


@functools.cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lightning-lm-")


def cache_folder(name: str) -> Path:
    """A folder of the cache. Where that is read-only, one that lasts as long as this process."""
    folder = cache_home() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    folder = Path(_temporary_cache().name, name)
    folder.mkdir(exist_ok=True)
    return folder


def cached(name: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, which is kept in a folder of the cache under the `repr` of `key`."""
    path = cache_folder(name) / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    if not path.exists():
        write_bytes(path, make())
    return path.read_bytes()
