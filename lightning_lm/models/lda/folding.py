"""The topics of new documents, by sampling under a model that stays as it is.

φ_wk = (n_wk + β) / (n_k + Vβ) is held as a word's sparse `weights` plus each topic's `floor`.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from lightning_lm.io.kernel_cache import cached_njit
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.paramserver.sparse_rows import packed
from lightning_lm.tasks.words.kernels import in_threads, inlined, uniform

EXACT_UP_TO = 256  # a word with more topics is sampled by Metropolis-Hastings, at a cost that ignores them
_CYCLES = 4


class Topics(NamedTuple):
    starts: np.ndarray  # word w has the entries from starts[w] up to starts[w + 1]
    columns: np.ndarray
    weights: np.ndarray
    floor: np.ndarray
    alpha: np.ndarray
    #: Running sums from 0: of `weights`, `floor`, `alpha`, and `alpha * floor`.
    weight_sums: np.ndarray
    floor_sums: np.ndarray
    alpha_sums: np.ndarray
    prior_sums: np.ndarray
    prior_words: np.ndarray  # Σ_k α_k φ_wk

    @classmethod
    def of(cls, network: TopicNetwork, words: np.ndarray | None = None) -> "Topics":
        """With `words`, which must rise, only their rows are read, and all other words have no entry."""
        rows, alpha = packed(network.counts.get(words), keep_dense=False)[0], network.prior.astype(np.float64)
        lengths = np.zeros(len(network.vocabulary), np.int64)
        lengths[slice(None) if words is None else words] = rows.lengths
        inverse = network.inverse_totals()
        starts, weights, floor = (
            _running(lengths),
            rows.values * inverse[rows.columns],
            inverse * network.beta,
        )
        prior_words = np.diff(_running(weights * alpha[rows.columns])[starts]) + alpha @ floor
        sums = map(_running, (weights, floor, alpha, alpha * floor))
        return cls(starts, rows.columns.view(np.uint32), weights, floor, alpha, *sums, prior_words)


def topics_for(network: TopicNetwork) -> Callable[[list[np.ndarray]], Topics]:
    """From documents to what `fold_in` needs for them: the whole model, unless it is large."""
    if network.counts.is_large():
        return lambda documents: Topics.of(network, np.unique(np.concatenate([np.zeros(0, int), *documents])))
    whole = Topics.of(network)
    return lambda documents: whole


class Fit(NamedTuple):
    """One document: the topics that held its tokens, with their mean counts."""

    topics: np.ndarray
    counts: np.ndarray
    log_likelihood: float  # log p(words, topics) of the last sample
    held_out: float  # the summed log-probability of the words that were set aside


def _running(values: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(values))


def fold_in(
    model: Topics,
    documents: list[np.ndarray],
    held_out: list[np.ndarray] | None = None,
    sweeps: int | None = None,
) -> list[Fit]:
    """The seed comes from a document's own words, so neither their order nor other documents matter."""

    def fit(numbers: range) -> list[Fit]:
        counts, sums, fits = np.zeros(len(model.alpha), np.int32), np.zeros(len(model.alpha)), []
        for number in numbers:
            words = np.sort(documents[number]).astype(np.uint32)
            aside = words[:0] if held_out is None else held_out[number].astype(np.uint32)
            rounds = sweeps or min(max(20_000 // max(len(words), 1), 24), 600)
            fits.append(Fit(*_fit(model, words, aside, rounds, zlib.crc32(words.data), counts, sums)))
        return fits

    threads = max(1, min(torch.get_num_threads(), len(documents)))
    parts = in_threads(fit, (range(first, len(documents), threads) for first in range(threads)))
    return [parts[number % threads][number // threads] for number in range(len(documents))]


@inlined
def _bisect(values: np.ndarray, low: int, high: int, target: float) -> int:
    """The last place in [low, high) whose value is at most `target`, or else `low`."""
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if values[middle] <= target else (low, middle)
    return low


@inlined
def _draw(sums: np.ndarray, target: float) -> int:
    return np.uint32(_bisect(sums, 0, len(sums) - 1, target))


@inlined
def _phi(m: Topics, word: int, topic: int) -> float:
    start, stop = m.starts[word], m.starts[word + 1]
    place = _bisect(m.columns, start, stop, topic)
    return m.floor[topic] + (m.weights[place] if place < stop and m.columns[place] == topic else 0.0)


@inlined
def _by_word(m: Topics, word: int, draw: float) -> int:
    """A topic in proportion to φ_wk."""
    start, stop = m.starts[word], m.starts[word + 1]
    own = m.weight_sums[stop] - m.weight_sums[start]
    draw *= own + m.floor_sums[-1]
    if draw < own:
        return m.columns[_bisect(m.weight_sums, start, stop, m.weight_sums[start] + draw)]
    return _draw(m.floor_sums, draw - own)


@inlined
def _gibbs(
    m: Topics, word: int, topics: np.ndarray, own: int, counts: np.ndarray, floors: float, draw: float
) -> int:
    start, stop, mass = np.uint64(m.starts[word]), np.uint64(m.starts[word + 1]), 0.0
    for place in range(start, stop):
        mass += (counts[m.columns[place]] + m.alpha[m.columns[place]]) * m.weights[place]
    draw *= mass + floors + m.prior_sums[-1]
    if draw < mass:
        for place in range(start, stop):
            draw -= (counts[m.columns[place]] + m.alpha[m.columns[place]]) * m.weights[place]
            if draw < 0:
                return m.columns[place]
    elif draw < mass + floors:
        for other in range(len(topics)):
            draw -= m.floor[topics[other]] * (other != own)
            if draw < mass:
                return topics[other]
    else:
        return _draw(m.prior_sums, draw - mass - floors)
    return topics[own]  # only through rounding


@inlined
def _metropolis(
    m: Topics, word: int, topics: np.ndarray, own: int, counts: np.ndarray, seed: int, at: int
) -> int:
    now, others = topics[own], len(topics) - 1
    for counter in range(at * _CYCLES, (at + 1) * _CYCLES):
        new = _by_word(m, word, uniform(seed + 2, counter))
        if uniform(seed + 3, counter) * (counts[now] + m.alpha[now]) < counts[new] + m.alpha[new]:
            now = new
        draw = uniform(seed + 4, counter) * (others + m.alpha_sums[-1])
        new = topics[int(draw) + (int(draw) >= own)] if draw < others else _draw(m.alpha_sums, draw - others)
        if new != now and uniform(seed + 5, counter) * _phi(m, word, now) < _phi(m, word, new):
            now = new
    return now


@cached_njit(nogil=True, error_model="numpy")
def _fit(
    m: Topics,
    words: np.ndarray,
    aside: np.ndarray,
    sweeps: int,
    seed: int,
    counts: np.ndarray,
    sums: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """`counts` and `sums` are zeros [K], and are left so. The first third of the sweeps is burn-in."""
    size, used, floors, kept = len(words), 0, 0.0, sweeps - sweeps // 3
    topics, found = np.empty(size, np.uint32), np.empty(min(size * kept, len(sums)) + 1, np.uint32)
    for own in range(size):
        topics[own] = _by_word(m, words[own], uniform(seed, own))
        counts[topics[own]] += 1
        floors += m.floor[topics[own]]
    for sweep in range(sweeps):
        for own in range(size):
            word, old, at = words[own], topics[own], sweep * size + own
            counts[old] -= 1
            floors -= m.floor[old]
            if m.starts[word + 1] - m.starts[word] <= EXACT_UP_TO:
                new = _gibbs(m, word, topics, own, counts, floors, uniform(seed + 1, at))
            else:
                new = _metropolis(m, word, topics, own, counts, seed, at)
            topics[own], floors = new, floors + m.floor[new]
            counts[new] += 1
            if sweep >= sweeps - kept:
                found[used] = new
                used += sums[new] == 0
                sums[new] += 1

    joint, held_out, means = 0.0, 0.0, np.empty(used)
    for own in range(size):
        counts[topics[own]] -= 1
        share = (counts[topics[own]] + m.alpha[topics[own]]) / (own + m.alpha_sums[-1])
        joint += np.log(share * _phi(m, words[own], topics[own]))
    floors = 0.0
    for topic in found[:used]:
        floors += sums[topic] * m.floor[topic]
    for word in aside:
        mass = floors
        if m.starts[word + 1] - m.starts[word] <= 16 * used:
            for place in range(m.starts[word], m.starts[word + 1]):
                mass += sums[m.columns[place]] * m.weights[place]
        else:
            for topic in found[:used]:
                mass += sums[topic] * (_phi(m, word, topic) - m.floor[topic])
        held_out += np.log((mass / kept + m.prior_words[word]) / (size + m.alpha_sums[-1]))
    for number in range(used):
        means[number], sums[found[number]] = sums[found[number]] / kept, 0
    return found[:used], means, joint, held_out
