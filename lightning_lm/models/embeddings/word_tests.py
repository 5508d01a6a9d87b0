"""Tests of word vectors: rated pairs, rated pairs in context (SCWS), and analogies."""

import logging
import math
import os
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source, describe, expand, walk
from lightning_lm.io.streams import extension
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.column_names import is_number, plain
from lightning_lm.io.tables.folders import is_folder
from lightning_lm.io.tables.options import NO_OPTIONS, WORD_TEST_FORMATS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.rows import Part
from lightning_lm.models.embeddings.predictor import VectorPredictor

log = logging.getLogger(__name__)
#: As is the custom, analogies are asked and answered among this many of the commonest words.
ANALOGY_WORDS = 30_000
_LAYOUTS = (
    "two words and a rating on each line (data.format=word_pairs), four words (analogies), "
    "or the columns of SCWS (scws)"
)
_COMMENTS = ("#", ":")  # A colon starts a section of Google's analogies.
_NO_RATING = {"", "na", "nan", "null", "none"}
_RATING_NAMES = re.compile(r"mean|average|score|rating|sim(ilarity|lex\d*)?$|relatedness|label|gold")
_SECTION_NAMES = {"type", "category", "section", "relation"}
_WORD_NAMES = re.compile(r"(word|term|w)[1-4a-d]|[abcd]")


@dataclass
class WordTest:
    name: str
    kind: str  # one of WORD_TEST_FORMATS
    rows: list[tuple[Any, ...]]
    unrated: int = 0  # rows that were left out


def read_word_tests(source: Source, options: ReadOptions = NO_OPTIONS) -> list[WordTest]:
    tests = []
    for item in expand(source):
        if not isinstance(item, str):
            tests.append(_read(describe(item), item, options))
        elif not is_folder(item):
            tests.append(_read(os.path.basename(item), item, options))
        else:
            files = [f for f in walk(item) if not re.match("(?i)readme|licen[cs]e", os.path.basename(f))]
            tests += [_read(file.removeprefix(item).lstrip("/"), file, options) for file in files]
    if not tests:
        raise UserError(f"{describe(source)} holds no word test. Give a file with {_LAYOUTS}.")
    return tests


class _Cells:
    """A test's rows from the table reader. In a table of one column, spaces stand between the cells."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.part: Part = open_table(source, options, comments=_COMMENTS).parts[0]
        self.names = self._split(self.part.columns)
        self.has_names = not all(re.fullmatch(r"column_\d+", name) for name in self.names)
        self.rows: dict[int, list[str]] = {}
        for number, row in self.part.records():
            cells = self._split([cell_text(row.get(column)).strip() for column in self.part.columns])
            if any(cells):
                self.rows[number] = cells

    @staticmethod
    def _split(cells: list[str]) -> list[str]:
        return cells[0].split() if len(cells) == 1 else cells

    def name(self, index: int) -> str:
        return self.names[index] if index < len(self.names) else f"column_{index + 1}"

    def column(self, index: int) -> list[str]:
        return [cells[index] for cells in self.rows.values() if index < len(cells)]

    def misfit(self, number: int) -> UserError:
        return UserError(f"{self.part.place(number)}: word vectors are scored on a file with {_LAYOUTS}.")


def _read(name: str, source: Source, options: ReadOptions) -> WordTest:
    kind = options.format if options.format in WORD_TEST_FORMATS else None
    if kind or options.format is None:
        is_json = isinstance(source, str) and extension(source) in (".json", ".jsonl", ".ndjson")
        options = replace(options, format="json" if is_json else "csv")
    table = _with_sure_header(source, options)
    columns = ", ".join(table.names[:12])
    log.info("Reading %s (%s): %s.", table.part.name, table.part.layout, columns)
    if not table.rows:
        raise UserError(f"{table.part.name} is empty. Give a file with {_LAYOUTS}.")
    first_number, first = next(iter(table.rows.items()))
    for number, cells in table.rows.items():
        if len(cells) != len(first):
            raise table.misfit(number)

    numeric = [i for i in range(len(first)) if _holds_ratings(table.column(i))]
    words = [i for i in range(len(first)) if i not in numeric]
    ratings = [i for i in numeric if any(table.column(i))]
    if ratings[:1] == [0] and not _RATING_NAMES.search(plain(table.name(0))):
        del ratings[0]  # the rows' numbers
    if kind == "scws" or (kind is None and len(first) >= 8 and "<b>" in first[5]):
        return WordTest(name, "scws", [_in_context(table, number) for number in table.rows])
    if kind == "analogies" or (kind is None and not ratings):
        words = [i for i in words if plain(table.name(i)) not in _SECTION_NAMES]
        if len(words) != 4:
            raise table.misfit(first_number)
        return WordTest(name, "analogies", [tuple(cells[i] for i in words) for cells in table.rows.values()])
    if len(words) < 2 or not ratings:
        raise table.misfit(first_number)
    return _pairs(name, table, words, _rating_column(table, ratings, kind, options))


def _with_sure_header(source: Source, options: ReadOptions) -> _Cells:
    """Any word can stand in a test, so the reader's signs of a header, such as "text", prove nothing here."""
    table = _Cells(source, options)
    if options.header is not None:
        return table
    if table.has_names and not _is_header(table.names, next(iter(table.rows.values()), [])):
        table = _Cells(source, replace(options, header=False))
    numbers = list(table.rows)
    if (
        not table.has_names
        and len(numbers) > 1
        and _is_header(table.rows[numbers[0]], table.rows[numbers[1]])
    ):
        table.names = table.rows.pop(numbers[0])
    return table


