import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lightning_lm import UserError
from lightning_lm.tasks.pictures.annotations import read_pictures

TEXTS = ["Café", "1,000", "", 'a "b", c']
CORNERS = [[[5, y], [60, y], [60, y + 10], [5, y + 10]] for y in (0, 12, 24, 36)]
MARKS = list(zip(TEXTS, CORNERS, strict=True))


def flat(corners):
    return ",".join(str(number) for corner in corners for number in corner)


def paddle(path):
    marks = [{"transcription": text or "###", "points": corners} for text, corners in MARKS]
    return f"{path}\t{json.dumps(marks, ensure_ascii=False)}\n"


WORDS = [{"text": text, "points": np.ravel(corners).tolist()} for text, corners in MARKS]
FILES = {
    "gt/gt_a.txt": "".join(f"{flat(corners)},{text or '###'}\n" for text, corners in MARKS),
    "a.txt": "".join(f"{flat(corners)},Latin,{text or '###'}\n" for text, corners in MARKS),
    "gt/a.txt": "".join(f'{flat(c)},{int(not text)},"{text or "###"}"\n' for text, c in MARKS),  # RCTW
    "gt_a.txt": "".join(
        f"5, {c[0][1]}, 60, {c[2][1]}, {json.dumps(text, ensure_ascii=False)}\n" for text, c in MARKS
    ),
    "Label.txt": paddle("set/images/a.png"),
    "train.txt": paddle("images\\a.png"),
    "marks.jsonl": json.dumps({"image": "images/a.png", "words": WORDS}) + "\n",
    "marks.csv": pd.DataFrame({"image": ["images/a.png"], "words": [json.dumps(WORDS)]}).to_csv(index=False),
}


@pytest.fixture
def folder(tmp_path):
    for name in ("images", "gt"):
        (tmp_path / "set" / name).mkdir(parents=True)
    Image.new("RGB", (80, 50)).save(tmp_path / "set/images/a.png")
    Image.new("RGB", (80, 50)).save(tmp_path / "set/about.pdf")
    return tmp_path / "set"


def found(source):
    (picture,) = read_pictures(source)
    picture.check()
    return [(mark.text, mark.points.tolist()) for mark in picture.marks]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_marks(folder, name, encoding, newline):
    (folder / name).write_text(FILES[name] + "\n", encoding, newline=newline)
    assert found(folder / name if name.startswith(("train", "marks")) else folder) == MARKS


def test_a_table_in_memory_and_a_picture_with_no_text(folder):
    assert found({"image": [Image.new("L", (80, 50))], "words": [WORDS]}) == MARKS
    (folder / "gt/gt_a.txt").write_text("")
    assert found(folder) == []


@pytest.mark.parametrize(
    ("item", "text"),
    [
        *(({"transcription": text}, "") for text in ("TEMPORARY", "待识别", "无法识别")),
        ({"transcription": "blurred", "difficult": True}, ""),
        ({"transcription": "clear", "difficult": False}, "clear"),
        ({"text": "TEMPORARY"}, "TEMPORARY"),
    ],
)
def test_what_ppocrlabel_did_not_transcribe_is_unreadable(folder, item, text):
    (folder / "Label.txt").write_text(f"images/a.png\t{json.dumps([item | {'points': CORNERS[0]}])}")
    assert found(folder) == [(text, CORNERS[0])]


@pytest.mark.parametrize(("rest", "text"), [('1,"faint"', ""), ("1,250,000", "1,250,000"), ("1,5", "1,5")])
def test_numbers_after_four_corners(folder, rest, text):
    (folder / "gt_a.txt").write_text(f"{flat(CORNERS[0])},{rest}")
    assert found(folder) == [(text, CORNERS[0])]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("other.txt", "", "has no gt_a.txt"),
        ("gt_a.txt", "1,2,3,4,word", "line 1: expected x1,y1"),
        ("gt_a.txt", ",".join(["7"] * 28) + ",bent", "outlines of more points"),
        ("gt_a.txt", "5,5,30,2,60,5,60,20,5,20,WORD", "line 1: .* outlines of more points"),
        ("gt_a.txt", "100,0,160,0,160,9,100,9,far", "'far' lies outside .* 80 by 50"),
        ("gt_a.txt", "0.1,0.1,0.5,0.1,0.5,0.3,0.1,0.3,shares", "in pixels"),
        ("Label.txt", 'images/a.png\t[{"transcription": "a"', "line 1: expected a list"),
        (
            "Label.txt",
            'images/a.png\t[{"label": "a", "points": [[1, 2], [3, 4], [1, 9]]}]',
            "expected a list",
        ),
        ("Label.txt", 'images/a.png\t[{"text": "a", "points": [[1, 2], [3, 4]]}]', "three points"),
        ("Label.txt", "images/gone.png\t[]", "Cannot read .*gone.png"),
    ],
)
def test_bad_marks_are_refused(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(UserError, match=message):
        found(folder)
