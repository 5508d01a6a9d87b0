"""Topics as a table, and the names that a user gives them in one."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.writer import open_writer
from lightning_lm.models.lda.survey import Breakdown

#: By topic number, or a table with the columns `topic` and `name`.
Names = Mapping[Any, Any] | Location


@dataclass
class Topic:
    number: int
    tokens: int
    share: float
    #: Its most relevant words, with their probabilities.
    words: dict[str, float]
    name: str | None = None


def read_names(names: Names | None, topics: int) -> dict[int, str]:
    """An empty name is none. Names must differ, since they stand for the topics in predictions."""
    if names is None:
        return {}
    if isinstance(names, Mapping):
        pairs = [("names", topic, name) for topic, name in names.items()]
    elif isinstance(names, str | os.PathLike):
        table = open_table(names, ReadOptions(header=True))
        columns = {column.strip().lower(): column for column in table.columns}
        if not {"topic", "name"} <= set(columns):
            raise UserError(f"{table.name} needs the columns topic and name, as export format=table writes.")
        pairs = [
            (part.place(line), row.get(columns["topic"]), row.get(columns["name"]))
            for part in table.parts
            for line, row in part.records()
        ]
    else:
        raise UserError("names must be a table's path, or numbers with their names, like {3:Horror}.")
    found: dict[int, str] = {}
    for place, topic, cell in pairs:
        if not (name := cell_text(cell).strip()):
            continue
        number = cell_text(topic).strip().removesuffix(".0")
        if not number.isdecimal() or int(number) >= topics:
            raise UserError(f"{place}: there is no topic '{number}'. They go from 0 to {topics - 1}.")
        if found.setdefault(int(number), name) != name:
            raise UserError(f"{place}: topic {number} has the name '{found[int(number)]}' already.")
    uses = Counter(found.values())
    for name in uses:
        is_a_number = name.isdecimal() and int(name) < topics and int(name) not in found
        if uses[name] + is_a_number > 1:
            raise UserError(f"Two topics would be called '{name}'. Give each a name of its own.")
    return found


def write_table(
    output: Location, topics: list[Topic], examples: list[dict[str, Any]], breakdown: Breakdown | None
) -> None:
    texts = {example["topic"]: example["text"] for example in reversed(examples)}
    rows = []
    for topic in topics:
        row = {"topic": topic.number, "name": topic.name, "share": topic.share, "tokens": topic.tokens}
        row |= {"words": ", ".join(topic.words), "example": texts.get(topic.number)}
        if breakdown is not None:
            columns = (f"{breakdown.groups.column}: {label}" for label in breakdown.groups.labels)
            row |= dict(zip(columns, breakdown.shares[topic.number].tolist(), strict=True))
        rows.append(row)
    with open_writer(output, list(rows[0])) as writer:
        writer.write(rows)
