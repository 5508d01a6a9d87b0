"""Tests of word vectors: rated pairs, rated pairs in context (SCWS), and analogies."""

import csv
import logging
import math
import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.decoding import Text
from lightning_lm.io.sources import Source, describe, expand, is_hidden
from lightning_lm.io.streams import Input

log = logging.getLogger(__name__)
#: As is the custom, analogies are asked and answered among this many of the commonest words.
ANALOGY_WORDS = 30_000
_LAYOUTS = "two words and a rating on each line, four words of an analogy, or the columns of SCWS"


@dataclass
class WordTest:
    name: str
    kind: str  # "pairs", "contexts" or "analogies"
    rows: list[tuple[Any, ...]]


def read_word_tests(source: Source, encoding: str | None = None) -> list[WordTest]:
    tests = [_read(name, path, encoding) for location in expand(source) for name, path in _files(location)]
    if not tests:
        raise UserError(f"{describe(source)} holds no word test. Give a file with {_LAYOUTS}.")
    return tests


def _files(location: str, within: str = "") -> list[tuple[str, str]]:
    if not storage.is_folder(location):
        return [(within.rstrip("/") or os.path.basename(location), location)]
    names = [
        n for n in storage.names_in(location) if not (is_hidden(n) or re.match("(?i)readme|licen[cs]e", n))
    ]
    return [found for name in names for found in _files(storage.join(location, name), f"{within}{name}/")]


def _rating(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def _parsed(line: str) -> tuple[str, tuple[Any, ...]] | None:
    separator = next((mark for mark in "\t;," if line.count(mark) >= 2), None)
    if separator is None or (separator == "\t" and not line.startswith('"')):  # SCWS has bare quotes
        cells = line.split(separator)
    else:
        cells = next(csv.reader([line], delimiter=separator))
    cells = [cell.strip() for cell in cells]
    if len(cells) >= 8 and "<b>" in cells[5] and _rating(cells[7]) is not None:
        sides = [re.split("</?b>", context, maxsplit=2) for context in cells[5:7]]
        if any(len(side) != 3 for side in sides):
            return None
        marked = [(side[0], word, side[2]) for side, word in zip(sides, cells[1:4:2], strict=True)]
        return "contexts", (*marked, _rating(cells[7]))
    if len(cells) == 4 and _rating(cells[2]) is None and _rating(cells[3]) is None:
        return "analogies", tuple(cells)
    rating = next((number for number in map(_rating, cells[2:4]) if number is not None), None)
    return None if rating is None else ("pairs", (cells[0], cells[1], rating))  # SimLex has a tag between


def _read(name: str, path: str, encoding: str | None) -> WordTest:
    lines = enumerate((line.strip() for line in Text(Input(path), encoding).lines()), 1)
    parsed = [(number, _parsed(line)) for number, line in lines if line and not line.startswith(("#", ":"))]
    kind = parsed[1][1][0] if len(parsed) > 1 and parsed[1][1] else None
    if kind and (parsed[0][1] is None or parsed[0][1][0] != kind):
        log.info("%s, line %d is unlike the rows below it, and is taken as a header.", path, parsed.pop(0)[0])
    rows = []
    for number, found in parsed:
        if found is None or found[0] != (kind := kind or found[0]):
            raise UserError(f"{path}, line {number}: word vectors are scored on a file with {_LAYOUTS}.")
        rows.append(found[1])
    if kind is None:
        raise UserError(f"{path} is empty. Give a file with {_LAYOUTS}.")
    return WordTest(name, kind, rows)


def score_word_tests(tests: list[WordTest], predictor: Any) -> dict[str, Any]:
    """`score` is the mean of each test's Spearman correlation or accuracy."""
    sets = {test.name: _score(test, predictor) for test in tests}
    headlines = [next(iter(scores.values())) for scores in sets.values()]
    return {
        **(sets[tests[0].name] if len(tests) == 1 else {"sets": sets}),
        "score": float(np.mean(headlines)),
    }


def _score(test: WordTest, predictor: Any) -> dict[str, Any]:
    from scipy import stats

    width = 4 if test.kind == "analogies" else 2
    words = (cell[1] if test.kind == "contexts" else cell for row in test.rows for cell in row[:width])
    ids = np.array([predictor.find(word) for word in words]).reshape(-1, width)
    known: Any = ((ids >= 0) & (ids < (ANALOGY_WORDS if width == 4 else np.inf))).all(1)
    if skipped := int((~known).sum()):
        log.info("%s: %d of %d rows have a word outside the vocabulary.", test.name, skipped, len(known))
    counts, rows = (
        {"rows": int(known.sum()), "skipped_rows": skipped},
        [test.rows[n] for n in known.nonzero()[0]],
    )
    if test.kind == "analogies":
        return {"accuracy": _analogy_accuracy(predictor.directions[:ANALOGY_WORDS], ids[known]), **counts}
    if test.kind == "contexts":
        found = [predictor.similarity_in_context(first, second) for first, second, _ in rows]
    else:
        found = [predictor.similarity(first, second) for first, second, _ in rows]
    ratings = [row[2] for row in rows]
    if min(len(set(ratings)), len(set(found))) < 2:
        return {"spearman": math.nan, "pearson": math.nan, **counts}
    spearman, pearson = (float(measure(found, ratings)[0]) for measure in (stats.spearmanr, stats.pearsonr))
    return {"spearman": spearman, "pearson": pearson, **counts}


def _analogy_accuracy(directions: np.ndarray, questions: np.ndarray) -> float:
    """a : b = c : d is right if d is the word nearest to b - a + c, other than those three."""
    right = 0
    for start in range(0, len(questions), 512):
        a, b, c, d = questions[start : start + 512].T
        cosines = (directions[b] - directions[a] + directions[c]) @ directions.T
        cosines[np.arange(len(a)), [a, b, c]] = -np.inf
        right += int((cosines.argmax(1) == d).sum())
    return right / len(questions) if len(questions) else math.nan
