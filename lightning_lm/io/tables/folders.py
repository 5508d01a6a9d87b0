"""Folders of data: shards of one table, a folder for each class, or a data set with its splits."""

import glob
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.decoding import MAX_RECORD, TextFile, too_long
from lightning_lm.io.memory import is_instance
from lightning_lm.io.sources import STDIN, Source, expand, is_hub, listing, some, walk
from lightning_lm.io.streams import Input, extension, fingerprint
from lightning_lm.io.tables.column_names import SPLIT_NAME
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.rows import Part, Row

logger = logging.getLogger(__name__)

_TEXT = {".txt", ".text", ".md", ".rst", ".tokens", ".raw", ""}
_TABLES = {".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm"}
_NOTES = re.compile(r"(readme|licen[cs]e|copying|citation|dataset_infos?)(\.\w+)?", re.IGNORECASE)
_LONGEST_FIRST_TEXT = 250_000
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}


def split_folders(source: Source) -> dict[str, Source]:
    """The "train", "val" and "test" parts of a data-set folder or a DatasetDict. Other sources have none."""
    if is_instance(source, "datasets", "DatasetDict") and isinstance(source, Mapping):
        sets: dict[str, Any] = dict(source)
        return {split: sets[names[0]] for split, names in _splits([], list(sets)).items()}
    first, *others = expand(source)
    if others or not isinstance(first, str) or not is_folder(first):
        return {}
    return {split: _one_source(paths) for split, paths in _splits(*listing(first)).items()}


def is_folder(location: str) -> bool:
    if location == STDIN or is_hub(location) or location.startswith(("http://", "https://")):
        return False
    return storage.is_folder(location) if storage.is_url(location) else os.path.isdir(location)


def folder_contents(folder: str, options: ReadOptions) -> "ClassFolders | list[str]":
    """A folder of class folders, or else the data files in and below the folder."""
    files, folders = listing(folder)
    if len(folders) == 1 and not _data_files(files):
        return folder_contents(folders[0], options)
    splits = _splits(files, folders)
    if len(splits) > 1 or storage.join(folder, "train") in folders:
        names = ", ".join(os.path.basename(paths[0]) for paths in splits.values())
        first = _one_source(next(iter(splits.values())))
        raise UserError(
            f"{folder} is divided into splits ({names}), which must not mix. Name one, as in {first}."
        )
    below = {child: list(walk(child)) for child in folders}
    everything = files + [file for group in below.values() for file in group]
    has_tables = any(extension(file) in _TABLES for file in _data_files(everything[len(files) :]))
    classes = {
        os.path.basename(child): texts
        for child, group in below.items()
        if (texts := [file for file in _data_files(group) if extension(file) in _TEXT])
    }
    if len(classes) > 1 and not has_tables and options.format is None and not _are_shards(classes):
        part = ClassFolders(folder, classes, options)
        _report_skipped(folder, everything, part.files)
        return part
    chosen = _data_files(everything, any_extension=options.format is not None)
    if not chosen:
        raise UserError(f"{folder} holds no text or table files. Name the files, or set data.format=.")
    _report_skipped(folder, everything, chosen)
    return chosen


class ClassFolders(Part):
    """Each file is one text, and the name of its folder is the label."""

    def __init__(self, folder: str, classes: dict[str, list[str]], options: ReadOptions) -> None:
        self.name = folder
        self.layout = f"a folder for each class: {', '.join(classes)}"
        self._encoding = options.encoding
        self._labels = {
            file: "" if name.lower() in _UNLABELLED else name
            for name, files in classes.items()
            for file in files
        }

    @property
    def columns(self) -> list[str]:
        return ["file", "text", "label"]

    @property
    def files(self) -> list[str]:
        return list(self._labels)

    def fingerprint(self) -> str:
        return "\n".join(f"{file[len(self.name) :]} {fingerprint(file)}" for file in self._labels)

    def placer(self) -> Callable[[int], str]:
        return ["", *self._labels].__getitem__

    def records(self) -> Iterator[tuple[int, Row]]:
        for number, (file, label) in enumerate(self._labels.items(), 1):
            with TextFile(Input(file), self._encoding).open() as stream:
                pieces: list[str] = []
                while piece := stream.read(1_000_000):
                    pieces.append(piece)
                    if len(pieces) * 1_000_000 > MAX_RECORD:
                        raise too_long(file)
            text = "".join(pieces).replace("\r\n", "\n").rstrip("\n")
            yield number, {"file": file[len(self.name) :].lstrip("/"), "text": text, "label": label}


def _data_files(files: list[str], *, any_extension: bool = False) -> list[str]:
    files = [file for file in files if not _NOTES.fullmatch(os.path.basename(file))]
    return [file for file in files if any_extension or extension(file) in _TEXT or extension(file) in _TABLES]


def _are_shards(groups: dict[str, list[str]]) -> bool:
    """Whether files hold many documents each, as WikiExtractor's do, judging by each folder's first."""
    for files in groups.values():
        with Input(files[0]).open() as file:
            start = file.read(_LONGEST_FIRST_TEXT + 1)
        if len(start) <= _LONGEST_FIRST_TEXT and not start.startswith(b'{"'):
            return False
    return True


def _report_skipped(folder: str, files: list[str], chosen: list[str]) -> None:
    if skipped := sorted(set(files) - set(chosen)):
        names = some([os.path.basename(file) for file in skipped], 5)
        # aclImdb keeps its lists of addresses beside the classes.
        lost = [file for file in _data_files(skipped) if not os.path.basename(file).startswith("urls_")]
        logger.log(logging.WARNING if lost else logging.INFO, "%s: not read as data: %s", folder, names)


def _splits(files: list[str], folders: list[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {"train": [], "val": [], "test": []}
    for path in folders + _data_files(files):
        if match := SPLIT_NAME.fullmatch(os.path.basename(path).lower()):
            splits[{"tr": "train", "te": "test"}.get(match[1][:2], "val")].append(path)
    return {split: paths for split, paths in splits.items() if paths}


def _one_source(paths: list[str]) -> str:
    """One path, or a glob for shards such as train-00000.parquet."""
    if len(paths) == 1:
        return paths[0]
    stem, *others = {re.sub(r"(?<=[-_])\d[^/]*$", "", path) for path in paths}
    if others:
        raise UserError(f"{' and '.join(paths[:3])} may be the same split. Name the files, not their folder.")
    return (stem if storage.is_url(stem) else glob.escape(stem)) + "[0-9]*"
