"""Whole pages, with a detector and a recognizer that are stood in for."""

import logging
from functools import partial

import numpy as np
import pytest
from PIL import Image

from lightning_lm.core.prediction import Prediction
from lightning_lm.tasks.pictures.predictor import lines_of_pictures
from lightning_lm.tasks.pictures.reading import Region, read_page

PAGE = Image.new("RGB", (300, 200), "white")


def regions(*spans):
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
    return lambda image: [Region(corners * (width, height) + (x, y), 1) for x, y, width, height in spans]


def reading(text, sureness):
    return Prediction(text, sureness, character_confidences=[sureness] * len(text))


@pytest.mark.parametrize(("sideways", "expected"), [("N", "2"), ("EXIT", "EXIT")])
def test_a_tall_box_is_turned_for_a_word_and_not_for_a_character(sideways, expected):
    def read(crops):
        return [reading("2", 0.7) if crop.height > crop.width else reading(sideways, 0.99) for crop in crops]

    assert [line.prediction for line in read_page(PAGE, regions((50, 50, 12, 24)), read)] == [expected]


@pytest.mark.parametrize(
    ("text", "sureness", "kept"), [("0", 0.5, True), ("0", 0.3, False), ("o", 0.5, False), ("10", 0.5, False)]
)
def test_a_lone_digit_may_be_less_sure_than_other_text(text, sureness, kept):
    (line,) = read_page(PAGE, regions((50, 50, 20, 20)), lambda crops: [reading(text, sureness)] * len(crops))
    assert (line.prediction, line.unreadable) == ((text, 0) if kept else ("", 1))


def test_a_page_that_reads_well_is_read_once():
    seen = []

    def read(crops):
        seen.extend(crops)
        return [reading("a whole line", 0.99) for _ in crops]

    assert len(read_page(PAGE, regions((10, 10, 200, 20), (10, 50, 200, 20)), read)) == len(seen) == 2


@pytest.mark.parametrize("good", [[], [(10, 150, 200, 20)]])
def test_dropped_regions_are_counted(good, caplog):
    def read(crops):
        return [reading("text", 0.99 if crop.width > 5 * crop.height else 0.3) for crop in crops]

    find = partial(read_page, find=regions((10, 10, 60, 20), (10, 60, 60, 20), *good), read=read)
    with caplog.at_level(logging.INFO, "lightning_lm"):
        lines = lines_of_pictures([PAGE, PAGE], find)
    assert [(line.prediction, line.unreadable) for line in lines] == 2 * [("text" if good else "", 2)]
    assert "dropped as unreadable: 4" in caplog.text


def read_corner(crop):
    """Sure only if the top left corner is the darkest."""
    corners = np.asarray(crop.convert("L").resize((2, 2), Image.Resampling.BOX))
    return reading("upright", 0.99) if corners[0, 0] < corners.ravel()[1:].min() else reading("noise", 0.2)


@pytest.mark.parametrize("turns", range(4))
def test_a_page_is_turned_though_its_lines_are_found_only_when_they_are_level(turns):
    page, spans = Image.new("RGB", (400, 200), "white"), [(20, 20 + 30 * n, 200, 20) for n in range(5)]
    for x, y, _, _ in spans:
        page.paste("black", (x, y, x + 50, y + 8))

    def find(image):
        ink = np.argwhere(np.asarray(image.convert("L")) == 0)
        if image.width < image.height:  # rows across the lines, with nothing to read
            return regions(*[(10, 150 + 20 * n, 180, 15) for n in range(5)])(image)
        is_upright = ink[:, 1].max() < 200
        return regions(*[span if is_upright else (180, 180 - span[1], 200, 20) for span in spans])(image)

    lines = read_page(page.rotate(90 * turns, expand=True), find, lambda crops: list(map(read_corner, crops)))
    assert [line.prediction for line in lines] == 5 * ["upright"]


def test_no_crop_is_read_twice_to_find_which_way_is_up():
    seen = []

    def read(crops):
        sureness = 0.7 if seen else 0.8  # The longest lines, as they lie, are read first.
        seen.extend(crop.tobytes() for crop in crops)
        return [reading("unsure", sureness) for _ in crops]

    page = Image.fromarray(np.random.default_rng(0).integers(0, 256, (400, 300, 3), np.uint8))
    assert len(read_page(page, regions(*[(10, 35 * n, 200, 20) for n in range(10)]), read)) == 10
    assert len(seen) == len(set(seen)) == 2 * 10
