"""Text for training word vectors, and word tests for scoring them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_lm.core.data import Batches
from lightning_lm.errors import UserError
from lightning_lm.models.embeddings.blocks import Pieces
from lightning_lm.models.embeddings.word_tests import WordTest, read_word_tests
from lightning_lm.tasks.words.data import WordData
from lightning_lm.tasks.words.kernels import seed_from

PIECE = 2048  # tokens; pieces are shuffled in every epoch
LEAST_STEPS = 8  # in an epoch, so that the workers of a small corpus still meet


class WordVectorData(WordData):
    """`train` is text. `val` and `test` are files of word pairs, pairs in context or analogies.

    Args:
        batch_size: Tokens in a worker's block. Workers exchange their rows after each.
    """

    def __init__(self, *sources: Any, batch_size: int = 1_000_000, **common: Any) -> None:
        super().__init__(*sources, batch_size=batch_size, **common)
        if len(self.carved()) > 1:
            raise UserError("Word vectors are scored on word tests, not on text. Leave out data.split.")
        self.tests: dict[str, list[WordTest]] = {}

    def setup(self, stage: str) -> None:
        for name in ("val", "test"):
            if self.sources[name] is not None and name not in self.tests:
                self.tests[name] = read_word_tests(self.sources[name], self.read_options.encoding)

    def train_dataloader(self) -> Batches:
        module, layout = self.module, self.layout
        corpus = self.corpus("train", module.tokenizer)
        mapping, tokens = self.mapping("train", module.tokenizer, module.vocabulary), len(corpus.ids)
        steps = max(LEAST_STEPS, math.ceil(tokens / (self.batch_size * layout.parts)))
        piece = min(PIECE, math.ceil(tokens / (steps * 64)))

        def plan(epoch: int) -> list[Pieces]:
            starts = self.random("pieces", epoch).permutation(math.ceil(tokens / piece)) * piece
            spans = np.stack([starts, np.minimum(starts + piece, tokens)], 1)
            blocks = [np.array_split(step, layout.parts) for step in np.array_split(spans, steps)]
            own = [
                Pieces(corpus, mapping, blocks[step][part], seed_from(self.seed, epoch, step, part))
                for step in range(steps)
                for part in layout.own_parts
            ]
            return [replace(now, following=then) for now, then in zip(own, [*own[1:], None], strict=True)]

        return self.training_loader(plan, lambda pieces: pieces)

    def stage_loader(self, stage: str) -> Batches:
        """Every process scores every test: each would have to fetch all vectors anyway."""
        return Batches(lambda epoch: [stage], self.tests.__getitem__)
