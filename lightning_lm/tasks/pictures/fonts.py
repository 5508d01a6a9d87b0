"""Fonts for synthetic words: where they are, and which characters each one really draws."""

import functools
import os
import random
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lightning_lm.errors import UserError, import_extra

SUFFIXES = (".ttf", ".otf", ".ttc")
SYSTEM_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "/usr/share/texmf/fonts/opentype",
    "~/.fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
)
PLAIN = 0.55  # Script and display fonts are less like a plain one than this.
UNUSUAL = re.compile("ital|obli|thin|extralight|hairline", re.IGNORECASE)  # common files, but rare in print


class Glyph(NamedTuple):
    """Ink, and its place relative to the pen on the baseline."""

    mask: Image.Image
    left: int
    top: int
    advance: float


class Font:
    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self._face = ImageFont.truetype(path, size)
        self._glyphs: dict[str, Glyph] = {}
        self._draws: dict[str, bool] = {}

    @functools.cached_property
    def _placeholder(self) -> bytes:
        return self.render("\U0010fffd").mask.tobytes()

    def render(self, text: str, *, smooth: bool = True) -> Glyph:
        """Unless it is `smooth`, each pixel is on or off."""
        mode = "L" if smooth else "1"
        left, top, right, bottom = map(int, self._face.getbbox(text, mode, anchor="ls"))
        draw = ImageDraw.Draw(mask := Image.new("L", (max(right - left, 1), max(bottom - top, 1))))
        draw.fontmode = mode
        draw.text((-left, -top), text, 255, self._face, anchor="ls")
        ink = mask.getbbox() or (0, 0, 1, 1)
        return Glyph(mask.crop(ink), left + ink[0], top + ink[1], self._face.getlength(text))

    def at_size(self, size: int) -> "Font":
        return Font(self.path, size)

    def length(self, text: str) -> float:
        return sum(self.glyph(character).advance for character in text)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether pages and screens might be set in it."""
        return self._likeness("abdeghnqrsGRS", "abdeghnqrsGRS") > PLAIN

    @functools.cached_property
    def is_monospaced(self) -> bool:
        return self.length("i") == self.length("m")

    def glyph(self, character: str) -> Glyph:
        """Cached, since pasting a glyph costs a tenth of drawing it."""
        if character not in self._glyphs:
            if len(self._glyphs) > 500:  # Thousands of characters in hundreds of fonts would fill memory.
                self._glyphs.clear()
            self._glyphs[character] = self.render(character)
        return self._glyphs[character]

    def draws(self, text: str) -> bool:
        for character in text:
            if character not in self._draws:
                self._draws[character] = character.isspace() or self._is_faithful(character)
        return all(self._draws[character] for character in text)

    def _is_faithful(self, character: str) -> bool:
        mask = self.glyph(character).mask
        if mask.getbbox() is None or mask.tobytes() == self._placeholder:
            return False
        if character.isascii():
            return character in self._true_ascii
        bare = unicodedata.normalize("NFD", character)[0]  # Some fonts leave the accent off.
        return bare == character or mask.tobytes() != self.glyph(bare).mask.tobytes()

    @functools.cached_property
    def _true_ascii(self) -> str:
        """Symbol fonts put pictures or Greek in place of Latin letters; some display fonts have one case."""
        found = ""
        if self._likeness("CDFGLQRSUVW", "CDFGLQRSUVW") > 0.3:
            found += string.ascii_uppercase + string.punctuation
            if self._likeness("abdehnqr", "abdehnqr") > self._likeness("abdehnqr", "ABDEHNQR"):
                found += string.ascii_lowercase
        if found or self._likeness(string.digits, string.digits) > 0.4:
            found += string.digits
        return found

    def _likeness(self, ours: str, plain: str) -> float:
        """The mean correlation between our glyphs and those of a plain font."""

        def shapes(font: Font, characters: str) -> np.ndarray:
            masks = [font.glyph(c).mask.resize((8, 8), Image.Resampling.BILINEAR) for c in characters]
            rows = np.stack([np.asarray(mask) for mask in masks]).reshape(len(masks), -1).astype(float)
            rows -= rows.mean(1, keepdims=True)
            return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)

        return float((shapes(self, ours) * shapes(_plain_font(), plain)).sum(1).mean())


def bundled_folder() -> Path:
    """Matplotlib's fonts, which every whole installation has."""
    return Path(import_extra("matplotlib").get_data_path(), "fonts", "ttf")


def bundled_fonts() -> list[Path]:
    return sorted(bundled_folder().glob("DejaVu*"))


@functools.cache
def _plain_font() -> Font:
    return Font(bundled_folder() / "DejaVuSans-Bold.ttf", 32)


@functools.cache
def _open(path: Path, size: int) -> Font | None:
    try:
        return Font(path, size)
    except OSError:  # Damaged, or a bitmap font of another size.
        return None


def _font_files(place: str | Path) -> list[Path]:
    path = Path(os.path.expandvars(place)).expanduser()
    return [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.suffix.lower() in SUFFIXES)


class Fonts:
    """Font files or folders, by default the machine's. Each file is opened when it is first picked."""

    def __init__(self, places: Sequence[str | Path] | None, size: int) -> None:
        for place in places or ():
            if not any(_open(path, size) for path in _font_files(place)):
                raise UserError(
                    f"No font in {place}. Give data.fonts a .ttf or .otf file, or a folder of them."
                )
        places = places or (*SYSTEM_FOLDERS, *bundled_fonts())
        self.size = size
        families = defaultdict(list)
        for path in (path for place in places for path in _font_files(place)):
            families[re.split(r"[-_ ]", path.stem)[0][:6].lower()].append(path)
        # A family of forty styles should count for more than a family of one, but not forty times more.
        self._weights = np.cumsum([len(f) ** -0.6 for f in families.values() for _ in f]).tolist()
        self.paths = [path for family in families.values() for path in family]

    def pick(self, text: str, rng: random.Random, *, plain: bool = False, mono: bool = False) -> Font | None:
        """A random font that draws `text`, if there is one.

        With `plain`, most are fonts for body text. With `mono`, most are monospaced.
        """
        for attempt in range(40):
            font = _open(rng.choices(self.paths, cum_weights=self._weights)[0], self.size)
            if not font or (mono and not font.is_monospaced):
                continue
            if plain and UNUSUAL.search(font.path.stem) and rng.random() < 0.8:
                continue
            if font.draws(text) and (not plain or attempt > 5 or font.is_plain):
                return font
        fonts = (_open(path, self.size) for path in rng.sample(self.paths, len(self.paths)))
        return next((font for font in fonts if font and font.draws(text)), None)
