"""Lines: their widths, their batches, and the warnings for what is no line."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import lightning_lm
from lightning_lm import SceneTextData, SceneTextRecognizer, UserError
from lightning_lm.core.prediction import Prediction
from lightning_lm.models.scene_text.crops import CropReader, is_no_single_line
from lightning_lm.models.scene_text.extractors import PrincipalColour
from lightning_lm.models.scene_text.network import to_batch
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.tasks.pictures.charset import LATIN, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.styles import SyntheticText

PICTURES = Path(__file__).parents[2] / "pictures"
LINE = "Please keep this letter for your records"
TINY = {"channels": 16, "hidden_size": 4}


@pytest.fixture(scope="module")
def small():
    return lightning_lm.load("scene-text-small")


def test_widths_follow_the_shape():
    for width in (10, 150, 200, 453, 3000):
        expected = max(128, 32 * round(0.75 * width / 32))
        assert Preprocess(width=128, widen=0.75)(Image.new("L", (width, 32))).shape == (32, expected, 1)


def test_the_released_weights_read_a_line_in_any_batch(small, draw, caplog):
    alone, mixed = small.predict(PICTURES / "line.png"), small.predict([draw("ab"), PICTURES / "line.png"])
    assert alone[0].prediction == mixed[1].prediction
    assert alone[0].prediction.replace(" ", "") == LINE.replace(" ", "") and not caplog.text


def test_a_model_that_cannot_widen_says_so(caplog):
    lightning_lm.load("scene-text-small", widen=0).predict(PICTURES / "line.png")
    assert "model.widen=0.75" in caplog.text


def test_a_screenshot_is_not_read_as_one_line(small):
    (refused,) = small.predict(PICTURES / "screenshot.png")
    assert refused.prediction is None and "detect=true" in refused.error
    assert small.predict(PICTURES / "screenshot.png", min_confidence=0)[0].error is None


@pytest.mark.parametrize(("text", "several"), [("Déjà vu, minimum", False), ("one line\nand more", True)])
def test_dots_and_accents_are_no_second_line(text, several):
    image = Image.new("L", (400, 130 if several else 70), 255)
    ImageDraw.Draw(image).text((8, 8), text, 0, font_size=44, spacing=14)
    assert is_no_single_line(image) == several


@pytest.mark.parametrize(("sideways", "expected"), [("-", "1"), ("ab", "1"), ("EXIT", "EXIT")])
def test_a_lone_digit_is_not_read_sideways(sideways, expected):
    readings = iter([Prediction("1", 0.3), Prediction(sideways, 0.9)])
    reader = CropReader(Preprocess(), lambda images: [next(readings)] * len(images), second_look=True)
    assert reader([Image.new("L", (10, 30))])[0].prediction == expected


@pytest.mark.parametrize(
    "colours", [((255, 0, 0), (0, 130, 0)), ((0, 0, 255), (29,) * 3), ("black", "white")]
)
def test_the_principal_colour_shows_text_of_any_brightness(colours):
    ink = Image.new("L", (96, 32))
    ImageDraw.Draw(ink).text((4, 4), "Total", 255, font_size=22)
    images = to_batch([np.asarray(ImageOps.colorize(ink, *colours)), np.zeros((32, 96, 3), np.uint8)])
    text, flat = PrincipalColour()(images).flatten(1).numpy()
    assert abs(np.corrcoef(text, np.ravel(ink))[0, 1]) > 0.999 and np.ptp(text) > 1
    assert (flat == -1).all()


def test_a_colour_model_trains_and_exports(tmp_path):
    module = SceneTextRecognizer(extractor="wide_compact", in_channels=3, widen=1, freeze_norms=True, **TINY)
    images = torch.rand(2, 3, 32, 160) * 2 - 1
    module.loss(module(images), torch.tensor([[1], [2]])).backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
    module.save_pretrained(tmp_path / "model")
    (model := lightning_lm.load(tmp_path / "model")).export("onnx", tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, model.logits(images), atol=2e-3)


def test_the_export_takes_any_width(small, tmp_path):
    small.export("onnx", tmp_path / "model.onnx")
    images = to_batch([small.network.preprocess(Image.open(PICTURES / "line.png"))])
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, small.logits(images), atol=2e-3)


def test_training_batches_hold_one_width_and_every_row(make_set):
    lines = [" ".join(["abc"] * n) for n in (1, 1, 1, 1, 4, 4, 12)]
    data = SceneTextData(make_set(words=lines), batch_size=4, augment=False)
    module = SceneTextRecognizer.for_data(data, widen="auto", **TINY)
    batches = [data.train_dataloader().dataset.fetch((step, 0)) for step in range(8)]
    seen = {(batch["images"].shape[3], text) for batch in batches for text in batch["texts"]}
    assert seen == {(128, lines[0]), (192, lines[4]), (512, lines[6])}
    padded = module.collator()([(Image.new("L", (16 * len(text), 32)), text) for text in lines])
    assert module.network.head.loss(module(padded["images"]), padded["labels"]).isfinite()


def test_lines_need_a_model_that_widens():
    data = SceneTextData(styles={"line": 1}, fonts=bundled_fonts()[:1])
    SceneTextRecognizer.for_data(data, **TINY)
    with pytest.raises(UserError, match=r"model\.widen"):
        data.train_dataloader()
    with pytest.raises(UserError, match="Did you mean 'line'"):
        SceneTextData(styles={"lines": 1})


@pytest.mark.parametrize("characters", [LATIN, "0123456789", "abcdefghijklmnopqrstuvwxyz"])
def test_every_style_keeps_to_its_charset_and_its_seed(characters):
    text = SyntheticText(Charset(characters), fonts=bundled_fonts()[:2], words=Counter(["tea", "cake"]))
    for seed in range(12):
        for draw in (text.sign, text.printed, text.blank, lambda rng: text.line(rng, 8, bool)):
            (image, label), (again, _) = draw(random.Random(seed)), draw(random.Random(seed))
            assert image.tobytes() == again.tobytes()
            assert set(label) <= set(characters) and bool(label) == (draw != text.blank)


def test_the_deeper_stages_start_as_the_model_that_they_grow_from():
    start = SceneTextRecognizer.from_pretrained("scene-text-small").eval()
    grown = SceneTextRecognizer.from_pretrained(
        "scene-text-small", extractor="deep_compact", sequence="mixer_lstm", freeze_norms=True
    )
    images = torch.rand(2, 1, 32, 160) * 2 - 1
    torch.testing.assert_close(grown.train()(images), start(images), atol=2e-3, rtol=0)


def test_a_charset_is_extended_or_its_losses_are_named(make_set, caplog):
    data = SceneTextData(make_set(words=["aß", "b€"]))
    old = SceneTextRecognizer.from_pretrained("scene-text-small").network
    new = SceneTextRecognizer.for_data(data, "scene-text-small", charset="extend").network
    assert new.charset.characters == old.charset.characters + "ß€" and "no longer" not in caplog.text
    assert torch.equal(new.head.output.weight[:96], old.head.output.weight)
    SceneTextRecognizer.for_data(data, "scene-text-small", charset="auto")
    assert "no longer read 93 of its 95 characters: '0123456789cdef" in caplog.text


def test_the_base_recipe_trains_and_stores_its_lexicon(cli, tmp_path):
    (words := tmp_path / "words.txt").write_text("tea and cake\n")
    sizes = ["model.channels=16", "model.hidden_size=4", "data.batch_size=4", "trainer.max_steps=4"]
    sizes.append("trainer.limit_val_batches=1")
    sources = [f"data.fonts={bundled_fonts()[0]}", f"data.words={words}", f"model.lexicon={words}"]
    cli("train", "recipe=scene_text_base", *sizes, *sources, "hardware=cpu", f"output_dir={tmp_path / 'run'}")
    words.unlink()
    assert lightning_lm.load(tmp_path / "run").network.search.lexicon == b"tea\t1\nand\t1\ncake\t1\n"
    (row,) = cli("predict", f"checkpoint={tmp_path / 'run'}", f"input={PICTURES / 'line.png'}").rows
    assert len(row["character_confidences"]) == len(row["prediction"])
