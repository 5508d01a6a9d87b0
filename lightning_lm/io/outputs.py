"""The one guard of what a user's command writes.

An input is never replaced, anything else only when asked, and the earlier result stays until its
replacement is whole. A file is written by `storage.atomic_file`, and a folder by `atomic_folder`.
"""

import os
import posixpath
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import expand
from lightning_lm.io.storage import Location


class OutputRefused(UserError):
    """The output is an input, or is there already."""


class _ReadsOutput(BaseException):
    """Passes the readers that turn a file's error into a row of the result."""


def paths_in(values: Iterable[object]) -> Iterator[str]:
    """The existing files and folders that these values name. Any value may be given."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from paths_in(value)
        elif isinstance(value, str | os.PathLike):
            with suppress(UserError):
                yield from (path for path in expand(value) if isinstance(path, str))


def _identity(location: Location) -> object:
    """The same for every spelling of a place, and for links to it. None for a local one that is absent."""
    path = os.path.expanduser(os.fspath(location).removeprefix("file://"))
    if storage.is_url(path):
        fs, path = storage.filesystem(path)
        if "local" not in fs.protocol:
            return type(fs), posixpath.normpath(path)
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def is_taken(output: Location) -> bool:
    """Whether a write there would replace something. An empty file or folder, or a pipe, holds nothing."""
    path = storage.absolute(output)
    if storage.is_folder(path):
        return not all(name.endswith(storage.PARTIAL) for name in storage.names_in(path))
    return (
        storage.exists(path) if storage.is_url(path) else os.path.isfile(path) and os.path.getsize(path) > 0
    )


def _is_input(output: Location, source: Location) -> str:
    named = "is" if _identity(output) == _identity(source) else f"holds {source}, which is"
    return f"{output} {named} an input, and an input is never overwritten. Choose another output."


def check_output(output: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Refuse an output that is or holds one of `inputs`, or that is taken and not to be overwritten."""
    if not is_taken(output):
        return
    own, is_folder = _identity(storage.absolute(output)), storage.is_folder(output)
    for source in inputs:
        if _identity(source) == own or (is_folder and storage.is_within(source, output)):
            raise OutputRefused(_is_input(output, source))
    if not overwrite:
        raise OutputRefused(f"{output} exists. Choose another output, or add overwrite=true.")


@contextmanager
def guarded(output: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> Iterator[None]:
    """`check_output`, around the work that ends in writing `output`.

    The work is also stopped if it reads that file, as one of a folder or as an image that a table lists.
    """
    check_output(output, overwrite, inputs)
    own = is_taken(output) and _identity(storage.absolute(output))

    def watch(source: Location) -> None:
        if own and _identity(source) == own:
            raise _ReadsOutput(_is_input(output, source))

    storage.READ_WATCHERS.append(watch)
    try:
        yield
    except _ReadsOutput as stop:
        raise OutputRefused(str(stop)) from None
    finally:
        storage.READ_WATCHERS.remove(watch)


def set_aside(folder: str) -> str:
    """Where a local folder waits between the two renames that replace it."""
    parent, name = os.path.split(folder)
    return os.path.join(parent, f".{name}.replaced")


@contextmanager
def atomic_folder(folder: Location, last: str, stale: Collection[str] = ()) -> Iterator[str]:
    """A new folder to fill, whose files reach `folder` only once all are written.

    Args:
        last: The file by which a reader knows the folder.
        stale: The files and folders of the earlier result, which go. The user's own stay.
    """
    target = storage.absolute(folder)
    if storage.exists(target) and not storage.is_folder(target):
        raise UserError(f"{folder} is a file. Give a folder.")
    swap = _can_swap(target)
    target = os.path.realpath(target) if swap else target
    parent, name = target.rsplit(os.sep, 1) if swap else (target, "")
    staged = storage.join(parent, f".{name}.{uuid.uuid4().hex}{storage.PARTIAL}")
    try:
        yield staged
        if swap:
            _swap(staged, target, stale)
        else:
            _move_in(staged, target, last, stale)
    finally:
        storage.remove(staged)


def _can_swap(folder: str) -> bool:
    """An object store has no folders to rename. A mount point or the current folder must stay in place."""
    if storage.is_url(folder):
        return False
    real = os.path.realpath(folder)
    in_use = os.path.ismount(real) or storage.is_within(os.getcwd(), real)
    return not os.path.exists(real) or (not in_use and os.access(os.path.dirname(real), os.W_OK))


def _swap(staged: str, target: str, stale: Collection[str]) -> None:
    old = set_aside(target)
    if os.path.isdir(target):
        dropped = {os.path.normpath(f"{target}/{name}") for name in (*stale, *storage.files_in(staged))}

        def ignored(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if os.path.join(parent, name) in dropped]

        shutil.copytree(target, staged, True, ignored, storage.copy, dirs_exist_ok=True)
        shutil.rmtree(old, ignore_errors=True)
        os.rename(target, old)
    os.rename(staged, target)
    shutil.rmtree(old, ignore_errors=True)


def _move_in(staged: str, target: str, last: str, stale: Collection[str]) -> None:
    new = storage.files_in(staged)
    for name in sorted(new, key=lambda name: name == last):
        storage.move(storage.join(staged, name), storage.join(target, name))
    for name in set(storage.files_in(target)) - set(new):
        top = name.partition("/")[0]
        if name in stale or top in stale or top.endswith(storage.PARTIAL):
            storage.remove(storage.join(target, name))
