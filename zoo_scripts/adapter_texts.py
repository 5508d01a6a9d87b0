"""The rows behind `roberta-sentiment`: python zoo_scripts/adapter_texts.py DATA OUTPUT_FOLDER

DATA holds the public data sets that the model's card credits. This writes `train.jsonl`, `second.jsonl`
for the second stage of training, and `val.jsonl`.
"""

import csv
import html
import random
import re
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from sentiment_rules import with_emoji, with_rating
from sentiment_texts import CHECKS, HELD_OUT, Row, balanced, read, short, words

#: Banking77's intents that ask for a fact, and those that report a failure.
ASKS = "age_limit|_support|acceptance|_limits|change_pin|edit_|^get|order_|supported|visa_|timing|receiving"
FAILS = "not_working|declined|failed|twice|wrong_|not_showing|not_received|swallowed|unable_"
CASES: list[Callable[[str], str]] = [str, str.lower, str.upper, str.title]
OPENINGS = ("Hello,", "Hi team,", "Dear support,", "Good morning.", "To whom it may concern:", "Update:")
DETAILS = (
    *("The order number is {}.", "Reference: {}.", "My account number ends in {}.", "Ticket #{}"),
    *("It was delivered on Tuesday.", "I am on the annual plan.", "I use the Android version."),
    *("The receipt is attached.", "You can reach me after 5 pm.", "We were a party of four."),
    *("I bought it in March.", "The model is the grey one.", "This concerns invoice {}."),
)
CLOSINGS = (
    *("Best regards,\nAccounts department", "Kind regards", "Thanks", "Thank you,\nFront office"),
    *("Sent from my phone", "Sincerely,\nA customer", "Best wishes", "Regards,\nPurchasing, extension {}"),
    "This message is confidential and meant only for its addressee.",
)


def rows_of(table: pd.DataFrame) -> list[Row]:
    return list(table[["text", "label"]].itertuples(index=False, name=None))


def as_written(text: str) -> str:
    """Without markup, and without the spaces that a tokenizer put before punctuation."""
    text = re.sub(r"(<br ?/?>)+", "\n", html.unescape(text))
    return re.sub(r" (?=[.,!?;:)]|n't|'(s|m|re|ve|d|ll)\b)", "", text)


def words_of(text: str) -> tuple[str, ...]:
    return tuple(words(as_written(text)))


def restyled(text: str, rng: random.Random) -> str:
    """Case says nothing about the side. A long text in capitals would cost twice the tokens."""
    weights = (82, 8, 8, 2) if len(text) < 300 else (92, 7, 1, 0)
    (case,) = rng.choices(CASES, weights)
    return case(text)


def comments(data: Path) -> pd.DataFrame:
    """GoEmotions' comments whose emotions are all on one side."""
    table = pd.read_csv(data / "goemotions/train.csv")
    sides = pd.DataFrame({"negative": table[["anger", "disgust", "sadness"]].max(axis=1)})
    sides = sides.assign(positive=table["joy"], neutral=table["neutral"])
    plain = (sides.sum(axis=1) == 1) & (table["surprise"] + table["fear"] == 0)
    return table.assign(label=sides.idxmax(axis=1))[plain & ~table["text"].str.contains(r"\[[A-Z]+\]")]


def facts(data: Path, rng: random.Random) -> list[str]:
    """Captions, questions and requests for information, which take no side."""
    pairs = pd.read_csv(data / "stsb/train.tsv", sep="\t", quoting=csv.QUOTE_NONE, usecols=range(10))
    captions = sorted(set(pairs.query("genre == 'main-captions'")["sentence1"]))
    requests = read(data / "banking77/train")
    requests = requests[requests["label"].str.contains(ASKS) & requests["text"].str.endswith("?")]
    parts = [(captions, 700), (read(data / "trec/train")["text"], 600), (requests["text"], 700)]
    return [as_written(text) for texts, count in parts for text in rng.sample(list(texts), count)]


def complaints(data: Path) -> list[Row]:
    messages = read(data / "banking77/train")
    failed = messages["label"].str.contains(FAILS) & ~messages["text"].str.match(r"[^.!]*\?")
    return [(text, "negative") for text in messages[failed]["text"].sample(700, random_state=0)]


