"""Reading one column of labels as a whole, since a cell such as "1,2" cannot be told by itself.

Where the column leaves doubt, the task settles it: the model's own, or `model.task=`.
"""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from lightning_lm.errors import UserError
from lightning_lm.io.tables.cells import string_list
from lightning_lm.io.tables.column_names import words
from lightning_lm.tasks.classification.label_names import flag_of, key_of, number_in

MOST_NUMBERED_CLASSES = 20
_SEPARATORS = "|;,# "
_SCORE_WORDS = {"score", "rating", "stars", "similarity", "quality", "value", "grade", "mean", "price"}
_CODE_WORDS = {"category", "class", "code", "id", "topic", "type"}
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)?|[-+]?(\d{1,3}(,\d{3})*|\d+)(\.\d*)?([eE][-+]?\d+)?")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"][^,]*)""")


def listed(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python, NumPy or Label Studio write it. "[deleted]" is no list."""
    if not cell.startswith(("[", "{", "(")):
        return None
    try:
        value = json.loads(cell)
        return string_list(value.get("choices") if isinstance(value, dict) else value)
    except (ValueError, RecursionError):
        inside = cell[1:-1].strip()
    if cell[0] + cell[-1] not in ("[]", "{}", "()") or re.search(r"^[\[({]|'\s*:", inside):
        return None
    if re.fullmatch(r"[\d.,\s]+", inside):
        return inside.replace(",", " ").split()
    if inside.startswith(("'", '"')) or (cell[0] == "[" and "," in inside) or not inside:
        return ["".join(groups).strip() for groups in _ITEM.findall(inside)]
    return None


