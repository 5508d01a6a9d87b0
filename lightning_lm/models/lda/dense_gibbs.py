"""Exact Gibbs sampling for few topics: all K weights (n_dk + α_k) φ_k at once, in vectors and with no branch.

The weights stand in rows of 16 lanes. Running sums down the rows, and then across the lanes' totals, order
the topics lane by lane. The number of sums that a draw exceeds is the new topic's place in that order.

A draw waits for the one before it, so two tokens of a word are drawn at once, from counts that lack both.
Putting one back raises just one of the other's weights, by δ. The other then takes that topic with the
probability δ / (total + δ), and else keeps its draw, which is exactly what it would have done in turn.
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
    sums: np.ndarray  # for each of two tokens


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
        w = Weights(*np.split(_aligned(5 * self.width, np.float32), self.width * np.arange(1, 4)))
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
def _draw(typing: Any, counts: Any, starts: Any, alpha: Any, phi: Any, sums: Any, draws: Any) -> Any:
    """For each of two starts: how many running sums of (counts[start:] + alpha) * phi are at most its draw
    times their total, and that total.

    LLVM does not find this form in plain loops. It splits the vectors to fit the processor's.
    """
    result = types.Tuple([types.uint32, types.float32])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, word = ir.VectorType(ir.FloatType(), _LANES), cgutils.int32_t
        zeros, words = floats([0.0] * _LANES), ir.VectorType(word, _LANES)

        def row(argument: int, place: Any, kind: Any = floats) -> Any:
            array = signature.args[argument], values[argument]
            return builder.bitcast(address(context, builder, *array, place, types.int64), kind.as_pointer())

        def lanes(vector: Any, chosen: list[int]) -> Any:
            """Lane 16 is zero."""
            return builder.shuffle_vector(vector, zeros, words(chosen))

        def shifted(vector: Any, by: int) -> Any:
            return lanes(vector, [_LANES] * by + list(range(_LANES - by)))

        def call(name: str, kind: Any, *operands: Any) -> Any:
            declared = ir.FunctionType(kind, [operand.type for operand in operands])
            return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), operands)

        width = context.make_array(signature.args[3])(context, builder, values[3]).nitems
        places, offsets = (builder, width.type(0), width, width.type(_LANES)), (width.type(0), width)
        running = [cgutils.alloca_once_value(builder, zeros) for _ in offsets]
        passed = [cgutils.alloca_once_value(builder, words([0] * _LANES)) for _ in offsets]
        with cgutils.for_range_slice(*places) as (place, _):
            prior, factor = (builder.load(row(argument, place), align=4) for argument in (2, 3))
            for n, offset in enumerate(offsets):
                start = builder.add(builder.extract_value(values[1], n), place)
                held = builder.load(row(0, start, ir.VectorType(ir.IntType(16), _LANES)), align=2)
                held = builder.fadd(builder.uitofp(held, floats), prior)
                so_far = call("llvm.fmuladd.v16f32", floats, held, factor, builder.load(running[n]))
                builder.store(so_far, running[n])
                builder.store(so_far, row(4, builder.add(place, offset)), align=4)

        targets, totals = [], []
        for n, across in enumerate(map(builder.load, running)):
            for by in (1, 2, 4, 8):
                across = builder.fadd(across, shifted(across, by))
            share = builder.insert_element(zeros, builder.extract_value(values[5], n), word(0))
            drawn = builder.fmul(lanes(share, [0] * _LANES), lanes(across, [_LANES - 1] * _LANES))
            targets.append(builder.fsub(drawn, shifted(across, 1)))
            totals.append(builder.extract_element(across, word(_LANES - 1)))
        with cgutils.for_range_slice(*places) as (place, _):
            for n, offset in enumerate(offsets):
                below = builder.fcmp_ordered(
                    "<=", builder.load(row(4, builder.add(place, offset)), align=4), targets[n]
                )
                builder.store(builder.sub(builder.load(passed[n]), builder.sext(below, words)), passed[n])
        numbers = (call("llvm.vector.reduce.add.v16i32", word, builder.load(each)) for each in passed)
        pairs = [context.make_tuple(builder, result, pair) for pair in zip(numbers, totals, strict=True)]
        return context.make_tuple(builder, signature.return_type, pairs)

    two = types.UniTuple
    return two(result, 2)(counts, two(types.uint64, 2), alpha, phi, sums, two(types.float32, 2)), generate


@inlined
def _takes(
    c: Counts, w: Weights, topic: int, held: int, same_document: bool, total: float, draw: float
) -> bool:
    """Whether a token follows the other one to `topic`, of which its document has `held`."""
    one, before = np.float32(1), np.float32(held) + w.alpha[topic]
    size = np.float32(c.totals[topic]) + np.float32(c.smoothing) + one  # both sides are multiplied by it
    after = (before + np.float32(same_document)) * (np.float32(c.word[topic]) + np.float32(c.beta) + one)
    gain = after - before * w.phi[topic] * size
    return draw * total * size < (one - draw) * gain


@inlined
def _two_draws(seed: int, token: int) -> tuple[float, float]:
    bits, unit = np.int64(uniform(seed, token) * 2.0**48), np.float32(2.0**-24)
    return np.float32(bits >> 24) * unit, np.float32(bits & 0xFFFFFF) * unit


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
        stop = np.uint64(index.word_starts[first + row + 1])
        for a in range(np.uint64(index.word_starts[first + row]), stop, np.uint64(2)):
            both = np.int32(a + np.uint64(1) < stop)  # a word's last token may be alone, and then b is a
            b = a + np.uint64(both)
            for token in (a, b):
                ahead = np.uint32(min(token + _AHEAD, len(index.places) - 1))
                prefetch(assignments, index.places[ahead])
                for line in range(np.uint64(0), width + np.uint64(_LANES), np.uint64(2 * _LANES)):
                    prefetch(documents, index.documents[ahead] * width + line)
            of_a, old_a = index.documents[a] * width, assignments[index.places[a]]
            of_b, old_b = index.documents[b] * width, assignments[index.places[b]]
            documents[of_a + old_a] -= 1
            documents[of_b + old_b] -= both
            _move(c, w, old_a, -1)
            _move(c, w, old_b, -both)
            draws, (follow_a, follow_b) = _two_draws(seed, a), _two_draws(~seed, a)
            (place_a, total_a), (place_b, total_b) = _draw(
                documents, (of_a, of_b), w.alpha, w.phi, w.sums, draws
            )
            new_a, new_b = order[place_a], order[place_b]
            if both & _takes(c, w, old_b, documents[of_a + old_b], of_a == of_b, total_a, follow_a):
                new_a = old_b
            if _takes(c, w, new_a, documents[of_b + new_a], of_a == of_b, total_b, follow_b):
                new_b = new_a
            documents[of_a + new_a] += 1
            documents[of_b + new_b] += both
            _move(c, w, new_a, 1)
            _move(c, w, new_b, both)
            assignments[index.places[b]], assignments[index.places[a]] = new_b, new_a
        deltas = write_deltas(c, row, deltas)
        for topic in range(len(c.word)):
            c.word[topic] = 0
    return deltas
