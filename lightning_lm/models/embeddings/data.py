"""Text for training word vectors, and word tests for scoring them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightning_lm.core.loader import Batches, Layout
from lightning_lm.core.prediction import text_inputs
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.embeddings.blocks import Pieces
from lightning_lm.models.embeddings.word_tests import WordTest, read_word_tests
from lightning_lm.tasks.words.corpus import WordCorpus
from lightning_lm.tasks.words.data import WordData
from lightning_lm.tasks.words.kernels import seed_from

PIECE = 2048  # tokens; pieces are shuffled in every epoch
LEAST_STEPS = 8  # in an epoch, so that the workers of a small corpus still meet


class WordVectorData(WordData):
    """`train` is text. `val` and `test` are files of word pairs, pairs in context or analogies.

    Args:
        batch_size: Tokens in a worker's block. Workers exchange their rows after each.
    """

    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        batch_size: int = 1_000_000,
        **common: Any,
    ) -> None:
        super().__init__(train, val, test, batch_size=batch_size, **common)
        if len(self.carved()) > 1:
            raise UserError("Word vectors are scored on word tests, not on text. Leave out data.split.")
        self.tests: dict[str, list[WordTest]] = {}

    def setup(self, stage: str) -> None:
        options = self.read_options
        if self.sources["train"] is not None:  # The other options then describe the training text.
            options = ReadOptions(encoding=options.encoding)
        for name in ("val", "test"):
            if self.sources[name] is not None and name not in self.tests:
                self.tests[name] = read_word_tests(self.sources[name], options)

    def train_dataloader(self) -> Batches:
        tokenizer, vocabulary = self.collator.tokenizer, self.collator.vocabulary
        corpus, mapping = self.corpus("train", tokenizer), self.mapping("train", tokenizer, vocabulary)
        return self.training_loader(partial(self._pieces, corpus, mapping, self.layout))

    def _pieces(self, corpus: WordCorpus, mapping: np.ndarray, layout: Layout, epoch: int) -> list[Pieces]:
        tokens = len(corpus.ids)
        steps = max(LEAST_STEPS, math.ceil(tokens / (self.batch_size * layout.parts)))
        piece = min(PIECE, math.ceil(tokens / (steps * 64)))
        starts = self.random("pieces", epoch).permutation(math.ceil(tokens / piece)) * piece
        spans = np.stack([starts, np.minimum(starts + piece, tokens)], 1)
        blocks = [np.array_split(step, layout.parts) for step in np.array_split(spans, steps)]
        own = [
            Pieces(corpus, mapping, blocks[step][part], seed_from(self.seed, epoch, step, part))
            for step in range(steps)
            for part in layout.own_parts
        ]
        return [replace(now, following=then) for now, then in zip(own, [*own[1:], None], strict=True)]

    def stage_loader(self, stage: str) -> Batches:
        """Every process scores every test: each would have to fetch all vectors anyway."""
        self.setup(stage)
        return self.evaluation_loader([self.tests[stage]], divided=False)

    def predict_inputs(self, source: Source) -> list[Any]:
        return [text for _, text in text_inputs(source, self.read_options, pairs=None).rows]
