"""Score the drawn pages by kind: python zoo_scripts/score_pages.py FOLDER RECOGNIZER DETECTOR

FOLDER is pages/ from drawn_text.py. In place of the two checkpoints, `rapidocr` scores the peer of
`bench suite=pages`. A digit or an amount is right if a line in its place has it, exactly, between spaces.
A step of the order is right if the line of the next mark is the next line, or the same one.
"""

import logging
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from lightning_lm.benchmarks.pages import RapidOcr

from lightning_lm import load
from lightning_lm.core.prediction import Prediction
from lightning_lm.models.text_detector.scores import word_counts
from lightning_lm.tasks.pictures.annotations import Mark, read_pictures
from lightning_lm.tasks.pictures.boxes import areas_of, shared_areas

FIGURES = {"lone digits": r"\d", "amounts": r"[$£€]?[\d,]+\.\d\d"}


def counts(lines: list[Prediction], marks: list[Mark]) -> dict[str, tuple[int, int]]:
    """For each figure, how many are right and of how many."""
    boxes, outlines = [np.array(line.box) for line in lines], [mark.points for mark in marks]
    right, given, true = word_counts(boxes, [line.prediction for line in lines], marks)
    shared = shared_areas(outlines, boxes) / areas_of(outlines)[:, None]
    places = [int(row.argmax()) if row.max(initial=0) > 0.3 else None for row in shared]
    steps = np.diff([place for place in places if place is not None])
    result = {"word F1": (2 * right, given + true), "order": (int(np.isin(steps, (0, 1)).sum()), len(steps))}
    for name, form in FIGURES.items():
        read = [
            place is not None and mark.text in lines[place].prediction.split()
            for mark, place in zip(marks, places, strict=True)
            if re.fullmatch(form, mark.text)
        ]
        result[name] = sum(read), len(read)
    return result


def main(folder: Path, read: Callable[[bytes], list[Prediction]]) -> None:
    sums: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2, int)))
    start = time.process_time()
    for kind in sorted(folder.iterdir()):
        for picture in read_pictures(kind):
            lines = [line for line in read(Path(str(picture.source)).read_bytes()) if line.box]
            for name, pair in counts(lines, picture.marks).items():
                sums[kind.name][name] += pair
                sums["all"][name] += pair
    for row in sorted(sums, key="all".__eq__):
        figures = (f"{name} {right / of:.3f} of {of}" for name, (right, of) in sums[row].items() if of)
        print(f"{row:20}", *figures, sep="   ")
    print(f"CPU seconds: {time.process_time() - start:.1f}")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    pages, reader, *finder = sys.argv[1:]
    main(
        Path(pages), RapidOcr() if reader == "rapidocr" else partial(load(reader).predict, detector=finder[0])
    )
