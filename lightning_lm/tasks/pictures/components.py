"""Connected components in NumPy. SciPy's would add a third to the size of a serving environment."""

from collections.abc import Iterator

import numpy as np


def component_labels(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that it is joined to by the edges (first[n], second[n])."""
    labels = np.arange(count)
    while not np.array_equal(ones := labels[first], others := labels[second]):
        np.minimum.at(labels, np.maximum(ones, others), np.minimum(ones, others))
        while not np.array_equal(labels[labels], labels):
            labels = labels[labels]
    return labels


def grouped(labels: np.ndarray) -> list[np.ndarray]:
    """The places of each label, from the lowest label on."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order], prepend=-1)))[1:]


def blobs(mask: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Each group of true pixels that share sides: its rows, its columns, and its own mask within those."""
    width = mask.shape[1] + 1  # with a false pixel, so that no run of true ones goes on in the next row
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    starts, ends, pairs = edges[::2], edges[1::2], []
    for shift in (width, -width):  # Of two runs that touch, one is the other's first in that row.
        others = np.searchsorted(ends, starts + shift, side="right")
        (runs,) = np.nonzero(np.append(starts, np.inf)[others] < ends + shift)
        pairs.append([runs, others[runs]])
    ys, lefts, rights = starts // width, starts % width, ends % width
    for own in grouped(component_labels(len(starts), *np.hstack(pairs))):
        top, bottom, left, right = ys[own[0]], ys[own[-1]] + 1, lefts[own].min(), rights[own].max()
        changes = np.zeros((bottom - top, right - left + 1), bool)
        changes[ys[own] - top, [lefts[own] - left, rights[own] - left]] = True
        yield slice(top, bottom), slice(left, right), np.logical_xor.accumulate(changes, 1)[:, :-1]
