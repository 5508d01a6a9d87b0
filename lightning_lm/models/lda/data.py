"""Documents for a topic model: text, or bags of words."""

import logging
import math
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from lightning_lm.core.loader import Batches, FixedPlan
from lightning_lm.core.options import checked
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source, describe, some
from lightning_lm.io.tables.reader import open_table
from lightning_lm.models.lda.blocks import Block
from lightning_lm.models.lda.phrases import find_phrases, join_corpus
from lightning_lm.models.lda.relevance import burstiness_of
from lightning_lm.models.lda.word_choice import automatic_min_count, automatic_stop_words, common_words
from lightning_lm.tasks.words.bags import bag_format, check_first_id, prepare_bag
from lightning_lm.tasks.words.corpus import WordCorpus, WordTokenizer, prepare_words
from lightning_lm.tasks.words.data import WordData, WordEncoding, known_lengths, read_stop_words
from lightning_lm.tasks.words.predictor import Bag, documents_of
from lightning_lm.tasks.words.segmenters import check_segmented
from lightning_lm.tasks.words.stop_lists import LANGUAGES, is_listed, stop_list
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
_SCORED_AT_ONCE = 500_000  # tokens


class TopicData(WordData):
    """A worker keeps the same documents for the whole run, since it holds their tokens' topics.

    Args:
        batch_size: Tokens in a worker's block, which holds whole documents. Larger blocks are faster.
        vocabulary: The word list of a bag of words. By default, the one beside it.
        min_count: By default 5 for text, and 1 for a bag of words. "auto" is less than 5 for a small text.
        stop_words: As for word vectors, or "auto" for the lists that fit the text.
        max_document_share: Leave out words that are in a larger share of the documents. "auto" is a half,
            unless that would take much of the vocabulary. No "auto" takes a word from a bag of words.
        format: As for any text, or the layout of a bag, such as "uci", "libsvm" or "matrix_market".
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        batch_size: int = 20_000_000,
        vocabulary: Source | None = None,
        min_count: int | Literal["auto"] | None = None,
        max_document_share: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] | None = None,
        **common: Any,
    ) -> None:
        least = 5 if min_count is None or min_count == "auto" else min_count
        super().__init__(train, val, test, batch_size=batch_size, min_count=least, **common)
        self.max_document_share, self._fits_min_count = max_document_share, min_count == "auto"
        self.word_file = vocabulary
        self._with_phrases: dict[tuple[str, WordTokenizer, frozenset[str]], WordCorpus] = {}
        self.stages: dict[str, Block] = {}
        self._set_up_for: WordEncoding | None = None
        train = self.sources["train"]
        self.is_bag = train is not None and bool(bag_format(train, self.read_options.format))
        if min_count in (None, "auto") and self.is_bag:
            self.min_count, self._fits_min_count = 1, False

    def read(self, source: Source, tokenizer: WordTokenizer) -> WordCorpus:
        if kind := bag_format(source, self.read_options.format):
            return prepare_bag(source, kind, self.word_file, self.read_options.encoding)
        if self.word_file is not None and source is self.sources["train"]:
            raise UserError(
                "data.vocabulary is for a bag of words. If this is one, set data.format=uci or libsvm."
            )
        if callable(tokenizer.segmenter):  # no key tells what a function does, so its result is cached
            rows = documents_of(open_table(source, self.read_options), self.read_options)
            tokens = [tokenizer(text) if isinstance(text, str) else text for _, text in rows]
            return prepare_words({"text": tokens}, WordTokenizer())
        return super().read(source, tokenizer)

    def find_vocabulary(self, tokenizer: WordTokenizer) -> Vocabulary:
        corpus, where = self.corpus("train", tokenizer), describe(self.sources["train"])
        check_first_id(self.sources["train"], self.read_options.format, corpus)
        if tokenizer.segmenter is None and not self.is_bag:
            check_segmented(where, corpus.words, corpus.counts, tokenizer.name)
        unwanted, least = self._unwanted(corpus, tokenizer), self.min_count

        def wanted_in(corpus: WordCorpus) -> np.ndarray:
            return np.array([word not in unwanted for word in corpus.words])

        if self._fits_min_count and (least := automatic_min_count(corpus.counts[wanted_in(corpus)])) < 5:
            log.info("The text is small, so data.min_count is %d.", least)
        if tokenizer.phrases and not self.is_bag:
            phrases = [
                word for word in find_phrases(corpus, wanted_in(corpus), least) if word not in unwanted
            ]
            corpus = self._joined("train", tokenizer, phrases)
            log.info("Phrases: %s", f"{len(phrases):,}")
        share = self.max_document_share
        if share is not None and not (share == "auto" and self.is_bag):
            wanted = wanted_in(corpus) & (corpus.counts >= least)
            marks = common_words(corpus, wanted, None if share == "auto" else share)
            if common := [corpus.words[number] for number in np.flatnonzero(marks)]:
                log.info("Left out for being in too many documents: %s", some(common, 10))
            unwanted.update(common)
        vocabulary = Vocabulary(corpus.words, corpus.counts).limited(least, self.max_words, unwanted)
        if len(vocabulary) < 2:
            raise UserError(
                f"{where} has fewer than two words that occur {least} times and are not left out. Give more "
                "text, lower data.min_count, or set data.stop_words or data.max_document_share to null."
            )
        log.info("Vocabulary: %s of %s distinct words", f"{len(vocabulary):,}", f"{len(corpus.words):,}")
        # A phrase that the limits took is two words again.
        corpus = self._joined("train", tokenizer, vocabulary.words)
        ids = vocabulary.ids(corpus.words)
        return Vocabulary(vocabulary.words, np.bincount(ids + 1, corpus.counts, len(vocabulary) + 1)[1:])

    def _unwanted(self, corpus: WordCorpus, tokenizer: WordTokenizer) -> set[str]:
        """Stop words, and the commonest and the shortest words."""
        names, unwanted = read_stop_words(self.stop_words, tokenizer, ["auto", *LANGUAGES])
        if listed := set().union(*(stop_list(name) for name in names if name != "auto")):
            unwanted.update(word for word in corpus.words if is_listed(word, listed))
        if "auto" in names and not self.is_bag:
            unwanted.update(corpus.words[number] for number in np.flatnonzero(automatic_stop_words(corpus)))
        unwanted.update(Vocabulary(corpus.words, corpus.counts).limited(1, self.drop_commonest).words)
        return unwanted.union(word for word in corpus.words if len(word) < self.min_length)

    def _joined(self, stage: str, tokenizer: WordTokenizer, words: list[str]) -> WordCorpus:
        corpus, source = self.corpus(stage, tokenizer), self.sources[stage]
        if not tokenizer.phrases or bag_format(source, self.read_options.format):
            return corpus
        key = stage, tokenizer, frozenset(word for word in words if "_" in word)
        if key not in self._with_phrases:
            self._with_phrases[key] = join_corpus(corpus, key[-1], describe(source))
        return self._with_phrases[key]

    def burstiness(self, tokenizer: WordTokenizer, vocabulary: Vocabulary) -> bytes:
        """Of each word in the training text, as `relevance` takes it."""
        corpus = self._joined("train", tokenizer, vocabulary.words)
        values = np.ones(len(vocabulary) + 1, "<f4")  # the last is for the words outside it
        values[vocabulary.ids(corpus.words)] = burstiness_of(corpus)
        return values[:-1].tobytes()

    def setup(self, stage: str) -> None:
        if stage == "predict" or self._set_up_for == self.collator:
            return
        tokenizer, vocabulary = self.collator.tokenizer, self.collator.vocabulary
        for name, source in self.sources.items():
            if source is None and (name, stage) != ("train", "fit"):
                continue
            corpus = self._joined(name, tokenizer, vocabulary.words)
            mapping = self._mapping(name, corpus, vocabulary)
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
        return [Bag(corpus.words[word] for word in corpus.ids[a:b]) for a, b in pairwise(corpus.offsets)]
