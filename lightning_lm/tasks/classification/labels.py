"""A text classifier's labels: finding them in a file, matching a file to them, and naming its outputs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.core.predictor import Prediction
from lightning_lm.errors import UserError, check_choice

TASKS = ("binary", "multiclass", "multilabel", "regression")
NEUTRAL = "neutral"
_POLARITY = {
    **dict.fromkeys(("0", "-1", "neg", "negative", "false", "no"), 0),
    **dict.fromkeys(("1", "pos", "positive", "true", "yes"), 1),
}
Cells = Sequence[tuple[str, ...]]  # for each row, one string a label column


def _number(cell: str) -> float | None:
    try:
        return float(
            cell.replace(",", ".") if cell.count(",") == 1 and len(cell.split(",")[1]) != 3 else cell
        )
    except ValueError:
        return None


def key_of(cell: object) -> str:
    """One spelling for labels that mean the same: `1.0` and `1`, `Good ` and `good`."""
    text = str(cell).strip().casefold()
    number = _number(text)
    return str(int(number)) if number is not None and number.is_integer() and abs(number) < 2**53 else text


def unlabelled_marks(cells: Cells, labels: "Labels | None" = None) -> set[str]:
    """What stands for "no label": nothing, NaN, and -1 unless that is plainly a class or a value."""
    others = {key_of(cell) for row in set(cells) for cell in row} - {"", "nan", "-1"}
    minus_one = others == {"1"} or any((_number(key) or 0) < 0 for key in others)
    minus_one = minus_one or (labels is not None and "-1" in map(key_of, labels.names))
    return {"", "nan"} if minus_one else {"", "nan", "-1"}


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
        listed = [str(name) for name in names or default]
        task = task or {1: "regression", 2: "binary"}.get(len(listed), "multiclass")
        check_choice("task", task, TASKS)
        fits = {"binary": len(listed) == 2, "regression": len(listed) == 1, "multiclass": len(listed) > 1}
        if not fits.get(task, True) or len(set(map(key_of, listed))) < len(listed):
            raise UserError(f"The labels {_some(listed)} do not fit a {task} task, or one stands twice.")
        return cls(task, listed)

    @classmethod
    def find(cls, cells: Cells, columns: Sequence[str], marks: set[str], task: str | None = None) -> "Labels":
        if len(columns) > 1:
            return cls.checked(columns, task or "multilabel")
        spelled = Counter(row[0].strip() for row in cells).most_common()
        names = {key_of(name): name for name, _ in reversed(spelled) if key_of(name) not in marks}
        if not names:
            raise UserError(f"No row has a label in the column '{columns[0]}'. Set data.label_column.")
        numbers = [_number(key) for key in names]
        if task is None and None not in numbers and len(names) > 2:
            values = sorted(number for number in numbers if number is not None)
            class_ids = values[0] in (0, 1) and values[-1] < 1.1 * len(values) + 1
            whole = all(value.is_integer() for value in values)
            task = None if whole and (len(values) <= 20 or class_ids) else "regression"
        if task == "regression":
            return cls(task, list(columns))
        if len(names) == 1 and task != "multilabel":
            raise UserError(f"Every labelled row has the label '{spelled[0][0]}': two classes are needed.")
        if sorted(_POLARITY.get(key, -1) for key in names) == [0, 1]:
            order = sorted(names, key=_POLARITY.__getitem__)
        else:
            order = sorted(names, key=str if None in numbers else lambda key: _number(key) or 0)
        return cls.checked([names[key] for key in order], task)

    def same_classes(self, other: "Labels") -> bool:
        """Whether both name the same classes, in any order and in any common spelling of a binary label."""
        own, others = (set(map(key_of, labels.names)) for labels in (self, other))
        polar = all(
            {_POLARITY.get(key) for key in keys} == {0, 1} and len(keys) == 2 for keys in (own, others)
        )
        return own == others or polar or self.task == "regression"

    def encode(self, cells: Cells, columns: Sequence[str], marks: set[str], where: str) -> tuple[Any, Any]:
        """The numbers of the rows that have a label, and their targets."""
        distinct = Counter(cells)
        encode = self._encoder(columns, where, {key_of(cell) for row in distinct for cell in row} - marks)
        targets = {row: encode(row) for row in distinct if not any(key_of(cell) in marks for cell in row)}
        if unmatched := [row for row, target in targets.items() if target is None]:
            listed = _some([f"'{','.join(row)}' ({distinct[row]:,} rows)" for row in unmatched])
            wanted = "numbers" if self.task == "regression" else _some(self.names)
            wanted = "0 or 1" if len(columns) > 1 else wanted
            raise UserError(
                f"{where} has labels that do not match the model's: {listed}, first in data row "
                f"{cells.index(unmatched[0]) + 1}. The model's are {wanted}."
            )
        rows = np.array([number for number, row in enumerate(cells) if row in targets], dtype=np.int64)
        dtype = np.int64 if self.task in ("binary", "multiclass") else np.float32
        return rows, np.array([targets[cells[number]] for number in rows], dtype=dtype)

    def _encoder(self, columns: Sequence[str], where: str, present: set[str]) -> Any:
        ids = {key_of(name): number for number, name in enumerate(self.names)}
        if len(columns) > 1 or (self.task == "multilabel" and key_of(columns[0]) in ids):
            place = {key_of(column): number for number, column in enumerate(columns)}
            if self.task != "multilabel" or not ids.keys() <= place.keys():
                raise UserError(
                    f"{where} has the label columns {_some(columns)}, and the model is {self.task} with "
                    f"{_some(self.names)}. Set data.label_column."
                )
            return lambda row: _all([_POLARITY.get(key_of(row[place[key]])) for key in ids])
        if self.task == "regression":
            return lambda row: n if (n := _number(row[0])) is not None and math.isfinite(n) else None
        if self.task == "multilabel":  # one column that names each row's only label
            return lambda row: [key == key_of(row[0]) for key in ids] if key_of(row[0]) in ids else None
        sides = {_POLARITY.get(key): number for key, number in ids.items()}
        if sides.keys() == {0, 1} and len(ids) == 2:
            spellings = {key: sides[side] for key, side in _POLARITY.items()}
            if {"-1", "0"} <= present:  # three classes, not two spellings of negative
                spellings = {key: side for key, side in spellings.items() if key not in ("-1", "0")}
            ids = {**spellings, **ids}
        return lambda row: ids.get(key_of(row[0]))

    def probabilities(self, logits: Tensor) -> Tensor:
        logits = logits.detach().cpu().double()
        if self.task == "regression":
            return logits
        return logits.sigmoid() if self.task == "multilabel" else logits.softmax(1)

    def decide(self, probabilities: Tensor, thresholds: Sequence[float] | None) -> Tensor:
        """Class numbers [B], or for a multi-label task flags [B, classes]."""
        if self.task == "multilabel":
            return probabilities > torch.tensor(thresholds or [0.5], dtype=torch.float64)
        if self.task == "binary" and thresholds:
            return (probabilities[:, 1] > max(thresholds)).long()
        return probabilities.argmax(1)

    def predictions(
        self, logits: Tensor, thresholds: Sequence[float] | None, neutral: bool
    ) -> list[Prediction]:
        """With `neutral`, a row is neutral between two thresholds, or if the first two labels agree."""
        probabilities = self.probabilities(logits)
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


def _all(values: list[Any]) -> list[Any] | None:
    return None if None in values else values


def _some(names: Sequence[str]) -> str:
    return ", ".join(name[:60] for name in names[:8]) + (
        f" and {len(names) - 8} more" if len(names) > 8 else ""
    )
