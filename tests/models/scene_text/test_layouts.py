"""The lists that OCR tools write, and images in memory."""

import io
import json
import pickle
import random

import numpy as np
import pytest

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.tasks.pictures.charset import read_charset
from lightning_lm.tasks.pictures.sources import open_sets

WORDS = ["text", "red, green", "1,200"]


def lines(form):
    return "".join(form.format(n=n, word=word) + "\n" for n, word in enumerate(WORDS))


@pytest.fixture
def folder(make_set):
    folder = make_set(words=WORDS)
    (folder / "gt.txt").unlink()
    return folder


@pytest.fixture
def check(draw):
    def check(source, **options):
        (images,) = open_sets(source, ReadOptions(**options), labelled=True)
        images = pickle.loads(pickle.dumps(images))
        assert list(images.labels()) == WORDS
        for index, word in enumerate(WORDS):
            np.testing.assert_array_equal(images.image(index), draw(word))

    return check


MMOCR = [{"img_path": f"{n}.png", "instances": [{"text": word}]} for n, word in enumerate(WORDS)]


@pytest.mark.parametrize(
    ("name", "format", "content"),
    [
        ("labels.csv", "easyocr", "filename,words\n" + lines("{n}.png,{word}")),
        ("labels.csv", "csv", "filename,words\n" + lines('{n}.png,"{word}"')),
        ("labels.csv", "csv", lines('{n}.png,"{word}"')),
        ("labels.csv", "csv", lines('"{word}";"{n}.png"')),
        ("labels.csv", "csv", "file, words\n" + lines('{n}.png, "{word}"')),
        ("gt.txt", "icdar", lines('{n}.png, "{word}" ')),
        ("gt.txt", "mlt", lines("{n}.png,Latin,{word}")),
        ("gt.txt", "tsv", "path\tlabel\n" + lines("{n}.png\t{word}")),
        ("gt.txt", "image_list", lines("{n}.png,{word}")),
        ("label.txt", "image_list", lines("{n}.png {word}")),
        ("rec_gt.txt", "paddleocr", lines('["{n}.png"]\t{word}')),
        ("labels.json", "doctr", json.dumps({f"{n}.png": word for n, word in enumerate(WORDS)})),
        ("labels.json", "mmocr", json.dumps({"metainfo": {"task_name": "textrecog"}, "data_list": MMOCR})),
        ("metadata.jsonl", "jsonl", lines('{{"filename": "{n}.png", "text": "{word}"}}')),
    ],
    ids=lambda value: value[:14],
)
def test_a_layout_is_found_and_has_a_name(folder, check, name, format, content):
    (folder / name).write_text(content)
    check(folder)
    check(folder / name, format=format)


def test_mjsynth_has_its_words_in_the_file_names(folder, check):
    for n, word in enumerate(WORDS):
        (folder / f"{n}.png").rename(folder / f"{n}_{word}_70{n}.png")
    (folder / "annotation.txt").write_text(lines("./{n}_{word}_70{n}.png 70{n}"))
    check(folder / "annotation.txt")
    (folder / "imlist.txt").write_text(lines("./{n}_{word}_70{n}.png"))
    check(folder / "imlist.txt", format="mjsynth")


@pytest.mark.parametrize(("ending", "format"), [(".gt.txt", None), (".txt", "tesstrain")])
def test_a_label_file_for_each_image(folder, check, ending, format):
    for n, word in enumerate(WORDS):
        (folder / f"{n}{ending}").write_text(word + "\n")
    (folder / "1.png").rename(folder / "1.bin.png")
    check(folder, format=format)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (lines("{n}.png\t{word}\t0.9{n}"), "data.label_column", {"label_column": "column_2"}),
        (lines('{n}.png,Greek,"{word}"'), "data.label_column", {"label_column": "column_3"}),
        (
            lines('{n}.png "{word}" 0.9{n}'),
            "line 1: .* score",
            {"separator": "space", "label_column": "column_2"},
        ),
        (lines("{n}.png Latin {word}"), "line 1: .* script", None),
        (lines('{n}.png\t[{{"transcription": "{word}", "points": [[0, 0]]}}]'), "list or JSON", None),
        ("My report\t\n" + lines("{n}.png\t{word}"), "line 1: .* title", None),
        ("image,score\n" + lines("{n}.png,0.{n}"), "no labels", None),
        ("image,text\n" + lines("{n}.png,{word}"), "line 3: .*data.format=easyocr", {"format": "easyocr"}),
    ],
    ids=range(8),
)
def test_what_follows_a_path_is_not_always_its_label(folder, check, content, message, options):
    (folder / "gt.txt").write_text(content)
    with pytest.raises(UserError, match=message):
        check(folder)
    if options:
        check(folder, **options)


