import pickle

import lmdb
import numpy as np
import pytest
from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.tasks.pictures.sources import open_sets

LABELS = ["007", 'say "hi", NA', "null", "Straße 字"]


def write_lmdb(folder, files):
    folder.mkdir(parents=True)
    with lmdb.open(str(folder), map_size=1 << 22) as database, database.begin(write=True) as transaction:
        transaction.put(b"num-samples", b"%d" % len(files))
        for number, (file, label) in enumerate(zip(files, LABELS, strict=True), 1):
            transaction.put(b"image-%09d" % number, file.read_bytes())
            transaction.put(b"label-%09d" % number, label.encode())
    return folder


def check(source, draw, **options):
    (images,) = open_sets(source, ReadOptions(**options), labelled=True)
    assert list(images.labels()) == LABELS
    for index, label in enumerate(LABELS):
        np.testing.assert_array_equal(images.image(index), draw(label))
    return images


def test_text_and_table_layouts(make_set, draw):
    folder = make_set("a-b, c", LABELS)
    check(folder, draw)
    quoted = ['"' + label.replace('"', '""') + '"' for label in LABELS]
    layouts = {
        "windows.txt": "\ufeff"
        + "".join(f".\\{n}.png\t{label}\r\n" for n, label in enumerate(LABELS))
        + "\r\n",
        "icdar.txt": "".join(
            f'{n}.png, "' + label.replace('"', '\\"') + '"\n' for n, label in enumerate(LABELS)
        ),
        "spaced.txt": "".join(f"{n}.png {label}\n" for n, label in enumerate(LABELS)),
        "named.csv": "id,words,filename\n" + "".join(f"{n},{q},{n}.png\n" for n, q in enumerate(quoted)),
        "bare.csv": "".join(f"{n}.png,{q}\n" for n, q in enumerate(quoted)),
        "other.csv": "crop,reading\n" + "".join(f"{n}.png,{q}\n" for n, q in enumerate(quoted)),
    }
    for name, content in layouts.items():
        (folder / name).write_bytes(content.encode())
        check(folder / name, draw)
    (folder / "two.csv").write_text(
        "p,x,y\n" + "".join(f"{n}.png,x,{q}\n" for n, q in enumerate(quoted)), "utf-8"
    )
    check(folder / "two.csv", draw, label_column="y")
    with pytest.raises(UserError, match="label_column"):
        check(folder / "two.csv", draw)


def test_lmdb(make_set, tmp_path, draw):
    files = sorted(make_set(words=LABELS).glob("*.png"))
    first, second = (write_lmdb(tmp_path / "root" / name, files) for name in ("MJ-train", "ST/part"))
    images = check(first, draw)
    assert list(pickle.loads(pickle.dumps(images)).labels()) == LABELS
    assert images.row(1) == {"image": f"{first}, image 2", "label": LABELS[1]}
    assert [each.name for each in open_sets(tmp_path / "root", labelled=True)] == [str(first), str(second)]
    cut = write_lmdb(tmp_path / "cut", files)
    (cut / "data.mdb").write_bytes((cut / "data.mdb").read_bytes()[:9000])
    with pytest.raises(UserError, match="cut short"):
        open_sets(cut, labelled=True)


def test_hub_sets_and_parquet(make_set, tmp_path, draw, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    images = [
        {"bytes": file.read_bytes(), "path": None} for file in sorted(make_set(words=LABELS).glob("*.png"))
    ]
    rows = datasets.Dataset.from_dict({"jpg": images, "text": LABELS}).cast_column("jpg", datasets.Image())
    rows.to_parquet(tmp_path / "hub" / "train.parquet")
    check(f"hf:{tmp_path}/hub:train", draw)
    check(tmp_path / "hub" / "train.parquet", draw)


def test_a_column_of_the_crops_documents_is_not_taken_for_the_crops(tmp_path):
    Image.new("L", (8, 8)).save(crop := tmp_path / "a.png")
    (images,) = open_sets({"document": ["a.pdf"], "crop": [str(crop)], "label": ["a"]}, labelled=True)
    assert images.source(0) == str(crop)


def test_plain_folders_are_walked_in_natural_order(tmp_path, draw):
    (tmp_path / "sub").mkdir()
    names = ["2.png", "10.PNG", "sub/1.jpg"]
    for name in [*names, ".hidden.png"]:
        draw("a").save(tmp_path / name)
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "notes.md").write_text("not an image")
    (images,) = open_sets(tmp_path, labelled=False)
    assert [images.source(i) for i in range(len(images))] == [str(tmp_path / name) for name in names]
    with pytest.raises(UserError, match=r"no labels.*gt\.txt"):
        open_sets(tmp_path, labelled=True)
    (tmp_path / "sub" / "gt.txt").write_text("1.jpg\ta\n")
    assert [len(each) for each in open_sets(tmp_path, labelled=False)] == [1, 2]
    assert [len(each) for each in open_sets(tmp_path, labelled=True)] == [1]
    (tmp_path / "gt.txt").write_text("2.png\ta\nnonsense\n")
    with pytest.raises(UserError, match="line 2"):
        open_sets(tmp_path, labelled=True)
