import math
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from lightning_lm.tasks.pictures.boxes import (
    box_around,
    join_into_lines,
    reading_order,
    shared_areas,
    size_of,
)
from lightning_lm.tasks.pictures.reading import cut_out


def box(x, y, width, height, degrees=0):
    """Turned about the origin."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], float)
    return corners @ [[cos, sin], [-sin, cos]]


@pytest.mark.parametrize("seed", range(20))
def test_a_rectangle_is_found_again_from_its_points_in_any_order(seed):
    rng = np.random.default_rng(seed)
    true = box(*rng.uniform(-50, 50, 2), rng.uniform(40, 200), rng.uniform(5, 20), rng.uniform(-44, 44))
    inner = rng.dirichlet(np.ones(4), 30) @ true
    np.testing.assert_allclose(box_around(rng.permutation(np.vstack([true, inner]))), true, atol=1e-6)


def test_points_on_one_line_give_a_flat_box():
    assert size_of(box_around(np.array([[0.0, 2], [5, 2], [9, 2]]))) == (9, 0)


def test_shared_areas_are_those_of_level_rectangles_by_arithmetic():
    spans = np.random.default_rng(0).uniform(1, 30, (2, 12, 4))
    low, high = spans[..., :2], spans[..., :2] + spans[..., 2:]
    sides = np.minimum(high[0][:, None], high[1]) - np.maximum(low[0][:, None], low[1])
    first, second = ([box(*span, 20) for span in each] for each in spans)
    np.testing.assert_allclose(shared_areas(first, second), sides.clip(0).prod(2), atol=1e-9)
    assert shared_areas([], second).shape == (0, 12)


@pytest.mark.parametrize("degrees", [0, 25])
def test_words_join_but_buttons_rows_and_other_sizes_do_not(degrees):
    spans = [(70, 0, 40, 20), (0, 0, 60, 20), (160, 0, 60, 20), (0, 24, 60, 20), (66, 30, 30, 8)]
    assert sorted(join_into_lines([box(*span, degrees) for span in spans])) == [[1, 0], [2], [3], [4]]


@pytest.mark.parametrize("degrees", [0, 4])
@pytest.mark.parametrize(
    "spans",
    [
        [(x, 30 * row + x / 100, 80, 20) for row in range(5) for x in (0, 300)],  # a receipt
        [(0, 0, 600, 30), *((x, 70 + 24 * row, 280, 20) for x in (0, 320) for row in range(5))],
        [  # The columns' paragraphs end together, at a gap that is wider than the title's.
            (0, 0, 600, 30),
            *((x, 45 + 24 * row, 280, 20) for x in (0, 320) for row in (0, 1, 2, 4, 5, 6)),
            (0, 230, 600, 20),
        ],
        [(x, 24 * row, width, 20) for row in range(6) for x, width in ((0, 280), (500, 60))],
    ],
    ids=["table", "a title over two columns", "paragraphs in columns", "long items and their prices"],
)
def test_reading_order(spans, degrees):
    shuffled = random.Random(0).sample(range(len(spans)), len(spans))
    order = reading_order([box(*spans[n], degrees) for n in shuffled])
    assert [shuffled[n] for n in order] == list(range(len(spans)))


@pytest.mark.parametrize(("characters", "order"), [(27, [0, 1, 2, 3, 4, 5]), (15, [0, 3, 1, 4, 2, 5])])
def test_the_text_tells_prose_in_a_narrow_font_from_a_table(characters, order):
    boxes = [box(x, 24 * row, 150, 20) for x in (0, 190) for row in range(3)]
    assert reading_order(boxes, [characters] * 6) == order


@pytest.mark.parametrize("seed", range(5))
def test_a_price_follows_its_item_in_perspective(seed):
    cells = ((0, 150), (260, 18), (420, 60))
    flat = np.array([box(x, 26 * row, width, 20, 3) for row in range(20) for x, width in cells])
    seen = flat / (1 + flat[..., :1] / 4000) + np.random.default_rng(seed).normal(0, 0.7, flat.shape)
    assert reading_order([box_around(corners) for corners in seen]) == list(range(len(seen)))


@pytest.mark.parametrize("degrees", [-30, 0, 70])
def test_a_slanted_box_is_cut_out_level(degrees):
    image, shift = Image.new("RGB", (500, 500), "white"), (150, 200)
    ImageDraw.Draw(image).polygon((box(0, 0, 100, 40, degrees) + shift).ravel().tolist(), "black")
    crop = np.asarray(cut_out(image, box(0, 0, 200, 40, degrees) + shift).convert("L"))
    assert crop.shape == (48, 208)
    assert crop[7:-7, 7:100].max() < 30 and crop[:, 108:].min() > 225 and crop[:2].min() > 225


def test_a_box_may_reach_beyond_the_picture():
    assert np.asarray(cut_out(Image.new("L", (50, 20), 90), box(-10, -9, 80, 40))).mean() == 90
