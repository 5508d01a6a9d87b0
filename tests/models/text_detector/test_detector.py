import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image, ImageDraw

import lightning_lm
from lightning_lm import TextDetectorData, UserError
from lightning_lm.models.text_detector.canvas import Canvas
from lightning_lm.models.text_detector.crops import real_crop
from lightning_lm.models.text_detector.paddle import finder_of
from lightning_lm.models.text_detector.scores import line_counts, summary, word_counts
from lightning_lm.models.text_detector.targets import detection_loss, target_maps
from lightning_lm.tasks.pictures.annotations import Mark, MarkedPicture
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.reading import unbent

SCREENSHOT = Path(__file__).parents[2] / "pictures/screenshot.png"


def box(x, y, width, height, angle=0.0):
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (width / 2, height / 2) @ turn + (x, y)


@pytest.mark.parametrize("seed", range(10))
def test_a_perfect_map_gives_the_marked_box_back(seed):
    rng = random.Random(seed)
    true = box(128, 128, rng.uniform(90, 180), rng.uniform(12, 40), rng.choice((0, rng.uniform(-0.7, 0.7))))
    logits = target_maps([Mark("a", true)], (256, 256))[None, :1].logit(1e-4)
    (region,) = finder_of(None, lambda images: logits).at_scale(Image.new("RGB", (256, 256)), 1)
    np.testing.assert_allclose(region.box, true, atol=3.5)


def test_the_loss_is_dbnets_in_float64():
    targets = target_maps([Mark("a", box(30, 20, 40, 16)), Mark("", box(30, 50, 40, 12))], (64, 64))[None]
    logits = torch.randn(1, 2, 32, 32, generator=torch.Generator().manual_seed(0)) / 4
    (core, weight, level), (p, t) = targets[0].double().numpy(), logits[0].double().sigmoid().numpy()
    assert weight[25, 15] == 0 and core[10, 15] == 1 and core[6, 15] == 0
    entropy, positive = -(core * np.log(p) + (1 - core) * np.log(1 - p)) * weight, core > 0
    hardest = np.sort(entropy[~positive])[::-1][: min(3 * positive.sum(), 256)]
    binary, near = 1 / (1 + np.exp(-50 * (p - t))), (level > 0) * weight
    expected = (
        5 * np.concatenate([entropy[positive], hardest]).mean()
        + 10 * (abs(t - level) * near).sum() / (near.sum() + 1)
        + (1 - 2 * (binary * core * weight).sum() / (((binary + core) * weight).sum() + 1))
    )
    assert detection_loss(logits, targets).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_moves_its_marks_with_its_pixels(seed, monkeypatch):
    monkeypatch.setattr("lightning_lm.models.text_detector.crops._photographed", lambda image, rng: image)
    image = Image.new("RGB", (300, 200), "white")
    image.paste("black", (110, 85, 190, 115))
    crop, marks = real_crop(
        MarkedPicture("a", image, [Mark("a", box(150, 100, 80, 30))]), 256, random.Random(seed)
    )
    pixels = np.asarray(crop.convert("L").reduce(2), float)
    ink, core = abs(pixels - np.median(pixels)) > 128, target_maps(marks, crop.size)[0].numpy() > 0.5
    assert ink[core].all() and 0.2 * ink.sum() < core.sum()


def test_scores_join_words_and_pass_over_unreadable_text():
    marks = [
        Mark("Open", box(30, 20, 40, 16)),
        Mark("now!", box(78, 20, 40, 16)),
        Mark("", box(30, 90, 40, 16)),
    ]
    marks.append(Mark("missed", box(30, 150, 60, 16)))
    boxes = [box(54, 21, 90, 17), box(30, 90, 38, 14), box(200, 200, 30, 10)]
    assert line_counts(boxes, marks) == (1, 2, 2) and line_counts([], []) == (0, 0, 0)
    assert word_counts(boxes, ["OPEN now", "blur", "ghost ghost"], marks) == (2, 4, 3)
    assert summary("word", (2, 4, 3)) == {"word_f1": 4 / 7, "word_precision": 0.5, "word_recall": 2 / 3}


