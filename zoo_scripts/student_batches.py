"""The student's rows with their targets, and variants of them that need no further call of the teacher."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from adapter_texts import with_filler

from lightning_lm.core.batching import by_length
from lightning_lm.io.entities import decode_entities
from lightning_lm.models.mlstm.network import pad_bytes

TARGETS = {
    "negative": (0.97, 0.02, 0.01),
    "somewhat negative": (0.8, 0.17, 0.03),
    "neutral": (0.08, 0.84, 0.08),
    "somewhat positive": (0.03, 0.17, 0.8),
    "positive": (0.01, 0.02, 0.97),
    "": (np.nan, np.nan, np.nan),
}
#: The share of a target that is the label, where the teacher has read the row too.
LABEL_SHARE = 0.35
#: For each short row, the chance of a further row that puts it among filler, or among others on its side.
FILLER_SHARE, JOINED_SHARE = 0.07, 0.012
#: Kinds whose rows are no whole sentences, or are mixed on purpose.
FRAGMENTS = ("phrases", "words", "negations")
#: Kinds that mostly report, so that a long text of them is neutral despite a few loaded words.
FACTUAL = ("encyclopedia", "science", "politics", "prose", "programming", "web")


class Row(NamedTuple):
    text: str
    kind: str
    target: np.ndarray  # negative, neutral, positive


def taught(rows: Path, labels: Path, name: str) -> list[Row]:
    """The rows of "train" or "val", with their copies. One that has neither label nor answer is left out."""
    table = pd.read_parquet(rows / f"{name}.parquet")
    targets = np.array([TARGETS[label] for label in table["label"]], np.float32)
    files = [np.load(path)["probabilities"] for path in sorted(labels.glob(f"{name}-*.npz"))]
    answers = np.concatenate([targets[:0], *files])
    mixed = LABEL_SHARE * targets[: len(answers)] + (1 - LABEL_SHARE) * answers
    targets[: len(answers)] = np.where(np.isnan(mixed), answers, mixed)
    made = map(Row, map(decode_entities, table["text"]), table["kind"], targets)
    known = table["copies"] * ~np.isnan(targets[:, 0])
    return [row for row, copies in zip(made, known, strict=True) for _ in range(copies)]


def passages(rows: list[Row]) -> list[Row]:
    """Runs of factual sentences, one for every 20 rows of them, with the mean of their targets."""
    rng, made = random.Random(0), []
    for kind in FACTUAL:
        sentences = [row for row in rows if row.kind == kind and row.target[[0, 2]].max() < 0.9]
        for _ in range(len(sentences) // 20):
            texts, _, targets = zip(*rng.choices(sentences, k=rng.randint(3, 20)), strict=True)
            made.append(Row(" ".join(texts), "passages", np.mean(targets, axis=0)))
    return made


def respelled(text: str, rng: random.Random) -> str:
    """The same text as a tokenizer, a phone or a hurried writer would leave it."""
    chance = rng.random()
    if chance < 0.1:
        return re.sub(r"(?<=\w)(n't|'s|'re|'ve|[.,!?])(?=\s|$)", r" \1", text)
    if chance < 0.2:
        return text.replace("'", rng.choice(["’", "’", ""]))
    if chance < 0.35:
        return text.rstrip(".") or text if text.endswith(".") else text + "."
    if chance < 0.4 and len(text) > 40:
        place = rng.randrange(len(text))
        return text[:place] + text[place] * rng.choice([0, 2]) + text[place + 1 :]
    return text


class Variants:
    def __init__(self, rows: list[Row]) -> None:
        #: By kind and side, the sentences that are clearly on that side.
        self.clear: dict[tuple[str, int], list[Row]] = defaultdict(list)
        for row in rows:
            if row.target.max() > 0.8 and row.kind not in FRAGMENTS and len(row.text) <= 300:
                self.clear[row.kind, int(row.target.argmax())].append(row)
        neutral = [row for (_, side), group in self.clear.items() if side == 1 for row in group]
        self.neutral = [
            row.text for row in neutral if row.kind not in ("tweets", "diners", "contrasts", "rules")
        ]

    def of(self, row: Row, rng: random.Random) -> Iterator[Row]:
        """The row, and now and then others that are made from it."""
        yield row._replace(text=respelled(row.text, rng))
        if row.kind in FRAGMENTS or len(row.text) > 300:
            return
        if rng.random() < FILLER_SHARE:
            text, _ = with_filler((row.text, ""), self.neutral, rng)
            # A few words of no meaning stand for a name and a title.
            name = rng.sample(
                words := rng.choice(self.neutral).split(), min(len(words), rng.choice([0, 0, 2, 3]))
            )
            yield row._replace(text=" ".join([text, *name]), kind="filler")
        if rng.random() < JOINED_SHARE and row.target.max() > 0.8:
            group = [row, *rng.choices(self.clear[row.kind, int(row.target.argmax())], k=rng.randint(1, 10))]
            texts = [each.text for each in group] + rng.choices(self.neutral, k=rng.randint(0, len(group)))
            rng.shuffle(texts)
            yield Row(" ".join(texts), "joined", np.mean([each.target for each in group], axis=0))


def read_as(text: str) -> bytes:
    """What the student reads. Its capitals are made copies of its small letters when training is over."""
    return b"\n" + text.encode().lower()


class Batches:
    """`steps` batches of about `size` bytes, of texts of up to `longest` bytes. All passes are alike."""

    def __init__(self, rows: list[Row], steps: int, size: int, longest: int = 6000) -> None:
        self.rows = [row for row in rows if len(row.text) < longest]
        self.variants, self.steps, self.size, self.longest = Variants(rows), steps, size, longest

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (batch for _, batch in zip(range(self.steps), self._endless(), strict=False))

    def _endless(self) -> Iterator[dict[str, Any]]:
        rng = random.Random(0)
        while True:
            epoch = rng.sample(self.rows, len(self.rows))
            for start in range(0, len(epoch), 16_384):
                made = [each for row in epoch[start : start + 16_384] for each in self.variants.of(row, rng)]
                made = [row for row in made if len(read_as(row.text)) <= self.longest]
                batches = by_length([len(row.text) for row in made], 256, self.size)
                for numbers in rng.sample(batches, len(batches)):
                    yield batch_of([made[number] for number in numbers])


def batch_of(rows: list[Row]) -> dict[str, Any]:
    """A batch of a few long texts weighs less, since its gradient is noisier."""
    targets = torch.from_numpy(np.stack([row.target for row in rows]))
    inputs = pad_bytes([read_as(row.text) for row in rows])
    return {"inputs": inputs, "targets": targets, "weight": (len(rows) / 128) ** 0.5}
