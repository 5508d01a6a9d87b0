"""Topics as a PNG: their words, or their shares by group."""

import math
from typing import TYPE_CHECKING

import numpy as np

from lightning_lm.io.storage import Location
from lightning_lm.models.lda.survey import Breakdown
from lightning_lm.models.lda.topic_table import Topic
from lightning_lm.viz.figures import BLUE, literal, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TOPICS, _MOST_LABELS = 20, 40


def write_topic_figure(
    output: Location, title: str, topics: list[Topic], total: int, breakdown: Breakdown | None
) -> None:
    topics = topics[:_MOST_TOPICS]
    if breakdown is None:
        figure = _words(topics)
    else:
        figure, title = _groups(topics, breakdown), f"Topics by {literal(breakdown.groups.column)}"
    figure.suptitle(f"{title} (the largest {len(topics)} of {total:,})")
    save_figure(figure, output)


def _words(topics: list[Topic]) -> "Figure":
    columns = math.ceil(len(topics) / math.ceil(len(topics) / 5))
    rows, words = math.ceil(len(topics) / columns), max(len(topic.words) for topic in topics)
    figure = new_figure(max(2.5 * columns, 7), 0.8 + rows * (0.8 + 0.19 * words))
    figure.supxlabel("The word's share of the topic, %", size=10)
    for number, topic in enumerate(topics):
        axes = figure.add_subplot(rows, columns, number + 1)
        ordered = sorted(topic.words, key=topic.words.__getitem__, reverse=True)
        axes.barh(range(len(ordered)), [100 * topic.words[word] for word in ordered], color=BLUE)
        axes.set_yticks(range(len(ordered)), map(literal, ordered))
        axes.set_ylim(words - 0.4, -0.6)
        axes.locator_params("x", nbins=4)
        axes.spines[["top", "right", "left"]].set_visible(False)
        name = literal(topic.name or f"Topic {topic.number}")
        axes.set_title(f"{name}: {topic.share:.1%}", size=10, loc="left")
        axes.tick_params(left=False, labelsize=9)
    return figure


def _groups(topics: list[Topic], breakdown: Breakdown) -> "Figure":
    labels = breakdown.groups.labels
    figure = new_figure(6 + 0.25 * min(len(labels), _MOST_LABELS), 2.5 + 0.25 * len(topics))
    axes = figure.add_subplot()
    shares = 100 * np.array([breakdown.shares[topic.number] for topic in topics])
    image = axes.imshow(shares, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="Mean share of a document, %")
    names = (topic.name or f"{topic.number}: {' '.join(list(topic.words)[:3])}" for topic in topics)
    axes.set_yticks(range(len(topics)), map(literal, names), size=9)
    places = range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS))
    axes.set_xticks(places, [literal(labels[at][:30]) for at in places], size=9, rotation=45, ha="right")
    return figure
