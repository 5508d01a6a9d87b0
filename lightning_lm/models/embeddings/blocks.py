"""From pieces of a corpus to what the training kernels read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_lm.tasks.words.corpus import WordCorpus
from lightning_lm.tasks.words.kernels import draw_alias, inlined, kernel, uniform


@dataclass(frozen=True)
class Pieces:
    """A worker's text for one step: runs of tokens. Windows cross their ends, but not a document's."""

    corpus: WordCorpus
    mapping: np.ndarray  # from the corpus's word numbers to the vocabulary's, or -1
    spans: np.ndarray  # [pieces, 2]: start and stop
    seed: int
    #: The next step's text, so that its rows can be fetched early.
    following: "Pieces | None" = None

    def __len__(self) -> int:
        return int(np.diff(self.spans).sum())


class Text(NamedTuple):
    """One thread's words after subsampling."""

    words: np.ndarray  # int32, with -1 at both ends and wherever a window must stop
    centres: np.ndarray  # the places in `words` to train on; the others are only context
    negatives: np.ndarray  # uint32 [centres, negatives]
    seed: int


def keep_shares(counts: np.ndarray, sample: float) -> np.ndarray:
    """The chance that subsampling keeps each word: (√(c / tN) + 1) tN / c."""
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return (
        np.minimum(np.sqrt(ratio) + ratio, 1).astype(np.float32)
        if sample
        else np.ones(len(counts), np.float32)
    )


def select_text(
    pieces: Pieces, spans: np.ndarray, keep: np.ndarray, window: int, negatives: int, noise: tuple, seed: int
) -> Text:
    """`keep` is indexed by the corpus's word numbers, and is 0 for words outside the vocabulary."""
    corpus, tokens = pieces.corpus, int(np.diff(spans).sum())
    words = np.empty(2 * tokens + len(spans) * (2 * window + 2) + 2, np.int32)
    centres, offsets = np.empty(tokens + 1, np.uint32), np.asarray(corpus.offsets)
    documents = np.searchsorted(offsets, spans[:, 0], side="right") - 1
    size, count = _select(
        corpus.ids, offsets, pieces.mapping, keep, spans, documents, window, pieces.seed, words, centres
    )
    drawn = np.empty((count, negatives), np.uint32)
    _draw(*noise, seed + 1, drawn.reshape(-1))
    return Text(words[:size], centres[:count], drawn, seed)


@inlined
def _kept(ids: np.ndarray, keep: np.ndarray, seed: int, place: int) -> bool:
    return uniform(seed, place) < keep[np.uint32(ids[place])]


@kernel
def _select(
    ids: np.ndarray,
    offsets: np.ndarray,
    mapping: np.ndarray,
    keep: np.ndarray,
    spans: np.ndarray,
    documents: np.ndarray,
    window: int,
    seed: int,
    words: np.ndarray,
    centres: np.ndarray,
) -> tuple[int, int]:
    words[0], size, count = -1, 1, 0
    for piece in range(len(spans)):
        start, stop, document = spans[piece, 0], spans[piece, 1], documents[piece]
        place, found = start, 0
        while place > offsets[document] and found < window:
            place -= 1
            found += _kept(ids, keep, seed, place)
        for before in range(place, start):
            words[size] = mapping[ids[before]]
            size += _kept(ids, keep, seed, before)
        while True:
            end = min(stop, offsets[document + 1])
            for place in range(start, end):  # written, then kept or not: a branch would be a coin toss
                kept = _kept(ids, keep, seed, place)
                words[size], centres[count] = mapping[np.uint32(ids[place])], size
                size, count = size + kept, count + kept
            if end == stop:
                break
            words[size] = -1
            size, start, document = size + (words[size - 1] >= 0), end, document + 1
        full = size + window
        while stop < offsets[document + 1] and size < full:
            words[size] = mapping[ids[stop]]
            size, stop = size + _kept(ids, keep, seed, stop), stop + 1
        words[size] = -1
        size += 1
    return size, count


@kernel
def _draw(shares: np.ndarray, others: np.ndarray, seed: int, drawn: np.ndarray) -> None:
    for number in range(len(drawn)):
        drawn[number] = draw_alias(shares, others, len(shares), uniform(seed, number))


@kernel
def count_uses(text: Text, words: np.ndarray, negatives: np.ndarray) -> None:
    for word in text.words:
        if word >= 0:
            words[word] += 1
    for word in text.negatives.flat:
        negatives[word] += 1
