import random

import pytest

from lightning_lm.cli.composition import compose


def typed(value):
    return compose("train", ["recipe=lda", f"data.stop_words={value}"]).config["data"]["stop_words"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("[für,über]", ["für", "über"]),
        ("[ 的 , 'a,é', l'été, don't, 3, null]", ["的", "a,é", "l'été", "don't", 3, None]),
        ("s3://bücket/wörter.txt", "s3://bücket/wörter.txt"),
        (r"C:\Jürgen\stop.txt", r"C:\Jürgen\stop.txt"),
        ("{a:é,b:[ü]}", {"a": "é", "b": ["ü"]}),
        ("${name}/wörter.txt", "lda/wörter.txt"),
    ],
)
def test_letters_beyond_ascii_need_no_quotes(value, expected):
    assert typed(value) == expected


def test_a_file_of_words_is_taken_as_typed(tmp_path):
    (path := tmp_path / "wörter (1), neu.txt").touch()
    assert typed(path) == str(path)


def test_any_list_of_words():
    generator = random.Random(0)
    words = ["".join(generator.choices("aé字ß😀-.:", k=4)) + "x" for _ in range(200)]
    assert typed(f"[{','.join(words)}]") == words
