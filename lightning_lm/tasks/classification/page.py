"""A classifier's report as one HTML file with no script: where it fails, and when to trust it."""

import logging
import math
import os
from collections.abc import Callable
from html import escape
from importlib import resources

from lightning_lm.io.sources import describe
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.data import Examples, TextClassificationData
from lightning_lm.tasks.classification.language import other_language
from lightning_lm.tasks.classification.mistakes import (
    MOST_CHARACTERS,
    MOST_MISTAKES,
    Evaluation,
    Mistake,
    colour_words,
    sides_of,
    worst_mistakes,
)
from lightning_lm.tasks.classification.occlusion import Coloured
from lightning_lm.tasks.classification.page_tables import class_sections, isolated, regression_section
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.texts import Text, is_blank
from lightning_lm.viz.figures import as_page
from lightning_lm.viz.heatmap import coloured_spans

log = logging.getLogger(__name__)
#: The scores at the top, with their names and formats.
_SCORES = {
    "accuracy": ("Accuracy", ".1%"),
    "f1_macro": ("Macro F1", ".3f"),
    "f1_micro": ("Micro F1", ".3f"),
    "calibration_error": ("Calibration error", ".1%"),
    "pearson": ("Pearson correlation", ".3f"),
    "spearman": ("Spearman correlation", ".3f"),
    "mean_squared_error": ("Mean squared error", ".4g"),
}


def report_page(
    model: str, scored: Evaluation, data: object, card: Card, predictor: Callable[[], ClassifierPredictor]
) -> bytes:
    """`model` is its name or path. Texts are shown where `data` is the data module that gave the rows."""
    labels, examples, rows = scored.rows.labels, scored.examples_in(data), len(scored.targets)
    paths = [model]
    if examples is not None and isinstance(data, TextClassificationData):
        source = data.sources[scored.stage]
        paths += describe(data.sources["train"] if source is None else source).split(", ")
    model, *files = (os.path.basename(path.rstrip("/")) for path in paths)
    title = f"Evaluation of {model} on {', '.join(files) or f'the {scored.rows_name} rows'}"
    about = (
        f"A model of the family {card.family}, scored on {rows:,} {scored.rows_name} row{'s' * (rows > 1)}"
    )
    if labels.task != "regression":
        about += f" and {len(labels.names):,} classes"
    body = [f"<p>{escape(about)}.</p>", _score_tiles(scored, card.family)]
    body += [f"<p>{note}</p>" for note in _notes(scored, examples, card.languages)]
    if labels.task == "regression":
        body.append(regression_section(scored.rows, scored.rows_name))
    else:
        body.append(class_sections(scored.rows))
    body.append(_mistakes_section(scored, examples, card.languages, predictor))
    style = resources.files("lightning_lm.tasks.classification").joinpath("page.css").read_text("utf-8")
    return as_page(title, "\n".join(body), style)


def _score_tiles(scored: Evaluation, family: str) -> str:
    """Each score stands beside the simpler models' that are known."""
    tiles, scores = "", scored.scores
    for key, (name, form) in _SCORES.items():
        if key not in scores:
            continue
        others = {} if family == "tfidf" else {"TF-IDF": scores.get(f"baseline_{key}")}
        if key == "accuracy" and scored.rows.labels.task != "multilabel":
            others["Commonest class"] = int(scored.rows.targets.bincount().max()) / len(scored.targets)
        if key == "mean_squared_error":
            others["Always the mean"] = float(scored.targets.var(correction=0))
        beside = "".join(f"<small>{who}: {x:{form}}</small>" for who, x in others.items() if x is not None)
        value = "undefined" if math.isnan(scores[key]) else format(scores[key], form)
        tiles += f"<div>{name}<b>{value}</b>{beside}</div>"
    return f'<div class="scores">{tiles}</div>'


def _notes(scored: Evaluation, examples: Examples | None, languages: list[str]) -> list[str]:
    """What a reader must know to judge the scores."""
    notes, scores = [], scored.scores
    if scored.stage == "train":
        notes.append("Each row is a training row, scored by a fit that did not see it.")
    if scored.stage != "test":
        notes.append("Where these rows chose the model's settings, the scores are slightly optimistic.")
    if scored.rows.labels.task == "multilabel":
        notes.append("A row counts as right only if all of its labels are.")
    if "neutral_share" in scores:
        notes.append(
            "No row is labelled neutral, so predictions and confidences here are between the other two "
            f"classes. In use, the model would call {scores['neutral_share']:.1%} of these rows neutral."
        )
    if absent := scores.get("absent_classes"):
        notes.append(f"Classes that no row has, each of which counts as 0 in macro F1: {len(absent):,}.")
    if repeated := scores.get("repeated_rows"):
        notes.append(f"Rows that repeat a training text, which flatters the scores: {repeated:,}.")
    if examples is None:
        return notes
    if examples.unlabelled:
        notes.append(f"Rows that have no label, and are left out: {examples.unlabelled:,}.")
    if withheld := sum(bool(_withheld(text, languages)) for text in examples.texts()):
        why = "blank, or not in the model's language" if languages else "blank"
        notes.append(f"Rows that are scored here but get no answer in use, as they are {why}: {withheld:,}.")
    return notes


