"""Readers of the repositories that `sources.tsv` credits. Each is checked out as SOURCES/OWNER/NAME."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

SIDES = ["negative", "neutral", "positive"]
TWEET_LANGUAGES = ("arabic", "english", "french", "german", "hindi", "italian", "portuguese", "spanish")


def table_of(texts: Iterable[str], labels: Iterable[str] | str) -> pd.DataFrame:
    table = pd.DataFrame({"text": [str(text).strip() for text in texts]})
    return table.assign(label=labels if isinstance(labels, str) else list(labels))


def lines(path: Path) -> list[str]:
    return path.read_bytes().decode("utf-8-sig", errors="replace").rstrip("\r\n").split("\n")


def zipped_lines(path: Path, member: str) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return archive.read(member).decode("latin-1").rstrip().split("\n")


def treebank_sentences(path: Path) -> list[str]:
    return [line.removeprefix("# text = ") for line in lines(path) if line.startswith("# text = ")]


def tweets(sources: Path, language: str, split: str) -> pd.DataFrame:
    folder = sources / "cardiffnlp/xlm-t/data/sentiment" / language
    labels = [SIDES[int(number)] for number in lines(folder / f"{split}_labels.txt")]
    return table_of(lines(folder / f"{split}_text.txt"), labels)


def review_languages(sources: Path) -> list[str]:
    return sorted(path.name for path in (sources / "swaggy66/M-ABSA/data/hotel").iterdir())


def aspect_reviews(sources: Path, domain: str, language: str, split: str) -> pd.DataFrame:
    """M-ABSA's sentences. One has a label if all of its aspects are on one side, and else ""."""
    texts, labels = [], []
    for line in lines(sources / f"swaggy66/M-ABSA/data/{domain}/{language}/{split}.txt"):
        text, _, aspects = line.rpartition("####")
        sides = set(re.findall(r"'(\w+)'\]", aspects))
        texts.append(text)
        labels.append(sides.pop() if sides in ({"negative"}, {"neutral"}, {"positive"}) else "")
    return table_of(texts, labels)


def key(text: str) -> str:
    """What copies of a text share, however each was cased, spaced and punctuated."""
    return re.sub(r"@\w+|http\S*|<br ?/?>|-[lr]rb-|[\W_]", "", text.lower()) or text


def write(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_json(path, orient="records", lines=True)
    print(f"{path.name} has {len(table):,} rows of {table['text'].str.len().sum():,} characters.")
