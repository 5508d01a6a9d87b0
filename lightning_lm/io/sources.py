"""From a data source as the user gave it to the files and the tables in memory that it stands for."""

import difflib
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.memory import Data, data_name, is_data

if TYPE_CHECKING:
    Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Data] | Data
else:  # LightningCLI reads a path as a config file where the annotation has classes in it
    Source = str | list[str]
STDIN = "-"
_FROM_TEXTS = 'For texts in memory, use the data module\'s from_texts(texts, labels), or {"text": texts}.'


def is_hub(location: str) -> bool:
    return location.startswith("hf:") and not storage.is_url(location) and not os.path.exists(location)


def in_memory(source: object) -> bool:
    """Whether a source is a table in memory, or a list with one among its paths. Any value may be asked."""
    return is_data(source) or (isinstance(source, list | tuple) and any(map(is_data, source)))


def expand(source: Source) -> list[str | Data]:
    """The files, folders, `hf:` sets and tables in memory of `source`, in order. Folders are left whole."""
    found: list[str | Data] = []
    for item in _items(source):
        try:
            found += _matches(item) if isinstance(item, str) else [item]
        except UserError as error:
            if isinstance(source, list | tuple) and not re.search(r"\.\w+$|://", str(item)):
                raise UserError(f"{error} A list of strings is a list of paths. {_FROM_TEXTS}") from error
            raise
    if not found:
        raise UserError("The list of data paths is empty. Name a file, a folder or hf:OWNER/NAME.")
    return found


def expand_paths(source: Source) -> list[str]:
    """`expand` for what is no table, such as fonts."""
    if in_memory(source):
        raise UserError(f"This is read from files, so it needs a path, not {describe(source)}.")
    return [item for item in expand(source) if isinstance(item, str)]


def anchored(source: Source) -> Source:
    """The same source with local paths made absolute, so that it means the same from any folder."""
    items = [_anchor(item) if isinstance(item, str) else item for item in _items(source)]
    if len(items) == 1 and (isinstance(source, str | os.PathLike) or is_data(source)):
        return items[0]
    return items


def describe(source: Source) -> str:
    """A source as messages name it."""
    names = [item if isinstance(item, str) else data_name(item) for item in _items(source)]
    names = ["standard input" if name == STDIN else name for name in names]
    return some(names, 3)


def some(names: Sequence[str], most: int) -> str:
    """The first names of a list, for a message."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


def listing(folder: str) -> tuple[list[str], list[str]]:
    """The files and the folders directly in a folder, in natural order and without hidden ones."""
    if storage.is_url(folder):
        with storage.reaching(folder) as (fs, path):
            entries = [
                each for each in fs.ls(path, detail=True) if each["name"].strip("/") != path.strip("/")
            ]
        kinds = {
            os.path.basename(entry["name"].rstrip("/")): entry["type"] == "directory" for entry in entries
        }
    else:
        try:
            kinds = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
        except OSError as error:
            raise UserError(f"Cannot read {folder}: {error.strerror}.") from error
    names = sorted((name for name in kinds if not is_hidden(name)), key=natural_order)
    files = [storage.join(folder, name) for name in names if not kinds[name]]
    return files, [storage.join(folder, name) for name in names if kinds[name]]


def walk(folder: str, indexes: Collection[str] = (), _above: tuple[str, ...] = ()) -> Iterator[str]:
    """A folder's files, then those of each folder in it.

    Where a folder has a file named in `indexes`, the first such name stands for all beside and below it.
    """
    real = os.path.realpath(folder)
    if real in _above:  # A link has led back up.
        return
    files, folders = listing(folder)
    for name in indexes:
        if (index := storage.join(folder, name)) in files:
            yield index
            return
    yield from files
    for child in folders:
        yield from walk(child, indexes, (*_above, real))


def is_hidden(name: str) -> bool:
    """Dot files, and what Office, macOS and Spark leave beside the data."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "_SUCCESS", "Thumbs.db")


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", name))]


def _items(source: object) -> Iterator[str | Data]:
    if is_data(source):
        yield source
    elif isinstance(source, os.PathLike):
        yield os.fspath(source)
    elif isinstance(source, str):
        yield from _split(source)
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        for item in source:
            yield from [item] if isinstance(item, str) and item.strip() else _items(item)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        raise UserError(
            f"A data source must be a path or a table, not {type(source).__name__}. {_FROM_TEXTS}"
        )
    else:
        raise UserError(f"A data path must be text or a list of paths, not {source!r}.")


def _split(text: str) -> list[str]:
    """Read "[a,b]" and "a,b" as lists, unless a path of that very name exists."""
    if not text.strip():
        raise UserError("The data path is empty. Name a file, a folder or hf:OWNER/NAME.")
    bracketed = text.startswith("[") and text.endswith("]")
    if not (bracketed or "," in text) or storage.exists(text):
        return [text]
    pieces = re.findall(
        r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+?))\s*(?:,|$)""", text[1:-1] if bracketed else text
    )
    items = [item for groups in pieces if (item := "".join(groups)).strip()]
    # With no brackets and no piece that exists, the comma belongs to a glob or to a mistyped name.
    if not bracketed and not any(is_hub(item) or storage.exists(item) or _glob(item) for item in items):
        return [text]
    return items


def _glob(pattern: str) -> list[str]:
    if not glob.has_magic(pattern) or pattern.startswith(("http://", "https://")):
        return []
    matches = []
    if storage.is_url(storage.absolute(pattern)):
        with storage.reaching(pattern) as (fs, path), suppress(FileNotFoundError):  # as for an absent bucket
            matches = [fs.unstrip_protocol(match) for match in fs.glob(path)]
    else:
        matches = glob.glob(os.path.expanduser(pattern.removeprefix("file://")), recursive=True)
    if "**" in pattern:  # It matches folders along with their files, which would then be read twice.
        matches = [match for match in matches if not storage.is_folder(match)]
    return sorted((match for match in matches if not is_hidden(os.path.basename(match))), key=natural_order)


def _matches(item: str) -> list[str]:
    if item == STDIN or is_hub(item):
        return [item]
    if storage.exists(item):
        return [os.path.expanduser(item.removeprefix("file://"))]
    if matches := _glob(item):
        return matches
    if glob.has_magic(item):
        raise UserError(f"No file matches {item}.")
    nearest = _nearest(item)
    raise UserError(f"{item} does not exist." + (f" Did you mean {nearest}?" if nearest else ""))


def _nearest(location: str) -> str | None:
    """The existing path most like `location`, mending each of its parts."""
    if not location or storage.is_url(location):
        return None
    if storage.exists(location):
        return location
    parent, name = os.path.split(location.rstrip("/"))
    folder = _nearest(parent) if parent else ""
    if folder is None:
        return None
    try:
        names = {entry.lower(): entry for entry in os.listdir(os.path.expanduser(folder) or ".")}
    except (OSError, ValueError):
        return None
    close = difflib.get_close_matches(name.lower(), names, n=1)
    return os.path.join(folder, names[close[0]]) if close else None


def _anchor(item: str) -> str:
    if item == STDIN or storage.is_url(item):
        return item
    if is_hub(item):
        name, colon, split = item.removeprefix("hf:").partition(":")
        return f"hf:{storage.absolute(name)}{colon}{split}" if os.path.isdir(name) else item
    if glob.has_magic(item) and not storage.exists(item):
        return os.path.normpath(os.path.join(glob.escape(os.getcwd()), os.path.expanduser(item)))
    return storage.absolute(item)
