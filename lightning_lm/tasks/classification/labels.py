"""A text classifier's labels: finding them in a file, matching a file to them, and naming its outputs."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.sources import some
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.column_names import MISSING
from lightning_lm.io.texts import Texts
from lightning_lm.tasks.classification.label_column import LabelColumn, listed
from lightning_lm.tasks.classification.label_names import (
    MAYBE_MISSING,
    NEGATIVE,
    NEUTRAL,
    POSITIVE,
    are_numbers_or_sentiments,
    flag_of,
    key_of,
    meanings,
    number_in,
    sentiment_of,
    spelling_of,
)

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

TASKS = ("binary", "multiclass", "multilabel", "regression")
Row = tuple[str, ...]  # one string a label column
Cells = Sequence[Row]
Places = Mapping[Row, str]  # where each distinct row first stands, as in "reviews.csv, line 7"


def unlabelled_marks(cells: Cells, labels: "Labels | None" = None) -> set[str]:
    """What stands for "no label": a missing value in any spelling, and -1 unless it is a class or score."""
    names = set(map(key_of, labels.names)) if labels else set()
    others = {key_of(cell) for row in set(cells) for cell in row} - MISSING - MAYBE_MISSING - {"-1"}
    marks = MISSING | MAYBE_MISSING if others and are_numbers_or_sentiments(others) else MISSING
    # In 0/1 columns, and for a model of the classes 0 and 1, -1 is no third class.
    three_way = others == {"0", "1"} and len(cells[0]) == 1 and "0" not in names
    if not (others == {"1"} or three_way or any((number_in(key) or 0) < 0 for key in others)):
        marks = marks | {"-1"}
    return marks - names


def relabelled(file: Texts, label_map: Mapping[Any, Any] | None) -> Texts:
    """A file with its labels renamed, as star ratings are to a model's classes. None means no label."""
    if label_map is None:
        return file
    if not isinstance(label_map, Mapping):
        raise UserError(f"data.label_map must be like {{1:negative,5:positive}}, not {label_map!r}.")
    names = {key_of(old): cell_text(new) for old, new in label_map.items()}

    def renamed(cell: str) -> str:
        if (items := listed(cell)) is None:
            return names.get(key_of(cell), cell)
        return json.dumps(list(map(renamed, items)), ensure_ascii=False)

    rows = {row: tuple(map(renamed, row)) for row in file.places}
    places = {rows[row]: place for row, place in reversed(file.places.items())}
    return replace(file, labels=[rows[row] for row in file.labels], places=places)


