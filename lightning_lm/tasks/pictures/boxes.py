"""Boxes around text: fitting them, joining them into lines, and putting lines in reading order.

A box is its corners [4, 2] as x and y, clockwise from the top left. Its top is the side nearest to level.
"""

import math
from collections.abc import Sequence

import numpy as np
import shapely

WORD_GAP = 0.9  # Boxes that are further apart than this many heights are separate lines.
PROSE = 10  # A column of prose has lines this many times as long as they are high.


def box_around(points: np.ndarray) -> np.ndarray:
    """The least rectangle. A nearly square one says nothing of the text's slant, and is set level."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapely.multipoints(points)))
    along = np.array([1.0, 0.0])
    if len(corners) == 5:
        sides = np.diff(corners[:3], axis=0)
        lengths = np.hypot(*sides.T)
        if lengths.max() > 1.5 * lengths.min():
            along = max(sides / lengths[:, None], key=lambda side: abs(side[0]))
            along = along * np.sign(along[0])
    axes = np.array([along, [-along[1], along[0]]])
    (left, top), (right, bottom) = (points @ axes.T).min(0), (points @ axes.T).max(0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ axes


def size_of(box: np.ndarray) -> tuple[float, float]:
    """Width and height."""
    return math.dist(box[0], box[1]), math.dist(box[0], box[3])


def grown(box: np.ndarray, margin: float) -> np.ndarray:
    width, height = size_of(box)
    along, down = (box[1] - box[0]) / max(width, 1e-6), (box[3] - box[0]) / max(height, 1e-6)
    return box + margin * np.array([-along - down, along - down, along + down, down - along])


def polygon(points: np.ndarray) -> shapely.Geometry:
    """People's outlines sometimes cross themselves."""
    return shapely.make_valid(shapely.Polygon(points), method="structure")


def shared_areas(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """[len(first), len(second)], for two lists of outlines."""
    ours, theirs = (np.array([polygon(points) for points in each], object) for each in (first, second))
    areas = np.zeros((len(ours), len(theirs)))
    if areas.size:
        rows, columns = shapely.STRtree(theirs).query(ours)
        areas[rows, columns] = shapely.area(shapely.intersection(ours[rows], theirs[columns]))
    return areas


def areas_of(outlines: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([max(polygon(points).area, 1e-6) for points in outlines])


def join_into_lines(boxes: Sequence[np.ndarray]) -> list[list[int]]:
    """Groups of boxes that follow each other closely, each in the direction of its text."""
    if not len(boxes):
        return []
    corners = np.array(boxes, np.float32)
    starts, ends = (corners[:, 0] + corners[:, 3]) / 2, (corners[:, 1] + corners[:, 2]) / 2
    widths, heights = np.array([size_of(box) for box in boxes], np.float32).clip(1e-3).T
    along = (ends - starts) / widths[:, None]
    dx, dy = (starts[None, :, axis] - ends[:, None, axis] for axis in (0, 1))  # [from, to]
    gap, offset = dx * along[:, :1] + dy * along[:, 1:], dy * along[:, :1] - dx * along[:, 1:]
    taller, shorter = np.maximum.outer(heights, heights), np.minimum.outer(heights, heights)
    level = heights < 4 * widths  # not a line that runs upward
    follows = (gap > -taller) & (gap < WORD_GAP * taller) & (np.abs(offset) < 0.4 * taller)
    alike = (taller < 1.8 * shorter) & (along @ along.T > 0.96) & np.outer(level, level)
    # SciPy takes a third of a second to import, which a reader of crops never needs.
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(follows & alike, directed=False)
    lines = (np.flatnonzero(labels == label) for label in range(count))
    return [line[np.argsort(starts[line] @ along[line[0]], kind="stable")].tolist() for line in lines]


def reading_order(boxes: Sequence[np.ndarray]) -> list[int]:
    """Row by row from the top. Columns of prose are read one after the other."""
    if not len(boxes):
        return []
    corners = np.array(boxes)
    along = (corners[:, 1] - corners[:, 0]).sum(0)  # Long lines tell how far the page is turned.
    along /= max(np.hypot(*along), 1e-6)
    x, y = corners @ along, (corners @ [-along[1], along[0]]).mean(1)
    left, right = x.min(1), x.max(1)
    heights = np.array([size_of(box)[1] for box in boxes])
    core = np.minimum(heights, np.median(heights)) / 4

    def is_prose(part: np.ndarray) -> bool:
        return len(part) > 2 and np.median((right - left)[part] / heights[part]) > PROSE

    order: list[int] = []
    pending = [np.arange(len(boxes))]
    while pending:
        part = pending.pop()
        pieces = _split(part, left, right, share=0)
        if len(pieces) == 1 or not all(map(is_prose, pieces)):
            pieces = _split(part, y - core, y + core, share=0.8)
        if len(pieces) == 1:
            order += part[np.argsort(left[part], kind="stable")].tolist()
        else:
            pending += reversed(pieces)
    return order


def _split(part: np.ndarray, low: np.ndarray, high: np.ndarray, share: float) -> list[np.ndarray]:
    """Cut where no span from `low` to `high` crosses, at gaps that reach a `share` of the widest."""
    part = part[np.argsort(low[part], kind="stable")]
    gaps = low[part][1:] - np.maximum.accumulate(high[part])[:-1]
    return np.split(part, np.flatnonzero((gaps > 0) & (gaps >= share * gaps.max(initial=0))) + 1)
