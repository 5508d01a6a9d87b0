import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.network import to_batch
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.models.scene_text.scores import counts, summary
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset


def texts(results):
    return [result.prediction for result in results]


@pytest.mark.parametrize("resize", ["stretch", "easyocr"])
def test_every_kind_of_input_reads_alike(make_predictor, make_set, resize):
    model, folder = make_predictor(resize=resize), make_set(words=["a", "bad cab", "12", "dab dab dab"])
    paths = sorted(folder.glob("*.png"))
    expected = [model.predict(path)[0].prediction for path in paths]
    assert len(set(expected)) > 2
    arrays = [np.asarray(Image.open(path)) for path in paths]
    for images in (folder, f"{folder}/*.png", paths, map(Image.open, paths), arrays):
        assert texts(model.predict(images, batch_size=3)) == expected
    assert texts(model.predict(paths * 3, batch_size=1)) == expected * 3
    assert texts(model.predict(arrays[1])) == expected[1:2]
    assert model.predict([]) == []


def test_a_bad_file_gets_its_error_and_the_rest_go_on(make_predictor, make_set):
    folder = make_set()
    (folder / "1.png").write_bytes(b"<html>")
    (folder / "2.png").unlink()
    results = make_predictor().predict(folder)
    assert [result.error is not None for result in results] == [False, True, True] + [False] * 5
    assert results[1].prediction is None and "1.png" in results[1].error


@pytest.mark.parametrize("head", ["ctc", "attention"])
def test_allowed_characters(make_predictor, make_set, head):
    model, folder = make_predictor(head=head), make_set()
    common = max("abcd12", key="".join(texts(model.predict(folder))).count)
    allowed = "abcd12".replace(common, "")
    assert set() < set("".join(texts(model.predict(folder, allow=allowed)))) <= set(allowed)
    with pytest.raises(UserError, match="'z'"):
        model.predict(folder, allow="az")


def test_rotations_give_one_reading_however_the_image_lies(make_predictor, draw):
    images = [draw("cab").rotate(angle, expand=True) for angle in (0, 90, 180, 270)]
    model = make_predictor()
    assert len(set(texts(model.predict(images)))) > 1
    assert len(set(texts(model.predict(images, rotations=[90, 180, 270])))) == 1


def test_padding_repeats_the_last_column():
    pixels = Preprocess(32, 100, 3, "pad")(Image.fromarray(np.tile(np.arange(40, dtype=np.uint8), (32, 1))))
    assert pixels[5, :, 1].tolist() == [*range(40), *[39] * 60]


@pytest.mark.parametrize("size", [(20, 10), (150, 75)])
def test_easyocrs_scaling_is_plain_bilinear(size):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    exact = torch.nn.functional.interpolate(
        torch.tensor(pixels).permute(2, 0, 1)[None].double(), (32, 64), mode="bilinear"
    )
    scaled = Preprocess(32, 100, 3, "easyocr")(Image.fromarray(pixels))
    assert np.abs(scaled - exact[0].permute(1, 2, 0).numpy()).max() < 1


def test_the_sheet_puts_errors_first_and_escapes_text(make_predictor, make_set, tmp_path, caplog):
    model, folder = make_predictor(), make_set(words=["ab", "cd", "dab"])
    right = model.predict(folder / "0.png")[0].prediction
    (folder / "gt.txt").write_text(f"0.png\t{right}\n1.png\t<script>x\ngone.png\ta\n")
    model.explain(tmp_path / "sheet.html", input=folder)
    page = (tmp_path / "sheet.html").read_text("utf-8")
    assert page.index("gone.png") < page.index("&lt;script&gt;x") < page.index("0.png")
    assert "wrong: 2" in page and "<script" not in page and page.count("<img") == 4
    assert "1 of the files were not read" in caplog.text and "gone.png" in caplog.text
    model.explain(tmp_path / "sheet.png", input=folder)
    assert {(198, 40, 40), (26, 127, 55)} <= {
        c for _, c in Image.open(tmp_path / "sheet.png").getcolors(1 << 20)
    }


