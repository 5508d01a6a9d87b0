"""Topics as one HTML file. It reads well without its script, which adds the slider, the search and names."""

import json
from collections import defaultdict
from html import escape
from importlib import resources
from typing import Any

import numpy as np

from lightning_lm.io.storage import Location
from lightning_lm.models.lda.groups import EMPTY
from lightning_lm.models.lda.relevance import TopicWords
from lightning_lm.models.lda.survey import Breakdown
from lightning_lm.models.lda.topic_table import Topic
from lightning_lm.viz.figures import write_page

_STEPS = 20  # of the slider
_SEARCHED = 100  # of a topic's likeliest words
_GROUPS_SHOWN = 6
_CONTROLS = """<form id="controls" hidden>
<input id="search" type="search" placeholder="Search words and names" aria-label="Search words and names">
<label>Distinctive <input id="relevance" type="range" min="0" max="1" step="{step}" value="{relevance}"
aria-label="Relevance"> frequent words <output id="setting">{relevance:.2f}</output></label>
{order}<button id="save" type="button" title="For names= in explain, predict and export">Save names</button>
</form>"""


def page_places(own: TopicWords, top: int, relevance: float) -> np.ndarray:
    """The words that the slider or a search can bring up."""
    tops = [own.best(top, setting) for setting in (relevance, *np.linspace(0, 1, _STEPS + 1))]
    return np.concatenate([*tops, own.best(_SEARCHED, 1)])


def page_words(own: TopicWords, words: list[str]) -> list[tuple[str, float, float]]:
    """Each word with its probability and its background."""
    return [(words[word], float(share), float(back)) for word, share, back in zip(*own, strict=True)]


def write_topic_page(
    output: Location,
    title: str,
    topics: list[Topic],
    *,
    total: int,
    words: list[list[tuple[str, float, float]]],
    top: int,
    relevance: float,
    names: dict[int, str],
    examples: list[dict[str, Any]],
    breakdown: Breakdown | None,
) -> None:
    """`words` holds each topic's `page_words`. `names` may also be of topics that are not shown."""
    documents: dict[int, dict[str, str]] = defaultdict(dict)  # by text, so that a repeated one shows once
    for example in examples:
        note = escape(f"document {example['document']}, {example['share']:.0%}")
        paragraph = f'<p dir="auto"><small>{note}:</small> {escape(example["text"])}</p>'
        documents[example["topic"]].setdefault(example["text"], paragraph)
    rows = []
    for topic in topics:
        shown = " ".join(f'<b title="{p:.2%}">{escape(word)}</b>' for word, p in topic.words.items())
        cells = f'<td>{_heading(topic, topics[0].share)}</td><td><div class="words" dir="auto">{shown}</div>'
        cells += f"{''.join(documents[topic.number].values())}</td>"
        if breakdown is not None:
            cells += f'<td class="groups">{_chart(breakdown, topic.number)}</td>'
        rows.append(f"<tr>{cells}</tr>")
    data: dict[str, Any] = {"top": top, "relevance": relevance, "names": names}
    data["topics"] = [{"number": t.number, "words": own} for t, own in zip(topics, words, strict=True)]
    order = note = ""
    if breakdown is not None:
        order, note = _group_menu(breakdown), _group_note(breakdown)
        for entry in data["topics"]:
            entry["shares"] = np.nan_to_num(breakdown.shares[entry["number"]]).round(5).tolist()
    # In a script element, only "<" can end the data.
    embedded = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    files = resources.files("lightning_lm.models.lda")
    body = [
        _CONTROLS.format(step=1 / _STEPS, relevance=relevance, order=order),
        f'<p><span id="count" role="status">{len(topics):,}</span> of {total:,} topics. {note}</p>',
        '<table id="topics"><tbody>',
        *rows,
        f'</tbody></table><script id="data" type="application/json">{embedded}</script>',
        f'<script type="module">{files.joinpath("topic_page.js").read_text("utf-8")}</script>',
    ]
    write_page(output, title, "\n".join(body), files.joinpath("topic_page.css").read_text("utf-8"))


def _heading(topic: Topic, largest: float) -> str:
    label = f"Topic {topic.number}"
    name = f'<textarea rows="1" placeholder="{label}" aria-label="Name of {label}" title="Type a name" '
    name += f'dir="auto">{escape(topic.name or "")}</textarea>'
    bar = f'<div class="bar" style="width:{topic.share / largest:.0%}"></div>'
    return f"{name}{bar}<small>{label}, {topic.share:.1%}<br>{topic.tokens:,} tokens</small>"


def _group_note(breakdown: Breakdown) -> str:
    groups = breakdown.groups
    note = f"Bars show a topic's mean share of the {breakdown.documents.sum():,} documents by {groups.column}"
    if groups.period:
        note += f", one for each {groups.period}, on the topic's own scale."
        if groups.labels[-1] == EMPTY:
            note += f" They leave out the {breakdown.documents[-1]:,} with no date."
    elif np.count_nonzero(breakdown.documents) > _GROUPS_SHOWN:
        note += f", for the {_GROUPS_SHOWN} groups where it is largest, on the topic's own scale."
    else:
        note += ", on the topic's own scale."
    return escape(note)


def _group_menu(breakdown: Breakdown) -> str:
    options = "".join(
        f'<option value="{place}">{escape(label)} ({size:,})</option>'
        for place, (label, size) in enumerate(zip(breakdown.groups.labels, breakdown.documents, strict=True))
        if size
    )
    menu = f'<select id="group"><option value="">all documents</option>{options}</select>'
    return f"<label>Order by share in {menu}</label>"


def _chart(breakdown: Breakdown, topic: int) -> str:
    shares, sizes = np.nan_to_num(breakdown.shares[topic]), breakdown.documents
    labels = list(map(escape, breakdown.groups.labels))
    hints = [f"{a}: {b:.1%} of {c:,} documents" for a, b, c in zip(labels, shares, sizes, strict=True)]
    if breakdown.groups.period:
        count = len(labels) - (labels[-1] == EMPTY)
        peak = int(shares[:count].argmax())
        heights = shares / max(shares[peak], 1e-30)
        bars = "".join(f'<i title="{hints[at]}" style="height:{heights[at]:.0%}"></i>' for at in range(count))
        ends = f'<div class="ends"><small>{labels[0]}</small><small>{labels[count - 1]}</small></div>'
        return (
            f'<small>Peak: {shares[peak]:.1%} in {labels[peak]}</small><div class="dates">{bars}</div>{ends}'
        )
    places = np.flatnonzero(sizes)
    if len(places) > _GROUPS_SHOWN:
        places = np.argsort(-shares, kind="stable")[:_GROUPS_SHOWN]
    return "".join(
        f'<div class="group" title="{hints[at]}"><span dir="auto">{labels[at]}</span>'
        f'<div class="bar" style="width:{shares[at] / shares.max():.0%}"></div>'
        f"<small>{shares[at]:.1%}</small></div>"
        for at in places
    )
