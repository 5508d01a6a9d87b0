"""What the predictors of topic models and word vectors share. They run on the CPU, in NumPy and numba."""

from functools import cached_property
from typing import Self

import torch

from lightning_lm.core.predictor import Predictor
from lightning_lm.tasks.words.corpus import WordTokenizer


class WordPredictor(Predictor):
    def to(self, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None) -> Self:
        return self

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @cached_property
    def tokenizer(self) -> WordTokenizer:
        return WordTokenizer.of(self.card.arguments)

    @property
    def words(self) -> list[str]:
        return self.network.vocabulary.words
