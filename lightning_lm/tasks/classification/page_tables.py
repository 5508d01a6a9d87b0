"""The parts of a classifier's report that need no text: classes, confusions and confidence."""

from collections import Counter, defaultdict
from html import escape

import numpy as np
from torch import Tensor

from lightning_lm.tasks.classification.figures import FEW_CLASSES, percent, results_figure
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import ScoredRows, class_counts, confusion, decisions
from lightning_lm.viz.figures import BLUE, ORANGE, as_png, image_tag, table_tag, tint

CUTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def isolated(name: str) -> str:
    """A user's name as HTML. If it runs from right to left, it does not turn its neighbours round."""
    return f"<bdi>{escape(name)}</bdi>"


def regression_section(rows: ScoredRows, rows_name: str) -> str:
    half, most = np.quantile((rows.logits[:, 0] - rows.targets).abs().numpy(), [0.5, 0.9])
    about = f"Half of the predictions are within {half:.4g} of the label, and nine in ten within {most:.4g}."
    plot = image_tag(as_png(results_figure(*rows, rows_name)), "Predicted against true values")
    return f"<h2>Predictions and labels</h2><p>{about}</p>{plot}"


def class_sections(rows: ScoredRows) -> str:
    labels, truth = rows.labels, rows.targets.long()
    decided, confidences = decisions(labels, rows.logits, rows.thresholds)
    sections = [_classes(labels, decided, truth)]
    if labels.task != "multilabel":
        sections.append(_matrix(labels.names, decided, truth))
    # Of several labels, the least certain decision counts, as it does in `predict`.
    right = (decided == truth).view(len(truth), -1).all(1)
    return "\n".join([*sections, _cuts(confidences.view(len(truth), -1).amin(1), right)])


def _share(part: float, whole: float) -> str:
    """A percentage over its bar, or a dash where there is nothing to take a share of."""
    if not whole:
        return "&ndash;"
    bar = f'<div class="bar" style="width:{part / whole:.0%}"></div>'
    return f'{part / whole:.1%}<div class="share">{bar}</div>'


def _classes(labels: Labels, decided: Tensor, truth: Tensor) -> str:
    support, given, right = (counts.tolist() for counts in class_counts(labels, decided, truth))
    names, several = labels.names, labels.task == "multilabel"
    f1 = [2 * hits / max(1, has + got) for has, got, hits in zip(support, given, right, strict=True)]
    about = "Precision is how often the model is right when it names a class. Recall is how many of the "
    about += "class's rows it finds, and support is the number of those rows."
    order, taken_for = list(range(len(names))), defaultdict[int, Counter[int]](Counter)
    if len(names) > FEW_CLASSES:
        order.sort(key=lambda number: (not support[number], f1[number]))
        about += f" The weakest come first, and the table scrolls through all {len(names):,}."
    if not several:
        wrong = decided != truth
        for true, predicted in zip(truth[wrong].tolist(), decided[wrong].tolist(), strict=True):
            taken_for[true][predicted] += 1
    rows = []
    for n in order:
        row = [isolated(names[n]), _share(right[n], given[n]), _share(right[n], support[n])]
        row += [f"{f1[n]:.3f}", f"{support[n]:,}"]
        if several:
            row += [f"{count:,}" for count in (right[n], support[n] - right[n], given[n] - right[n])]
        else:
            row += [f"{isolated(names[m])} ({count:,})" for m, count in taken_for[n].most_common(1)] or [""]
        rows.append(row)
    errors = ["Found", "Missed", "Wrongly given"] if several else ["Most often taken for"]
    table = table_tag("class", ["Class", "Precision", "Recall", "F1", "Support", *errors], rows)
    return f"<h2>Classes</h2><p>{about}</p>{table}"


def _matrix(all_names: list[str], decided: Tensor, truth: Tensor) -> str:
    names, counts = confusion(all_names, decided, truth)
    few = len(names) <= FEW_CLASSES
    about = "Each row is a true class. Its cells say what percentage of it was given each prediction, "
    about += "and how many texts that is." if few else "and pointing at one shows its classes and its count."
    if names != all_names:
        about += f" These are the {len(names) - 1} classes with the most errors."
    rows = []
    for name, row in zip(names, counts.tolist(), strict=True):
        cells, total = "", sum(row)
        for other, count in zip(names, row, strict=True):
            if not count:
                cells += "<td></td>"
                continue
            share = count / total
            text = escape(percent(100 * share)) + f"%<small>{count:,}</small>" * few
            # The root keeps a small share visible.
            colour = tint(BLUE, 0.7 * share**0.5) if other == name else tint(ORANGE, share**0.5)
            hint = escape(f"{name}, predicted as {other}: {count:,} of {total:,}")
            cells += f'<td style="background:{colour}" title="{hint}">{text}</td>'
        rows.append(f'<tr><th title="{escape(name)}">{isolated(name)}</th>{cells}</tr>\n')
    head = "".join(f"<th>{isolated(name)}</th>" for name in names)
    corner = "<th><small>Predicted &rarr;<br>True &darr;</small></th>"
    table = f"<table><thead><tr>{corner}{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    kind = 'class="matrix"' if few else f'class="matrix many" style="--classes:{len(names)}"'
    return f"<h2>Confusion matrix</h2><p>{about}</p><div {kind}>{table}</div>"


def _cuts(confidences: Tensor, right: Tensor) -> str:
    """A cut that keeps every row says nothing new, and is left out."""
    kept = {"Any": right} | {f"{cut:g} or more": right[confidences >= cut] for cut in CUTS}
    rows = []
    for name, part in kept.items():
        count, hits = len(part), int(part.sum())
        if name == "Any" or count < len(right):
            rows.append(
                [name, _share(count, len(right)), _share(hits, count), f"{count:,}", f"{count - hits:,}"]
            )
    about = "If you accept only the answers from some confidence on, this is the share of the rows that you "
    about += "keep, and how many of those are right. An accuracy on few rows is uncertain."
    table = table_tag("cut", ["Confidence", "Rows kept", "Accuracy", "Rows", "Mistakes"], rows)
    return f"<h2>When to trust it</h2><p>{about}</p>{table}"