def test_a_large_picture_reaches_the_network_within_the_bound():
    sizes = []

    def logits(images):
        sizes.append(images[0, 0].numel())
        return torch.full((1, 2, images.shape[2] // 2, images.shape[3] // 2), -9.0)

    for size in ((3000, 2000), (60_000, 2), (1, 1)):
        assert finder_of(None, logits)(Image.new("L", size), max_pixels=250_000) == []
    assert max(sizes) < 1.2 * 250_000


def test_ranks_share_out_the_same_crops():
    whole = TextDetectorData(batch_size=4, crop_size=64, fonts=bundled_fonts()[:1]).train_dataloader().dataset
    halves = type(whole.fetch)(**{**vars(whole.fetch), "parts": 2})
    for part in (0, 1):
        assert torch.equal(halves((3, part))["images"], whole[3]["images"][part::2])


def test_it_learns_a_users_marks_and_scores_them(cli, tmp_path):
    rng, lines = random.Random(0), []
    for n in range(8):
        image, x, y = Image.new("RGB", (96, 96), "white"), rng.randint(36, 60), rng.randint(20, 76)
        image.paste("black", (x - 30, y - 10, x + 30, y + 10))
        image.save(tmp_path / f"{n}.png")
        lines.append(
            f"{n}.png\t{json.dumps([{'transcription': 'a', 'points': box(x, y, 60, 20).tolist()}])}\n"
        )
    (marks := tmp_path / "Label.txt").write_text("".join(lines))
    sizes = ["model.channels=8", "data.crop_size=64", "data.batch_size=6", "trainer.max_steps=120"]
    quick = ["optimizer.lr=2e-2", "hardware=cpu", f"output_dir={tmp_path / 'run'}"]
    cli("train", "recipe=text_detector", f"data.train={marks}", *sizes, *quick)
    scores = cli(
        "evaluate", f"checkpoint={tmp_path / 'run'}", f"data.test={marks}", "model.recognizer=null"
    ).json
    assert scores["detection_f1"] > 0.8 and scores["pictures"] == 8 and "word_f1" not in scores


def write_onnx(path, body):
    header = '<ir_version: 9, opset_import: ["" : 18]> g (float[1,3,H,W] x) => (float[1,C,A,B] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ {body} }}"), path)


def test_another_programs_dbnet_finds_the_lines(cli, tmp_path):
    """This one takes a smear of the dark pixels for a core."""
    write_onnx(
        tmp_path / "inference.onnx",
        """axes = Constant <value_ints = [1]> ()  half = Constant <value_float = 0.5> ()
        grey = ReduceMean(x, axes)  less = Mul(grey, half)  dark = Sub(half, less)
        y = MaxPool <kernel_shape = [1, 15], pads = [0, 7, 0, 7]> (dark)""",
    )
    rows = cli("predict", "checkpoint=scene-text-small", f"input={SCREENSHOT}", f"detector={tmp_path}").rows
    centres = np.array([np.mean(row["box"], 0) for row in rows])
    # Its cores are as high as the text, so the two buttons grow into one line.
    np.testing.assert_allclose(centres, [[81, 48], [190, 128], [177, 207], [158, 289]], atol=4)
    refused = cli(
        "train", "recipe=text_detector", f"init_from={tmp_path}", f"output_dir={tmp_path}/r", expect=None
    )
    assert refused.code and "cannot be trained" in refused.err


def test_what_is_no_detector_is_refused(tmp_path):
    write_onnx(tmp_path / "other.onnx", "y = Relu(x)")
    (tmp_path / "cut.onnx").write_bytes(b"<html>")
    model = lightning_lm.load("scene-text-small")
    for name, message in (
        (tmp_path / "other.onnx", "no DBNet"),
        (tmp_path / "cut.onnx", "is damaged"),
        ("mlstm-reviews", "finds no text"),
    ):
        with pytest.raises(UserError, match=message):
            model.predict(SCREENSHOT, detector=name)


@pytest.mark.parametrize("side", [-1, 1])
def test_bent_text_is_cut_out_straight(side):
    angles = np.linspace(-0.8, 0.8, 20)
    inner, outer = (radius * np.column_stack([np.sin(angles), side * np.cos(angles)]) for radius in (90, 114))
    outline = np.vstack([inner, outer[::-1]]) + np.array([128, 128 - 80 * side])
    ImageDraw.Draw(image := Image.new("L", (256, 256))).polygon(outline.ravel().tolist(), 255)
    logits = target_maps([Mark("a", outline)], image.size)[None, :1].logit(1e-4)
    (region,) = finder_of(None, lambda images: logits).at_scale(image, 1)
    crop = np.asarray(unbent(image, region.band))
    assert crop[10:-10, 16:-16].min() > 200 and crop[[0, -1]].mean() < 60
    assert crop.shape[1] / 48 == pytest.approx((1.6 * 102 + 4.8) / (1.2 * 24), rel=0.15)


def test_a_lone_digit_has_a_core_to_learn():
    canvas = Canvas(
        TextDetectorData(fonts=bundled_fonts()[:1])._text, Image.new("RGB", (64, 64)), random.Random(0)
    )
    font = canvas.text.fonts.pick("1", canvas.rng)
    canvas.write("1", canvas.typeset("1", font, 9), 9, 30, 30, (255, 255, 255))
    core, weight, _ = target_maps(canvas.marks, (64, 64))
    assert (core * weight).sum() > 3


def test_the_cores_of_small_print_are_neither_thicker_nor_shifted():
    """An error in a core's thickness is doubled in its box."""
    ys = 30 + np.arange(10) / 10
    rows = np.array([target_maps([Mark("a", box(32, y, 50, 9))], (64, 64))[0, :, 16] for y in ys]) * 2
    assert rows.sum(1).mean() == pytest.approx(4.5, abs=0.15)
    assert (rows @ np.arange(1, 64, 2) / rows.sum(1) - ys).mean() == pytest.approx(0, abs=0.15)
