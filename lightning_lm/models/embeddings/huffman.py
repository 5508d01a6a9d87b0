"""The Huffman tree of hierarchical softmax. Of V words it has V - 1 inner nodes, and the root is the last."""

from typing import NamedTuple

import numpy as np

from lightning_lm.io.kernel_cache import cached_njit


class Paths(NamedTuple):
    """From the root to word w: `nodes[starts[w] : starts[w + 1]]`. The sign of bit 0 is +1."""

    starts: np.ndarray
    nodes: np.ndarray
    signs: np.ndarray


def huffman_paths(counts: np.ndarray) -> Paths:
    """Stored node vectors depend on this very tree, so its ties must always be broken the same way."""
    counts = np.maximum(counts, 1)
    return Paths(*_paths(counts, np.argsort(-counts, kind="stable")[::-1].copy()))


def no_paths() -> Paths:
    return Paths(np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.int8))


@cached_njit(nogil=True)
def _paths(counts: np.ndarray, rarest_first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = len(counts)
    weights, parents, bits = (
        np.zeros(2 * size - 1, np.int64),
        np.zeros(2 * size, np.int64),
        np.zeros(2 * size),
    )
    for word in range(size):
        weights[word] = counts[word]
    leaf, inner = 0, size  # two queues, each in rising order of weight
    for node in range(size, 2 * size - 1):
        for bit in range(2):
            if leaf < size and (inner == node or weights[rarest_first[leaf]] < weights[inner]):
                child, leaf = rarest_first[leaf], leaf + 1
            else:
                child, inner = inner, inner + 1
            weights[node] += weights[child]
            parents[child], bits[child] = node, bit
    depths, starts = np.zeros(2 * size - 1, np.int64), np.zeros(size + 1, np.int64)
    for node in range(2 * size - 3, -1, -1):
        depths[node] = depths[parents[node]] + 1
    for word in range(size):
        starts[word + 1] = starts[word] + depths[word]
    nodes, signs = np.empty(starts[size], np.uint32), np.empty(starts[size], np.int8)
    for word in range(size):
        node = word
        for place in range(starts[word + 1] - 1, starts[word] - 1, -1):
            nodes[place], signs[place], node = parents[node] - size, 1 - 2 * bits[node], parents[node]
    return starts, nodes, signs
