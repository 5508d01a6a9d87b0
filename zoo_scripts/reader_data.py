"""Make the rows of scene-text-large: python zoo_scripts/reader_data.py DATA SIGNS FONTS FOLDER

DATA has words/, words_more/ and wiki/. SIGNS is a checkout of MTCom's photographs of signs, and FONTS is from
fetch_fonts.py. FOLDER gets train/, val/, and labels.txt, the words of the training labels.
"""

import io
import json
import random
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from lightning_lm import SceneTextData
from lightning_lm.tasks.pictures.annotations import read_pictures
from lightning_lm.tasks.pictures.charset import LATIN, Charset
from lightning_lm.tasks.pictures.sources import open_sets
from lightning_lm.tasks.pictures.styles import Sample, SyntheticText
from lightning_lm.tasks.pictures.vocabulary import count_words

SETS = {
    "iiit5k": "words/iiit5k_{}",
    "svt": "words/svt_{}",
    "ic03": "words_more/ic03_{}.parquet",
    "ic15": "words_more/ic15_{}.parquet",
    "totaltext": "words_more/totaltext_{}.parquet",
}
REPEATS = 30  # A word of a training label counts as so many of Wikipedia's.


def read(path: Path) -> list[Sample]:
    (images,) = open_sets(str(path), SceneTextData().read_options, labelled=True)
    return [(images.image(row), images.label(row)) for row in range(len(images))]


def write(samples: Iterable[Sample], path: Path) -> None:
    rows = []
    for image, label in samples:
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        rows.append({"image": file.getvalue(), "label": label})
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_parquet(path)
    print(f"{path}: {len(rows):,} crops")


def around(image: Image.Image, points: np.ndarray) -> Image.Image:
    return image.crop((*points.min(0), *points.max(0) + 1))


def signs(folder: Path) -> Iterator[Sample]:
    """The upright words in ASCII, without telephone numbers."""
    for file in sorted(folder.glob("json/*.json")):
        for photo in json.loads(file.read_text("utf-8-sig"))[file.stem]["images"]:
            if not (path := folder / "image" / file.stem / photo["name"]).exists():
                continue
            image = Image.open(path)
            for word in photo["objects"]:
                text = word.get("Description", "").strip()
                manner = [
                    word.get(key) for key in ("Reading Direction", "Text Direction Index", "Don't Care")
                ]
                wanted = text.isascii() and any(map(str.isalnum, text)) and sum(map(str.isdigit, text)) < 7
                if wanted and manner == ["Horizontal", "0", "false"]:
                    crop = around(image, np.array(word["points"], float).reshape(-1, 2))
                    crop.thumbnail((2048, 64))
                    yield crop, text


class TestCrops:
    """Finds copies by their label and a thumbnail. It is the only use that is made of the test sets."""

    def __init__(self, data: Path) -> None:
        crops = [crop for name in SETS if name != "ic03" for crop in read(data / SETS[name].format("test"))]
        for picture in read_pictures(str(data / "photos/ic03_test.parquet")):
            photo = picture.image()
            crops += [(around(photo, mark.points), mark.text) for mark in picture.marks if mark.text]
        self.thumbnails: dict[str, list[np.ndarray]] = defaultdict(list)
        for image, label in crops:
            self.thumbnails[label.lower()].append(thumbnail(image))

    def without_copies(self, samples: Iterable[Sample]) -> list[Sample]:
        return [
            (image, label)
            for image, label in samples
            if all(thumbnail(image) @ other < 0.95 for other in self.thumbnails[label.lower()])
        ]


def thumbnail(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image.convert("L").resize((48, 16)), float).ravel()
    return (pixels - pixels.mean()) / (np.linalg.norm(pixels - pixels.mean()) + 1e-9)


def main(data: Path, photos: Path, fonts: Path, folder: Path) -> None:
    tests, held_out, labels = TestCrops(data), [], []
    for name, pattern in SETS.items():
        crops = read(path := data / pattern.format("train"))
        # The split is that of scene-text-base, whose weights start this model.
        parts = SceneTextData(str(path), split=[19, 1]).split_rows(len(crops))
        train, val = (tests.without_copies(crops[n] for n in parts[part]) for part in ("train", "val"))
        print(f"{name}: {len(crops) - len(train) - len(val)} crops look like a test crop, and are left out.")
        write(train, folder / f"train/{name}.parquet")
        held_out += val
        labels += [label.lower() for _, label in train]
    write(held_out, folder / "val/held_out.parquet")
    write(tests.without_copies(signs(photos)), folder / "val/signs.parquet")
    (folder / "labels.txt").write_text("".join(f"{label}\n" * REPEATS for label in labels), "utf-8")

    words = count_words(str(data / "wiki/enwiki2015_17m.txt.gz"))
    text, rng = SyntheticText(Charset(LATIN), 32, "RGB", [fonts / "val"], words), random.Random(0)
    write((text.printed(rng) for _ in range(1000)), folder / "val/cells.parquet")
    write((text.line(rng, rng.uniform(5, 14), bool) for _ in range(400)), folder / "val/lines.parquet")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
