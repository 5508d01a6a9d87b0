import io
import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from lightning_lm.errors import UserError
from lightning_lm.io.images import read_image, read_pages


def word():
    image = Image.new("L", (90, 30), 255)
    ImageDraw.Draw(image).text((4, 2), "Harbour", 0, font_size=22)
    return image


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def grey(source):
    image = read_image(source)
    assert image.mode in ("L", "RGB")
    return np.asarray(image.convert("L")).astype(float)


PLAIN = np.asarray(word())


def inked(level):
    return Image.fromarray(np.dstack([np.full_like(PLAIN, level)] * 3 + [255 - PLAIN]))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(word().rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def keyed():
    image = Image.fromarray((PLAIN < 128).astype(np.uint8)).convert("P")
    image.putpalette([0] * 6)
    return encoded(image, transparency=0)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (encoded(Image.fromarray(PLAIN.astype(np.uint16) * 257)), PLAIN),
        (encoded(Image.fromarray(PLAIN.astype(np.uint16) * 16), "TIFF"), PLAIN),
        (encoded(Image.fromarray(PLAIN / np.float32(255)), "TIFF"), PLAIN),
        (encoded(inked(0)), PLAIN),
        (encoded(inked(0).convert("LA")), PLAIN),
        (encoded(inked(255)), 255 - PLAIN),
        (encoded(word().convert("CMYK"), "JPEG", quality=95), PLAIN),
        (encoded(word().convert("P"), "GIF"), PLAIN),
        (keyed(), 255 * (PLAIN >= 128)),
        (turned(), PLAIN),
        (word(), PLAIN),
        (PLAIN[:, :, None], PLAIN),
        (np.dstack([PLAIN] * 3) / 255, PLAIN),
        (PLAIN.astype(np.int64), PLAIN),
        (PLAIN.astype(np.float32) / 2, PLAIN / 2),
        (PLAIN > 127, 255 * (PLAIN > 127)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_form_shows_the_same_word(source, expected):
    assert np.abs(grey(source) - expected).mean() < 1.5


@pytest.mark.parametrize(("ink", "panel"), [(0, 255), (255, 0), (0, 225), (110, 255)])
def test_text_on_a_transparent_ground_stands_out_beside_a_panel(ink, panel):
    image = Image.new("RGBA", (900, 600))
    image.paste(inked(ink))
    image.paste((panel, panel, panel, 255), (120, 0, 880, 580))
    pixels = grey(image)[:30, :90]
    assert abs(pixels[PLAIN == 0].mean() - pixels[PLAIN == 255].mean()) > 90


def shades(format, **options):
    first, *others = (Image.new("L", (72, 36), shade) for shade in (40, 120, 200))
    return encoded(first, format, save_all=True, append_images=others, **options)


@pytest.mark.parametrize("format", ["TIFF", "PDF", "GIF", "PNG", "WEBP"])
def test_every_page_is_read_and_none_is_taken_for_the_whole(format):
    pages = list(read_pages(shades(format)))
    assert [np.median(page) for page in pages] == pytest.approx([40, 120, 200], abs=2)
    assert {page.size for page in pages} == {(200, 100) if format == "PDF" else (72, 36)}
    with pytest.raises(UserError, match=r"3 pages .* detect=true"):
        read_image(shades(format))


def test_previews_are_no_pages():
    pytest.importorskip("PIL", "11.1", "older releases cannot write a TIFF with a preview")
    preview = Image.new("L", (9, 3))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    for format in ("TIFF", "MPO"):
        assert read_image(encoded(word(), format, save_all=True, append_images=[preview])).size == (90, 30)


def test_a_huge_pdf_page_is_drawn_smaller():
    assert read_image(encoded(Image.new("L", (200, 2)), "PDF", resolution=1)).size == (5000, 50)


@pytest.mark.parametrize("format", ["TIFF", "PDF"])
@pytest.mark.parametrize("share", [0.2, 0.33, 0.5, 0.67, 0.9])
def test_a_document_that_is_cut_short_gives_an_error(format, share):
    for content in shades(format), shades(format, compression="tiff_lzw"):
        pages = list(read_pages(content[: round(share * len(content))], "cut"))
        assert isinstance(pages[-1], UserError) and str(pages[-1]).startswith("Cannot read cut")


def test_heic_is_read_or_names_its_extra(monkeypatch):
    pytest.importorskip("pillow_heif").from_pillow(word().convert("RGB")).save(
        file := io.BytesIO(), quality=95
    )
    assert np.abs(grey(file) - PLAIN).mean() < 1.5
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match="'heic' extra"):
        read_image(file)


def test_the_awkward_files_show_what_the_plain_one_does(shared):
    files = sorted((shared / "inputs" / "images").iterdir())
    plain = grey(shared / "inputs" / "images" / "plain.png")
    assert len(files) == 9
    for file in files:
        assert abs(np.corrcoef(grey(file).ravel(), plain.ravel())[0, 1]) > 0.98, file.name


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    content = bytearray(encoded(word()))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UserError, match=r"big\.png: it is over the limit of 64,000,000 pixels"):
        read_image(bytes(content), "big.png")


def test_errors_name_the_file_and_the_reason(tmp_path):
    (tmp_path / "cut.png").write_bytes(encoded(word())[:200])
    (tmp_path / "script.png").write_bytes(encoded(word(), "EPS"))
    for name, reason in {
        "cut.png": "truncated",
        "script.png": "known image format",
        "no.png": "No such",
    }.items():
        with pytest.raises(UserError, match=f"{name}: .*{reason}"):
            read_image(tmp_path / name)
    for array in (np.zeros((3, 30, 90)), np.zeros((0, 5)), np.full((4, 4), np.nan), None):
        with pytest.raises(UserError):
            read_image(array)


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP", "BMP"]), st.integers(0, 600), st.binary(max_size=6))
def test_a_damaged_file_gives_pixels_or_a_user_error(format, at, damage):
    content = encoded(word(), format)
    try:
        assert grey(content[:at] + damage + content[at + 3 :]).ndim == 2
    except UserError as error:
        assert str(error).startswith("Cannot read")
