"""Texts as words, and corpora as memory-mapped word numbers."""

import re
import sys
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby, pairwise

import numpy as np

from lightning_lm.io.corpus import Corpus, prepare_corpus
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.tasks.words.markup import without_markup
from lightning_lm.tasks.words.segmenters import IDEOGRAPHS, Segmenter, named_segmenter

_ASCII_WORD = re.compile(r"\w+(?:'\w+)*")
_PIECES_KEPT, _TOKENS_AT_ONCE = 1 << 21, 1 << 22


@cache
def _unicode_word() -> re.Pattern[str]:
    """Python's \\w lacks combining marks, without which Hindi, Thai or vowelled Arabic would fall apart."""
    codes = (code for code in range(sys.maxunicode // 8) if unicodedata.category(chr(code))[0] == "M")
    runs = ([code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]))
    marks = "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in runs)
    letter = f"[^\\W{IDEOGRAPHS}]"
    part = f"{letter}(?:{letter}|[{marks}]|[\u200c\u200d](?={letter}))*"
    return re.compile(f"[{IDEOGRAPHS}]|{part}(?:'{part})*")


@dataclass(frozen=True)
class WordTokenizer:
    """With "words", runs of letters and digits of any script, with inner apostrophes; a Chinese character is
    a word. With "whitespace", whatever stands between spaces, unchanged. A `segmenter` replaces both.
    """

    name: str = "words"
    lowercase: bool = True
    strip_markup: bool = False
    segmenter: str | Segmenter | None = None
    #: Whether pairs of words are joined afterwards. That takes a vocabulary, so it is not done here.
    phrases: bool = field(default=False, repr=False)

    def __call__(self, text: str) -> list[str]:
        return self.split(self.clean(text))

    def clean(self, text: str) -> str:
        return without_markup(text) if self.strip_markup else text

    def split(self, text: str) -> list[str]:
        text = text.lower() if self.lowercase else text
        if self.segmenter is not None:
            segment = named_segmenter(self.segmenter) if isinstance(self.segmenter, str) else self.segmenter
            return [word for word in as_words(segment(text)) if any(map(str.isalnum, word))]
        if self.name == "whitespace":
            return text.split()
        if text.isascii():
            return _ASCII_WORD.findall(text)
        text = unicodedata.normalize("NFC", text).replace("\u2019", "'").replace("\u00ad", "")
        return _unicode_word().findall(text)


def as_words(tokens: Iterable[str]) -> list[str]:
    """A user's tokens stay as they are, but a tab or line break, which no word list holds, is a space."""
    words = (" ".join(token.split()) for token in tokens)
    return [word for word in words if word]


class WordCorpus:
    """Document i is `ids[offsets[i] : offsets[i + 1]]`: int32 places in `words`, which holds every word."""

    def __init__(self, ids: np.ndarray, offsets: np.ndarray, words: list[str]) -> None:
        self.ids, self.offsets, self.words = ids, offsets, words

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each of `words` occurs."""
        counts = np.zeros(len(self.words), np.int64)
        for start in range(0, len(self.ids), _TOKENS_AT_ONCE):
            counts += np.bincount(self.ids[start : start + _TOKENS_AT_ONCE], minlength=len(counts))
        return counts

    @cached_property
    def document_counts(self) -> np.ndarray:
        """In how many documents each of `words` occurs."""
        counts = np.zeros(len(self.words), np.int64)
        for ids, documents, _ in self.pieces():
            keys = np.sort(documents * len(counts) + ids)
            counts += np.bincount(keys[np.diff(keys, prepend=-1) > 0] % len(counts), minlength=len(counts))
        return counts

    def pieces(self, most: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Runs of whole documents: their tokens, each token's document from 0, and the number of documents.

        With `most`, only so many runs, from all over the corpus.
        """
        inner = np.searchsorted(self.offsets, range(_TOKENS_AT_ONCE, len(self.ids), _TOKENS_AT_ONCE))
        runs = list(pairwise(np.unique([0, *inner, len(self)]).tolist()))
        for first, stop in runs[:: -(-len(runs) // (most or len(runs)))]:
            offsets = self.offsets[first : stop + 1]
            documents = np.repeat(np.arange(stop - first), np.diff(offsets))
            yield self.ids[offsets[0] : offsets[-1]], documents, stop - first


class MappedWords(WordCorpus):
    """A cached corpus whose last document lists the words."""

    def __init__(self, corpus: Corpus) -> None:
        end, self._corpus, self.path = int(corpus.offsets[-2]), corpus, corpus.path
        words = corpus.data[end:].tobytes().decode(errors="surrogatepass").split("\n")
        super().__init__(np.asarray(corpus.data[:end]).view(np.int32), corpus.offsets[:-1] // 4, words)

    def __reduce__(self) -> tuple[type[WordCorpus], tuple[Corpus]]:
        return MappedWords, (self._corpus,)


class _Numbering(dict[str, bytes]):
    """Each piece between spaces is tokenized once, which is several times faster than each text."""

    def __init__(self, tokenizer: WordTokenizer) -> None:
        self.tokenizer = tokenizer
        self.numbers: dict[str, int] = {}

    def __missing__(self, piece: str) -> bytes:
        if len(self) >= _PIECES_KEPT:
            self.clear()
        numbers = [self.numbers.setdefault(word, len(self.numbers)) for word in self.tokenizer.split(piece)]
        self[piece] = encoded = array("i", numbers).tobytes()
        return encoded

    def encode(self, text: str) -> bytes:
        if self.tokenizer.segmenter is not None:
            return self.encode_tokens(self.tokenizer(text))
        return b"".join(map(self.__getitem__, self.tokenizer.clean(text).split()))

    def encode_tokens(self, tokens: list[str]) -> bytes:
        numbers = [self.numbers.setdefault(word, len(self.numbers)) for word in as_words(tokens)]
        return array("i", numbers).tobytes()

    def word_list(self) -> bytes:
        return "\n".join(self.numbers).encode(errors="surrogatepass")


def prepare_words(source: Source, tokenizer: WordTokenizer, options: ReadOptions = NO_OPTIONS) -> WordCorpus:
    """A document for each table row or line of text, tokenized once and then mapped from the cache.

    A row may hold a list of tokens in place of a text.
    """
    numbering = _Numbering(tokenizer)
    corpus = prepare_corpus(
        source,
        options,
        encode=numbering.encode,
        encode_tokens=numbering.encode_tokens,
        encoding_key=repr(tokenizer),
        appendix=numbering.word_list,
    )
    return MappedWords(corpus)
