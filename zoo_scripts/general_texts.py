"""The varied English that `xlnet-mini` learned from: python zoo_scripts/general_texts.py DATA OUT.jsonl

DATA holds the public data sets that the model's card credits. No label is read.
"""

import csv
import gzip
import html
import random
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

#: The texts of these tests are kept out, wherever else they occur.
TESTS = ("banking77/train", "banking77/test", "trec/train", "trec/test")


def column(path: Path) -> list[str]:
    """The texts of a data set's file."""
    if path.suffix == ".tsv":
        table = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, usecols=["sentence1", "sentence2"])
        return [*table["sentence1"], *table["sentence2"]]
    if path.suffix == ".csv":
        return list(pd.read_csv(path)["text"])
    return list(pd.read_json(f"{path}.jsonl.gz", lines=True)["text"])


def sentences(texts: Iterable[str]) -> list[str]:
    parts = (part.strip() for text in texts for part in re.split(r"<br ?/?>|(?<=[.!?])\s+", text))
    return [html.unescape(part) for part in parts if 15 <= len(part) <= 130]


def wiki_spans(articles: list[list[str]], rng: random.Random) -> list[str]:
    """The dump has no punctuation, so runs of 3 to 20 words stand in for sentences."""
    spans = []
    for words in articles:
        for start in range(0, min(len(words), 1200), 24):
            spans.append(" ".join(words[start : start + rng.randint(3, 20)]))
    return spans


def plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())


def main(data: Path, output: str) -> None:
    rng = random.Random(0)
    with gzip.open(data / "wiki/enwiki2015_17m.txt.gz", "rt", encoding="utf-8") as file:
        articles = [line.split() for line in file]
    counts = Counter(word for words in articles for word in words)
    products, films = sentences(column(data / "amazon/train")), sentences(column(data / "imdb/train"))
    parts = [
        (column(data / "stsb/train.tsv"), 10_000),
        (column(data / "goemotions/train.csv"), 32_000),
        (wiki_spans(articles, rng), 55_000),
        ([word for word, _ in counts.most_common(40_000)], 15_000),
        ([text for text in products + films if text.endswith("?")], 10_000),
        (products, 30_000),
        (films, 10_000),
        (sentences(column(data / "tweets/train")), 14_000),
        (sentences(column(data / "cebab/train")), 3_000),
    ]
    tests = (*TESTS, "stsb/dev.tsv", "stsb/test.tsv", "goemotions/val.csv", "goemotions/test.csv")
    barred = {plain(text) for name in tests for text in column(data / name)}
    chosen = []
    for texts, count in parts:
        allowed = sorted({text for text in texts if plain(text) not in barred})
        chosen += rng.sample(allowed, min(count, len(allowed)))
    rng.shuffle(chosen)
    pd.DataFrame({"text": chosen}).to_json(output, orient="records", lines=True)
    print(f"{len(chosen):,} texts of {sum(map(len, chosen)):,} characters are in {output}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
