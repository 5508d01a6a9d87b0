"""The texts behind `mlstm-sentiment-large`: python zoo_scripts/student_texts.py DATA SOURCES OUTPUT_FOLDER

This writes `train.parquet` and `val.parquet`. A row has a `text`, its `kind`, any `label`, whether the
teacher is `asked`, and its `copies` in an epoch. The teacher's rows come first, in the order of their use.
"""

import csv
import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from adapter_texts import as_written, complaints
from held_out import test_texts, without
from sentiment_rules import with_emoji, with_rating
from sentiment_texts import AUXILIARY, NEGATION, clauses, most_like, negated, read, short, words
from sources import aspect_reviews, key, lines, table_of, treebank_sentences, zipped_lines

JOINS = (", but ", ", but ", " but ", ". But ", ". However, ", ", though ", ", yet ", " and ", ". ", ", ")
CONCESSIONS = ("Although {}, {}", "Even though {}, {}", "While {}, {}", "Sure, {}, but {}", "{}, and then {}")
#: SST's five grades. A weak opinion is partly neutral.
GRADES = ("negative", "somewhat negative", "neutral", "somewhat positive", "positive")
NLTK = "nltk/nltk_data/packages/corpora"


def sentences(texts: list[str] | pd.Series) -> list[str]:
    parts = (part.strip() for text in texts for part in re.split(r"\n|(?<=[.!?])\s+", as_written(text)))
    return sorted({part for part in parts if 8 <= len(part) <= 240})


def phrases(sources: Path) -> pd.DataFrame:
    """Every phrase of SST's training trees, with its grade."""
    found, folder = {}, sources / "munikarmanish/RNTN/trees"
    # This copy's train.txt ends with the dev trees, and repeats a few of the test's.
    held_out = {*lines(folder / "dev.txt"), *lines(folder / "test.txt")}
    for tree in (tree for tree in lines(folder / "train.txt") if tree not in held_out):
        open_phrases: list[tuple[str, list[str]]] = [("", [])]
        for token in re.findall(r"\(\d|\)|[^\s()]+", tree):
            if token.startswith("("):
                open_phrases.append((GRADES[int(token[1])], []))
            elif token == ")":
                grade, tokens = open_phrases.pop()
                open_phrases[-1][1].extend(tokens)
                found[" ".join(tokens)] = grade
            else:
                open_phrases[-1][1].append({"-LRB-": "(", "-RRB-": ")"}.get(token, token))
    return table_of(map(as_written, found), found.values())


