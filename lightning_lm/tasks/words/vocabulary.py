"""The words that a model knows. A word's place in the list is its row in the model's tables."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lightning_lm.errors import UserError

#: Its file in a model folder: a word, a tab and the word's count in the training text on each line.
VOCABULARY_FILE = "vocabulary.tsv"


class Vocabulary:
    def __init__(self, words: Sequence[str], counts: ArrayLike) -> None:
        self.words, self.counts = list(words), np.asarray(counts, np.int64)

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def index(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def ids(self, words: Iterable[str]) -> np.ndarray:
        """The int32 place of each word, or -1."""
        find = self.index.get
        return np.fromiter((find(word, -1) for word in words), np.int32)

    def limited(
        self, min_count: int = 1, max_words: int | None = None, without: Collection[str] = ()
    ) -> Self:
        """The commonest words first. Ties are sorted, since in the text's order they would spell it out."""
        order = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts >= min_count)]
        kept = [number for number in order.tolist() if self.words[number] not in without][:max_words]
        counts = self.counts.tolist()
        kept.sort(key=lambda number: (-counts[number], self.words[number]))
        return type(self)([self.words[number] for number in kept], self.counts[kept])

    def joined(self, other: "Vocabulary") -> Self:
        """These words in their places, then the other's new ones. Counts add up."""
        words = [*self.words, *(word for word in other.words if word not in self.index)]
        whole = type(self)(words, np.pad(self.counts, (0, len(words) - len(self))))
        whole.counts[whole.ids(other.words)] += other.counts
        return whole

    def to_bytes(self) -> bytes:
        lines = (f"{word}\t{count}\n" for word, count in zip(self.words, self.counts.tolist(), strict=True))
        return "".join(lines).encode(errors="surrogatepass")

    @classmethod
    def from_bytes(cls, content: bytes | None) -> Self:
        if not isinstance(content, bytes) or not content:
            raise UserError(
                "This model needs a vocabulary. Build it with for_data(data), or load a checkpoint."
            )
        try:
            lines = [line.rsplit("\t", 1) for line in content.decode(errors="surrogatepass").split("\n")[:-1]]
            return cls([word for word, _ in lines], [int(count) for _, count in lines])
        except ValueError as error:
            raise UserError(f"Each line of {VOCABULARY_FILE} must hold a word, a tab and a count.") from error