@pytest.mark.parametrize(
    "arguments",
    [
        {"resize": "easyocr"},
        {"rectifier": "tps", "extractor": "vgg", "sequence": "none", "head": "attention", "max_length": 2},
    ],
    ids=["ctc", "tps-attention"],
)
def test_onnx_runtime_gives_our_logits(make_predictor, draw, tmp_path, arguments):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = make_predictor(width=32, **arguments)
    if "rectifier" in arguments:
        torch.nn.init.normal_(model.network.rectifier.points.weight, std=0.01)
    model.export("onnx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["charset"] == "abcd12"
    for words in (["a"], ["cab", "bad", "dab"]):
        images = to_batch([model.network.preprocess(draw(word)) for word in words])
        ours = model.logits(images)
        theirs = session.run(None, {"images": images.contiguous().numpy()})[0]
        np.testing.assert_allclose(theirs[:, : ours.shape[1]], ours, atol=2e-3)


def test_allow_needs_a_forward_that_takes_the_attention_heads_bias(draw):
    class Mine(lightning_lm.SceneTextRecognizer):
        def forward(self, images, labels=None):
            return self.network(images, labels)

    model = Mine("ab", head="attention", channels=16, hidden_size=4, max_length=2).predictor()
    with pytest.raises(UserError, match=r"Mine\.forward must take bias"):
        model.predict(draw("a"), allow="a")


def test_int8_stays_close_and_is_made_once(make_predictor, draw, monkeypatch):
    pytest.importorskip("onnxruntime")
    model = make_predictor(width=32)
    images = to_batch([model.network.preprocess(draw(word)) for word in ("cab", "12", "d")]).numpy()
    exact, rough = model.logits(images), model.logits(images, int8=True)
    assert 0 < np.linalg.norm(exact - rough) < 0.1 * np.linalg.norm(exact)
    monkeypatch.delattr("lightning_lm.models.scene_text.runner.quantized")
    torch.testing.assert_close(
        make_predictor(width=32).logits(images[1:], int8=True), rough[1:], atol=0.05, rtol=0
    )


def edit_distance(a, b):
    return counts(ScoringProtocol(Charset(PRINTABLE), case_sensitive=True), a, b)[3]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.text("abc", max_size=5), st.text("abc", max_size=5))
def test_edit_distance_is_its_definition(a, b):
    def slow(a, b):
        if not a or not b:
            return len(a + b)
        return min(slow(a[1:], b) + 1, slow(a, b[1:]) + 1, slow(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(a, b) == slow(a, b)


def test_scores():
    pairs = [("Cafe!", "CAFE"), ("cat", "cart"), (None, "dog"), ("", "дом")]
    assert summary(np.sum([counts(ScoringProtocol(Charset(PRINTABLE)), *pair) for pair in pairs], 0)) == {
        "word_accuracy": 1 / 4,
        "exact_accuracy": 0,
        "normalized_edit_distance": (1 + 3 / 4) / 4,
        "character_error_rate": (1 + 3 + 3) / 14,
        "images": 4,
        "unreadable_images": 1,
    }
    assert ScoringProtocol(Charset(PRINTABLE), case_sensitive=True).pair("Cafe!", "CAFE") == ("Cafe!", "CAFE")
    assert ScoringProtocol(Charset("дом1")).pair("мод-1", "ДОМ 1") == ("мод1", "дом1")


def test_exact_accuracy_sees_signs_and_points():
    pairs = [("1250", "12.50"), ("40", "-40"), ("100", "100")]
    scores = summary(np.sum([counts(ScoringProtocol(Charset(PRINTABLE)), *pair) for pair in pairs], 0))
    assert (scores["word_accuracy"], scores["exact_accuracy"]) == (1, 1 / 3)


def test_edit_distance_of_long_lines_that_are_shifted():
    common = "".join(map(chr, range(0x4E00, 0x4E00 + 100)))
    assert edit_distance("x" * 40 + common, common + "y" * 40) == 80
