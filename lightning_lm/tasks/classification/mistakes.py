"""A classifier's most confident mistakes, and the words behind them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.tasks.classification.data import Examples, TextClassificationData
from lightning_lm.tasks.classification.metrics import ScoredRows, decisions
from lightning_lm.tasks.classification.occlusion import WORD, Coloured, Occlusion
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.texts import Text, text_length

MOST_MISTAKES = 50
#: A longer text is shown only up to here, and is not coloured.
MOST_CHARACTERS = 5000
#: A text's words are left out in at least and at most so many groups.
FEWEST_SPANS, MOST_SPANS = 8, 48
#: Colouring a page takes at most so many multiply-adds, and reads at most so many tokens or characters.
MOST_WORK, MOST_STEPS = 10**12, 1_000_000
#: A weight with more rows is a vocabulary's table, which is looked up and not multiplied.
TABLE_ROWS = 20_000
CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Evaluation:
    """The rows that were scored last. It holds no text. The stage "train" stands for cross-validation."""

    stage: str
    rows: ScoredRows
    scores: dict[str, Any]
    #: Each row's number among the stage's examples, where its batch had that, and its target there.
    numbers: Tensor
    targets: Tensor

    @property
    def rows_name(self) -> str:
        return {"train": "cross-validation", "val": "validation"}.get(self.stage, self.stage)

    def examples_in(self, data: object) -> Examples | None:
        """The examples in the order of the rows. None if a loader of the user's gave other rows."""
        examples = data.examples.get(self.stage) if isinstance(data, TextClassificationData) else None
        numbers = self.numbers.numpy()
        if examples is None or len(numbers) != len(self.targets) or numbers.max() >= len(examples):
            return None
        found = replace(examples, rows=examples.rows[numbers], targets=examples.targets[numbers])
        return found if np.array_equal(found.targets, self.targets.numpy()) else None


@dataclass(frozen=True)
class Mistake:
    #: Among the scored rows.
    row: int
    label: str
    prediction: str
    #: The probability of the wrong decision; for a regression, the size of the error.
    size: float
    #: The signs, by class, of the sum of logits that grows towards the mistake.
    signs: dict[str, int]


def worst_mistakes(rows: ScoredRows) -> list[Mistake]:
    """The most confident first. Of several labels, a row counts by its most confident wrong decision."""
    labels, logits, truth, thresholds = rows
    if labels.task == "regression":
        decided = logits[:, 0]
        sizes = (decided - truth).abs()
    else:
        decided, sizes = decisions(labels, logits, thresholds)
    sizes, columns = sizes.where(decided != truth, -1).view(len(truth), -1).max(1)
    names, mistakes = labels.names, []
    for row in sizes.argsort(descending=True, stable=True)[:MOST_MISTAKES].tolist():
        if sizes[row] < 0:
            break
        both = truth[row], decided[row]
        if labels.task == "regression":
            label, prediction = (f"{value:.6g}" for value in (truth[row], float(f"{decided[row]:.4g}")))
            signs = {names[0]: 1 if decided[row] > truth[row] else -1}
        elif labels.task == "multilabel":
            label, prediction = (", ".join(names[n] for n in flags.nonzero()) or "none" for flags in both)
            signs = {names[columns[row]]: 1 if decided[row, columns[row]] else -1}
        else:
            label, prediction = (names[number] for number in both)
            signs = {prediction: 1, label: -1}
        mistakes.append(Mistake(row, label, prediction, float(sizes[row]), signs))
    return mistakes


def colour_words(
    predictor: ClassifierPredictor, mistakes: list[Mistake], examples: Examples
) -> dict[int, list[Coloured]]:
    """By row, what each word adds to the mistake, for as many mistakes as `MOST_WORK` allows."""
    sizes = (weight.shape for weight in predictor.network.parameters())
    weights = sum(shape.numel() for shape in sizes if shape and shape[0] <= TABLE_ROWS)
    left, coloured = min(MOST_STEPS, MOST_WORK // max(1, weights)), {}
    labels, tokenizer = predictor.labels, predictor.encoder.tokenizer
    for mistake in mistakes:
        text = examples.text(mistake.row)
        steps, words = 1 + text_length(text), len(WORD.findall(" ".join(sides_of(text))))
        if tokenizer is not None:
            steps = min(tokenizer.max_length, 2 + steps // CHARACTERS_PER_TOKEN)
        spans = min(max(1, words), MOST_SPANS, left // steps - 1)
        if spans >= min(words, FEWEST_SPANS) and text_length(text) <= MOST_CHARACTERS:
            left -= (spans + 1) * steps
            signs = torch.tensor([mistake.signs.get(name, 0) for name in labels.names]).double()
            occlusion = Occlusion(predictor.logits, labels, tokenizer, spans)
            coloured[mistake.row], _ = occlusion.colour(sides_of(text), partial(torch.mv, vec=signs))
    return coloured


def sides_of(text: Text) -> list[str]:
    return [text] if isinstance(text, str) else list(text)
