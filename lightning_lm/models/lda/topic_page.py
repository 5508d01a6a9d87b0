"""Topics as an HTML page or a PNG."""

import html
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.viz.figures import BLUE, is_page, literal, new_figure, save_figure, write_page

_IN_A_PICTURE = 20  # topics
_STYLE = f""".bar {{ height: .4rem; background: {BLUE} }}
td:first-child {{ white-space: nowrap; width: 7rem }}
td p {{ margin: .25rem 0 0; font-size: .85rem; color: #444; overflow-wrap: anywhere }}"""


@dataclass
class Topic:
    number: int
    tokens: int
    share: float
    #: Its likeliest words, with their probabilities.
    words: dict[str, float]


def write_topics(
    output: storage.Location, title: str, topics: list[Topic], total: int, examples: list[dict[str, Any]]
) -> None:
    if not topics:
        raise UserError("This model has no counts yet. Train it first.")
    if not is_page(output):
        shown = topics[:_IN_A_PICTURE]
        return save_figure(_figure(f"{title} (the largest {len(shown)} of {total:,})", shown), output)
    documents: dict[int, str] = defaultdict(str)
    for example in examples:
        note = html.escape(f"document {example['document']}, {example['share']:.0%}")
        documents[example["topic"]] += (
            f'<p dir="auto"><small>{note}:</small> {html.escape(example["text"])}</p>'
        )
    rows = []
    for topic in topics:
        words = " ".join(f'<b title="{p:.2%}">{html.escape(word)}</b> ·' for word, p in topic.words.items())[
            :-2
        ]
        bar = f'<div class="bar" style="width:{topic.share / topics[0].share:.0%}"></div>'
        size = f"Topic {topic.number} <small>{topic.share:.1%}</small>{bar}"
        size += f"<small>{topic.tokens:,} tokens</small>"
        rows.append(f'<tr><td>{size}</td><td dir="auto">{words}{documents[topic.number]}</td></tr>')
    table = "\n".join(rows)
    write_page(output, title, f"<p>{len(topics):,} of {total:,} topics.</p><table>{table}</table>", _STYLE)


def _figure(title: str, topics: list[Topic]) -> Any:
    columns = math.ceil(len(topics) / math.ceil(len(topics) / 5))
    rows, words = math.ceil(len(topics) / columns), max(len(topic.words) for topic in topics)
    figure = new_figure(max(2.5 * columns, 7), 0.5 + rows * (0.5 + 0.19 * words))
    figure.suptitle(title)
    for number, topic in enumerate(topics):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.barh(range(len(topic.words)), list(topic.words.values()), color=BLUE)
        axes.set_yticks(range(len(topic.words)), map(literal, topic.words), size=9)
        axes.set(ylim=(words - 0.4, -0.6), xticks=[], frame_on=False)
        axes.set_title(f"Topic {topic.number}: {topic.share:.1%}", size=10, loc="left")
        axes.tick_params(length=0)
    return figure
