"""LightLDA's Metropolis-Hastings sampler (Yuan et al., 2015), word by word and on live counts.

A cycle proposes from q(k) ∝ n_wk + β and then from q(k) ∝ n_dk + α_k. Each is the topic of another token or a
draw from an alias table, so a token costs O(1). Neither counts the token itself, which makes the chain exact.
"""

from typing import NamedTuple

import numpy as np

from lightning_lm.models.lda.blocks import Index
from lightning_lm.models.lda.word_counts import Counts, count, write_deltas
from lightning_lm.paramserver.sparse_rows import SparseRows, entries
from lightning_lm.tasks.words.kernels import (
    alias_table,
    draw_alias,
    fill_alias,
    inlined,
    kernel,
    prefetch,
    uniform,
)

_AHEAD = 8  # tokens


class Documents(NamedTuple):
    """n_dk, in a hash table for each document. Topic k is at k & mask, or in the next free slot."""

    starts: np.ndarray
    masks: np.ndarray
    slots: np.ndarray  # uint32: a topic, then its count
    topics: int


class Proposals(NamedTuple):
    steps: int
    alpha_sum: float
    symmetric: bool
    prior_shares: np.ndarray
    prior_others: np.ndarray
    #: The alias table of a word's tokens in other blocks, over the places in its row.
    shares: np.ndarray
    others: np.ndarray
    queue: np.ndarray
    #: [_AHEAD, steps], for the coming tokens: a topic, or -1 less the place of the token whose topic to take.
    by_word: np.ndarray
    by_document: np.ndarray


