"""Documents for a topic model: text, or bags of words."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_lm.core.loader import Batches, FixedPlan
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.reader import open_table
from lightning_lm.models.lda.blocks import Block
from lightning_lm.tasks.words.bags import bag_format, prepare_bag
from lightning_lm.tasks.words.corpus import WordCorpus, WordTokenizer
from lightning_lm.tasks.words.data import WordData, WordEncoding, known_lengths
from lightning_lm.tasks.words.predictor import documents_of

_SCORED_AT_ONCE = 500_000  # tokens


class TopicData(WordData):
    """A worker keeps the same documents for the whole run, since it holds their tokens' topics.

    Args:
        batch_size: Tokens in a worker's block, which holds whole documents. Larger blocks are faster.
        vocabulary: The word list of a bag of words. By default, the one beside it.
        min_count: By default 5 for text, and 1 for a bag of words.
        format: As for any text, or the layout of a bag, such as "uci", "libsvm" or "matrix_market".
    """

    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        batch_size: int = 20_000_000,
        vocabulary: Source | None = None,
        min_count: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(
            train, val, test, batch_size=batch_size, min_count=5 if min_count is None else min_count, **common
        )
        self.word_file = vocabulary
        self.stages: dict[str, Block] = {}
        self._set_up_for: WordEncoding | None = None
        train = self.sources["train"]
        if min_count is None and train is not None and bag_format(train, self.read_options.format):
            self.min_count = 1

    def read(self, source: Source, tokenizer: WordTokenizer) -> WordCorpus:
        if kind := bag_format(source, self.read_options.format):
            return prepare_bag(source, kind, self.word_file, self.read_options.encoding)
        if self.word_file is not None and source is self.sources["train"]:
            raise UserError(
                "data.vocabulary is for a bag of words. If this is one, set data.format=uci or libsvm."
            )
        return super().read(source, tokenizer)

    def setup(self, stage: str) -> None:
        if stage == "predict" or self._set_up_for == self.collator:
            return
        tokenizer, vocabulary = self.collator.tokenizer, self.collator.vocabulary
        for name, source in self.sources.items():
            if source is None and (name, stage) != ("train", "fit"):
                continue
            corpus, mapping = self.corpus(name, tokenizer), self.mapping(name, tokenizer, vocabulary)
            lengths = known_lengths(corpus, mapping)
            parts = self.split_rows(len(corpus)) if name == "train" else {name: np.arange(len(corpus))}
            for part, documents in parts.items():
                self.stages[part] = Block(
                    corpus, mapping, documents, np.append(0, np.cumsum(lengths[documents]))
                )
                if not len(self.stages[part]):
                    raise UserError(
                        f"The {part} documents have no word of the vocabulary. Change data.split."
                    )
        self._set_up_for = self.collator

    def own_blocks(self) -> list[Block]:
        """This worker's training documents, a block for each step."""
        self.setup("fit")
        whole, layout = self.stages["train"], self.layout
        steps = math.ceil(len(whole) / (self.batch_size * layout.parts))
        blocks = whole.split(steps * layout.parts)
        return [blocks[step * layout.parts + part] for step in range(steps) for part in layout.own_parts]

    def train_dataloader(self) -> Batches:
        return self.training_loader(FixedPlan(self.own_blocks()))

    def stage_loader(self, stage: str) -> Batches:
        self.setup(stage)
        blocks = self.stages[stage].split(math.ceil(len(self.stages[stage]) / _SCORED_AT_ONCE))
        return self.evaluation_loader([block for block in blocks if len(block.documents)])

    def predict_inputs(self, source: Source) -> list[Any]:
        if not bag_format(source, self.read_options.format):
            table = open_table(source, self.read_options)
            return [document for _, document in documents_of(table, self.read_options)]
        corpus = self.read(source, WordTokenizer())
        return [[corpus.words[word] for word in corpus.ids[a:b]] for a, b in pairwise(corpus.offsets)]
