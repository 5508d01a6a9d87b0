"""The zoo's recognizer and detector, on pictures that they have never seen."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import lightning_lm

PICTURES = Path(__file__).with_name("pictures")
EXPECTED = json.loads((PICTURES / "expected.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def base():
    return lightning_lm.load("scene-text-base")


def notice(*lines):
    image = Image.new("RGB", (420, 60 * len(lines) + 40), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((30, 25 + 60 * number), line, "black", ImageFont.load_default(30))
    return image


@pytest.mark.parametrize("name", ["line.png", "pound.png"])
def test_a_line_and_a_price_are_read_with_confidence(base, name):
    (reading,) = base.predict(PICTURES / name)
    assert [reading.prediction] == EXPECTED[name]
    assert reading.confidence > 0.7 and len(reading.character_confidences) == len(reading.prediction)


def test_a_screenshot_gives_its_lines_in_order_and_an_empty_picture_its_row(cli, tmp_path):
    Image.open(PICTURES / "screenshot.png").save(tmp_path / "a.png")
    Image.new("RGB", (300, 200), "skyblue").save(tmp_path / "b.png")
    *lines, empty = cli("predict", "checkpoint=scene-text-base", "detect=true", f"input={tmp_path}").rows
    assert [line["prediction"] for line in lines] == EXPECTED["screenshot.png"]
    assert empty["prediction"] == "" and empty["box"] is None and empty["image"].endswith("b.png")


@pytest.mark.parametrize("angle", [0, 20, 90, -90])
def test_slanted_and_turned_text_is_cut_out_straight(base, angle):
    image = notice("Platform 9 for Leeds").rotate(angle, Image.Resampling.BICUBIC, True, fillcolor="white")
    (line,) = base.predict(image, detect=True)
    assert line.prediction == "Platform 9 for Leeds"
    x, y = np.subtract(line.box[1], line.box[0])
    assert np.degrees(np.arctan2(-y, x)) == pytest.approx(angle, abs=3)


def test_patches_with_no_text_give_none(base):
    random = np.random.default_rng(0)
    blobs = (Image.fromarray(random.integers(60, 200, (3, 8, 3), np.uint8)) for _ in range(20))
    readings = base.predict([each.resize((120, 40), Image.Resampling.BICUBIC) for each in blobs])
    assert sum(bool(reading.prediction) for reading in readings) <= 1


def test_marks_are_scored_and_boxes_drawn(cli, tmp_path):
    notice("Keep left", "Mind the step").save(tmp_path / "a.png")
    (tmp_path / "gt_a.txt").write_text('28,28,152,60,"Keep left"\n28,88,220,120,"Mind the gap"\n')
    job = ["checkpoint=scene-text-base", "detect=true"]
    scores = cli("evaluate", *job, f"data.test={tmp_path}").json
    assert scores["detection_f1"] == 1 and scores["word_f1"] == pytest.approx(4 / 5)
    cli("explain", *job, f"input={tmp_path / 'a.png'}", f"output={tmp_path / 'boxes.html'}")
    assert "Mind the step" in (tmp_path / "boxes.html").read_text("utf-8")


def test_the_speed_suite_runs(cli):
    pytest.importorskip("onnxruntime")
    assert all(row["ratio"] > 0 for row in cli("bench", "suite=scene_text_zoo", "quick=true").rows or [{}])
