"""What synthetic images say: words in several cases, numbers, addresses and random strings."""

import itertools
import os
import random
import re
from collections import Counter
from collections.abc import Iterable

from lightning_lm.io.decoding import MAX_LINE, TextFile
from lightning_lm.io.sources import Source, expand_paths
from lightning_lm.io.streams import Input
from lightning_lm.tasks.pictures.charset import Charset

SYSTEM_WORDS = "/usr/share/dict/words"
MAX_WORDS = 100_000
NUMBERS = (
    *("#", "##", "##", "###", "###", "####", "19##", "20##", "#####", "#######", "##########", "###-####"),
    *("$#.##", "##%", "##:##", "##/##", "#,###", "#th", "(###)", "+##", "#.#", "### ####"),
)
PATTERNS = (
    *("{}.", "{}.", "{},", "{},", "{}!", "{}?", "{}:", "{}'s", "{}'s", "({})", '"{}"', "{}-", "{}..."),
    *(["{} {}"] * 8),
    *("{} {} {}", "{} {} {}", "{}-{}", "{} & {}", "{}/{}", "www.{}.com", "www.{}{}.com", "{}.com", "{}@{}"),
)


def manual_words() -> Counter[str]:
    """The words of Python's own manual: English that every machine has."""
    from pydoc_data.topics import topics

    return Counter(re.findall(r"\b[a-z]+\b", " ".join(topics.values())))


def count_words(source: Source | None) -> Counter[str]:
    """The words of texts or word lists; by default those of the machine."""
    if source is None:
        counts = manual_words()
        if os.path.exists(SYSTEM_WORDS):
            counts.update({word: 1 for word in count_words(SYSTEM_WORDS) if word.isalpha()})
        return counts
    lines = (line for path in expand_paths(source) for line in TextFile(Input(path), None).lines(MAX_LINE))
    return Counter(itertools.chain.from_iterable(map(str.split, lines)))


class TextSampler:
    """Random texts within a charset. A word's chance grows with its count, but more slowly."""

    def __init__(
        self, charset: Charset, counts: Counter[str], characters: Iterable[str], power: float = 0.7
    ) -> None:
        self._charset = charset
        self._characters = [character for character in characters if not character.isspace()]
        self._letters = [
            character for character in self._characters if character.isalnum()
        ] or self._characters
        words = [word for word, _ in counts.most_common(MAX_WORDS)]
        foreign = {character for character in set("".join(words)) if charset.missing(character)}
        self.words = [word for word in words if foreign.isdisjoint(word)]
        self._weights = list(itertools.accumulate(counts[word] ** power for word in self.words))

    def spells(self, text: str) -> bool:
        """Whether the charset has `text` as it is."""
        return self._charset.spell(text) == text and not self._charset.missing(text)

    def sample(self, rng: random.Random) -> str:
        while True:
            text = self._charset.spell(self._propose(rng))
            if not self._charset.missing(text):
                return text

    def _propose(self, rng: random.Random) -> str:
        kind = rng.random()
        if kind < 0.1 or not self.words:  # These keep rare characters alive, and the model from guessing.
            pool = self._characters if rng.random() < 0.3 else self._letters
            text = "".join(rng.choices(pool, k=rng.choice((1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 10))))
            return text.upper() if rng.random() < 0.4 else text
        if kind < 0.16:
            return "".join(str(rng.randrange(10)) if c == "#" else c for c in rng.choice(NUMBERS))
        pattern = rng.choice(PATTERNS) if kind < 0.32 else "{}"
        words = rng.choices(self.words, cum_weights=self._weights, k=3)
        case = rng.random()
        if case < 0.48:
            return pattern.format(*words).upper()
        return pattern.format(*(word[0].upper() + word[1:] if case < 0.76 else word for word in words))
