"""What the teacher gives `mlstm-sentiment-large`.

Usage: python zoo_scripts/student_labels.py TEACHER ROWS OUTPUT_FOLDER

ROWS is the folder of `student_texts.py`. This writes the first word vectors, and then the teacher's
probabilities, a file at a time. Run it again to go on. The student can learn from any number of files.
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sources import SIDES

import lightning_lm
from lightning_lm.core.batching import by_length
from lightning_lm.io.storage import atomic_file
from lightning_lm.models.mlstm.word_network import VECTOR_SIZE

FILE_ROWS = 2048
#: The numbers of a word's vector that come from the teacher. The rest, for its meaning, are the encoder's.
FROM_TEACHER = 24
#: The most that int8 may move the teacher's probabilities, as the mean of their total variation.
INT8_TOLERANCE = 0.05


def commonest_words(rows: pd.DataFrame, count: int) -> list[str]:
    """Whole reviews count for less, or the names of actors would fill the table."""
    counts: Counter[str] = Counter()
    for text, kind, asked in rows[["text", "kind", "asked"]].itertuples(index=False):
        found = re.findall(r"[a-z0-9]+|\S", text.encode().lower().decode(), re.ASCII)
        counts.update(found * (8 if kind == "words" else 1) if asked or kind == "rules" else found[::5])
    return [word for word, _ in counts.most_common(count)]


def reduced(vectors: np.ndarray, size: int) -> np.ndarray:
    """The principal components, half whitened, with a mean square of 1."""
    components = PCA(size, random_state=0).fit_transform(vectors)
    components /= np.sqrt(components.std(0))
    return components / components.std()


def probabilities(teacher: Any, texts: list[str], int8: bool) -> np.ndarray:
    """[texts, 3]. Batches of like length spare the padding, and small ones stay in the cache."""
    result = np.empty((len(texts), len(SIDES)), np.float32)
    for rows in by_length(list(map(teacher.encoder.length, texts)), 32, 170):
        answers = teacher.predict([texts[row] for row in rows], int8=int8, any_language=True)
        result[rows] = [[answer.probabilities[side] for side in SIDES] for answer in answers]
    return result


def check_int8(teacher: Any, texts: list[str]) -> None:
    results = []
    for int8 in (False, True):
        probabilities(teacher, texts[:1], int8)
        start = time.process_time()
        results.append(probabilities(teacher, texts, int8))
        print(f"With int8={int8}, it reads {len(texts) / (time.process_time() - start):.1f} texts a second.")
    change = np.abs(results[0] - results[1]).sum(1).mean() / 2
    print(f"int8 moves the teacher's probabilities by {change:.3f}.", flush=True)
    if change > INT8_TOLERANCE:
        raise SystemExit("That is too much. Add --fp32.")


def save(path: Path, **arrays: Any) -> None:
    with atomic_file(path) as file:
        np.savez(file, **arrays)


def main(teacher: str, rows: Path, output: Path, encoder: str, words: int, fp32: bool) -> None:
    model = lightning_lm.load(teacher)
    tables = {name: pd.read_parquet(rows / f"{name}.parquet") for name in ("val", "train")}
    if not (output / "vectors.npz").exists():
        if not fp32:
            check_int8(model, list(tables["train"]["text"][:256]))
        chosen = commonest_words(tables["train"], words)
        meanings = reduced(lightning_lm.load(encoder).embed(chosen), VECTOR_SIZE - FROM_TEACHER)
        vectors = np.hstack([meanings, reduced(model.embed(chosen), FROM_TEACHER)])
        save(output / "vectors.npz", words=chosen, vectors=vectors)
    for name, table in tables.items():
        texts = list(table.query("asked")["text"])
        for start in range(0, len(texts), FILE_ROWS):
            if not (path := output / f"{name}-{start:07}.npz").exists():
                save(path, probabilities=probabilities(model, texts[start : start + FILE_ROWS], not fp32))
                print(f"{name}: {min(start + FILE_ROWS, len(texts)):,} of {len(texts):,}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher")
    parser.add_argument("rows", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--encoder", default="hf:sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--words", type=int, default=48_000)
    parser.add_argument("--fp32", action="store_true")
    main(**vars(parser.parse_args()))
