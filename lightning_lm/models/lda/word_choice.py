"""What `auto` means for the words that a topic model leaves out. It never takes all of them."""

import logging
from collections import Counter

import numpy as np

from lightning_lm.tasks.words.corpus import WordCorpus
from lightning_lm.tasks.words.stop_lists import is_listed, languages_of, stop_list

log = logging.getLogger(__name__)
# These are in the English list, but are the very subject of some texts.
_SUBJECTS = {"amount", "bill", "fire", "interest", "mill", "name", "system", "top"}
#: A share of the documents, and the most of the vocabulary that may be dropped for exceeding it. Where more
#: words do, they are what the text is about, as with few documents or few words.
_COMMON = ((0.5, 0.05), (0.9, 0.25))
_SHORT = 80  # words in the mean document


def is_short(corpus: WordCorpus) -> bool:
    """In a few sentences a topic's words seldom meet as it is, and any further cleaning does harm."""
    return len(corpus.ids) < _SHORT * int(np.count_nonzero(np.diff(corpus.offsets)))


def automatic_stop_words(corpus: WordCorpus) -> np.ndarray:
    """Marks the stop words of the text's languages, and in long texts numbers and lone letters."""
    counts: Counter[str] = Counter()
    for word, count in zip(corpus.words, corpus.counts.tolist(), strict=True):
        counts[word.lower()] += count
    if not (languages := languages_of(counts)):
        log.info("Stop words: no list fits this text. To name one, set data.stop_words.")
        return np.zeros(len(corpus.words), bool)
    listed = set().union(*map(stop_list, languages)) - _SUBJECTS
    marks, also = np.array([is_listed(word, listed) for word in corpus.words]), ""
    if not is_short(corpus):
        marks |= [word.isdigit() or (len(word) == 1 and word.isascii()) for word in corpus.words]
        also = ", numbers and lone letters"
    if np.count_nonzero(~marks) < 2:
        log.warning("The text has almost nothing but stop words, so they stay.")
        return np.zeros(len(corpus.words), bool)
    log.info("Stop words: %s%s", ", ".join(languages), also)
    return marks


def automatic_min_count(counts: np.ndarray) -> int:
    """5, or less where that would leave out most of the tokens. `counts` is of the words still wanted."""
    for least in (5, 2):
        kept = counts[counts >= least]
        if len(kept) >= 2 and 2 * kept.sum() >= counts.sum():
            return least
    return 1


def common_words(corpus: WordCorpus, wanted: np.ndarray, most: float | None) -> np.ndarray:
    """Marks the `wanted` words that are in more than the share `most` of the documents. None is `auto`."""
    shares = wanted * corpus.document_counts / np.count_nonzero(np.diff(corpus.offsets))
    if most is not None:
        return shares > most
    for share, limit in _COMMON:
        if np.count_nonzero(shares > share) <= limit * np.count_nonzero(wanted):
            return shares > share
    return np.zeros(len(wanted), bool)