def test_images_in_another_folder(folder, check):
    (folder.parent / "label.txt").write_text(lines("{n}.png\t{word}"))
    with pytest.raises(UserError, match=f"None of the 3 images .* data.image_folder={folder}"):
        check(folder.parent / "label.txt")
    check(folder.parent / "label.txt", image_folder=folder)
    (folder.parent / "labels.json").write_text(json.dumps({f"{n}.png": w for n, w in enumerate(WORDS)}))
    folder.rename(folder.parent / "images")
    check(folder.parent / "labels.json")  # as docTR keeps them


def test_tables_in_memory(folder, check, draw, make_predictor):
    pandas, datasets = pytest.importorskip("pandas"), pytest.importorskip("datasets")
    paths, pictures = sorted(folder.iterdir()), list(map(draw, WORDS))
    contents = [path.read_bytes() for path in paths]
    model = make_predictor()
    expected = model.predict(pictures)
    for cells in (paths, list(map(str, paths)), contents, pictures, list(map(np.asarray, pictures))):
        columns = {"id": [1, 2, 3], "crop": cells, "text": WORDS}
        for table in (
            columns,
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        ):
            check(table)
            assert model.predict(table) == expected
    for table in (
        pandas.DataFrame({"image": contents, "label": WORDS}, index=[9, 4, 7]),
        datasets.Dataset.from_dict({"image": pictures, "label": WORDS}),
        {"image": list(map(io.BytesIO, contents)), "label": WORDS},
    ):
        check(table)
        assert model.predict(table) == expected
    check({"file": [path.name for path in paths], "text": WORDS}, image_folder=folder)
    with open(paths[0], "rb") as file:
        for one in (file, [file], {"image": pictures[0]}):
            assert model.predict(one) == model.predict(pictures[0])
    assert "missing" in model.predict([pandas.NA])[0].error


def test_a_damaged_list_is_read_or_refused(folder):
    forms = [
        "{n}.png\t{word}",
        '{n}.png, "{word}"',
        "{n}.png,Latin,{word}",
        '{n}.png,"{word}"',
        "{n}.png {word}",
    ]
    generator, outcomes = random.Random(0), set()
    for _ in range(300):
        pieces = list(lines(generator.choice(forms)))
        pieces[generator.randrange(len(pieces))] = generator.choice([*'\t ,;"\\[{\0', ""])
        (folder / "gt.txt").write_text(content := "".join(pieces))
        try:
            (images,) = open_sets(folder, labelled=True)
            assert len(images) == len(content.splitlines()), content
            outcomes.add("read")
        except UserError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_charset_in_a_file(tmp_path):
    for content in ("a\r\nß\r\n \r\n字\r\n", "aß 字\n"):
        (tmp_path / "dict.txt").write_bytes(content.encode())
        assert read_charset(str(tmp_path / "dict.txt")) == "aß 字"
    (tmp_path / "dict.txt").write_text("a\n<eos>\n")
    with pytest.raises(UserError, match="line 2"):
        read_charset(str(tmp_path / "dict.txt"))
    assert read_charset("abc/.") == "abc/."


def test_the_shared_exports(shared):
    exports = shared / "inputs/exports"
    cases = json.loads((exports / "expected.json").read_text("utf-8"))
    cases = {
        name: case["expected"] for name, case in cases.items() if "unreadable_images" in case["expected"]
    }
    assert len(cases) == 6
    for name, expected in cases.items():
        options = ReadOptions(image_folder=exports / "image_root/imgs" if "image_root" in name else None)
        (images,) = open_sets(exports / name, options, labelled=True)
        assert list(images.labels()) == expected["labels"]
        assert all(images.image(index).width for index in range(expected["images"]))


def test_the_command_takes_a_folder_and_a_charset_file(cli, folder, tmp_path):
    (tmp_path / "list.txt").write_text(lines("{n}.png\t{word}"))
    (tmp_path / "dict.txt").write_text("t\ne\nx\n")
    data = [f"data.train={tmp_path}/list.txt", f"data.image_folder={folder}", "data.split=[1]"]
    model = [f"model.charset={tmp_path}/dict.txt", "model.channels=16", "model.hidden_size=8"]
    cli("train", "recipe=scene_text", *data, *model, "trainer.max_steps=1", f"output_dir={tmp_path}/run")
    assert lightning_lm.load(tmp_path / "run").network.charset.characters == "tex"
