"""Which columns hold the text and the labels: by option, then by name, then by content."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lightning_lm.errors import UserError, unknown
from lightning_lm.io.sources import some
from lightning_lm.io.tables.cells import cell_at, cell_text
from lightning_lm.io.tables.column_names import LABEL_NAMES, LIST_NAMES, PAIR_NAMES, TEXT_NAMES, plain, words
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import TableReader
from lightning_lm.io.tables.rows import SAMPLE_ROWS, Part, Row
from lightning_lm.io.tables.samples import Sample

__all__ = ["Columns", "cell_text", "choose_columns", "columns_by_part"]

logger = logging.getLogger(__name__)

_NOT_DATA = {"id", "idx", "index", "unnamed", "key", "file", "filename", "url", "date", "time", "timestamp"}
_NOT_DATA |= {"uuid", "hash", "annotator", "respondentid"}


@dataclass(frozen=True)
class Columns:
    """A name may be a path into nested objects. `titles` are joined in front of the text."""

    text: str
    pair: str | None
    labels: list[str]
    titles: tuple[str, ...] = ()

    def first_text(self, row: Row) -> str:
        text = cell_text(cell_at(row, self.text))
        if not self.titles:
            return text
        pieces = [*(cell_text(cell_at(row, title)) for title in self.titles), text]
        return " ".join(piece.strip() for piece in pieces if piece.strip())

    def text_of(self, row: Row) -> str | tuple[str, str]:
        """A row's text, or its two texts."""
        first = self.first_text(row)
        return first if self.pair is None else (first, cell_text(cell_at(row, self.pair)))

    def __str__(self) -> str:
        text = " + ".join(f"'{name}'" for name in (*self.titles, self.text))
        pair = f" and '{self.pair}'" if self.pair else ""
        return f"text in {text}{pair}" + (f", labels in {_listed(self.labels)}" if self.labels else "")


def choose_columns(
    table: TableReader, options: ReadOptions = NO_OPTIONS, *, labels: bool, pairs: bool | None = False
) -> Columns:
    """The columns to read from every row of a table.

    With `pairs=None` a second text column is taken if the file plainly has one.
    """
    (first, columns), *others = columns_by_part(table, options, labels=labels, pairs=pairs)
    for part, other in others:
        if other != columns:
            raise UserError(
                f"{first.name} has {columns}, but {part.name} has {other}. "
                "Give the columns the same names, or read the files one at a time."
            )
    return columns


def columns_by_part(
    table: TableReader, options: ReadOptions, *, labels: bool | None, pairs: bool | None, tokens: bool = False
) -> list[tuple[Part, Columns]]:
    """Each file's own columns. With `tokens`, a text may be a list of them.

    Some files may lack labels, and with `labels=None` all of them may.
    """
    chosen = [
        (part, _Chooser(part, options, tokens).choose(labels is not False, pairs))
        for part in table.parts
        if part.columns
    ]
    if not chosen:
        raise UserError(f"{table.name} is empty.")
    if labels and not any(columns.labels for _, columns in chosen):
        raise UserError(
            f"{table.name} has no label column among {_listed(table.columns)}. "
            "Add one, or name it with data.label_column=."
        )
    alike: dict[str, list[str]] = {}
    for part, columns in chosen:
        alike.setdefault(f"({part.layout}): {columns}", []).append(part.name)
    for choice, names in alike.items():
        logger.info("Reading %s %s.", some(names, 1), choice)
    return chosen