@dataclass(frozen=True)
class Labels:
    """`names` are the classes in output order; for regression, the one target's name.

    A binary task has two outputs, and its second class is the positive one.
    """

    task: str
    names: list[str]

    @classmethod
    def checked(cls, names: Sequence[Any] | None, task: str | None) -> "Labels":
        if isinstance(names, str | int) or (names is not None and not names):
            raise UserError(f"labels must be a list of names, not {names!r}.")
        default = ["value"] if task == "regression" else ["negative", "positive"]
        texts = [str(name) for name in names or default]
        task = task or {1: "regression", 2: "binary"}.get(len(texts), "multiclass")
        check_choice("task", task, TASKS)
        fits = {"binary": len(texts) == 2, "regression": len(texts) == 1, "multiclass": len(texts) > 1}
        if not fits.get(task, True) or len(set(map(key_of, texts))) < len(texts):
            raise UserError(f"The labels {_some(texts)} do not fit a {task} task, or one stands twice.")
        return cls(task, texts)

    @classmethod
    def find(
        cls,
        cells: Cells,
        columns: Sequence[str],
        marks: set[str],
        task: str | None = None,
        places: Places | None = None,
    ) -> "Labels":
        """The task and the classes that a file shows. A given `task` settles what its cells leave open."""
        if len(columns) > 1:
            return cls.checked(columns, task or "multilabel")
        place = _placer(cells, places, "The labels")
        column = _read_column(cells, columns[0], marks, task, [], place)
        rows: Counter[str] = Counter()
        for cell, labels in column.labels.items():
            rows.update(dict.fromkeys(labels, column.counts[cell]))
        if not rows:
            raise UserError(f"No row has a label in the column '{columns[0]}'. Set data.label_column.")
        if task is None and column.is_multilabel:
            task = "multilabel"
        names = column.positions or _class_names(rows, merge=task != "multiclass")
        if task is None:
            _refuse_unclear_na(cells, names, marks, place)
            column.refuse_odd_labels(Counter({name: rows[name] for name in names}))
            task = "regression" if column.are_scores(names) else None
        if task == "regression":
            return cls(task, list(columns))
        _refuse_padded_twins(rows, columns[0])
        if len(names) == 1 and task != "multilabel":
            raise UserError(f"Every labelled row has the label '{names[0]}': two classes are needed.")
        if list(map(key_of, names)) == ["-1", "0", "1"]:
            if task == "binary":
                return cls.checked(names[1:], task)
            log.warning("-1 is read as a class. If it marks rows with no label, set data.unlabelled=[-1].")
        return cls.checked(names, task)

    @property
    def poles(self) -> tuple[int, int] | None:
        """The outputs for negative and positive, if the classes are those two and neutral."""
        ids = self._ids_by_meaning()
        if self.task != "multiclass" or ids.keys() != {NEGATIVE, NEUTRAL, POSITIVE} or len(self.names) > 3:
            return None
        return ids[NEGATIVE], ids[POSITIVE]

    def same_classes(self, other: "Labels") -> bool:
        """Whether both name the same classes, in any order and in any common spelling."""
        same = self._ids_by_meaning().keys() == other._ids_by_meaning().keys()
        return (same and len(self.names) == len(other.names)) or self.task == "regression"

    def encode(
        self, cells: Cells, columns: Sequence[str], marks: set[str], where: str, places: Places | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the rows that have a label, and their targets."""
        distinct, place = Counter(cells), _placer(cells, places, where)
        if len(columns) > 1 or (self.task == "multilabel" and key_of(columns[0]) in map(key_of, self.names)):
            labelled = [row for row in distinct if marks.isdisjoint(map(key_of, row))]
            targets = self._flags(labelled, columns, where)
        else:
            targets = self._targets(_read_column(cells, columns[0], marks, self.task, self.names, place))
        if unmatched := {row: distinct[row] for row, target in targets.items() if target is None}:
            raise self._mismatch(unmatched, list(targets), where, place)
        if marked := [row for row in distinct if row not in targets and set(row) - {"", "[]"}]:
            log.warning(
                "%s: %s is read as no label. If it is a label, set data.unlabelled=[].",
                place(marked[0]),
                _some([f"'{','.join(row)}'" for row in marked]),
            )
        rows = np.array([number for number, row in enumerate(cells) if row in targets], dtype=np.int64)
        dtype = np.int64 if self.task in ("binary", "multiclass") else np.float32
        return rows, np.array([targets[cells[number]] for number in rows], dtype=dtype)

    def _ids_by_meaning(self) -> dict[str, int]:
        keys = list(map(key_of, self.names))
        return {meaning: keys.index(key) for key, meaning in meanings(keys).items()}

    def _flags(self, rows: list[Row], columns: Sequence[str], where: str) -> dict[Row, object]:
        """Targets from a 0/1 column for each class. A row that holds anything else gets None."""
        position = {key_of(column): number for number, column in enumerate(columns)}
        if self.task != "multilabel" or not set(map(key_of, self.names)) <= position.keys():
            raise UserError(
                f"{where} has the label columns {_some(columns)}, and the model is {self.task} with "
                f"{_some(self.names)}. Set data.label_column."
            )
        order = [position[key_of(name)] for name in self.names]
        return {row: _all([flag_of(row[number]) for number in order]) for row in rows}

    def _targets(self, column: LabelColumn) -> dict[Row, object]:
        """Targets from one column. A cell that does not match gets None. An empty list is left out."""
        keys = {key_of(label) for labels in column.labels.values() for label in labels}
        ids: dict[str, float | None]
        if self.task == "regression":
            ids = {key: n if (n := number_in(key)) is not None and math.isfinite(n) else None for key in keys}
        else:
            ids = self._ids_of(keys)
        targets: dict[Row, object] = {}
        for cell, labels in column.labels.items():
            found = {ids[key_of(label)] for label in labels}
            if self.task == "multilabel":
                flags = [number in found for number in range(len(self.names))]
                targets[cell,] = None if None in found else flags
            elif found:
                targets[cell,] = found.pop() if len(found) == 1 else None
        return targets

    def _ids_of(self, keys: set[str]) -> dict[str, float | None]:
        exact = {key_of(name): number for number, name in enumerate(self.names)}
        by_meaning = self._ids_by_meaning()
        are_sentiments = by_meaning.keys() <= {NEGATIVE, NEUTRAL, POSITIVE}
        ids: dict[str, float | None] = {}
        for key in keys:
            meaning = spelling_of(key)
            if are_sentiments:
                meaning = sentiment_of(meaning, keys) or meaning
            ids[key] = exact.get(key, by_meaning.get(meaning))
        return ids

    def _mismatch(
        self, unmatched: dict[Row, int], labelled: list[Row], where: str, place: Callable[[Row], str]
    ) -> UserError:
        first = next(iter(unmatched))
        listing = _some([f"'{','.join(row)}' ({count:,} rows)" for row, count in unmatched.items()])
        problem = f"{where} has labels that do not match the model's: {listing}, first in {place(first)}."
        if self.task == "regression" or len(first) > 1:
            wanted = "numbers" if self.task == "regression" else "0 or 1"
            return UserError(f"{problem} The model's are {wanted}. data.unlabelled= leaves such rows out.")
        own = _class_names(Counter(row[0] for row in labelled), merge=False)
        if self.task == "binary" and list(map(key_of, own)) == ["-1", "0", "1"]:
            return UserError(
                f"{problem} If -1 marks rows with no label, set data.unlabelled=[-1]. "
                "If it is the negative class, leave the neutral rows out with data.unlabelled=[0]."
            )
        example = ",".join(own) if len(own) == len(self.names) <= 8 else "..."
        return UserError(
            f"{problem} The model's are {_some(self.names)}. model.labels=[{example}] renames them, in that "
            "order. data.label_map= maps the file's labels onto them, as in "
            "{1:negative,2:negative,3:null,4:positive,5:positive}. data.unlabelled= leaves rows out."
        )

    def probabilities(self, logits: "Tensor") -> "Tensor":
        logits = logits.detach().cpu().double()
        if self.task == "regression":
            return logits
        return logits.sigmoid() if self.task == "multilabel" else logits.softmax(1)

    def decide(self, probabilities: np.ndarray, thresholds: Sequence[float] | None) -> np.ndarray:
        """Class numbers [B], or for a multi-label task flags [B, classes].

        Of several classes, the one whose probability is the largest multiple of its threshold wins.
        """
        if self.task == "multilabel":
            return probabilities > np.array(thresholds or [0.5])
        if self.task == "multiclass" and thresholds:
            return (probabilities / np.maximum(thresholds, 1e-12)).argmax(1)
        if (
            thresholds and len(thresholds) <= 2
        ):  # three are a model's with a neutral class, held to the others
            return (probabilities[:, 1] > max(thresholds)).astype(np.int64)
        return probabilities.argmax(1)

    def predictions(
        self, probabilities: np.ndarray, thresholds: Sequence[float] | None, neutral: bool
    ) -> list[Prediction]:
        """With `neutral`, a row is neutral between two thresholds, or if the first two labels agree."""
        if self.task == "regression":
            return [Prediction(value) for value in probabilities[:, 0].tolist()]
        results = []
        for row, decision in zip(
            probabilities.tolist(), self.decide(probabilities, thresholds).tolist(), strict=True
        ):
            answer: Any
            if self.task == "multilabel":
                answer = [name for name, on in zip(self.names, decision, strict=True) if on]
                answer = [NEUTRAL] if neutral and decision[0] == decision[1] else answer
                confidence = min(p if on else 1 - p for p, on in zip(row, decision, strict=True))
            elif neutral and thresholds and not decision and row[1] > min(thresholds):
                answer, confidence = NEUTRAL, 1 - abs(row[1] - row[0])
            else:
                answer, confidence = self.names[decision], row[decision]
            results.append(Prediction(answer, confidence, dict(zip(self.names, row, strict=True))))
        return results


def _placer(cells: Cells, places: Places | None, where: str) -> Callable[[Row], str]:
    return lambda row: places[row] if places else f"{where}, data row {cells.index(row) + 1}"


def _read_column(
    cells: Cells,
    name: str,
    marks: set[str],
    task: str | None,
    names: Sequence[str],
    place: Callable[[Row], str],
) -> LabelColumn:
    counts = Counter({row[0]: count for row, count in Counter(cells).items() if key_of(row[0]) not in marks})
    return LabelColumn(name, counts, task, names, lambda cell: place((cell,)))


def _class_names(rows: Counter[str], *, merge: bool) -> list[str]:
    """Each class by its commonest spelling, in output order. `merge` joins "yes" and "1" and the like."""
    by_key = {key_of(label): label.strip() for label, _ in reversed(rows.most_common())}
    meaning = meanings(by_key) if merge else {key: key for key in by_key}
    chosen: dict[str, str] = {}
    for key in dict.fromkeys(key_of(label) for label, _ in rows.most_common()):
        if (first := chosen.setdefault(meaning[key], key)) != key:
            log.warning(
                "The label '%s' is read as '%s'. If they differ, set model.task=multiclass.",
                by_key[key],
                by_key[first],
            )
    keys = sorted(chosen.values())
    sides = meanings(keys)
    if sorted(sides.values()) == [NEGATIVE, POSITIVE]:
        keys.sort(key=sides.__getitem__)
    elif None not in map(number_in, keys):
        keys.sort(key=lambda key: number_in(key) or 0)
    return [by_key[key] for key in keys]


def _refuse_padded_twins(rows: Counter[str], column: str) -> None:
    """01 and 001 may be two codes, or one that a spreadsheet has shortened in some rows."""
    spellings: dict[str, str] = {}
    for label in filter(str.isdecimal, map(str.strip, rows)):
        if (first := spellings.setdefault(key := key_of(label), label)) != label:
            raise UserError(
                f"'{column}' holds both {first} and {label}. If they are one class, set "
                f"'data.label_map={{{key}:{key}}}'. If they are two, put a letter before each code."
            )


def _refuse_unclear_na(cells: Cells, names: list[str], marks: set[str], place: Callable[[Row], str]) -> None:
    """Beside EU and APAC, NA may be North America."""
    codes = all(name.isupper() and len(name) <= 5 for name in names)
    if (
        codes
        and marks >= MISSING
        and ("NA",) in cells
        and not are_numbers_or_sentiments(list(map(key_of, names)))
    ):
        raise UserError(
            f"{place(('NA',))}: if 'NA' is a class, set data.unlabelled=[]. "
            "If it means no label, set data.unlabelled=[NA]."
        )


def _all(values: list[Any]) -> list[Any] | None:
    return None if None in values else values


def _some(names: Sequence[str]) -> str:
    return some([name[:60] for name in names], 8)