def other_kinds(data: Path, sources: Path) -> dict[str, list[str]]:
    """Texts that are not reviews of films or products. No set's test part is read."""

    def table(path: str, **options: object) -> pd.DataFrame:
        return pd.read_csv(sources / path, encoding_errors="replace", **options)

    def records(path: str) -> list[dict]:
        return [json.loads(line) for line in lines(sources / path)]

    pairs = pd.read_csv(data / "stsb/train.tsv", sep="\t", quoting=csv.QUOTE_NONE, usecols=range(10))
    assistant = json.loads((sources / "clinc/oos-eval/data/data_full.json").read_text("utf-8"))
    wiki = [
        lines(sources / f"google-research-datasets/wiki-split/{name}.tsv") for name in ("tune", "validation")
    ]
    news = records("fhamborg/NewsMTSC/NewsSentiment/controller_data/datasets/NewsMTSC-dataset/train.jsonl")
    prose = table("JULIELab/EmoBank/corpus/emobank.csv").query("split == 'train'").dropna()
    web = sources / "UniversalDependencies/UD_English-EWT/not-to-release"
    talks = records("guyfe/Tweetsumm/tweet_sum_data_files/final_train_tweetsum.jsonl")
    support = table("danielpreotiuc/complaints-social-media/complaints-data.csv", header=None)[1]
    forum = lines(sources / "collab-uniba/Senti4SD/ClassificationTask/train3098itemPOLARITY.csv")
    bugs = [
        zipped_lines(sources / NLTK / "problem_reports.zip", f"problem_reports/{name}")[:4000]
        for name in ("apache", "eclipse", "firefox", "openoffice")
    ]
    subtitles = sources / "Helsinki-NLP/XED/AnnotatedData"
    return {
        "captions and headlines": [*pairs["sentence1"]],
        "questions": [*read(data / "trec/train")["text"]],
        "requests": [text for text, _ in assistant["train"]],
        "banking": [*read(data / "banking77/train")["text"]],
        "encyclopedia": [text for line in wiki[0] + wiki[1] for text in line.split("\t")[1].split("<::::>")],
        "politics": [record["sentence_normalized"] for record in news],
        "science": sentences(zipped_lines(sources / NLTK / "abc.zip", "abc/science.txt")),
        # SemEval's headlines are a public test set.
        "prose": [*prose["text"][~prose["id"].str.startswith("SemEval")]],
        "web": [
            text
            for name in lines(web / "file-lists/files.train")
            for text in treebank_sentences(web / "sources" / name)
        ],
        "support": [
            *(re.sub(r"@\w+", "@user", text) for text in support),
            *(text for talk in talks for each in talk["annotations"] for text in each["abstractive"] or []),
        ],
        "programming": sentences([line.split(";", 2)[-1] for line in forum]),
        "bug reports": [re.sub(r"/[^\s/]+(?=\s|$)", "", line) for part in bugs for line in part],
        "subtitles": [
            *(line.split("\t")[0] for line in lines(subtitles / "en-annotated.tsv")),
            *(line.split("\t")[-1] for line in lines(subtitles / "neu_en.txt")[::2]),
        ],
        "comments": [*read(data / "goemotions/train.csv")["text"]],
    }


def other_reviews(sources: Path) -> dict[str, list[str]]:
    apps = sources / "amitt001/Android-App-Reviews-Dataset"
    remarks = [
        zipped_lines(sources / NLTK / "pros_cons.zip", f"pros_cons/Integrated{side}.txt")
        for side in ("Pros", "Cons")
    ]
    domains = [aspect_reviews(sources, name, "en", "train") for name in ("hotel", "food", "phone")]
    return {
        "apps": lines(apps / "negative10k.txt") + lines(apps / "positive10k.txt"),
        "pros and cons": [re.sub("</?(Pros|Cons)>", "", line) for part in remarks for line in part[::2]],
        "hotels, food and phones": [*pd.concat(domains)["text"]],
        "wine": [
            line.rstrip("*() \r") for line in zipped_lines(sources / NLTK / "webtext.zip", "webtext/wine.txt")
        ],
    }


def opinion_words(sources: Path) -> list[set[str]]:
    path = sources / NLTK / "opinion_lexicon.zip"
    lists = [zipped_lines(path, f"opinion_lexicon/{side}-words.txt") for side in ("negative", "positive")]
    return [{word.strip() for word in each if word[:1].isalpha()} for each in lists]


def contrasts(
    pieces: list[str], failures: list[str], lexicon: list[set[str]], rng: random.Random
) -> list[str]:
    """A word of praise and a fault, in either order. The teacher judges which counts."""
    plain = [text.rstrip(".!") for text in pieces if not NEGATION.search(text)]
    faults, praise = ([text for text in plain if not side.isdisjoint(words(text))] for side in lexicon)
    texts = []
    for _ in range(50_000):
        first, second = rng.sample([rng.choice(praise), rng.choice(rng.choice([faults, failures]))], 2)
        pattern = rng.choice(CONCESSIONS) if rng.random() < 0.2 else "{}" + rng.choice(JOINS) + "{}"
        texts.append(pattern.format(first.rstrip(".!"), second[0].lower() + second[1:]))
    return texts


