"""Boxes around text: fitting them, joining them into lines, and putting lines in reading order.

A box is its corners [4, 2] as x and y, clockwise from the top left. Its top is the side nearest to level.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import shapely

from lightning_lm.tasks.pictures.components import component_labels, grouped

WORD_GAP = 0.9  # Boxes that are further apart than this many heights are separate lines.
PROSE = 9  # A column of prose has lines this many times as long as they are high,
PROSE_CHARACTERS = 22  # or, in a narrow font, with as many characters as such a line has in an ordinary one.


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
    lines = grouped(component_labels(len(boxes), *np.nonzero(follows & alike)))
    return [line[np.argsort(starts[line] @ along[line[0]], kind="stable")].tolist() for line in lines]


def reading_order(boxes: Sequence[np.ndarray], characters: Sequence[int] | int = 0) -> list[int]:
    """Row by row from the top. Columns of prose are read one after the other."""
    if not len(boxes):
        return []
    left, right, y, heights = _levelled(np.array(boxes, float))
    core = np.minimum(heights, np.median(heights)) / 4
    lengths = np.maximum((right - left) / heights / PROSE, np.divide(characters, PROSE_CHARACTERS))

    def is_prose(column: np.ndarray) -> bool:
        widths = (right - left)[column]
        fills = np.median(widths) > 0.7 * np.quantile(widths, 0.8)
        return len(column) > 2 and fills and np.median(lengths[column]) > 1

    def ordered(part: np.ndarray) -> Iterator[np.ndarray]:
        blocks: list[list[np.ndarray]] = []  # rows that follow each other closely, and share a gutter
        for row in _split(part, y - core, y + core):
            close = blocks and y[row].min() - y[blocks[-1][-1]].max() < 3.5 * np.median(heights[row])
            if close and len(_split(np.concatenate([*blocks[-1], row]), left, right)) > 1:
                blocks[-1].append(row)
            else:
                blocks.append([row])
        for rows in blocks:
            columns = _split(np.concatenate(rows), left, right)
            if len(columns) > 1 and all(map(is_prose, columns)):
                yield from chain.from_iterable(map(ordered, columns))
            else:
                yield from (row[np.argsort(left[row], kind="stable")] for row in rows)

    return np.concatenate(list(ordered(np.arange(len(boxes))))).tolist()


def _levelled(corners: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each box's left, right, middle y and height, on the page as it would be if its rows were level."""
    edges, heights = corners[:, 1] - corners[:, 0], np.hypot(*(corners[:, 3] - corners[:, 0]).T).clip(1e-3)
    # Long lines tell how far the page is turned. A nearly square box was set level, and says nothing.
    trust = (np.hypot(*edges.T) / heights - 1.5).clip(1e-3) ** 2
    trust[edges[:, 0] < 0.7 * abs(edges[:, 1])] = 1e-9  # A line that runs its own way says nothing either.
    along = trust @ edges
    along /= max(np.hypot(*along), 1e-30)
    xs, y = corners @ along, (corners @ [-along[1], along[0]]).mean(1)
    x, height = xs.mean(1) - xs.mean(), np.median(heights)
    # That is too rough to join an item to a distant price, and in perspective each row has its own slope.
    # So fit rise = run (a + b y) to the steps from each box to the next in its row, the short steps first.
    for reach in (6, 12, 24, 48):
        run, rise = x - x[:, None], y - y[:, None]
        run = np.where((run > height) & (run < reach * height) & (abs(rise) < 0.55 * height), run, np.inf)
        (starts,) = np.isfinite(run.min(1)).nonzero()
        steps, terms = (
            (starts, run.argmin(1)[starts]),
            np.column_stack([y**0, (y - y.mean()) / (np.ptp(y) + 1)]),
        )
        known = run[steps][:, None] * terms[starts]
        slope = np.linalg.solve(known.T @ known + (8 * height) ** 2 * np.eye(2), known.T @ rise[steps])
        y = y - x * (terms @ slope)
    return xs.min(1), xs.max(1), y, heights


def _split(part: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Cut wherever no span from `low` to `high` crosses."""
    part = part[np.argsort(low[part], kind="stable")]
    return np.split(part, np.flatnonzero(low[part][1:] > np.maximum.accumulate(high[part])[:-1]) + 1)
