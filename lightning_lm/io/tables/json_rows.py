"""JSON under any name: an array of rows, one row a line, or one object that holds the table."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TextIO

from lightning_lm.errors import UserError
from lightning_lm.io.decoding import MAX_RECORD, TextFile, too_long
from lightning_lm.io.tables.cells import flattened
from lightning_lm.io.tables.column_names import SPLIT_NAME, TEXT_NAMES, plain
from lightning_lm.io.tables.rows import FilePart, Row

MAX_NESTING = 100
_BLOCK = 1 << 20
_TOKEN = re.compile(r"[^\s\ufeff\x1a]")


def looks_like_json(lines: list[str]) -> bool:
    """Whether the text starts with an object, or with an array of objects or strings."""
    start = r'\s*(?:(?:\[\s*)?\{\s*STRING\s*:|\[\s*STRING\s*,\s*")'.replace("STRING", r'"(?:[^"\\]|\\.)*"')
    return re.match(start, "".join(lines)[:10_000]) is not None


class JsonFile(FilePart):
    def __init__(self, text: TextFile) -> None:
        super().__init__(text.source)
        self._text = text
        self.layout = f"JSON, {text.encoding}"

    @cached_property
    def columns(self) -> list[str]:
        keys: Row = {}
        for _, row in self.records():  # The last row may bring a new key.
            keys.update(row)
        return list(keys)

    def records(self) -> Iterator[tuple[int, Row]]:
        with self._text.open() as file:
            for number, value in self._values(_Scanner(file, self.name)):
                if isinstance(value, str):
                    value = {"text": value}
                elif not isinstance(value, dict):
                    raise UserError(
                        f"{self.place(number)}: a row must be a string or an object such as "
                        f'{{"text": "..."}}, not {json.dumps(value)[:40]}.'
                    )
                yield number, value

    def _values(self, scanner: "_Scanner") -> Iterator[tuple[int, Any]]:
        first = self.source.extension not in (".jsonl", ".ndjson")
        while token := scanner.peek():
            if token == "[":
                yield from scanner.items()
            else:
                number, value = scanner.value()
                if first and isinstance(value, dict) and not scanner.peek():
                    self.unit = "row"
                    yield from enumerate(self._unwrap(value), 1)
                else:
                    yield number, value
            scanner.skip(",")
            first = False

    def _unwrap(self, whole: Row) -> list[Any]:
        """The rows of a file that is one object: {"data": [...]}, pandas' layouts, or a single row."""
        values = list(whole.values())
        splits = [
            k for k, v in whole.items() if SPLIT_NAME.fullmatch(k.lower()) and isinstance(v, list | dict)
        ]
        if len(splits) > 1:
            raise UserError(
                f"{self.name} holds splits ({', '.join(splits)}), which must not mix. Save each on its own."
            )
        names, data = whole.get("columns"), whole.get("data")
        split = isinstance(names, list) and isinstance(data, list)
        if split and all(
            isinstance(row, list) and len(row) == len(whole["columns"]) for row in whole["data"]
        ):
            return [dict(zip(map(str, whole["columns"]), row, strict=True)) for row in whole["data"]]
        flat = flattened(whole)
        tables = [key for key, v in flat.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
        with_text = [key for key in tables if _has_text(flat[key][0])]
        # An API's answer has a "message" beside its rows.
        own = {key: value for key, value in flat.items() if not key.endswith("message")}
        tables = with_text if with_text or _has_text(own) else tables
        if len(tables) > 1:
            raise UserError(f"{self.name} holds several tables ({', '.join(tables)}). Save each on its own.")
        if tables:
            return flat[tables[0]]
        if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
            return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
        if values and all(isinstance(v, dict) for v in values):
            if all(v.keys() == values[0].keys() and all(map(str.isdigit, v)) for v in values):
                return [{key: column[index] for key, column in whole.items()} for index in values[0]]
            if len(values) == 1 and not any(isinstance(v, str) for v in values[0].values()):
                return self._unwrap(values[0])
            return [{"key": key} | row for key, row in whole.items()]
        return [whole]


class _Scanner:
    """Reads one JSON value after another, holding no more than a block or one value."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._name = file, name
        self._decode = json.JSONDecoder(strict=False, object_pairs_hook=self._object).raw_decode
        self._buffer, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """Move to the next token and give its first character, or "" at the end."""
        while not (match := _TOKEN.search(self._buffer, self._at)):
            self._advance(len(self._buffer))
            if not self._fill():
                return ""
        self._advance(match.start())
        return match[0]

    def skip(self, token: str) -> bool:
        found = self.peek() == token
        self._at += found
        return found

    def items(self) -> Iterator[tuple[int, Any]]:
        self.skip("[")
        while not self.skip("]"):
            if not self.peek():
                raise self._broken("the file ends inside its array")
            yield self.value()
            if not self.skip(",") and self.peek() not in ("]", ""):
                raise self._broken("expecting ',' or ']'")

    def value(self) -> tuple[int, Any]:
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
                break
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if cut_short and len(self._buffer) - self._at > MAX_RECORD:
                    raise too_long(self._place()) from None
                if not (cut_short and self._fill()):
                    last = self._line + self._buffer.count("\n", self._at, error.pos)
                    reason = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                    if last > self._line:
                        reason += f" on line {last}"
                    raise self._broken(reason) from None
            except RecursionError:
                raise self._too_deep() from None
            except UserError:
                raise
            except ValueError:
                raise self._broken("a number has too many digits") from None
        if end - self._at > 2 * MAX_NESTING and _is_too_deep(value):
            raise self._too_deep()
        line = self._line
        self._advance(end)
        return line, value

    def _object(self, pairs: list[tuple[str, Any]]) -> Row:
        row = dict(pairs)
        if len(row) < len(pairs):
            for key, value in pairs:
                if row[key] is not value and row[key] != value:
                    raise UserError(f"{self._place()}: the key '{key}' has two values. Remove one.")
        return row

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        rest = self._buffer[self._at :]
        more = self._file.read(min(max(_BLOCK, 3 * len(rest)), MAX_RECORD + 1 - len(rest)))
        if more:
            self._buffer, self._at = rest + more, 0
        return bool(more)

    def _place(self) -> str:
        return f"{self._name}, line {self._line}"

    def _broken(self, reason: str) -> UserError:
        return UserError(
            f"{self._place()}: this is not valid JSON ({reason}). "
            "Mend it, or set data.format= if the file is not JSON."
        )

    def _too_deep(self) -> UserError:
        return UserError(
            f"{self._place()}: values nest deeper than the limit of {MAX_NESTING}. Flatten them."
        )


def _has_text(row: Row) -> bool:
    keys = (plain(path.split(".")[-1]) for path, value in flattened(row).items() if isinstance(value, str))
    return any(key in names for key in keys for names in TEXT_NAMES)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        if not level:
            break
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, (dict, list))]
    return bool(level)
