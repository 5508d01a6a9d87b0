"""Accuracy from a few labels a class: python benchmarks/few_labels.py DATA [METHOD or DATA_SET ...]

DATA holds banking77/ and trec/, each with train.jsonl.gz and test.jsonl.gz of `text` and `label`, and
goemotions/ with train.csv and test.csv of `text` and a 0/1 column for each of Ekman's emotions.
"""

import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

import lightning_lm
from lightning_lm.io.texts import read_texts

Rows = list[tuple[str, str]]  # text and label

DRAWS = 3
#: The training rows that a draw takes of each class.
SHOTS = {"banking77": 8, "trec": 32, "goemotions": 125}
EMOTIONS = ("joy", "anger", "sadness", "surprise")
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
#: Each method's recipe, and what it sets beside the data.
METHODS: dict[str, tuple[str, dict[str, str]]] = {
    "tfidf": ("tfidf", {}),
    "few_shot": ("few_shot", {}),
    "few_shot_minilm": ("few_shot", {"init_from": MINILM}),
    "text_classifier_minilm": ("text_classifier", {"init_from": MINILM}),
}


def read_rows(folder: Path, part: str) -> Rows:
    """Of GoEmotions, the comments that have one of `EMOTIONS` and no other label."""
    if folder.name != "goemotions":
        file = read_texts(str(folder / f"{part}.jsonl.gz"))
        return [(text, label) for text, (label,) in zip(file.texts, file.labels, strict=True)]
    file = read_texts(str(folder / f"{part}.csv"))
    single = (row for row in zip(file.texts, file.labels, strict=True) if row[1].count("1") == 1)
    named = ((text, file.columns.labels[flags.index("1")]) for text, flags in single)
    return [(text, label) for text, label in named if label in EMOTIONS]


def draw(rows: Rows, shots: int, seed: int) -> Rows:
    """Up to `shots` random rows of each class."""
    by_class = defaultdict(list)
    for number in np.random.default_rng(seed).permutation(len(rows)):
        by_class[rows[number][1]].append(rows[number])
    return [row for own in by_class.values() for row in own[:shots]]


def scikit_learn(train: Rows, test: Rows) -> float:
    """What a user would write without this package."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, characters), LogisticRegression(C=30, max_iter=1000))
    return model.fit(*zip(*train, strict=True)).score(*zip(*test, strict=True))


def accuracy(method: str, train: Rows, test: Rows) -> float:
    if method == "scikit_learn":
        return scikit_learn(train, test)
    recipe, settings = METHODS[method]
    parts = {"data.train": train, "data.test": test}
    data = {key: [{"text": text, "label": label} for text, label in rows] for key, rows in parts.items()}
    with tempfile.TemporaryDirectory() as folder:
        return lightning_lm.train(recipe, {**settings, **data, "output_dir": folder}).metrics["test_accuracy"]


def main(data: str, *chosen: str) -> None:
    """Prints a JSON line for each method and data set. `chosen` may name some of either."""
    methods = ["scikit_learn", *METHODS]
    for method in [name for name in methods if name in chosen] or methods:
        for name in [name for name in SHOTS if name in chosen] or SHOTS:
            train, test = (read_rows(Path(data, name), part) for part in ("train", "test"))
            if name == "goemotions":  # joy would be over half of the test rows
                test = draw(test, 300, seed=0)
            start = time.process_time()
            scores = [100 * accuracy(method, draw(train, SHOTS[name], seed), test) for seed in range(DRAWS)]
            result = {"method": method, "data": name, "mean": round(statistics.mean(scores), 1)}
            result |= {"draws": [round(score, 1) for score in scores], "test_rows": len(test)}
            print(
                json.dumps({**result, "cpu_seconds": round((time.process_time() - start) / DRAWS)}),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