def _is_header(top: list[str], below: list[str]) -> bool:
    if sum(_WORD_NAMES.fullmatch(plain(cell)) is not None for cell in top) >= 2 and not is_number(top[-1]):
        return True
    pairs = zip(top, below, strict=False)
    return any(
        is_number(cell) and not is_number(name) and plain(name) not in _NO_RATING for name, cell in pairs
    )


def _holds_ratings(cells: list[str]) -> bool:
    filled = [cell for cell in cells if plain(cell) not in _NO_RATING]
    return 2 * sum(map(is_number, filled)) >= len(filled)


def _rating_column(table: _Cells, numeric: list[int], kind: str | None, options: ReadOptions) -> int:
    names = {i: table.name(i) for i in numeric}
    if options.label_column is not None:
        found = [i for i in numeric if plain(names[i]) == plain(str(options.label_column))]
    else:
        found = [i for i in numeric if _RATING_NAMES.search(plain(names[i]))] or numeric
        # WordSim-353 and Rare Words give the mean, and then each person's vote.
        votes = [cell for i in found[1:] for cell in table.column(i)]
        if kind == "word_pairs" or (len(found) > 2 and all(vote.isdecimal() for vote in votes)):
            found = found[:1]
    if len(found) != 1:
        raise UserError(
            f"{table.part.name}: the rating could be in any of {', '.join(names.values())}. "
            "Name it with data.label_column=."
        )
    return found[0]


def _rating(table: _Cells, number: int, column: int) -> float:
    cell = table.rows[number][column]
    if not is_number(cell) or not math.isfinite(rating := float(cell.replace(",", "."))):
        raise UserError(f"{table.part.place(number)}: the rating {cell[:40]!r} is not a number.")
    return rating


def _pairs(name: str, table: _Cells, words: list[int], rating: int) -> WordTest:
    named = [i for i in words if _WORD_NAMES.fullmatch(plain(table.name(i)))]
    first, second, *_ = named if len(named) == 2 else words
    rows, unrated = [], []
    for number, cells in table.rows.items():
        if plain(cells[rating]) in _NO_RATING:
            unrated.append(number)
        else:
            rows.append((cells[first], cells[second], _rating(table, number, rating)))
    if unrated:
        log.warning("%s has no rating. Rows left out: %d.", table.part.place(unrated[0]), len(unrated))
    return WordTest(name, "word_pairs", rows, len(unrated))


def _in_context(table: _Cells, number: int) -> tuple[Any, ...]:
    """SCWS has an id, each word with its part of speech, their two contexts, and the mean rating."""
    cells = table.rows[number]
    sides = [re.split("</?b>", context, maxsplit=2) for context in cells[5:7]]
    if len(cells) < 8 or any(len(side) != 3 for side in sides):
        raise table.misfit(number)
    first, second = ((side[0], word, side[2]) for side, word in zip(sides, cells[1:4:2], strict=True))
    return first, second, _rating(table, number, 7)


def score_word_tests(tests: list[WordTest], predictor: VectorPredictor) -> dict[str, Any]:
    """`score` is the mean of each test's Spearman correlation or accuracy."""
    sets = {test.name: _score(test, predictor) for test in tests}
    score = float(np.mean([next(iter(scores.values())) for scores in sets.values()]))
    if len(tests) == 1:
        return {**sets[tests[0].name], "score": score}
    return {"sets": sets, "score": score}


def _score(test: WordTest, predictor: VectorPredictor) -> dict[str, float]:
    if test.kind == "analogies":
        ids = np.array([[predictor.find(word) for word in row] for row in test.rows])
        known = ids[((ids >= 0) & (ids < ANALOGY_WORDS)).all(1)].tolist()
        scores = {"accuracy": _analogy_accuracy(predictor.directions[:ANALOGY_WORDS], np.array(known))}
    elif test.kind == "scws":
        known = [row for row in test.rows if row[0][1] in predictor and row[1][1] in predictor]
        scores = _correlations([predictor.similarity_in_context(a, b) for a, b, _ in known], known)
    else:
        known = [row for row in test.rows if row[0] in predictor and row[1] in predictor]
        scores = _correlations([predictor.similarity(a, b) for a, b, _ in known], known)
    if skipped := len(test.rows) - len(known):
        log.info("%s: %d of %d rows have a word outside the vocabulary.", test.name, skipped, len(test.rows))
    return {**scores, "rows": len(known), "skipped_rows": skipped + test.unrated}


def _correlations(found: list[float], rows: list[tuple[Any, ...]]) -> dict[str, float]:
    from scipy import stats

    ratings = [rating for _, _, rating in rows]
    if min(len(set(ratings)), len(set(found))) < 2:
        return {"spearman": math.nan, "pearson": math.nan}
    return {
        "spearman": float(stats.spearmanr(found, ratings)[0]),
        "pearson": float(stats.pearsonr(found, ratings)[0]),
    }


def _analogy_accuracy(directions: np.ndarray, questions: np.ndarray) -> float:
    """a : b = c : d is right if d is the word nearest to b - a + c, other than those three."""
    right = 0
    for start in range(0, len(questions), 512):
        a, b, c, d = questions[start : start + 512].T
        cosines = (directions[b] - directions[a] + directions[c]) @ directions.T
        cosines[np.arange(len(a)), [a, b, c]] = -np.inf
        right += int((cosines.argmax(1) == d).sum())
    return right / len(questions) if len(questions) else math.nan