def main(data: Path, sources: Path, output: Path) -> None:
    rng, tests = random.Random(0), test_texts(data, sources)
    films, hard = read(data / "imdb/train"), read(data / "dynasent/r1_dev")
    val = {"films": films[::16], "products": read(data / "amazon/val"), "hard": hard[::6]}
    val |= {
        "critics": read(data / "sst/val.csv"),
        "tweets": read(data / "tweets/val"),
        "diners": read(data / "cebab/val")[::2],
    }
    tests += list(val["films"]["text"])
    # A long sentence of a test review is barred too, since some reviews were posted twice with edits.
    barred = {*map(key, tests), *(key(text) for text in sentences(tests) if len(text) > 60)}

    films, unlabelled, products, critics, diners, tweets = (
        without(read(data / name), barred)
        for name in (
            "imdb/train",
            "imdb/unsup",
            "amazon/train",
            "sst/train.csv",
            "cebab/train",
            "tweets/train",
        )
    )
    hard = pd.concat([hard, read(data / "dynasent/r2_dev")])
    about_films, about_products = (
        sentences([*films["text"], *unlabelled["text"]]),
        sentences(products["text"]),
    )
    kinds = {**other_kinds(data, sources), **other_reviews(sources)}
    lexicon = opinion_words(sources)
    pieces = clauses(
        about_products + sentences([*diners["text"], *kinds["apps"], *kinds["hotels, food and phones"]])
    )
    failures = [text for text in sentences(products.query("label == 'negative'")["text"]) if len(text) < 60]
    claims = rng.sample(
        [text for text in pieces if re.search(AUXILIARY, text) or NEGATION.search(text)], 22_000
    )
    kinds |= {
        "film sentences": most_like(critics["text"], about_films, 190_000) + rng.sample(about_films, 20_000),
        "product sentences": rng.sample(about_products, 120_000),
        "contrasts": contrasts(pieces, failures + [text for text, _ in complaints(data)], lexicon, rng),
        "negations": claims + [negated(text, rng) for text in claims],
        "words": sorted(set.union(*lexicon)),
    }

    parts = [
        short(table_of(map(as_written, texts), ""), 400).assign(kind=kind, copies=2)
        for kind, texts in kinds.items()
    ]
    parts += [
        table.assign(kind=kind, copies=copies)
        for kind, table, copies in [
            ("critics", critics, 4),
            ("hard", hard, 6),
            ("diners", diners, 3),
            ("products", short(products, 300), 3),
            ("tweets", tweets, np.where(tweets["label"] == "negative", 5, 2)),
        ]
    ]
    asked = pd.concat(parts, ignore_index=True).assign(asked=True)
    # If the teacher is stopped early, what it has not read is from the two largest kinds.
    largest = asked["kind"].isin(["film sentences", "product sentences"])
    asked = asked.iloc[np.argsort(np.random.default_rng(0).random(len(asked)) * np.where(largest, 1.5, 1))]

    neutral = list(short(hard.query("label == 'neutral'").pipe(without, barred), 50)["text"])
    ruled = [with_emoji(neutral, rng) for _ in range(9_000)] + [with_rating(rng) for _ in range(4_000)]
    given = {
        "phrases": phrases(sources),
        "rules": table_of(*zip(*ruled, strict=True)),
        "films": films,
        "products": products,
    }
    rows = pd.concat(
        [asked, *(table.assign(kind=kind, copies=1, asked=False) for kind, table in given.items())]
    )
    rows = without(rows[rows["text"].str.strip() != ""], barred)
    labelled = set(rows.query("label != ''")["text"])
    rows = (
        rows[(rows["label"] != "") | ~rows["text"].isin(labelled)]
        .drop_duplicates("text")
        .reset_index(drop=True)
    )

    # The teacher's answers validate the kinds that have no labels.
    drawn = rows.query("label == ''").groupby("kind").head(100)
    labelled_val = (table.assign(kind=kind, copies=1, asked=False) for kind, table in val.items())
    output.mkdir(parents=True, exist_ok=True)
    for name, table in {"train": rows.drop(drawn.index), "val": pd.concat([drawn, *labelled_val])}.items():
        table.to_parquet(output / f"{name}.parquet", index=False)
        sizes = table.assign(characters=table["text"].str.len()).groupby(["asked", "kind"])["characters"]
        print(name, sizes.agg(["count", "sum"]), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