class MetropolisSampler:
    def __init__(self, index: Index, assignments: np.ndarray, topics: int, steps: int) -> None:
        self.index, self.assignments, self.steps = index, assignments, steps
        wanted = np.clip(np.diff(index.document_starts) * 3 // 2 + 2, 1, topics)
        room = 1 << np.ceil(np.log2(wanted)).astype(np.int64)
        slots = np.zeros(2 * int(room.sum()), np.uint32)
        self.documents = Documents(np.cumsum(room) - room, (room - 1).astype(np.uint32), slots, topics)
        _fill(index.document_starts, assignments, self.documents)
        self.by_word = assignments[index.places]

    def sample(self, rows: SparseRows, first: int, c: Counts, seed: int) -> int:
        """Visit the index's words from `first` on, one for each of `rows`. Gives the number of deltas."""
        size, symmetric = len(c.alpha), bool((c.alpha == c.alpha[0]).all())
        prior = (
            float(c.alpha.sum(dtype=np.float64)),
            symmetric,
            *alias_table(c.alpha[: 1 if symmetric else None]),
        )
        proposals = Proposals(
            self.steps,
            *prior,
            np.empty(size),
            *np.empty((2, size), np.uint32),
            *np.zeros((2, _AHEAD, self.steps), np.int64),
        )
        return _sample(
            self.index, self.assignments, self.by_word, self.documents, rows, first, c, proposals, seed
        )


@inlined
def _home(d: Documents, document: int, slot: int) -> int:
    return np.uint64(2 * (d.starts[document] + (slot & d.masks[document])))


@inlined
def _find(d: Documents, document: int, topic: int) -> int:
    """The place of a topic's count, which is 0 if the document lacks it."""
    slot = np.int64(topic)
    while True:
        place = _home(d, document, slot)
        if (d.slots[place] == topic) | (d.slots[place + np.uint64(1)] == 0):
            return place + np.uint64(1)
        slot += 1


@inlined
def _add(d: Documents, document: int, topic: int) -> None:
    place = _find(d, document, topic)
    d.slots[place - np.uint64(1)] = topic
    d.slots[place] += 1


@inlined
def _remove(d: Documents, document: int, topic: int) -> None:
    place, mask = _find(d, document, topic), np.int64(d.masks[document])
    d.slots[place] -= 1
    if d.slots[place] or mask + 1 >= d.topics:
        return
    gap = slot = np.int64(place) // 2 - d.starts[document]
    while True:  # move up the topics that were pushed past the slot that is now free
        slot += 1
        source, target = np.int64(_home(d, document, slot)), np.int64(_home(d, document, gap))
        if d.slots[source + 1] == 0:
            return
        if (slot - np.int64(d.slots[source])) & mask >= (slot - gap) & mask:
            d.slots[target], d.slots[target + 1] = d.slots[source], d.slots[source + 1]
            d.slots[source + 1], gap = 0, slot


@kernel
def _fill(starts: np.ndarray, assignments: np.ndarray, d: Documents) -> None:
    for document in range(len(d.starts)):
        for topic in assignments[starts[document] : starts[document + 1]]:
            _add(d, document, topic)


@inlined
def _document_choice(index: Index, d: Documents, p: Proposals, seed: int, token: int, step: int) -> int:
    start = index.document_starts[index.documents[token]]
    others = index.document_starts[index.documents[token] + 1] - start - 1
    draw = uniform(seed + 1, token * p.steps + step) * (others + p.alpha_sum)
    if draw < others:
        place = start + int(draw)
        return -1 - place - (place >= index.places[token])
    draw = (draw - others) / p.alpha_sum
    if p.symmetric:
        return min(int(draw * d.topics), d.topics - 1)
    return draw_alias(p.prior_shares, p.prior_others, d.topics, draw)


@inlined
def _fetch(d: Documents, c: Counts, document: int, topic: int) -> None:
    prefetch(d.slots, _home(d, document, topic))
    prefetch(c.word, topic)
    prefetch(c.totals, topic)


@kernel
def _sample(
    index: Index,
    assignments: np.ndarray,
    by_word: np.ndarray,
    d: Documents,
    rows: SparseRows,
    first: int,
    c: Counts,
    p: Proposals,
    seed: int,
) -> int:
    deltas, smooth, varied = 0, d.topics * c.beta, not p.symmetric
    planned = placed = index.word_starts[first]
    for row in range(len(rows.lengths)):
        columns, values = entries(rows, row)
        start, stop = index.word_starts[first + row], index.word_starts[first + row + 1]
        near, far = stop - start - 1, start - stop  # the word's other tokens, here and elsewhere
        for j in range(len(columns)):
            c.word[np.uint32(columns[j])] = values[j]
            far += values[j]
        if far > 0:
            for topic in by_word[start:stop]:
                c.change[topic] += 1
            for j in range(len(columns)):
                p.shares[j], c.change[columns[j]] = values[j] - c.change[columns[j]], 0
            fill_alias(p.shares, p.others, p.queue, len(columns))

        for token in range(np.uint32(start), stop):
            # Tokens are proposed for in advance, so that what they will read can be on its way.
            while planned < min(token + _AHEAD, stop):
                for step in range(p.steps):
                    draw = uniform(seed, planned * p.steps + step) * (near + far + smooth)
                    if draw < near:
                        other = start + int(draw)
                        choice = -1 - other - (other >= planned)
                    elif draw < near + far:
                        choice = columns[draw_alias(p.shares, p.others, len(columns), (draw - near) / far)]
                    else:
                        choice = min(int((draw - near - far) / c.beta), d.topics - 1)
                    p.by_word[planned % _AHEAD, step] = choice
                    _fetch(d, c, index.documents[planned], by_word[-1 - choice] if choice < 0 else choice)
                planned += 1
            while placed < min(token + _AHEAD, len(by_word)):
                _fetch(d, c, index.documents[placed], by_word[placed])
                prefetch(assignments, index.places[placed])
                for step in range(p.steps):
                    p.by_document[placed % _AHEAD, step] = choice = _document_choice(
                        index, d, p, seed, placed, step
                    )
                    prefetch(assignments, -1 - choice)
                placed += 1
            soon = min(token + _AHEAD // 2, len(by_word) - 1)
            for step in range(p.steps):
                choice = p.by_document[soon % _AHEAD, step]
                _fetch(d, c, index.documents[soon], assignments[-1 - choice] if choice < 0 else choice)

            document, old = index.documents[token], by_word[token]
            now = old
            for step in range(p.steps):
                counter = token * p.steps + step
                choice = p.by_word[token % _AHEAD, step]
                new = by_word[np.uint32(-1 - choice)] if choice < 0 else np.uint32(choice)
                size_now = c.totals[now] - (now == old) + c.smoothing
                gain = (
                    np.int64(d.slots[_find(d, document, new)])
                    - (new == old)
                    + c.alpha[np.uint32(new * varied)]
                ) * size_now
                size_new = c.totals[new] - (new == old) + c.smoothing
                loss = (
                    np.int64(d.slots[_find(d, document, now)])
                    - (now == old)
                    + c.alpha[np.uint32(now * varied)]
                ) * size_new
                now = new if uniform(seed + 2, counter) * loss < gain else now

                choice = p.by_document[token % _AHEAD, step]
                new = assignments[np.uint32(-1 - choice)] if choice < 0 else np.uint32(choice)
                gain = (c.word[new] - (new == old) + c.beta) * (c.totals[now] - (now == old) + c.smoothing)
                loss = (c.word[now] - (now == old) + c.beta) * (c.totals[new] - (new == old) + c.smoothing)
                now = new if uniform(seed + 3, counter) * loss < gain else now
            if now != old:
                by_word[token] = assignments[index.places[token]] = now
                _remove(d, document, old)
                _add(d, document, now)
                count(c, old, -1)
                count(c, now, 1)

        before, deltas = deltas, write_deltas(c, row, deltas)
        for topic in columns:
            c.word[np.uint32(topic)] = 0
        for topic in c.deltas[0, before:deltas]:
            c.word[np.uint32(topic)] = 0
    return deltas
