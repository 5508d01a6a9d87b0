"""Model-labelled sentences for `mlstm_distill`: python examples/label_sentences.py REVIEWS OUT.csv [COUNT]

A pretrained classifier labels sentences drawn from unlabelled reviews. It needs the `hf` extra.
"""

import csv
import random
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import lightning_lm
from lightning_lm.io.texts import read_texts

LABELLER = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LEAST_CONFIDENCE = 0.95  # a sentence that only tells the plot has no side


def sentences(reviews: Iterable[str]) -> list[str]:
    """Each sentence of 25 to 200 characters, once, in a fixed random order."""
    parts = (part.strip() for review in reviews for part in re.split(r"<br ?/?>|(?<=[.!?])\s+", review))
    found = sorted({part for part in parts if 25 <= len(part) <= 200})
    random.Random(0).shuffle(found)
    return found


def main(reviews: str, output: str, count: str = "60000", labeller: str = LABELLER) -> None:
    texts = sentences(read_texts(reviews, labels=False).texts)[: int(count)]
    results = lightning_lm.load(labeller, dtype="bfloat16").predict(texts)
    rows = [
        (text, int(result.prediction.lower() == "positive"))  # as IMDB and SST write their labels
        for text, result in zip(texts, results, strict=True)
        if max(result.probabilities.values()) >= LEAST_CONFIDENCE
    ]
    with Path(output).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    print(f"{len(rows):,} of {len(texts):,} sentences got a confident label, and are in {output}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