class LabelColumn:
    """`labels[cell]` lists the labels in each distinct cell.

    Args:
        counts: How many rows hold each cell that has a label.
        names: The model's classes, if there is a model.
        place: Where a cell first stands, for errors.
    """

    def __init__(
        self,
        name: str,
        counts: Counter[str],
        task: str | None,
        names: Sequence[str],
        place: Callable[[str], str],
    ) -> None:
        self.name, self.counts, self.task, self.place = name, counts, task, place
        self.known = set(map(key_of, names))
        self.labels: Mapping[str, list[str]] = self._lists() or self._numbers() or self._separated()
        #: If cells are rows of flags, as in [1, 0, 1], the class at each position.
        self.positions = self._positions(names)
        if self.positions:
            self.labels = {
                cell: [name for name, flag in zip(self.positions, flags, strict=True) if flag_of(flag)]
                for cell, flags in self.labels.items()
            }

    @property
    def is_multilabel(self) -> bool:
        sizes = set(map(len, self.labels.values()))
        return max(sizes, default=0) > 1 or (bool(self.positions) and 0 in sizes)

    def refuse_odd_labels(self, rows: Counter[str]) -> None:
        """A stray cell must not make classes of scores, scores of classes, or a class of its own."""
        numbers = {label: value for label in rows if (value := number_in(label)) is not None}
        others = [label for label in rows if label not in numbers]
        fractions = [label for label, value in numbers.items() if not value.is_integer()]
        share = sum(rows[label] for label in others) / rows.total()
        if others and len(numbers) > 1 and share <= (0.5 if fractions else 0.2):
            raise self._odd(others[0], "is no number, as most labels are", "multiclass")
        if len(rows) > MOST_NUMBERED_CLASSES:
            return
        stray = [label for label in rows if rows[label] <= max(1, rows.total() // 100)]
        repeated = [label for label in rows if label not in stray]
        if len(fractions) == 1 and fractions[0] in stray and max(rows.values()) > 2:
            raise self._odd(fractions[0], "is the only label that is no whole number", "regression")
        for label in stray:
            alike = [other for other in repeated if other[0].casefold() == label[0].casefold()]
            alike = [other for other in alike if abs(len(other) - len(label)) <= 1]
            close = difflib.get_close_matches(label.casefold(), map(str.casefold, alike), 1, 0.86)
            if close and not re.search(r"\d", label):
                raise self._odd(label, f"may be a slip for '{close[0]}'", "multiclass")

    def are_scores(self, labels: Sequence[str]) -> bool:
        """Whether the distinct labels are quantities. Numbers can also be the codes of categories."""
        values = sorted(number for number in map(number_in, labels) if number is not None)
        if len(values) < len(labels) or len(values) <= 2:
            return False
        whole = all(value.is_integer() for value in values)
        class_ids = values[0] in (0, 1) and values[-1] < 1.1 * len(values) + 1
        if whole and (len(values) <= MOST_NUMBERED_CLASSES or class_ids):
            return False
        if _SCORE_WORDS.intersection(words(self.name)):
            return True
        if _CODE_WORDS.intersection(words(self.name)) or any(re.match(r"0\d", label) for label in labels):
            return False

        repeated = self.counts.total() >= 2 * len(labels)
        if whole:  # 4010, 4020
            may_be_codes = repeated or len(set(map(len, labels))) == 1
        else:  # 1.1 beside 1.10; or 1.1, 1.2 and 2.1, with never a 2.0
            sections = all(re.fullmatch(r"[1-9]\d*\.[1-9]\d?", label) for label in labels)
            may_be_codes = len(set(values)) < len(values) or (repeated and sections)
        if may_be_codes:
            raise UserError(
                f"'{self.name}' holds numbers such as {', '.join(labels[:3])}. If they are the codes of "
                "categories, set model.task=multiclass. If they are quantities, set model.task=regression."
            )
        return True

    def _odd(self, label: str, problem: str, task: str) -> UserError:
        cell = next(cell for cell, labels in self.labels.items() if label in labels)
        return UserError(
            f"{self.place(cell)}: the label '{label[:60]}' {problem}. Mend it, rename it with "
            f"data.label_map=, or leave such rows out with data.unlabelled=. "
            f"If it is meant, set model.task={task}."
        )

    def _lists(self) -> dict[str, list[str]]:
        lists = {cell: listed(cell) for cell in self.counts if key_of(cell) not in self.known}
        for cell, items in lists.items():
            if items is None and re.match(r"""\[\s*[\[({]|\{\s*["'].*["']\s*:""", cell):
                raise UserError(
                    f"{self.place(cell)}: '{self.name}' holds spans or objects, and a text needs a class or "
                    "a list of classes. Name another column with data.label_column=."
                )
        if all(items is None for items in lists.values()):
            return {}
        return {cell: _tidy([cell] if (items := lists.get(cell)) is None else items) for cell in self.counts}

    def _numbers(self) -> dict[str, list[str]]:
        """Numbers with decimal commas or commas between thousands, written plainly."""
        numeric = [cell for cell in self.counts if _COMMA_NUMBER.fullmatch(cell)]
        with_comma = [cell for cell in numeric if "," in cell]
        lists = any(re.fullmatch(r"\d+(, ?\d+)+", cell) for cell in self.counts.keys() - set(numeric))
        if not with_comma or lists or self.task not in (None, "regression"):
            return {}
        if all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell) for cell in with_comma):
            if not any(re.search(r"\.|,.*,|^[-+]?\d{3}$", cell) for cell in numeric):
                cell = with_comma[0]
                raise UserError(
                    f"{self.place(cell)}: the label '{cell}' could be {cell.replace(',', '')} or "
                    f"{cell.replace(',', '.')}. Write the labels without commas."
                )
            comma = ""
        else:
            if self.task is None and self._may_list_ids(numeric):
                raise self._unclear(with_comma[0], "one number, set model.task=regression")
            comma = "."
        return {cell: [cell] for cell in self.counts} | {cell: [cell.replace(",", comma)] for cell in numeric}

    def _may_list_ids(self, cells: list[str]) -> bool:
        """Whether cells such as "1,2" may be two class numbers. "3,3", "3,05" and "-1,5" are not."""
        if _SCORE_WORDS.intersection(words(self.name)):
            return False
        if not all(re.fullmatch(r"\d+(,(0|[1-9]\d?))?", cell) for cell in cells):
            return False
        rows = [list(map(int, cell.split(","))) for cell in cells]
        pairs = [row for row in rows if len(row) == 2]
        if len(pairs) > 1 and all(second == 5 for _, second in pairs):  # half stars
            return False
        # Lists mostly ascend, and the digits of a fraction outrun a short scale.
        descend = any(first > second for first, second in pairs)
        outrun = max(second for _, second in pairs) > max(row[0] for row in rows)
        return not (descend and outrun) and all(first != second for first, second in pairs)

    def _separated(self) -> dict[str, list[str]]:
        """Cells such as "joy|fear". A class may hold a separator too, as "Arts, Culture" does."""
        whole = {cell: [cell] for cell in self.counts}
        if self.task not in (None, "multilabel"):
            return whole
        for separator in _SEPARATORS:
            split = {cell: _tidy(cell.split(separator)) for cell in whole if key_of(cell) not in self.known}
            joined = {cell: items for cell, items in split.items() if len(items) > 1}
            if joined and self._are_lists(joined, separator):
                return whole | joined
        return whole

    def _are_lists(self, joined: dict[str, list[str]], separator: str) -> bool:
        keys = {cell: set(map(key_of, items)) for cell, items in joined.items()}
        alone = self.known | {key_of(cell) for cell in self.counts if cell not in joined}
        if separator == " ":  # Many names hold a space, so that is never proof.
            doubtful = [cell for cell in joined if keys[cell] <= alone]
        else:
            uses = Counter(alone) + Counter(key for own in keys.values() for key in own)
            if self.task == "multilabel" or any(all(uses[key] > 1 for key in own) for own in keys.values()):
                return True
            doubtful = [cell for cell in joined if keys[cell] & alone]
        if doubtful and self.task is None:
            raise self._unclear(doubtful[0], "one class, set model.task=multiclass")
        return bool(doubtful)

    def _positions(self, names: Sequence[str]) -> list[str]:
        rows = list(self.labels.values())
        width = len(rows[0]) if rows else 0
        if width < 2 or any(len(row) != width for row in rows):
            return []
        if not all(key_of(item) in ("0", "1", "false", "true") for row in rows for item in row):
            for cell, row in self.labels.items():
                if any((number_in(item) or 0) % 1 for item in row):
                    raise UserError(
                        f"{self.place(cell)}: a list of labels holds classes or 0 and 1, not scores."
                    )
            return []
        return list(names) if len(names) == width else [str(position) for position in range(width)]

    def _unclear(self, cell: str, otherwise: str) -> UserError:
        return UserError(
            f"{self.place(cell)}: if '{cell[:60]}' lists several labels, set model.task=multilabel. "
            f"If it is {otherwise}."
        )


def _tidy(items: Iterable[str]) -> list[str]:
    return [item.strip() for item in items if item.strip()]
