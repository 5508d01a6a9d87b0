"""What a classifier's run says at its end: how it compares with TF-IDF, and what its scores leave out."""

import logging
from typing import Any

import torch

from lightning_lm.tasks.classification.baseline import Baseline, sample_rows
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.language import other_language
from lightning_lm.tasks.classification.metrics import MONITORS, class_scores, two_way
from lightning_lm.tasks.classification.texts import Text
from lightning_lm.tasks.classification.thresholds import tuned_thresholds

log = logging.getLogger(__name__)
#: The scores of each stage.
Results = dict[str, dict[str, Any]]


def baseline_results(
    labels: Labels,
    data: TextClassificationData,
    stages: list[str],
    class_weights: torch.Tensor | None,
    tune_thresholds: bool | str,
) -> tuple[Results, int]:
    """TF-IDF's scores, and how many rows it learnt from. A stage that has no rows is cross-validated."""
    train = data.examples["train"]
    rows = sorted(sample_rows(train.lengths()), key=train.text)  # the order in which recipe=tfidf has them
    baseline = Baseline(labels, [train.text(row) for row in rows], train.targets[rows], class_weights)
    thresholds = None
    if baseline.held_out is not None:
        thresholds = tuned_thresholds(labels, *baseline.held_out, tune_thresholds)
    results = {}
    for stage in stages:
        if examples := data.examples.get(stage):
            logits, targets = baseline.logits(examples.texts()), torch.from_numpy(examples.targets)
            results[stage] = class_scores(*two_way(labels, logits, targets, stage), thresholds)
        elif baseline.held_out is not None:
            results[stage] = class_scores(labels, *baseline.held_out, thresholds)
    return results, len(rows)


def add_baseline(
    labels: Labels, results: Results, baseline: Results, rows: int, all_rows: int, monitor: str | None = None
) -> dict[str, Any]:
    """Put the baseline's scores beside the model's. Gives those of the test rows, or else of validation."""
    monitor, headline = monitor or MONITORS[labels.task], {}
    for stage, scores in baseline.items():
        headline = {f"baseline_{name}": scores[name] for name in ("accuracy", monitor) if name in scores}
        own = results[stage]
        results[stage] = {**own, **headline}
        ours, theirs = own[monitor], scores[monitor]
        line = f"{stage}_{monitor} is {ours:.3f}, and TF-IDF with a linear model scores {theirs:.3f}"
        if rows < all_rows:
            line += f" from a sample of {rows:,} of the {all_rows:,} training rows"
        if ours < theirs:
            log.warning("The model loses to the baseline: %s. That model is recipe=tfidf.", line)
        elif scores is not own:
            log.info("%s.", line)
    return {**headline, "baseline_train_rows": rows}


def warn_of_other_languages(texts: list[Text], languages: list[str]) -> None:
    if count := sum(other_language(text, languages) is not None for text in texts):
        log.warning(
            "%s of the %s rows are not in the model's language. They are scored all the same.",
            f"{count:,}",
            f"{len(texts):,}",
        )


def warn_of_absent_classes(scores: dict[str, Any], stage: str) -> None:
    if absent := scores.get("absent_classes"):
        log.warning(
            "No %s row has %s. Each such class counts as 0 in f1_macro.",
            stage,
            ", ".join(absent[:8]) + (f" or {len(absent) - 8:,} more classes" if len(absent) > 8 else ""),
        )
