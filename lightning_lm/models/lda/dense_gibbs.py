"""Exact Gibbs sampling for few topics: all K weights (n_dk + α_k) φ_k at once, in vectors and with no branch.

The weights stand in rows of 16 lanes. Running sums down the rows, and then across the lanes' totals, order
the topics lane by lane. The number of sums that a draw exceeds is the new topic's place in that order.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from lightning_lm.models.lda.blocks import Index
from lightning_lm.models.lda.gibbs import GibbsSampler
from lightning_lm.models.lda.word_counts import Counts, count, write_deltas
from lightning_lm.paramserver.sparse_rows import SparseRows, entries
from lightning_lm.tasks.words.kernels import address, inlined, intrinsic, kernel, prefetch, uniform

_LONGEST_DOCUMENT = 65_535  # n_dk has 16 bits
_LANES = 16
_AHEAD = 6  # tokens


class Weights(NamedTuple):
    """float32, padded with zeros to whole rows."""

    alpha: np.ndarray
    phi: np.ndarray
    inverse: np.ndarray  # 1 / (n_k + Vβ)
    sums: np.ndarray


class DenseGibbsSampler:
    def __init__(self, index: Index, assignments: np.ndarray, topics: int) -> None:
        self.index, self.assignments = index, assignments
        self.width = -(-topics // _LANES) * _LANES
        self.documents = _aligned((len(index.document_starts) - 1) * self.width, np.uint16)  # n_dk
        _fill(index.document_starts, assignments, self.documents, self.width)
        # Only rounding can land on the padding, or past the end.
        order = np.append(np.arange(self.width).reshape(-1, _LANES).T, topics)
        self.order = np.minimum(order, topics - 1).astype(np.uint32)

    def sample(self, rows: SparseRows, first: int, c: Counts, seed: int) -> int:
        """Visit the index's words from `first` on, one for each of `rows`. Gives the number of deltas."""
        w = Weights(*_aligned(4 * self.width, np.float32).reshape(4, -1))
        w.alpha[: len(c.alpha)], w.inverse[: len(c.alpha)] = c.alpha, 1 / (c.totals + c.smoothing)
        return _sample(self.index, self.assignments, self.documents, self.order, rows, first, c, w, seed)


def gibbs_sampler(index: Index, assignments: np.ndarray, topics: int) -> DenseGibbsSampler | GibbsSampler:
    """The sparse one takes over where a row of K counts would waste memory, or be slower."""
    lengths = np.diff(index.document_starts)
    if topics <= min(128 + 2 * lengths.mean(), 512) and lengths.max() <= _LONGEST_DOCUMENT:
        return DenseGibbsSampler(index, assignments, topics)
    return GibbsSampler(index, assignments, topics)


def _aligned(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector lies across two."""
    room: np.ndarray = np.zeros(size + 64, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:size]


@kernel
def _fill(starts: np.ndarray, assignments: np.ndarray, documents: np.ndarray, width: int) -> None:
    for document in range(len(starts) - 1):
        for topic in assignments[starts[document] : starts[document + 1]]:
            documents[np.uint64(document * width + topic)] += 1


@intrinsic
def _draw(typing: Any, counts: Any, start: Any, alpha: Any, phi: Any, sums: Any, draw: Any) -> Any:
    """How many running sums of (counts[start:] + alpha) * phi are at most `draw` times their total.

    LLVM does not find this form in plain loops. It splits the vectors to fit the processor's.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, word = ir.VectorType(ir.FloatType(), _LANES), cgutils.int32_t
        zeros = floats([0.0] * _LANES)

        def row(argument: int, place: Any, kind: Any = floats) -> Any:
            array = signature.args[argument], values[argument]
            return builder.bitcast(address(context, builder, *array, place, types.int64), kind.as_pointer())

        def lanes(vector: Any, chosen: list[int]) -> Any:
            """Lane 16 is zero."""
            return builder.shuffle_vector(vector, zeros, ir.VectorType(word, _LANES)(chosen))

        def shifted(vector: Any, by: int) -> Any:
            return lanes(vector, [_LANES] * by + list(range(_LANES - by)))

        width = context.make_array(signature.args[3])(context, builder, values[3]).nitems
        places = builder, width.type(0), width, width.type(_LANES)
        running, passed = (cgutils.alloca_once_value(builder, zero) for zero in (zeros, word(0)))
        with cgutils.for_range_slice(*places) as (place, _):
            held = row(0, builder.add(values[1], place), ir.VectorType(ir.IntType(16), _LANES))
            weight = builder.uitofp(builder.load(held, align=2), floats)
            weight = builder.fadd(weight, builder.load(row(2, place), align=4))
            weight = builder.fmul(weight, builder.load(row(3, place), align=4))
            builder.store(builder.fadd(builder.load(running), weight), running)
            builder.store(builder.load(running), row(4, place), align=4)

        across = builder.load(running)
        for by in (1, 2, 4, 8):
            across = builder.fadd(across, shifted(across, by))
        share = lanes(builder.insert_element(zeros, values[5], word(0)), [0] * _LANES)
        target = builder.fsub(builder.fmul(share, lanes(across, [_LANES - 1] * _LANES)), shifted(across, 1))
        with cgutils.for_range_slice(*places) as (place, _):
            below = builder.fcmp_ordered("<=", builder.load(row(4, place), align=4), target)
            bits = builder.zext(builder.bitcast(below, ir.IntType(_LANES)), word)
            builder.store(builder.add(builder.load(passed), builder.ctpop(bits)), passed)
        return builder.load(passed)

    return types.uint32(counts, types.uint64, alpha, phi, sums, types.float32), generate


@inlined
def _move(c: Counts, w: Weights, topic: int, step: int) -> None:
    count(c, topic, step)
    w.inverse[topic] = np.float32(1) / (np.float32(c.totals[topic]) + np.float32(c.smoothing))
    w.phi[topic] = (np.float32(c.word[topic]) + np.float32(c.beta)) * w.inverse[topic]


@kernel
def _sample(
    index: Index,
    assignments: np.ndarray,
    documents: np.ndarray,
    order: np.ndarray,
    rows: SparseRows,
    first: int,
    c: Counts,
    w: Weights,
    seed: int,
) -> int:
    deltas, width = 0, np.uint64(len(w.phi))
    for row in range(len(rows.lengths)):
        columns, values = entries(rows, row)
        for j in range(len(columns)):
            c.word[np.uint32(columns[j])] = values[j]
        for topic in range(len(c.word)):
            w.phi[topic] = (np.float32(c.word[topic]) + np.float32(c.beta)) * w.inverse[topic]
        for token in range(np.uint32(index.word_starts[first + row]), index.word_starts[first + row + 1]):
            ahead = np.uint32(min(token + _AHEAD, len(index.places) - 1))
            prefetch(assignments, index.places[ahead])
            for line in range(np.uint64(0), width + np.uint64(_LANES), np.uint64(2 * _LANES)):
                prefetch(documents, index.documents[ahead] * width + line)
            start, old = index.documents[token] * width, assignments[index.places[token]]
            documents[start + old] -= 1
            _move(c, w, old, -1)
            new = order[_draw(documents, start, w.alpha, w.phi, w.sums, np.float32(uniform(seed, token)))]
            documents[start + new] += 1
            _move(c, w, new, 1)
            assignments[index.places[token]] = new
        deltas = write_deltas(c, index.words[first + row], deltas)
        for topic in range(len(c.word)):
            c.word[topic] = 0
    return deltas
