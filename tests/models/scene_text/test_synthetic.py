import random
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.tasks.pictures.augment import arched, augment
from lightning_lm.tasks.pictures.charset import LATIN, PRINTABLE, Charset
from lightning_lm.tasks.pictures.fonts import Font, Fonts, bundled_folder, bundled_fonts
from lightning_lm.tasks.pictures.phrases import PhraseSampler
from lightning_lm.tasks.pictures.printing import spread_out
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import count_words


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_an_image_depends_only_on_its_seed(mode):
    def generator():
        words = Counter(["harbour", "view", "naïve"])
        return SyntheticWords(
            Charset(PRINTABLE), 32, mode, bundled_fonts(), words, lambda text: len(text) < 14
        )

    first, second = generator(), generator()
    forward = [first.sample(random.Random(seed)) for seed in range(120)]
    assert forward == [second.sample(random.Random(seed)) for seed in reversed(range(120))][::-1]
    texts = {text for _, text in forward}
    assert {"harbour", "Harbour", "HARBOUR"} <= texts and any(" " in text for text in texts)
    assert all(0 < len(text) < 14 and set(text) <= set(PRINTABLE) for text in texts)
    assert all(image.mode == mode and np.ptp(image) > 3 for image, _ in forward)


def test_other_scripts_and_the_users_words(tmp_path, caplog):
    (tmp_path / "words.txt").write_text("дом мод\nhouse שלום", "utf-8")
    words = SyntheticWords(
        Charset("домשלום\U0010fff0"), fonts=bundled_fonts(), words=count_words(tmp_path / "words.txt")
    )
    assert "No font draws 1 characters" in caplog.text
    texts = Counter(words.sample(random.Random(seed))[1] for seed in range(60))
    assert {text for text, _ in texts.most_common(3)} == {"дом", "мод", "שלום"}


def test_fonts_never_draw_a_wrong_glyph(tmp_path):
    assert Font(bundled_folder() / "DejaVuSerif-Italic.ttf", 36).draws(PRINTABLE + "é")
    assert not Font(bundled_folder() / "DejaVuSans.ttf", 36).draws("字")
    assert not Font(bundled_folder() / "cmex10.ttf", 36).draws("A")  # It has large brackets there.
    (tmp_path / "broken.ttf").write_bytes(b"not a font")
    with pytest.raises(UserError, match="No font in"):
        Fonts([tmp_path], 36)


@pytest.mark.parametrize("size", [(1, 1), (300, 1), (2, 400), (90, 30)])
def test_augmentation_takes_any_shape(draw, size):
    image = draw("word").resize(size).convert("RGB")
    copies = [augment(image, random.Random(seed % 20), 32) for seed in range(21)]
    assert copies[0] == copies[20] != copies[1]
    assert all(copy.mode == "RGB" for copy in copies)


@pytest.mark.parametrize("arc", [-2.0, 0.4, 2.5])
def test_an_arch_takes_its_points_along(arc):
    image, points = Image.new("L", (300, 120)), np.array([(x, y) for x in (50, 150, 250) for y in (45, 75)])
    for x, y in points.tolist():
        image.paste(255, (x - 4, y - 4, x + 4, y + 4))
    bent, moved = arched(image, points, arc)
    assert all(bent.getpixel(tuple(point)) > 200 for point in moved.astype(int).tolist())
    assert np.sign(moved[0, 1] - moved[2, 1]) == np.sign(arc)


def test_rows_spell_what_they_show_and_put_no_caron_before_a_tall_letter():
    sampler = PhraseSampler(Charset(LATIN), Counter(["northwind"]), LATIN)
    rng, font = random.Random(0), Font(bundled_fonts()[0], 20)
    assert {sampler._word(rng, accents=1)[3:5] for _ in range(20)} == {"th"}
    shown = [spread_out("Tea 2 4.50", font, rng) for _ in range(40)]
    assert any("......" in text for text in shown) and any("   " in text for text in shown)
    assert {tuple(re.sub(r"(\. ?){6,}|_{6,}", " ", text).split()) for text in shown} == {("Tea", "2", "4.50")}