def with_filler(row: Row, neutral: list[str], rng: random.Random) -> Row:
    """A greeting, plain facts and a signature leave the side as it is."""
    filler = [rng.choice(rng.choice([DETAILS, neutral])) for _ in range(rng.randint(1, 4))]
    filler.insert(rng.choice([0, 0, rng.randint(0, len(filler))]), row[0])
    parts = [rng.choice(OPENINGS)] * (rng.random() < 0.4) + [" ".join(filler)]
    parts += [rng.choice(CLOSINGS)] * (rng.random() < 0.6)
    return rng.choice([" ", "\n", "\n\n"]).join(parts).replace("{}", str(rng.randrange(1000, 99999))), row[1]


def main(data: Path, output: Path) -> None:
    rng = random.Random(0)
    first_round = read(data / "dynasent/r1_dev")
    validates = first_round.index % 6 == 0
    hard = pd.concat([first_round[~validates], read(data / "dynasent/r2_dev")])
    critics, diners = read(data / "sst/train.csv"), read(data / "cebab/train")
    products, films = read(data / "amazon/train"), read(data / "imdb/train")
    tweets, reddit = read(data / "tweets/train"), comments(data)
    held_out = pd.concat([first_round[validates], *(read(data / name) for name in HELD_OUT)])
    barred = {words_of(text) for text in [*held_out["text"], *CHECKS]} - {()}

    def allowed(rows: list[Row]) -> list[Row]:
        return [row for row in rows if words_of(row[0]) not in barred]

    tables = [critics] * 2 + [hard] * 3 + [balanced(diners, 5_400), balanced(tweets, 18_000)]
    tables += [balanced(short(products, 400), 4_600), balanced(products, 2_600), balanced(films, 2_200)]
    tables += [reddit[reddit["label"] != "neutral"].groupby("label").sample(1_800, random_state=0)]
    rows = allowed([row for table in tables for row in rows_of(table)])
    rows = [(as_written(text) if rng.random() < 0.8 else text, label) for text, label in rows]

    plain, failures = facts(data, rng), complaints(data)
    neutral = [text for text, _ in allowed(rows_of(short(hard.query("label == 'neutral'"), 80)))]
    opinions = allowed(rows_of(pd.concat([hard, short(products, 150), short(diners, 120)])))
    opinions = [(as_written(text), label) for text, label in opinions] + failures
    rows += allowed([(text, "neutral") for text in plain] + failures)
    rows += [with_filler(row, neutral, rng) for row in rng.sample(opinions, 3_500)]
    rows += [with_filler((text, "neutral"), neutral, rng) for text in rng.sample(plain, 400)]
    ruled = [with_emoji(neutral, rng) for _ in range(900)] + [with_rating(rng) for _ in range(600)]
    rows = [(restyled(text, rng), label) for text, label in rows + allowed(ruled)]
    rng.shuffle(rows)

    # Balanced tweets teach the model to find a side in neutral ones. These come in the set's own shares.
    unread, of_tweets = tweets.drop(balanced(tweets, 18_000).index), set(map(words_of, tweets["text"]))
    counts = (6_500 * tweets["label"].value_counts(normalize=True)).astype(int)
    drawn = [unread[unread["label"] == label].sample(n, random_state=0) for label, n in counts.items()]
    second = allowed(rows_of(pd.concat(drawn)))
    second += rng.sample([row for row in rows if words_of(row[0]) not in of_tweets], 4_000)

    val = [first_round[validates], read(data / "sst/val.csv")[::2], read(data / "cebab/val")[::6]]
    val += [read(data / "tweets/val")[::5], read(data / "amazon/val")[::8]]
    output.mkdir(parents=True, exist_ok=True)
    for name, table in {
        "train": pd.DataFrame(rows, columns=["text", "label"]),
        "second": pd.DataFrame(second, columns=["text", "label"]),
        "val": pd.concat(val),
    }.items():
        table.to_json(output / f"{name}.jsonl", orient="records", lines=True)
        print(f"{name}.jsonl has {len(table):,} rows of {table['text'].str.len().sum():,} characters.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
