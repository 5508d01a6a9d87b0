"""Labelled texts as fastText, doccano and Label Studio keep them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.decoding import MAX_LINE, TextFile
from lightning_lm.io.tables.cells import string_list
from lightning_lm.io.tables.delimited import DelimitedFile
from lightning_lm.io.tables.json_rows import JsonFile
from lightning_lm.io.tables.rows import FilePart, Row

logger = logging.getLogger(__name__)

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(lines: list[str]) -> bool:
    """Whether the first line and most others begin or end with a label. "__label__a,text" is CSV."""
    edges = [(words[0], words[-1]) for line in lines if (words := line.split())]
    labelled = [any(re.fullmatch(r"__label__[^,;|]+", word) for word in edge) for edge in edges]
    return bool(labelled) and labelled[0] and sum(labelled) > len(labelled) / 2


class FastTextFile(FilePart):
    """A text a line, whose words of the form `__label__NAME` are its labels."""

    def __init__(self, text: TextFile) -> None:
        super().__init__(text.source)
        self._text = text
        self.layout = f"fastText, {text.encoding}"

    @property
    def columns(self) -> list[str]:
        return ["text", "label"]

    def records(self) -> Iterator[tuple[int, Row]]:
        for number, line in enumerate(self._text.lines(MAX_LINE), 1):
            if line.strip("\x1a \t\r\n"):
                label = _one_or_all(_FASTTEXT_LABEL.findall(line))
                yield number, {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": label}


class DoccanoFile(DelimitedFile):
    """doccano's CSV, which joins a row's labels with "#". Its JSON lines need no reader of their own."""

    def records(self) -> Iterator[tuple[int, Row]]:
        for number, row in super().records():
            if row.get("label"):
                row["label"] = _one_or_all(row["label"].split("#"))
            yield number, row


def is_label_studio(file: JsonFile) -> bool:
    _, task = next(file.records(), (0, {}))
    return isinstance(task.get("data"), dict) and isinstance(_annotations(task), list)


class LabelStudioFile(JsonFile):
    """Label Studio's JSON. Each task gains a column for each of its controls that label a whole text."""

    def __init__(self, text: TextFile) -> None:
        super().__init__(text)
        self.layout = f"Label Studio, {text.encoding}"

    @cached_property
    def label_columns(self) -> list[str]:
        controls: dict[str, None] = {}
        ties = []
        for number, task in super().records():
            answers = self._answers(number, task)
            controls |= dict.fromkeys(answers)
            if None in answers.values():
                ties.append(number)
        if ties:
            logger.warning(
                "%s: the annotations disagree, with no majority. Rows left without a label: %d.",
                self.place(ties[0]),
                len(ties),
            )
        return list(controls)

    def records(self) -> Iterator[tuple[int, Row]]:
        for number, task in super().records():
            yield number, task | self._answers(number, task)

    def _answers(self, number: int, task: Row) -> Row:
        """For each control, the answer that is marked as ground truth, or else that most annotations give."""
        votes: dict[str, Counter[tuple[str, ...]]] = {}
        try:
            annotations = [each for each in _annotations(task) or [] if not each.get("was_cancelled")]
            for annotation in [each for each in annotations if each.get("ground_truth")] or annotations:
                for result in annotation["result"]:
                    if answer := _answer(result.get("value", {})):
                        name = str(result.get("from_name", "label"))
                        votes.setdefault(f"{name}_2" if name in task else name, Counter())[answer] += 1
        except (AttributeError, KeyError, TypeError):
            raise UserError(
                f"{self.place(number)}: these are not Label Studio's annotations. "
                "Set data.format=json to read the file as it is."
            ) from None
        answers: Row = {}
        for name, counts in votes.items():
            answer, count = counts.most_common(1)[0]
            answers[name] = _one_or_all(list(answer)) if count > counts.total() / 2 else None
        return answers


def _annotations(task: Row) -> Any:
    return task.get("annotations", task.get("completions"))  # The name before version 1.


def _answer(value: Row) -> tuple[str, ...]:
    if "start" in value:  # It is about a span of the text.
        return ()
    if "taxonomy" in value:
        return tuple(sorted("/".join(path) for path in value["taxonomy"]))
    given = value.get("choices") or [value[key] for key in ("rating", "number") if key in value]
    return tuple(sorted(string_list(given) or ()))


def _one_or_all(labels: list[str]) -> str | list[str] | None:
    if len(labels) > 1:
        return labels
    return labels[0] if labels else None
