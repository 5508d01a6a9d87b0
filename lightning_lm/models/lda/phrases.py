"""Common pairs of words, joined as "new_york".

A model's phrases are the words of its vocabulary that have this form. Pairs are joined from the left.
"""

from collections.abc import Container, Iterable, Iterator
from itertools import pairwise

import numpy as np

from lightning_lm.io.corpus import cached_corpus
from lightning_lm.io.streams import Input
from lightning_lm.tasks.words.corpus import MappedWords, WordCorpus

_LEAST_DOCUMENTS = 5
_LEAST_NPMI = 0.5
_LEAST_LIFT = 30  # times chance. In a text of a few dozen words, any two neighbours have a high NPMI.
_PIECES_SEARCHED = 8


def find_phrases(corpus: WordCorpus, allowed: np.ndarray, min_count: int) -> list[str]:
    """Neighbours that meet far more often than by chance. `allowed` marks the words that may take part."""
    size, pairs, counts, spread = len(corpus.words), [], np.zeros(len(corpus.words)), []
    for ids, documents, _ in corpus.pieces(most=_PIECES_SEARCHED):
        places = np.flatnonzero(allowed[ids[:-1]] & allowed[ids[1:]] & (documents[:-1] == documents[1:]))
        places = places[ids[places] != ids[places + 1]]
        keys = ids[places].astype(np.int64) * size + ids[places + 1]
        order = np.argsort(keys, kind="stable")
        pairs.append(keys[order])
        spread.append((np.diff(keys[order], prepend=-1) | np.diff(documents[places[order]], prepend=-1)) != 0)
        counts += np.bincount(ids, minlength=size)
    keys, places, together = np.unique(np.concatenate(pairs), return_inverse=True, return_counts=True)
    first, second = np.divmod(keys, size)
    lift = together * counts.sum() / (counts[first] * counts[second])
    kept = (lift >= _LEAST_LIFT) & (np.log(lift) >= _LEAST_NPMI * np.log(counts.sum() / together))
    kept &= (np.bincount(places, np.concatenate(spread)) >= _LEAST_DOCUMENTS) & (together >= min_count)
    return [f"{corpus.words[a]}_{corpus.words[b]}" for a, b in zip(first[kept], second[kept], strict=True)]


def join_words(words: list[str], vocabulary: Container[str]) -> list[str]:
    """One document. `join_corpus` does the same to many."""
    joined, place = [], 0
    while place < len(words):
        phrase = "_".join(words[place : place + 2])
        if phrase in vocabulary:
            joined.append(phrase)
            place += 2
        else:
            joined.append(words[place])
            place += 1
    return joined


def join_corpus(corpus: WordCorpus, vocabulary: Iterable[str], name: str) -> WordCorpus:
    """The corpus with its phrases as words of their own, in the cache like any other."""
    numbers = {word: number for number, word in enumerate(corpus.words)}
    phrases = {}
    for word in vocabulary:
        for first, second in _halves(word):
            if first in numbers and second in numbers:
                phrases[numbers[first] * len(corpus.words) + numbers[second]] = word
    if not phrases:
        return corpus
    assert isinstance(corpus, MappedWords)
    phrases = dict(sorted(phrases.items()))
    keys = np.array(list(phrases))
    joined = np.array([numbers.setdefault(word, len(numbers)) for word in phrases.values()], np.int32)

    def documents() -> Iterator[bytes]:
        for ids, owners, count in corpus.pieces():
            pairs = ids[:-1].astype(np.int64) * len(corpus.words) + ids[1:]
            found = np.searchsorted(keys[:-1], pairs)
            places = np.flatnonzero((keys[found] == pairs) & (owners[:-1] == owners[1:]))
            # Of pairs that overlap, the first, the third and so on.
            run_starts = np.maximum.accumulate(np.where(np.diff(places, prepend=-2) > 1, places, 0))
            places = places[(places - run_starts) % 2 == 0]
            ids = ids.copy()
            ids[places] = joined[found[places]]
            ids, owners = np.delete(ids, places + 1), np.delete(owners, places + 1)
            yield from (ids[a:b].tobytes() for a, b in pairwise(np.searchsorted(owners, range(count + 1))))
        yield "\n".join(numbers).encode(errors="surrogatepass")

    settings, inputs = [corpus.path.parent.name, phrases], [Input(str(corpus.path))]
    return MappedWords(cached_corpus(f"{name} with its phrases", settings, inputs, documents, True))


def _halves(word: str) -> Iterator[tuple[str, str]]:
    parts = word.split("_")
    return (("_".join(parts[:cut]), "_".join(parts[cut:])) for cut in range(1, len(parts)))
