"""What the data modules of topic models and word vectors share: corpora of words, and the choice of words."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from lightning_lm.core.data import BaseData
from lightning_lm.core.options import checked
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.io.sources import Source, describe
from lightning_lm.tasks.words.corpus import WordCorpus, WordTokenizer, prepare_words
from lightning_lm.tasks.words.segmenters import check_segmented
from lightning_lm.tasks.words.stop_lists import LANGUAGES, scikit_learn_english, stop_list
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WordEncoding:
    """What a module hands its data in place of a collator: its batches are blocks of a whole corpus."""

    tokenizer: WordTokenizer
    vocabulary: Vocabulary


class WordData(BaseData[WordEncoding]):
    """Documents of any length. The tokenizer is the module's, since prediction needs it too.

    Args:
        min_count: Words that are rarer in the training text stay out of the vocabulary.
        max_words: Keep only this many of the commonest words.
        drop_commonest: Leave out this many of the very commonest.
        min_length: Leave out words of fewer characters.
        stop_words: What to leave out: a language such as "english", a text file, or a list of these and
            of single words.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        min_count: PositiveInt = 5,
        max_words: PositiveInt | None = None,
        drop_commonest: NonNegativeInt = 0,
        min_length: NonNegativeInt = 1,
        stop_words: str | Sequence[str] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(train, val, test, **common)
        self.drop_commonest, self.min_length = drop_commonest, min_length
        self.min_count, self.max_words, self.stop_words = min_count, max_words, stop_words
        self._corpora: dict[tuple[str, WordTokenizer], WordCorpus] = {}

    def default_collator(self) -> WordEncoding:
        return WordEncoding(WordTokenizer(), self.find_vocabulary(WordTokenizer()))

    def predict_batch_size(self) -> int:
        return Predictor.rows_per_call  # `batch_size` counts tokens

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch

    def read(self, source: Source, tokenizer: WordTokenizer) -> WordCorpus:
        return prepare_words(source, tokenizer, self.read_options)

    def corpus(self, stage: str, tokenizer: WordTokenizer) -> WordCorpus:
        if self.sources[stage] is None:
            raise UserError(
                f"This needs text. Set data.{stage} to a file with a document on each line or row."
            )
        tokenizer = replace(tokenizer, phrases=False)  # they are joined later
        if (stage, tokenizer) not in self._corpora:
            self._corpora[stage, tokenizer] = self.read(self.sources[stage], tokenizer)
        return self._corpora[stage, tokenizer]

    def find_vocabulary(self, tokenizer: WordTokenizer) -> Vocabulary:
        corpus = self.corpus("train", tokenizer)
        check_segmented(describe(self.sources["train"]), corpus.words, corpus.counts, tokenizer.name)
        every = Vocabulary(corpus.words, corpus.counts).limited(self.min_count)
        languages, unwanted = read_stop_words(self.stop_words, tokenizer)
        for language in languages:
            unwanted.update(scikit_learn_english() if language == "english" else stop_list(language))
        unwanted.update(every.words[: self.drop_commonest])
        unwanted |= {word for word in every.words if len(word) < self.min_length}
        vocabulary = every.limited(self.min_count, self.max_words, unwanted)
        if len(vocabulary) < 2:
            raise UserError(
                f"{describe(self.sources['train'])} has fewer than two words that occur {self.min_count} "
                "times and are not stop words. Give more text, or lower data.min_count."
            )
        log.info("Vocabulary: %s of %s distinct words", f"{len(vocabulary):,}", f"{len(corpus.words):,}")
        return vocabulary

    def mapping(self, stage: str, tokenizer: WordTokenizer, vocabulary: Vocabulary) -> np.ndarray:
        """For each of the corpus's own word numbers, the vocabulary's or -1. Reports what that leaves out."""
        return self._mapping(stage, self.corpus(stage, tokenizer), vocabulary)

    def _mapping(self, stage: str, corpus: WordCorpus, vocabulary: Vocabulary) -> np.ndarray:
        mapping, where = vocabulary.ids(corpus.words), describe(self.sources[stage])
        known = int(corpus.counts[mapping >= 0].sum())
        if not known:
            raise UserError(f"None of the words of {where} is in the model's vocabulary.")
        log.info(
            "%s: %s tokens in %s documents; %s more are outside the vocabulary",
            stage,
            *(f"{count:,}" for count in (known, len(corpus), len(corpus.ids) - known)),
        )
        if empty := int(np.count_nonzero(known_lengths(corpus, mapping) == 0)):
            log.warning(
                "%s: %s documents have no word of the vocabulary, and add nothing.", where, f"{empty:,}"
            )
        return mapping


def known_lengths(corpus: WordCorpus, mapping: np.ndarray, tokens_at_once: int = 1 << 22) -> np.ndarray:
    """How many tokens of each document are in the vocabulary."""
    before, total, known = np.zeros(len(corpus.offsets), np.int64), 0, mapping >= 0
    for start in range(0, len(corpus.ids), tokens_at_once):
        running = total + np.cumsum(known[corpus.ids[start : start + tokens_at_once]])
        first, stop = np.searchsorted(corpus.offsets, [start, start + len(running)], side="right")
        before[first:stop], total = running[corpus.offsets[first:stop] - start - 1], running[-1]
    return np.diff(before)


def word_list(words: str | Sequence[str] | None, tokenizer: WordTokenizer) -> list[str]:
    """The words of a list, of a text file, or of "english", as the tokenizer would give them."""
    if words == "english":
        return sorted(scikit_learn_english())
    if isinstance(words, str):
        return prepare_words(words, tokenizer).words
    return [token for word in words or () for token in tokenizer(str(word))]


def read_stop_words(
    given: str | Sequence[str] | None, tokenizer: WordTokenizer, names: Sequence[str] = LANGUAGES
) -> tuple[list[str], set[str]]:
    """The `names` of lists in `data.stop_words`, and its words and those of its files."""
    plain = WordTokenizer("whitespace" if tokenizer.segmenter else tokenizer.name, tokenizer.lowercase)
    if isinstance(given, str):
        if given == "english" or (given.isalpha() and not storage.exists(given)):
            check_choice("list of stop words", given, names)
            return [given], set()
        return [], set(word_list(given, plain))
    lists, words = [], set()
    for item in map(str, given or ()):
        if item in names:
            lists.append(item)
        elif item.endswith(".txt") or (not item.isalnum() and os.path.isfile(item)):
            words.update(word_list(item, plain))
        else:
            words.update(plain(item))
    return lists, words
