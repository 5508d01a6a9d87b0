"""How well `embed` ranks pairs of sentences: python examples/sentence_similarity.py CHECKPOINT STS-B/dev.tsv

It prints Spearman's correlation between the pairs' cosines and people's scores, beside that of TF-IDF.
"""

import csv
import sys

from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import paired_cosine_distances

import lightning_lm


def main(checkpoint: str, path: str) -> None:
    with open(path, encoding="utf-8", newline="") as file:
        pairs = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    texts = [pair[side] for side in ("sentence1", "sentence2") for pair in pairs]
    scores = [float(pair["score"]) for pair in pairs]
    vectors = {checkpoint: lightning_lm.load(checkpoint).embed(texts)}
    vectors["TF-IDF"] = TfidfVectorizer().fit_transform(texts)
    for name, rows in vectors.items():
        cosines = 1 - paired_cosine_distances(rows[: len(pairs)], rows[len(pairs) :])
        print(f"{name}: Spearman {spearmanr(cosines, scores).statistic:.4f} on {len(pairs):,} pairs")


if __name__ == "__main__":
    main(*sys.argv[1:])
