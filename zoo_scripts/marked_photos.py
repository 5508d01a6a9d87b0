"""Gather the photographs that `text-detector-base` is trained and validated on.

Usage: python zoo_scripts/marked_photos.py TOTAL_TEXT IC03 DATA FOLDER

TOTAL_TEXT holds train_images/ and train_gts/, IC03 is SceneTrialTrain, and DATA has photos/ and words_more/.
FOLDER gets train.parquet and val.parquet. No earlier detector has seen the validation photographs.
"""

import io
import random
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

SIDE, VALIDATION = 800, 100
ALIKE = 0.9  # the correlation of two thumbnails at which one is taken for a copy

Photo = tuple[str, Path, list[tuple[str, list[float]]]]  # name, file, and each word with its outline


def total_text(folder: Path, crops: list[str], cleared: set[str]) -> Iterator[Photo]:
    """Without CUTE80's photographs, which are a test set. The crops and the `cleared` names have none."""
    known = " ".join(["", *crops, ""])
    for file in sorted(folder.glob("train_images/*")):
        lines = (folder / f"train_gts/{file.name}.txt").read_text("utf-8", "replace").splitlines()
        cells = [line.split(",") for line in lines if line]
        words = [("" if "#" in each[-1] else each[-1], list(map(float, each[:-1]))) for each in cells]
        texts = [text for text, _ in words if len(text) > 1]
        found = [f" {first} {second} " in known for first, second in pairwise(texts)]
        if file.stem in cleared or (not 70 <= int(file.stem[3:]) <= 200 and 2 * sum(found) > len(found)):
            yield file.stem, file, [word for word in words if len(word[1]) >= 6]


def ic03(folder: Path) -> Iterator[Photo]:
    """Without the photographer whose part is our test set."""
    for image in ElementTree.parse(folder / "words.xml").getroot():
        name, words = image.findtext("imageName", ""), []
        for box in image.iter("taggedRectangle"):
            x, y, width, height = (float(box.attrib[key]) for key in ("x", "y", "width", "height"))
            words.append(
                (box.findtext("tag", ""), [x, y, x + width, y, x + width, y + height, x, y + height])
            )
        if not name.startswith("ryoungt"):
            yield name, folder / name, words


def row_of(photo: Photo) -> dict[str, Any]:
    name, file, words = photo
    image, data = Image.open(file), io.BytesIO()
    width = image.width
    image.thumbnail((SIDE, SIDE))
    image.convert("RGB").save(data, "JPEG", quality=92)
    scale = image.width / width
    marks = [{"text": text, "points": [round(value * scale, 1) for value in each]} for text, each in words]
    return {"name": name, "image": data.getvalue(), "words": marks}


def thumbnail(row: dict[str, Any]) -> np.ndarray:
    (image := Image.open(io.BytesIO(row["image"]))).draft("L", (64, 64))
    pixels = np.asarray(image.convert("L").resize((24, 24)), float).ravel()
    return (pixels - pixels.mean()) / pixels.std() / 24


def words_of(row: dict[str, Any]) -> set[str]:
    return {word["text"].lower() for word in row["words"] if len(word["text"]) > 2}


def is_like(row: dict[str, Any], others: list[dict[str, Any]], thumbnails: np.ndarray) -> bool:
    """A copy of one of the others, or another view of its sign: most of their words are the same."""
    own = words_of(row)
    same_sign = any(2 * len(own & each) > max(len(own | each), 2) for each in map(words_of, others))
    return same_sign or (thumbnails @ thumbnail(row)).max() > ALIKE


def main(total: Path, scene_trial: Path, data: Path, folder: Path) -> None:
    crops = pq.read_table(data / "words_more/totaltext_train.parquet")["label"].to_pylist()
    seen = set(pq.read_table(data / "photos/totaltext_train.parquet")["name"].to_pylist())
    photos = [*total_text(total, [crop for crop in crops if len(crop) > 1], seen), *ic03(scene_trial)]
    tests = [row for file in data.glob("photos/*_test.parquet") for row in pq.read_table(file).to_pylist()]
    thumbnails = np.array([thumbnail(row) for row in tests])
    rows = [row for row in map(row_of, photos) if not is_like(row, tests, thumbnails)]
    val = random.Random(0).sample([row for row in rows if row["name"] not in seen], VALIDATION)
    train = [row for row in rows if row not in val]
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", train), ("val", val)):
        pq.write_table(pa.Table.from_pylist(part), folder / f"{name}.parquet")
    print(f"{len(train)} to train on. Left out as like a test photograph: {len(photos) - len(rows)}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
