"""Make the rows of scene-text-large: python zoo_scripts/reader_data.py DATA FONTS FOLDER

DATA has words/, words_more/, photos/ and wiki/, and FONTS is from fetch_fonts.py. FOLDER gets train.parquet,
val/, and the photographs to draw on.
"""

import io
import random
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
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


def read(path: Path) -> list[Sample]:
    (images,) = open_sets(str(path), SceneTextData().read_options, labelled=True)
    return [(images.image(row), images.label(row)) for row in range(len(images))]


def write(samples: Iterable[Sample], path: Path) -> None:
    rows = []
    for image, label in samples:
        image.save(file := io.BytesIO(), "WEBP", quality=92, lossless=path.parent.name == "val")
        rows.append({"image": file.getvalue(), "label": label})
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_parquet(path)
    print(f"{path}: {len(rows):,} crops")


def around(image: Image.Image, points: np.ndarray) -> Image.Image:
    return image.crop((*points.min(0), *points.max(0) + 1))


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


def main(data: Path, fonts: Path, folder: Path) -> None:
    tests = TestCrops(data)
    train: list[Sample] = []
    held_out: list[Sample] = []
    for name, pattern in SETS.items():
        crops = read(path := data / pattern.format("train"))
        # The split is that of scene-text-base, so that the two can be compared.
        parts = SceneTextData(str(path), split=[19, 1]).split_rows(len(crops))
        kept, val = (tests.without_copies(crops[n] for n in parts[part]) for part in ("train", "val"))
        print(f"{name}: {len(crops) - len(kept) - len(val)} crops look like a test crop, and are left out.")
        train, held_out = train + kept, held_out + val
    for image, _ in train:
        image.thumbnail((2048, 48))
    write(train, folder / "train.parquet")
    write(held_out, folder / "val/held_out.parquet")
    shutil.copyfile(data / "photos/totaltext_train.parquet", folder / "photos.parquet")

    words = count_words(str(data / "wiki/enwiki2015_17m.txt.gz"))
    text, rng = SyntheticText(Charset(LATIN), 32, "RGB", [fonts / "val"], words), random.Random(0)
    write((text.printed(rng) for _ in range(1000)), folder / "val/cells.parquet")
    write((text.line(rng, rng.uniform(5, 14), bool) for _ in range(400)), folder / "val/lines.parquet")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
