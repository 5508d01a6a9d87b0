"""Test sets for the sentiment models: python zoo_scripts/held_out.py DATA SOURCES OUTPUT_FOLDER

No model is trained or chosen on these. Editorials, course reviews, financial news and Hebrew are in no
model's training rows at all.
"""

import csv
import sys
import tarfile
from pathlib import Path

import pandas as pd
from sentiment_texts import CHECKS, HELD_OUT, read
from sources import TWEET_LANGUAGES, aspect_reviews, key, lines, review_languages, table_of, tweets, write

#: The other tests in DATA, beside those of sentiment.
OTHER_TESTS = ("banking77/test", "trec/test", "goemotions/val.csv", "goemotions/test.csv")


def editorials(sources: Path) -> pd.DataFrame:
    """People rated each sentence from -4 to 4. It is neutral if their mean rounds to 0."""
    with tarfile.open(sources / "cjhutto/vaderSentiment/additional_resources/hutto_ICWSM_2014.tar.gz") as tar:
        file = tar.extractfile("hutto_ICWSM_2014/nytEditorialSnippets_GroundTruth.txt")
        table = pd.read_csv(file, sep="\t", quoting=csv.QUOTE_NONE, names=["id", "mean", "text"])
    labels = [
        "neutral" if abs(mean) < 0.5 else "negative" if mean < 0 else "positive" for mean in table["mean"]
    ]
    return table_of(table["text"], labels)


def test_sets(data: Path, sources: Path) -> dict[str, pd.DataFrame]:
    sets = {f"tweets-{language}": tweets(sources, language, "test") for language in (*TWEET_LANGUAGES, "all")}
    sets["editorials"] = editorials(sources)

    # RoBERTa takes three hours of a core for all 25,000.
    sets["imdb-sample"] = read(data / "imdb/test").sample(3000, random_state=0)
    critics = read(data / "sst/test.csv")
    sets["sst-capitals"] = critics.assign(text=critics["text"].str.upper())

    # M-ABSA's neutral is a mild opinion on an aspect, and is rare, so two classes are kept.
    courses = {
        language: aspect_reviews(sources, "coursera", language, "test").query(
            "label in ['negative', 'positive']"
        )
        for language in review_languages(sources)
    }
    sets["courses-english"] = courses.pop("en")
    drawn = [table.groupby("label").sample(40, random_state=n) for n, table in enumerate(courses.values())]
    sets["courses-20-languages"] = pd.concat(drawn)

    path = sources / "OnlpLab/Hebrew-Sentiment-Data/Sentiment_Data/token/test_gold.tsv"
    comments = pd.read_csv(path, sep="\t").query("label < 2")  # 2 is off the topic
    sets["comments-hebrew"] = table_of(
        comments["comment"], comments["label"].map({0: "positive", 1: "negative"})
    )

    news = [line.strip().rsplit("@", 1) for line in lines(sources / "pkatwate/finBERT/Sentences_50Agree.txt")]
    sets["financial-news"] = table_of(*zip(*news, strict=True))
    return sets


def test_texts(data: Path, sources: Path) -> list[str]:
    """Every test and validation text, which no training row may repeat."""
    tables = [read(data / name) for name in (*HELD_OUT, *OTHER_TESTS)]
    tables += [read(data / "dynasent/r1_dev")[::6], tweets(sources, "all", "val")]
    tables += test_sets(data, sources).values()
    return [*pd.concat(tables)["text"], *CHECKS]


def without(table: pd.DataFrame, barred: set[str]) -> pd.DataFrame:
    return table[[key(text) not in barred for text in table["text"]]]


if __name__ == "__main__":
    for name, rows in test_sets(Path(sys.argv[1]), Path(sys.argv[2])).items():
        write(rows, Path(sys.argv[3], f"{name}.jsonl"))
