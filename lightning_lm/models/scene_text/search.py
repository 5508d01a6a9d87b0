"""CTC's likeliest text by beam search, with a lexicon's help, and confidences that hold at any length."""

import math
import re
import string
import unicodedata
from collections import defaultdict
from functools import cached_property

import numpy as np

from lightning_lm.core.prediction import Prediction
from lightning_lm.io.sources import Source
from lightning_lm.tasks.pictures.vocabulary import count_words

BEAM = 16
RAREST = 2e-3  # A frame's classes that are less likely are not tried.
LEXICON_WORDS = 60_000
SPACE_BY_SIGN = re.compile(r"(?<=\W) | (?=\W)")


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word)).lower()


def make_lexicon(source: Source) -> bytes:
    """The commonest words of texts or word lists, as lines of a word, a tab and its count."""
    counts: dict[str, int] = defaultdict(int)
    for word, count in count_words(source).items():
        counts[_letters(word)] += count
    words = sorted((word for word in counts if word and not word.isdigit()), key=lambda word: -counts[word])
    return "".join(f"{word}\t{counts[word]}\n" for word in words[:LEXICON_WORDS]).encode()


class Search:
    """Reads one word at a time, between the spaces that the network is sure of."""

    #: A known word's log odds rise by `weight` x softplus(log frequency + `per_letter` x (letters + 1)):
    #: by how much likelier it is as a word than as a random string.
    weight, per_letter = 0.45, 2.8
    #: The log odds fall by this for each letter that no known word has, such as an accent in English.
    foreign_letter = 2.0

    def __init__(self, characters: str, lexicon: bytes | None) -> None:
        self.symbols, self.lexicon = ["", *characters], lexicon or b""
        self._spaces = [index for index, symbol in enumerate(self.symbols) if symbol == " "]

    @cached_property
    def _frequencies(self) -> dict[str, float]:
        rows = [line.split("\t") for line in self.lexicon.decode().splitlines()]
        total = sum(int(count) for _, count in rows)
        return {word: int(count) / total for word, count in rows}

    @cached_property
    def _foreign(self) -> set[str]:
        known = set(self.lexicon.decode() + string.ascii_lowercase)
        return {c for c in self.symbols if self.lexicon and c.isalpha() and c.lower()[0] not in known}

    def _weighed(self, chances: dict[str, float]) -> dict[str, float]:
        """What the network takes for a code or an amount, by a digit in it, is not drawn towards a word."""
        likeliest = max(chances, key=chances.__getitem__)
        is_code = any(map(str.isdigit, likeliest))
        foreign = {text: sum(c in self._foreign for c in text) for text in chances}
        # The network alone decides on a space beside a sign, or "mail.example" would lose to two known words.
        bonuses: dict[str, float] = defaultdict(float)
        closed = {text: SPACE_BY_SIGN.sub("", text) for text in chances}
        for text in () if is_code else chances:
            bonuses[closed[text]] = max(bonuses[closed[text]], self._bonus(text))
        weighed = {}
        for text, chance in chances.items():
            bonus = bonuses[closed[text]] - self.foreign_letter * (foreign[text] - foreign[likeliest])
            weighed[text] = chance * math.exp(min(bonus, 50))
        return weighed

    def _bonus(self, text: str) -> float:
        bonus = 0.0
        for word in map(_letters, text.split()) if self.lexicon else ():
            frequency = self._frequencies.get(word, 0)
            if word.isdigit():  # or a number would lose to any word that looks like it
                frequency = 0.01 * 10.0 ** -min(len(word), 20)
            elif not frequency and not word.isascii():
                frequency = self._frequencies.get(_letters(unicodedata.normalize("NFD", word)), 0) / 20
            if frequency:
                odds = math.log(frequency) + self.per_letter * (min(len(word), 9) + 1)
                bonus += self.weight * math.log1p(math.exp(odds))
        return bonus

    def __call__(self, probabilities: np.ndarray) -> Prediction:
        """From [frames, classes]. The confidence is that of the least sure word."""
        space = probabilities[:, self._spaces].sum(1)
        text, least, sureness = "", 1.0, []
        start = 0
        for end in (*np.flatnonzero(space > 0.9).tolist(), len(space)):
            word, confidence, characters = self._word(probabilities[start:end])
            least = min(least, confidence)
            if word and text:
                text += " "
                sureness.append(float(space[start - 1]))
            text, sureness, start = text + word, sureness + characters, end + 1
        return Prediction(text, least if text else 0.0, character_confidences=sureness)

    def _word(self, probabilities: np.ndarray) -> tuple[str, float, list[float]]:
        """The best text, its probability, and the probability of the texts that share each character."""
        chances = self._texts(probabilities)
        lost = max(1 - sum(chances.values()), 0)
        if len(chances) > 1 or lost > 0.01:
            chances = self._weighed(chances)
        best = max(chances, key=chances.__getitem__)
        total = sum(chances.values()) + lost
        agreeing = np.zeros(len(best))
        for text, chance in chances.items():
            agreeing += chance * _agreement(best, text)
        return best, chances[best] / total, (agreeing / total).tolist()

    def _texts(self, probabilities: np.ndarray) -> dict[str, float]:
        """The likeliest texts, each with the sum over its alignments."""
        floor = np.minimum(probabilities.max(1, keepdims=True, initial=0), RAREST)
        frames, classes = np.nonzero(probabilities >= floor)
        options: dict[int, list[tuple[float, int]]] = defaultdict(list)
        for frame, index, p in zip(
            frames.tolist(), classes.tolist(), probabilities[frames, classes].tolist(), strict=True
        ):
            options[frame].append((p, index))
        beam = {("", 0): 1.0}  # by the text and the last frame's class
        for choices in options.values():
            longer: dict[tuple[str, int], float] = defaultdict(float)
            for p, index in sorted(choices, reverse=True)[:5]:
                for (text, last), chance in beam.items():
                    longer[text if index == last else text + self.symbols[index], index] += chance * p
            beam = longer
            if len(beam) > 2 * BEAM:
                beam = dict(sorted(beam.items(), key=lambda item: -item[1])[: 2 * BEAM])
        texts: dict[str, float] = defaultdict(float)
        for (text, _), chance in beam.items():
            texts[" ".join(filter(None, text.split(" ")))] += chance
        return texts


def _agreement(best: str, other: str) -> np.ndarray:
    """Which characters of `best` the other text has too. One that it inserts counts against a neighbour."""
    if len(best) == len(other):
        return np.array([a == b for a, b in zip(best, other, strict=True)])
    start = _shared_start(best, other)
    end = len(best) - _shared_start(best[start:][::-1], other[start:][::-1])
    agrees = np.ones(len(best), bool)
    agrees[min(start, max(end - 1, 0)) : max(end, 1)] = False
    return agrees


def _shared_start(first: str, second: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
