"""The rows behind `mlstm-sentiment-general`: python zoo_scripts/sentiment_texts.py DATA OUTPUT_FOLDER

DATA holds the public data sets that the model's card credits. This writes `teacher.jsonl` to fine-tune the
teacher on, `student.jsonl` with labelled and unlabelled rows, `val.jsonl`, and whole `reviews.jsonl`.
"""

import html
import math
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
from sentiment_rules import with_emoji, with_rating

Row = tuple[str, str]  # a text, and its label or ""
CASES: list[Callable[[str], str]] = [str, str.capitalize, str.lower, str.upper, str.title]
HELD_OUT = (
    *("imdb/test", "amazon/test", "amazon/val", "tweets/test", "tweets/val", "cebab/test", "cebab/val"),
    *("sst/test.csv", "sst/val.csv", "dynasent/r1_test", "dynasent/r2_test"),
)
#: Sentences that the model is checked on. Real reviews may happen to hold them too.
CHECKS = [
    "Five stars.",
    "I am not happy.",
    *pd.read_csv(Path(__file__).parents[1] / "tests/negation.csv")["text"],
]
AUXILIARY = r"\b(is|was|are|were|am|would|will)\b"
NEGATION = re.compile(r"\b(not|never|no|nothing|hardly|without|cannot|neither|nobody)\b|n't\b", re.IGNORECASE)


def read(path: Path) -> pd.DataFrame:
    if path.suffix == ".csv":
        table = pd.read_csv(path).rename(columns={"sentence": "text"})
    else:
        table = pd.read_json(f"{path}.jsonl.gz", lines=True)
    table = table.reindex(columns=["text", "label"])
    return table.assign(label=table["label"].replace({0: "negative", 1: "positive"}))


