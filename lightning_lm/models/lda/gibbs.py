"""Exact Gibbs sampling, word by word.

With φ_k = (n_wk + β) / (n_k + Vβ) in a dense row, p(k) splits into n_dk φ_k over the document's topics and
α_k φ_k over all. The second part is kept in sums of about √K topics. A token costs its document's topics.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from lightning_lm.models.lda.blocks import Index
from lightning_lm.models.lda.word_counts import Counts, count, write_deltas
from lightning_lm.paramserver.sparse_rows import SparseRows, entries
from lightning_lm.tasks.words.kernels import inlined, kernel, prefetch, uniform

_RUN = 16  # a list is summed in runs of this length, and is followed by counts of zero


class Lists(NamedTuple):
    """Document d's topics and counts are the `sizes[d]` from `starts[d]`."""

    starts: np.ndarray
    sizes: np.ndarray
    topics: np.ndarray
    counts: np.ndarray


class Weights(NamedTuple):
    phi: np.ndarray
    inverse: np.ndarray  # 1 / (n_k + Vβ)
    sums: np.ndarray  # of α_k φ_k, over runs of 2^shift topics
    shift: int
    runs: np.ndarray


class GibbsSampler:
    def __init__(self, index: Index, assignments: np.ndarray, topics: int) -> None:
        self.index, self.assignments = index, assignments
        room = np.minimum(np.diff(index.document_starts), topics) // _RUN * _RUN + _RUN
        size, sizes = int(room.sum()), np.zeros(len(room), np.uint32)
        starts = (np.cumsum(room) - room).astype(np.uint64)
        self.lists = Lists(starts, sizes, np.zeros(size, np.uint32), np.zeros(size, np.float32))
        _fill(index.document_starts, assignments, self.lists, np.zeros(topics, np.int32))

    def sample(self, rows: SparseRows, first: int, c: Counts, seed: int) -> int:
        """Visit the index's words from `first` on, one for each of `rows`. Gives the number of deltas."""
        inverse, shift = (1 / (c.totals + c.smoothing)).astype(np.float32), len(c.alpha).bit_length() // 2
        phi = inverse * np.float32(c.beta)
        sums = np.add.reduceat(c.alpha * phi.astype(np.float64), np.arange(0, len(phi), 1 << shift))
        weights = Weights(phi, inverse, sums, shift, np.empty(len(phi) // _RUN + 1, np.float32))
        return _sample(self.index, self.assignments, self.lists, rows, first, c, weights, seed)


@kernel
def _fill(starts: np.ndarray, assignments: np.ndarray, lists: Lists, scratch: np.ndarray) -> None:
    for document in range(len(lists.sizes)):
        first = end = np.int64(lists.starts[document])
        for topic in assignments[starts[document] : starts[document + 1]]:
            lists.topics[end] = topic
            end += scratch[topic] == 0
            scratch[topic] += 1
        for place in range(first, end):
            lists.counts[place], scratch[lists.topics[place]] = scratch[lists.topics[place]], 0
        lists.sizes[document] = end - first


@njit(forceinline=True, fastmath=True, _nrt=False, no_cpython_wrapper=True)
def _document_mass(lists: Lists, start: int, size: int, w: Weights, old: int) -> tuple[float, int]:
    """Σ n_dk φ_k without the topic `old`, and that topic's place. Leaves the sums of the runs in `w.runs`."""
    mass, own = np.float32(0), start
    while lists.topics[own] != old:
        own += np.uint64(1)
    kept, w.phi[old] = w.phi[old], 0
    for run in range((size + _RUN - 1) // _RUN):
        first, part = start + np.uint64(run * _RUN), np.float32(0)
        for j in range(_RUN):
            part += lists.counts[first + np.uint64(j)] * w.phi[lists.topics[first + np.uint64(j)]]
        w.runs[run], mass = part, mass + part
    w.phi[old] = kept
    return mass, own


@inlined
def _draw_by_document(lists: Lists, start: int, size: int, w: Weights, own: int, draw: float) -> int:
    """A place in the list. Counting the sums that the draw exceeds takes no branch."""
    passed, below, running = 0, np.float32(0), np.float32(0)
    for run in range((size - 1) // _RUN):
        running += w.runs[run]
        passed, below = passed + (running <= draw), running if running <= draw else below
    first, held, steps = start + np.uint64(passed * _RUN), lists.counts[own], 0
    lists.counts[own] = 0
    for j in range(_RUN):
        below += lists.counts[first + np.uint64(j)] * w.phi[lists.topics[first + np.uint64(j)]]
        steps += below <= draw
    lists.counts[own] = held
    return min(first + np.uint64(steps), start + np.uint64(size - 1))


@inlined
def _refresh(c: Counts, w: Weights, topic: int) -> float:
    """Bring φ of one topic up to date, and give the change of Σ α_k φ_k."""
    phi = np.float32(c.word[topic] + c.beta) * w.inverse[topic]
    change = c.alpha[topic] * (np.float64(phi) - w.phi[topic])
    w.phi[topic] = phi
    w.sums[np.uint32(topic >> w.shift)] += change
    return change


@inlined
def _draw_by_prior(c: Counts, w: Weights, draw: float) -> int:
    run = 0
    while run < len(w.sums) - 1 and draw >= w.sums[run]:
        draw, run = draw - w.sums[run], run + 1
    topic, last = np.uint32(run << w.shift), min((run + 1) << w.shift, len(w.phi)) - 1
    while topic < last and draw >= c.alpha[topic] * w.phi[topic]:
        draw, topic = draw - c.alpha[topic] * w.phi[topic], np.uint32(topic + 1)
    return topic


@kernel
def _sample(
    index: Index,
    assignments: np.ndarray,
    lists: Lists,
    rows: SparseRows,
    first: int,
    c: Counts,
    w: Weights,
    seed: int,
) -> int:
    prior_mass, deltas, one = 0.0, 0, np.uint64(1)
    for part in w.sums:
        prior_mass += part
    for row in range(len(rows.lengths)):
        columns, values = entries(rows, row)
        for j in range(len(columns)):
            c.word[np.uint32(columns[j])] = values[j]
            prior_mass += _refresh(c, w, np.uint32(columns[j]))
        for token in range(np.uint32(index.word_starts[first + row]), index.word_starts[first + row + 1]):
            ahead = np.uint32(min(token + 4, len(index.places) - 1))
            prefetch(assignments, index.places[ahead])
            for line in range(4):
                prefetch(lists.topics, lists.starts[index.documents[ahead]] + np.uint64(16 * line))
                prefetch(lists.counts, lists.starts[index.documents[ahead]] + np.uint64(16 * line))
            document, old = index.documents[token], assignments[index.places[token]]
            start, size = lists.starts[document], lists.sizes[document]
            # The old topic is weighed apart, so that a token that stays there changes nothing.
            others, own = _document_mass(lists, start, size, w, old)
            inverse = 1 / (c.totals[old] - 1 + c.smoothing)
            phi = (c.word[old] - 1 + c.beta) * inverse
            staying = (lists.counts[own] - 1 + c.alpha[old]) * phi
            whole = staying + others + prior_mass - c.alpha[old] * w.phi[old]
            draw = uniform(seed, token) * whole - staying
            if draw < 0:
                continue
            place, end, held = start, start + np.uint64(size), lists.counts[own]
            if draw < others:
                place = _draw_by_document(lists, start, size, w, own, np.float32(draw))
                new = lists.topics[place]
            else:
                kept, run = w.phi[old], np.uint32(old >> w.shift)
                kept_sum, w.phi[old] = w.sums[run], 0
                w.sums[run] -= c.alpha[old] * kept
                new = _draw_by_prior(c, w, draw - others)
                w.phi[old], w.sums[run] = kept, kept_sum
                while place < end and lists.topics[place] != new:
                    place += one
            if new == old:  # only through rounding
                continue
            if place == end:
                lists.topics[place], lists.counts[place], end = new, 0, end + one
            lists.counts[place] += 1
            lists.counts[own] -= 1
            if held == 1:
                end -= one
                lists.topics[own], lists.counts[own] = lists.topics[end], lists.counts[end]
                lists.counts[end] = 0
            lists.sizes[document], assignments[index.places[token]] = end - start, new
            count(c, old, -1)
            count(c, new, 1)
            w.inverse[old], w.inverse[new] = inverse, 1 / (c.totals[new] + c.smoothing)
            prior_mass += _refresh(c, w, old) + _refresh(c, w, new)
        before, deltas = deltas, write_deltas(c, row, deltas)
        for j in range(len(columns) + deltas - before):
            topic = np.uint32(columns[j] if j < len(columns) else c.deltas[0, before + j - len(columns)])
            c.word[topic] = 0
            prior_mass += _refresh(c, w, topic)
    return deltas