class _Chooser:
    def __init__(self, part: Part, options: ReadOptions, tokens: bool) -> None:
        self.part, self.options = part, options
        self.sample = Sample(part, options.named_columns, tokens)
        self.free = list(self.sample.columns)
        self.own = set(part.columns)  # The other columns are paths into these.

    def choose(self, labels: bool, pairs: bool | None) -> Columns:
        options = self.options
        if options.pair_column is not None and pairs is False:
            raise UserError("This model reads one text a row. Leave out data.pair_column=.")
        titles = [self._take(name, "text_column") for name in self._names(options.text_column)]
        text = titles.pop() if titles else None
        pair = None if options.pair_column is None else self._take(options.pair_column, "pair_column")
        named = [self._take(name, "label_column") for name in self._names(options.label_column) if labels]

        if pair is None and (found := self._named_pair()):
            if pairs is not False and text in (None, found[0]):
                text, pair = found
            elif text is None:
                raise self._ambiguous("text", found, "text_column")
        if text is None:
            text = self._find_text("text_column")
        self.free = [column for column in self.free if column not in (text, pair)]
        if pairs and pair is None:
            pair = self._find_text("pair_column", second=True)
            self.free.remove(pair)
        if nested := [column for column in self.sample.nested if column in (*titles, text, pair)]:
            column, example = nested[0], self.sample.nested[nested[0]] or "NAME"
            raise UserError(
                f"{self.part.name}: '{column}' holds lists or objects, and a row needs one text. "
                f"Give each text a row of its own, or name one, as in data.text_column={example}."
            )
        return Columns(text, pair, named or (self._find_labels(text) if labels else []), tuple(titles))

    def _names(self, names: str | Sequence[str] | None) -> Sequence[str]:
        if not isinstance(names, str):
            return names or []
        if plain(names) in map(plain, self.free) or "," not in names:
            return [names]
        return [name.strip(" '\"") for name in names.strip("[]").split(",")]

    def _take(self, name: str, option: str) -> str:
        columns = self.sample.columns
        matches = (
            [name] if name in columns else [column for column in columns if plain(column) == plain(name)]
        )
        if len(matches) != 1:
            raise UserError(f"{self.part.name}, data.{option}: {unknown('column', name, columns)}")
        if matches[0] not in self.free:
            raise UserError(f"data.{option} names '{name}', which is already in use. Name another column.")
        self.free.remove(matches[0])
        return matches[0]

    def _named(self, tiers: Sequence[set[str]]) -> Iterator[tuple[set[str], list[str]]]:
        """The free columns with the names of each tier. A row's own keys come before those nested in it."""
        depths = {column: 0 if column in self.own else column.count(".") for column in self.free}
        for depth in sorted(set(depths.values())):
            leaves = {column: column.split(".", depth)[-1] for column in depths if depths[column] == depth}
            for names in tiers:
                yield names, [column for column, leaf in leaves.items() if plain(leaf) in names]

    def _named_pair(self) -> tuple[str, str] | None:
        by_name = {plain(column): column for column in self.sample.columns}
        for first, second in PAIR_NAMES:
            if first in by_name and by_name.get(second) in self.free:
                return by_name[first], by_name[second]
        # With no header: two columns of sentences, side by side and about as long.
        prose = [column for column in self.sample.columns if self.sample.is_prose(column)]
        if len(prose) == 2 and prose[1] in self.free and all(map(_is_unnamed, prose)):
            short, long = sorted(map(self.sample.length, prose))
            if 2.5 * short > long and int(prose[1][7:]) == int(prose[0][7:]) + 1:
                return prose[0], prose[1]
        return None

    def _find_text(self, option: str, *, second: bool = False) -> str:
        prose = [column for column in self.free if self.sample.is_prose(column)]
        longest = max(map(self.sample.length, prose), default=0)
        for names, named in self._named(TEXT_NAMES):
            if names is not TEXT_NAMES[0]:  # doccano has an empty list of "Comments" beside its text.
                named = [
                    column
                    for column in named
                    if self.sample.values[column] or column not in self.sample.nested
                ]
            # A name within an object, such as "status.message", is no proof against a far longer text.
            named = [
                column for column in named if column in self.own or 2 * self.sample.length(column) >= longest
            ]
            if len(named) == 1 and (names is TEXT_NAMES[0] or self.sample.length(named[0]) or not prose):
                if repeated := [column for column in self.free if column == f"{named[0]}_2"]:
                    raise self._ambiguous("text", named + repeated, option)
                return named[0]
            if len(named) > 1 and len({plain(column.split(".")[-1]) for column in named}) == 1:
                raise self._ambiguous("text", named, option)
        labels = frozenset().union(*LABEL_NAMES)
        candidates = [column for column in self.free if plain(column) not in labels and not _is_key(column)]
        if self.part.open_ended:  # The wording of a survey's fixed choices can be longer than any answer.
            candidates = [column for column in candidates if column in (*self.part.open_ended, *prose)]
        if (
            len(candidates) == 1
            and not second
            and len(self.free) == 1
            and not self.sample.is_dates(candidates[0])
        ):
            return candidates[0]
        lengths = {column: length for column in candidates if (length := self.sample.length(column))}
        if second or lengths.keys() & set(prose):
            lengths = {column: length for column, length in lengths.items() if column in prose}
        if not lengths:
            role = "second text" if second else "text"
            raise UserError(
                f"{self.part.name} has no {role} column among "
                f"{_listed(self.sample.columns)}. Name it with data.{option}=."
            )
        close = [column for column, length in lengths.items() if 2 * length > max(lengths.values())]
        if len(close) > 1:
            raise self._ambiguous("text", close, option)
        return close[0]

    def _find_labels(self, text: str) -> list[str]:
        if (known := self.part.label_columns) is not None:
            if len(known) > 1:
                raise self._ambiguous("label", known, "label_column")
            return known
        self.free = [column for column in self.free if column in self.own or _may_label(column, text)]
        candidates = [
            column for column in self.free if not _is_key(column) and self.sample.is_label_like(column)
        ]
        if not all(map(_is_unnamed, candidates)):  # A few rows may spill into columns that have no name.
            candidates = [
                column
                for column in candidates
                if not _is_unnamed(column) or 2 * len(self.sample.values[column]) > self.sample.size
            ]
        flags = [column for column in candidates if self.sample.is_flag(column)]
        if self.sample.size > 5 and not any(map(self.sample.varies, flags)):  # Fewer rows prove nothing.
            flags = []
        for names, named in self._named(LABEL_NAMES):
            named += [f"{column}_2" for column in named if f"{column}_2" in self.free]
            # Beside several 0/1 columns, "score" or "topic" may be one of them, or no label at all.
            if named and names is LABEL_NAMES[-1] and len(flags) > 1:
                if set(named) <= set(flags):
                    return flags
                named = list(dict.fromkeys(named + flags))
            if len(named) > 1:
                raise self._ambiguous("label", named, "label_column")
            if named:
                return named
        if len(flags) > 1:
            return flags
        if listing := [column for column in self.free if plain(column) in LIST_NAMES]:
            candidates = list(dict.fromkeys(listing + candidates))
        hinted = [column for column in candidates if frozenset().union(*LABEL_NAMES) & set(words(column))]
        varied = [column for column in candidates if self.sample.varies(column) or column in listing]
        # A file sorted by label may show only one in its first rows, so only a short file proves a constant.
        found = hinted or (varied if varied and self.sample.size < SAMPLE_ROWS else candidates)
        if len(found) > 1 and not varied:
            raise UserError(
                f"{self.part.name}: none of {_listed(found)} has values that differ in the first "
                f"{self.sample.size:,} rows. Add a column of labels, or name it with data.label_column=."
            )
        if len(found) > 1:
            raise self._ambiguous("label", found, "label_column")
        return found

    def _ambiguous(self, role: str, columns: Iterable[str], option: str) -> UserError:
        shown = [
            f"'{name}'" + "".join(f" ({value[:20]!r})" for value in self.sample.values[name][:1])
            for name in columns
        ]
        joined = ", or join several as one text with a list: [title,body]" if option == "text_column" else ""
        return UserError(
            f"{self.part.name}: the {role} could be in any of {', '.join(shown[:12])}. "
            f"Name it with data.{option}={joined}."
        )


def _may_label(path: str, text: str) -> bool:
    """Whether a nested value stands beside the text or under a label's name. "user.verified" does neither."""
    beside = path.rpartition(".")[0] == text.rpartition(".")[0]
    return beside or any(
        plain(name) in LABEL_NAMES[0] | LABEL_NAMES[1] | LIST_NAMES for name in path.split(".")
    )


def _is_unnamed(column: str) -> bool:
    return re.fullmatch(r"column_\d+", column) is not None


def _is_key(column: str) -> bool:
    return bool(_NOT_DATA.intersection(words(column))) and "class" not in words(column)


def _listed(columns: Iterable[str]) -> str:
    return some([f"'{column[:40]}'" for column in columns], 12)
