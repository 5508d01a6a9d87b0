"""Training word vectors. Threads share the rows without locks.

Every model is logistic regression between a few inputs h and a few outputs u: the loss is -log σ(sign h·u).
All the pairs of one window are scored before any row moves, so that each row is read and written once.
"""

from typing import Any, NamedTuple

import numpy as np

from lightning_lm.models.embeddings.blocks import Text
from lightning_lm.models.embeddings.huffman import Paths
from lightning_lm.models.embeddings.ngrams import Ngrams
from lightning_lm.models.embeddings.rows import (
    LANES,
    as_rows,
    copysign,
    load,
    minimum,
    scratch_rows,
    sqrt,
    store,
    total,
    zero,
)
from lightning_lm.tasks.words.kernels import inlined, kernel, prefetch, uniform

ADAGRAD_EPS = 1e-6
_IDLE = 1e-3  # a sense with less of the posterior than this is left as it is


class Rows(NamedTuple):
    """A table's row i is `values[places[i]]`. `squares` is empty without AdaGrad."""

    values: np.ndarray
    squares: np.ndarray
    places: np.ndarray
    #: What the learning rate is multiplied by, in the places of `values`. Empty means 1 for all.
    rates: np.ndarray = np.zeros(0, np.float32)


class Scratch(NamedTuple):
    """One window. The pair of output j and input i is number `j * inputs + i`."""

    h: np.ndarray
    u: np.ndarray
    inputs: np.ndarray  # words, or the places of senses
    output_places: np.ndarray
    output_signs: np.ndarray
    shares: np.ndarray
    pairs: np.ndarray  # [3, pairs]: scores that become gradients, signs, losses
    lanes: np.ndarray  # the same memory, in rows of 16

    @classmethod
    def sized(cls, inputs: int, outputs: int, size: int) -> "Scratch":
        pairs = np.zeros((3, (inputs * outputs // LANES + 2) * LANES), np.float32)
        places = np.zeros(inputs, np.uint32), np.zeros(outputs, np.uint32)
        rows = scratch_rows(inputs, size), scratch_rows(outputs, size)
        numbers = np.zeros(outputs, np.float32), np.zeros(inputs, np.float32)
        return cls(*rows, *places, *numbers, pairs, as_rows(pairs.reshape(-1, LANES)))


@inlined
def _logistic(x: Any) -> tuple[Any, Any]:
    """σ(-x) and -log σ(x), within 1e-5."""
    size = copysign(x, 1.0)
    y = minimum(size, 16.0) * (-1 / 16)
    e = 1.0 + y * (1.0 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(4):
        e = e * e  # exp(-|x|)
    z = e / (2.0 + e)
    y = z * z
    log1p = z * (2.0 + y * (2 / 3 + y * (2 / 5 + y * (2 / 7 + y * (2 / 9)))))
    return 0.5 - copysign(1.0 / (1.0 + e) - 0.5, x), log1p + (size - x) * 0.5


@inlined
def _score(s: Scratch, inputs: int, outputs: int, table: Rows) -> float:
    """Fill in the pairs' gradients and losses, and give the summed loss."""
    pairs = np.uint64(0)
    for j in range(outputs):
        u, sign = load(table.values, s.output_places[j]), s.output_signs[j]
        store(s.u, j, u)
        for i in range(inputs):
            s.pairs[0, pairs], s.pairs[1, pairs] = total(u * load(s.h, i)), sign
            pairs += np.uint64(1)
    for lane in range(LANES):
        s.pairs[1, pairs + np.uint64(lane)] = 0
    step, losses = len(s.lanes) // 3, zero(s.lanes)
    for lane in range((inputs * outputs + LANES - 1) // LANES):
        signs = load(s.lanes, step + lane)
        error, loss = _logistic(load(s.lanes, lane) * signs)
        store(s.lanes, lane, error * signs)
        store(s.lanes, 2 * step + lane, loss)
        losses = losses + loss * signs * signs
    return total(losses)


@inlined
def _move(table: Rows, place: int, step: Any, rate: float) -> None:
    if len(table.rates):
        rate *= table.rates[place]
    if len(table.squares):
        squares = load(table.squares, place) + step * step
        store(table.squares, place, squares)
        step = step / sqrt(squares + ADAGRAD_EPS)
    store(table.values, place, load(table.values, place) + step * rate)


@inlined
def _word_vector(vectors: Rows, ngrams: Ngrams, word: int) -> Any:
    """The mean of a word's own row and those of its n-grams."""
    h = load(vectors.values, vectors.places[word])
    if len(ngrams.starts):
        start, stop = ngrams.starts[word], ngrams.starts[word + 1]
        for k in range(start, stop):
            h = h + load(vectors.values, vectors.places[ngrams.rows[np.uint64(k)]])
        h = h * (1 / (1 + stop - start))
    return h


@inlined
def _move_word(vectors: Rows, ngrams: Ngrams, word: int, step: Any, rate: float) -> None:
    """Each row takes the whole step, so that their mean does."""
    _move(vectors, vectors.places[word], step, rate)
    if len(ngrams.starts):
        for k in range(ngrams.starts[word], ngrams.starts[word + 1]):
            _move(vectors, vectors.places[ngrams.rows[np.uint64(k)]], step, rate)


@inlined
def _input_step(s: Scratch, i: int, inputs: int, outputs: int) -> Any:
    step = zero(s.u)
    for j in range(outputs):
        step = step + load(s.u, j) * s.pairs[0, np.uint64(j * inputs + i)]
    return step


@inlined
def _move_outputs(s: Scratch, inputs: int, outputs: int, table: Rows, rate: float) -> None:
    for j in range(outputs):
        step = zero(s.h)
        for i in range(inputs):
            step = step + load(s.h, i) * s.pairs[0, np.uint64(j * inputs + i)]
        _move(table, s.output_places[j], step, rate)


@inlined
def _add_path(s: Scratch, outputs: int, paths: Paths, word: int, table: Rows) -> int:
    for node in range(paths.starts[word], paths.starts[word + 1]):
        s.output_places[outputs], s.output_signs[outputs] = table.places[paths.nodes[node]], paths.signs[node]
        outputs += 1
    return outputs


@inlined
def _window(text: Text, number: int, window: int) -> tuple[int, int, int]:
    """The place of a centre, and the start and stop of its window. The reach is uniform on 1..window."""
    centre, reach = np.int64(text.centres[number]), 1 + int(uniform(text.seed, number) * window)
    start, stop = centre, centre + 1
    while start > centre - reach and text.words[start - 1] >= 0:
        start -= 1
    while stop <= centre + reach and text.words[stop] >= 0:
        stop += 1
    return centre, start, stop


@inlined
def _fetch_early(text: Text, number: int, window: int, vectors: Rows, table: Rows, paths: Paths) -> None:
    number = min(number + 2, len(text.centres) - 1)
    entering = text.words[min(text.centres[number] + window, len(text.words) - 1)]
    if entering >= 0:
        prefetch(vectors.values, vectors.places[entering])
        if not len(paths.starts):
            prefetch(table.values, table.places[entering])
        else:  # the nodes near the root are in the cache anyway
            stop = paths.starts[entering + 1]
            for node in range(max(paths.starts[entering] + 8, stop - 6), stop):
                prefetch(table.values, table.places[paths.nodes[node]])
    for k in range(text.negatives.shape[1]):
        prefetch(table.values, table.places[text.negatives[number, k]])


@kernel
def train_words(
    text: Text,
    vectors: Rows,
    table: Rows,
    paths: Paths,
    ngrams: Ngrams,
    window: int,
    cbow: bool,
    rates: tuple[float, float],
    s: Scratch,
) -> tuple[float, int]:
    """The context predicts the centre: word by word or as its mean. Gives the loss, and of how many."""
    loss, predictions = 0.0, 0
    for number in range(len(text.centres)):
        _fetch_early(text, number, window, vectors, table, paths)
        rate = rates[0] + (rates[1] - rates[0]) * number / len(text.centres)
        centre, start, stop = _window(text, number, window)
        word, context = text.words[centre], stop - start - 1
        if not context:
            continue
        if len(paths.starts):
            outputs = _add_path(s, 0, paths, word, table)
        else:
            s.output_places[0], s.output_signs[0], outputs = table.places[word], 1, 1
            for k in range(text.negatives.shape[1]):
                negative = text.negatives[number, k]
                s.output_places[outputs], s.output_signs[outputs] = table.places[negative], -1
                outputs += negative != word
        summed = zero(s.h)
        for i in range(context):
            s.inputs[i] = text.words[start + i + (start + i >= centre)]
            h = _word_vector(vectors, ngrams, s.inputs[i])
            if cbow:
                summed = summed + h
            else:
                store(s.h, i, h)
        inputs = 1 if cbow else context
        if cbow:
            store(s.h, 0, summed * (1 / context))
        loss += _score(s, inputs, outputs, table)
        predictions += inputs
        for i in range(inputs):
            step = _input_step(s, i, inputs, outputs)
            for k in range(i, context if cbow else i + 1):  # in CBOW every word gets the whole error
                _move_word(vectors, ngrams, s.inputs[k], step, rate)
        _move_outputs(s, inputs, outputs, table, rate)
    return loss, predictions


class Senses(NamedTuple):
    """Word w has the rows `starts[w]` up to `starts[w + 1]`, of the vectors and of the priors."""

    starts: np.ndarray
    priors: np.ndarray  # in the places of the vectors
    prior_rates: np.ndarray  # for each word, the weight of one posterior in the running mean
    by_window: bool


@inlined
def _posterior(s: Scratch, inputs: int, outputs: int, senses: Senses) -> float:
    """γ_s ∝ π_s Π P(o | v_s), into `shares`. Gives -log Σ_s π_s Π P(o | v_s)."""
    best = np.float32(-np.inf)
    for i in range(inputs):
        log = np.log(max(senses.priors[s.inputs[i]], np.float32(1e-6)))
        for j in range(outputs):
            log -= s.pairs[2, np.uint64(j * inputs + i)]
        s.shares[i], best = log, max(best, log)
    whole = np.float32(0)
    for i in range(inputs):
        s.shares[i] = np.exp(s.shares[i] - best)
        whole += s.shares[i]
    for i in range(inputs):
        s.shares[i] /= whole
    return -best - np.log(whole)


@kernel
def train_senses(
    text: Text,
    vectors: Rows,
    table: Rows,
    paths: Paths,
    window: int,
    senses: Senses,
    rates: tuple[float, float],
    s: Scratch,
) -> tuple[float, int]:
    """Online EM: the centre's senses predict the context, all at once or word by word."""
    loss, predictions = 0.0, 0
    for number in range(len(text.centres)):
        rate = rates[0] + (rates[1] - rates[0]) * number / len(text.centres)
        centre, start, stop = _window(text, number, window)
        word, context = text.words[centre], stop - start - 1
        inputs, outputs = senses.starts[word + 1] - senses.starts[word], 0
        predictions += context
        for k in range(context):
            outputs = _add_path(s, outputs, paths, text.words[start + k + (start + k >= centre)], table)
            if senses.by_window and k + 1 < context:
                continue
            for i in range(inputs):
                s.inputs[i] = vectors.places[senses.starts[word] + i]
                store(s.h, i, load(vectors.values, s.inputs[i]))
            _score(s, inputs, outputs, table)
            loss += _posterior(s, inputs, outputs, senses)
            for i in range(inputs):
                place, share = s.inputs[i], s.shares[i]
                senses.priors[place] += senses.prior_rates[word] * (share - senses.priors[place])
                store(s.h, i, load(s.h, i) * share)  # which weighs this sense in the outputs' steps
                if share > _IDLE:
                    _move(vectors, place, _input_step(s, i, inputs, outputs) * share, rate)
            _move_outputs(s, inputs, outputs, table, rate)
            outputs = 0
    return loss, predictions
