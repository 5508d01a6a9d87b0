"""The zoo's recognizers and detector, on pictures that they have never seen."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import lightning_lm

PICTURES = Path(__file__).with_name("pictures")
EXPECTED = json.loads((PICTURES / "expected.json").read_text("utf-8"))
LINES = ["Keep left", "Mind the step", "Doors close at nine"]


@pytest.fixture(scope="module", params=["scene-text-large", "scene-text-base"])
def checkpoint(request):
    return request.param


@pytest.fixture(scope="module")
def reader(checkpoint):
    return lightning_lm.load(checkpoint)


def texts(lines):
    return [line.prediction for line in lines]


def notice(*lines):
    image = Image.new("RGB", (420, 60 * len(lines) + 40), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((30, 25 + 60 * number), line, "black", ImageFont.load_default(30))
    return image


@pytest.mark.parametrize("name", ["line.png", "pound.png"])
def test_a_line_and_a_price_are_read_with_confidence(reader, name):
    (reading,) = reader.predict(PICTURES / name)
    assert [reading.prediction] == EXPECTED[name]
    assert reading.confidence > 0.7 and len(reading.character_confidences) == len(reading.prediction)


def test_a_screenshot_gives_its_lines_in_order_and_an_empty_picture_its_row(cli, tmp_path):
    Image.open(PICTURES / "screenshot.png").save(tmp_path / "a.png")
    Image.new("RGB", (300, 200), "skyblue").save(tmp_path / "b.png")
    *lines, empty = cli("predict", "checkpoint=scene-text-large", "detect=true", f"input={tmp_path}").rows
    assert [line["prediction"] for line in lines] == EXPECTED["screenshot.png"]
    assert empty["prediction"] == "" and empty["box"] is None and empty["image"].endswith("b.png")


@pytest.mark.parametrize("angle", [0, 20, 90, -90])
def test_slanted_and_turned_text_is_cut_out_straight(reader, angle):
    image = notice("Platform 9 for Leeds").rotate(angle, Image.Resampling.BICUBIC, True, fillcolor="white")
    (line,) = reader.predict(image, detect=True)
    assert line.prediction == "Platform 9 for Leeds"
    x, y = np.subtract(line.box[1], line.box[0])
    assert np.degrees(np.arctan2(-y, x)) == pytest.approx(angle, abs=3)


PAGES = ["list.png", "prices.png", "invoice.png", "sheet.png", "table.png", "digits.png", "red_on_green.png"]
PAGES += ["letter.png", "upside_down.png", "three_pages.tif", "folder"]


@pytest.mark.parametrize("name", PAGES)
def test_clean_pages_give_every_line_in_order(reader, shared, name):
    expected = json.loads((shared / "inputs/pages/expected.json").read_text("utf-8"))
    assert texts(reader.predict(shared / "inputs/pages" / name, detect=True)) == expected[name]


def test_a_list_is_not_taken_for_one_word(reader):
    items = ["Coffee", "Sugar", "Flour", "Butter", "Cheese", "Paper", "Bread", "Honey"]
    image = Image.new("RGB", (300, 320), "white")
    ImageDraw.Draw(image).text((30, 20), "\n".join(items), "black", font_size=24, spacing=8)
    assert texts(reader.predict(image, detect=True)) == items


def test_a_huge_word_is_found_in_a_smaller_copy(reader):
    image = Image.new("RGB", (900, 450), "white")
    ImageDraw.Draw(image).text((60, 50), "OPEN", "navy", font_size=280)
    assert texts(reader.predict(image, detect=True)) == ["OPEN"]


@pytest.mark.parametrize("angle", [90, 180, 270])
@pytest.mark.parametrize("rotations", [(), [180]])
def test_a_turned_page_gives_its_lines_in_order_and_where_they_lie(reader, angle, rotations):
    upright = notice(*LINES)
    lines = reader.predict(turned := upright.rotate(angle, expand=True), detect=True, rotations=rotations)
    assert texts(lines) == LINES
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    boxes = np.array([line.box for line in reader.predict(upright, detect=True)]) - np.divide(upright.size, 2)
    expected = boxes @ [[cos, -sin], [sin, cos]] + np.divide(turned.size, 2)
    np.testing.assert_allclose([line.box for line in lines], expected, atol=1e-6)


def test_one_line_that_is_upside_down_is_read_in_its_place(reader):
    image, strip = notice(*LINES), (0, 135, 420, 195)
    image.paste(image.crop(strip).rotate(180), strip)
    lines = reader.predict(image, detect=True)
    assert texts(lines) == LINES and lines[2].box[0][0] > lines[2].box[1][0]


def test_small_print_in_a_large_image_is_found_across_tiles(reader):
    image, lines = Image.new("RGB", (900, 900), "white"), [" and ".join(LINES)] * 3
    ImageDraw.Draw(image).text((150, 220), "\n".join(lines), "black", font_size=18, spacing=14)
    assert texts(reader.predict(image, detect=True, max_pixels=70_000)) == lines


def test_black_text_beside_a_light_panel_on_a_transparent_ground(reader):
    image = Image.new("RGBA", (500, 200))
    image.paste("white", (280, 10, 490, 190))
    ImageDraw.Draw(image).text((20, 80), "Keep left", "black", font_size=30)
    assert texts(reader.predict(image, detect=True)) == ["Keep left"]


@pytest.fixture(params=["torch", pytest.param("onnx", marks=pytest.mark.slow)])
def job(request, checkpoint, reader, tmp_path):
    if request.param == "torch":
        return [f"checkpoint={checkpoint}", "detect=true"]
    pytest.importorskip("onnxruntime")
    reader.export("onnx", tmp_path / "reader.onnx")
    lightning_lm.load("text-detector-base").export("onnx", tmp_path / "finder.onnx")
    return [f"checkpoint={tmp_path / 'reader.onnx'}", f"detector={tmp_path / 'finder.onnx'}"]


def test_every_page_of_every_file_gets_its_rows(cli, job, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    others = [notice("", ""), notice(*LINES[1:]).rotate(180)]
    for name in ("a.tif", "b.pdf"):
        notice(LINES[0]).save(folder / name, save_all=True, append_images=others, resolution=200)
    for name in ("c.pdf", "d.heic", "e.docx", "notes.txt"):
        (folder / name).write_text("something else")
    rows = cli("predict", *job, f"input={folder}").rows
    pages = [(1, LINES[0]), (2, ""), (3, LINES[1]), (3, LINES[2])]
    assert [(row["page"], row["prediction"]) for row in rows[:8]] == 2 * pages
    assert [Path(row["image"]).name for row in rows if row["error"]] == ["c.pdf", "d.heic", "e.docx"]
    assert len(rows) == 11


def test_explain_shows_each_page_and_each_error(reader, tmp_path):
    notice(LINES[0]).save(tmp_path / "a.tif", save_all=True, append_images=[notice(LINES[1])])
    (tmp_path / "b.png").write_text("something else")
    reader.explain(tmp_path / "boxes.html", input=tmp_path, detect=True)
    page = (tmp_path / "boxes.html").read_text("utf-8")
    assert all(text in page for text in ("a.tif, page 2", LINES[1], "b.png: it is not in a known"))


def test_patches_with_no_text_give_none(reader):
    random = np.random.default_rng(0)
    blobs = (Image.fromarray(random.integers(60, 200, (3, 8, 3), np.uint8)) for _ in range(20))
    readings = reader.predict([each.resize((120, 40), Image.Resampling.BICUBIC) for each in blobs])
    assert sum(bool(reading.prediction) for reading in readings) <= 1


def test_marks_are_scored_and_boxes_drawn(cli, tmp_path):
    notice("Keep left", "Mind the step").save(tmp_path / "a.png")
    (tmp_path / "gt_a.txt").write_text('28,28,152,60,"Keep left"\n28,88,220,120,"Mind the gap"\n')
    job = ["checkpoint=scene-text-large", "detect=true"]
    scores = cli("evaluate", *job, f"data.test={tmp_path}").json
    assert scores["detection_f1"] == 1 and scores["word_f1"] == pytest.approx(4 / 5)
    cli("explain", *job, f"input={tmp_path / 'a.png'}", f"output={tmp_path / 'boxes.html'}")
    assert "Mind the step" in (tmp_path / "boxes.html").read_text("utf-8")


def test_the_speed_suite_runs(cli):
    pytest.importorskip("onnxruntime")
    assert all(row["ratio"] > 0 for row in cli("bench", "suite=scene_text_zoo", "quick=true").rows or [{}])