def _withheld(text: Text, languages: list[str]) -> str | None:
    """Why `predict` would give no answer."""
    if is_blank(text):
        return "There is no text."
    return (language := other_language(text, languages)) and f"It seems to be in {language}."


def _mistakes_section(
    scored: Evaluation,
    examples: Examples | None,
    languages: list[str],
    predictor: Callable[[], ClassifierPredictor],
) -> str:
    task, mistakes = scored.rows.labels.task, worst_mistakes(scored.rows)
    heading = f"<h2>The {'largest errors' if task == 'regression' else 'most confident mistakes'}</h2>"
    if not mistakes:
        return f"{heading}<p>The model made no mistake on these rows.</p>"
    if examples is None:
        return f"{heading}<p>To show their texts, give the Trainer a TextClassificationData.</p>"
    try:
        coloured = colour_words(predictor(), mistakes, examples)
    except Exception as error:  # a subclass's forward may need more than a text, and its run must still end
        log.warning("The report's words are not coloured, as the model failed on texts alone: %r", error)
        coloured = {}
    about = (
        f"Up to {MOST_MISTAKES} are listed. Check their labels first, since such rows are often mislabelled."
    )
    if coloured:
        about += ' Blue words pull towards the <span class="prediction">prediction</span>, and orange words'
        about += ' towards the <span class="label">label</span>, as found by leaving each out.'
    if coloured and scored.stage == "train":
        about += " The colours are those of the final model, which has learnt from these rows."
    if len(coloured) < len(mistakes):
        about += " Texts that would take too long are left plain, and <code>explain</code> colours any text."
    file, entries = examples.file, []
    ends = [file.place(0), file.place(len(file) - 1)]
    folder = os.path.dirname(os.path.commonprefix(ends))  # noqa: RUF071, as commonpath would garble a URL
    for mistake in mistakes:
        place = file.place(int(examples.rows[mistake.row])).removeprefix(f"{folder}/")
        text = examples.text(mistake.row)
        shown = _paragraphs(
            text, coloured.get(mistake.row), mistake.size / 10 if task == "regression" else 0.5
        )
        if why := _withheld(text, languages):
            shown += f"<small>{escape(why)} In use it gets no answer.</small>"
        entries.append(f'<div class="mistake">{_facts(mistake, task, place)}<div>{shown}</div></div>')
    return "\n".join([heading, f"<p>{about}</p>", *entries])


def _facts(mistake: Mistake, task: str, place: str) -> str:
    facts = {
        "Label": f'<span class="label">{isolated(mistake.label)}</span>',
        "Prediction": f'<span class="prediction">{isolated(mistake.prediction)}</span>',
    }
    if task == "regression":
        facts["Error"] = f"{mistake.size:.4g}"
    else:
        facts["Confidence"] = f"{mistake.size:.3f}"
    if task == "multilabel":
        ((name, sign),) = mistake.signs.items()
        facts["Confidence"] += f" {'for' if sign > 0 else 'against'} {isolated(name)}"
    facts["Row"] = isolated(place)
    return f"<dl>{''.join(f'<dt>{name}</dt><dd>{fact}</dd>' for name, fact in facts.items())}</dl>"


def _paragraphs(text: Text, coloured: list[Coloured] | None, least: float) -> str:
    """One for each text of a pair. The strongest word is coloured in full, if its effect reaches `least`."""
    if coloured:
        limit = max(*(abs(value) for _, values in coloured for value in values), 1e-9, least)
        parts = [coloured_spans(pieces, values, limit) for pieces, values in coloured]
    else:
        parts = list(map(_opening, sides_of(text)))
    return "".join(f'<p class="text" dir="auto">{part}</p>' for part in parts)


def _opening(text: str) -> str:
    rest = len(text) - MOST_CHARACTERS
    return escape(text[:MOST_CHARACTERS]) + (f" <small>and {rest:,} more characters</small>" * (rest > 0))