def balanced(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table.groupby("label").sample(count // table["label"].nunique(), random_state=0)


def short(table: pd.DataFrame, characters: int) -> pd.DataFrame:
    return table[table["text"].str.len() <= characters]


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def sentences(texts: Iterable[str]) -> list[str]:
    """Each sentence once, with the spaces that a tokenizer put before punctuation taken out."""
    joined = (re.sub(r" (?=[.,!?;:)]|n't|'(s|m|re|ve|d|ll)\b)", "", html.unescape(text)) for text in texts)
    parts = (part.strip() for text in joined for part in re.split(r"<br ?/?>|(?<=[.!?])\s+", text))
    return sorted({part for part in parts if 8 <= len(part) <= 170})


def most_like(examples: Iterable[str], pool: list[str], count: int) -> list[str]:
    """The texts of `pool` whose words are the most typical of `examples`."""
    wanted = Counter(word for text in examples for word in words(text))
    usual = Counter(word for text in pool for word in words(text))
    share = wanted.total() / usual.total()
    gain = {word: math.log((wanted[word] + 0.5) / (share * seen + 0.5)) for word, seen in usual.items()}
    return sorted(pool, key=lambda text: -sum(map(gain.__getitem__, words(text))) / (len(words(text)) + 5))[
        :count
    ]


def span(text: str, rng: random.Random) -> str:
    """A prefix, or a run of words from inside."""
    parts = text.split()
    start = rng.choice([0, rng.randrange(len(parts))])
    return " ".join(parts[start : start + rng.randint(2, 12)])


def clauses(texts: Iterable[str]) -> list[str]:
    parts = (part for text in texts for part in re.split(r"[,;:()]| - | and | but | because ", text))
    return sorted({part.strip() for part in parts if 2 <= len(part.split()) <= 7})


def negated(text: str, rng: random.Random) -> str:
    """The text with its first negation taken out, or with one put in. The teacher judges the result."""
    if NEGATION.search(text):
        plain = text.replace("won't", "will not").replace("can't", "can not")
        return re.sub(r" not\b| never\b|n't\b", "", plain, count=1)
    ending = rng.choice([" not", " not", " not", "n't", "n't", " never", " not at all"])
    changed = re.sub(rf"{AUXILIARY}(?!')", rf"\1{ending}", text, count=1)
    return changed.replace("willn't", "won't").replace("amn't", "am not")


def restyled(text: str, rng: random.Random) -> str:
    """Case and a last full stop say nothing about the side."""
    (case,) = rng.choices(CASES, weights=(64, 20, 10, 4, 2))
    if text[-1].isalpha() and rng.random() < 0.45:
        text += "."
    elif rng.random() < 0.15:
        text = text.removesuffix(".")
    return case(text)


def unlabelled_texts(sets: dict[str, pd.DataFrame], rng: random.Random) -> list[str]:
    critics, diners = (
        list(sets["sst"]["text"]),
        sentences([*sets["cebab"]["text"], *sets["dynasent"]["text"]]),
    )
    films, products = (
        sentences([*sets["unsup"]["text"], *sets["imdb"]["text"]]),
        sentences(sets["amazon"]["text"]),
    )
    films = most_like(critics, films, 120_000)
    texts = films[:24_000] + most_like(diners, products, 16_000) + rng.sample(products, 12_000) + diners
    texts += rng.sample(list(sets["comments"]["text"]), 15_000)
    texts += [span(text, rng) for text in critics * 3 + rng.sample(diners + products[::10], 9_000)]

    pieces = clauses(products + diners + films)
    negations = [text for text in pieces if NEGATION.search(text)]
    claims = [text for text in pieces if re.search(AUXILIARY, text)]
    originals = rng.sample(negations, 9_000) + most_like(diners + critics, claims, 7_000)
    texts += originals + [negated(text, rng) for text in originals[4_000:]]
    for _ in range(4_000):
        first, second = rng.sample(rng.choice([diners, originals]), 2)
        texts.append(first.rstrip(".!") + rng.choice([", but ", ". ", " and ", ". However, "]) + second)

    counts = Counter(word for text in critics * 5 + diners * 5 + products + films for word in words(text))
    texts += [word for word, _ in counts.most_common(14_000)]
    return sorted(set(texts))


def labelled_rows(sets: dict[str, pd.DataFrame]) -> list[Row]:
    """Negative tweets stand twice, to match the positive ones, and the small sets several times."""
    tweets = sets["tweets"]
    tables = [tweets, tweets[tweets["label"] == "negative"], sets["sst"]]
    tables += [sets["cebab"]] * 2 + [sets["dynasent"]] * 3
    tables += [short(sets["amazon"], 550), balanced(short(sets["imdb"], 900), 2_400)]
    return list(pd.concat(tables).itertuples(index=False, name=None))


def main(data: Path, output: Path) -> None:
    rng = random.Random(0)
    names = {"imdb": "imdb/train", "unsup": "imdb/unsup", "sst": "sst/train.csv", "amazon": "amazon/train"}
    names |= {"tweets": "tweets/train", "cebab": "cebab/train", "comments": "goemotions/train.csv"}
    sets = {name: read(data / path) for name, path in names.items()}
    first_round = read(data / "dynasent/r1_dev")
    validates = first_round.index % 6 == 0
    sets["dynasent"] = pd.concat([first_round[~validates], read(data / "dynasent/r2_dev")])

    teacher = [sets["dynasent"], balanced(sets["cebab"], 4_200), balanced(sets["tweets"], 6_600)]
    teacher += [balanced(sets["sst"], 1_500), balanced(short(sets["amazon"], 200), 1_400)]
    teacher += [balanced(short(sets["imdb"], 300), 150)]
    val = [first_round[validates], read(data / "sst/val.csv")[::2], read(data / "cebab/val")[::4]]
    val += [read(data / "tweets/val")[::4], short(read(data / "amazon/val"), 300)[::2]]

    held_out = pd.concat([first_round[validates], *(read(data / name) for name in HELD_OUT)])
    barred = {tuple(words(text)) for text in held_out["text"]} - {()}
    for name, table in sets.items():
        sets[name] = table[[tuple(words(text)) not in barred for text in table["text"]]]
    neutral = list(short(sets["dynasent"].query("label == 'neutral'"), 50)["text"])
    ruled = [with_emoji(neutral, rng) for _ in range(7_000)] + [with_rating(rng) for _ in range(4_000)]
    rows = [(text, "") for text in unlabelled_texts(sets, rng) if tuple(words(text)) not in barred]
    rows = [(restyled(text, rng), label) for text, label in rows + ruled]
    checks = [words(text) for text in CHECKS]
    rows = [row for row in 2 * rows + labelled_rows(sets) if words(row[0]) not in checks]
    rng.shuffle(rows)

    output.mkdir(parents=True, exist_ok=True)
    tables = {"teacher": pd.concat(teacher), "val": pd.concat(val)}
    tables["student"] = pd.DataFrame(rows, columns=["text", "label"])
    tables["reviews"] = pd.concat([sets["amazon"], sets["imdb"]])
    for name, table in tables.items():
        table.to_json(output / f"{name}.jsonl", orient="records", lines=True)
        print(f"{name}.jsonl has {len(table):,} rows of {table['text'].str.len().sum():,} characters.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
