"""The settings of word2vec and of the multi-sense model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from lightning_lm.core.settings import ARCHITECTURE
from lightning_lm.errors import UserError
from lightning_lm.models.embeddings.defaults import NGRAMS, OLD_WORD_RATE, SUBSAMPLE
from lightning_lm.tasks.words.settings import WordSettings

LONGEST_NGRAM = 32


class VectorSettings(WordSettings):
    positional = ("embedding_size",)

    embedding_size: Annotated[PositiveInt, Field(le=65_536), ARCHITECTURE] = 100
    window: Annotated[PositiveInt, Field(le=10_000)] = 5
    """The most words on each side that are context. Each centre draws its own reach up to this."""
    subsample: NonNegativeFloat = SUBSAMPLE
    """The threshold t of subsampling common words; 0 keeps all. `for_data` fits it to the text's size, unless
    it is given as a number."""


class Word2VecSettings(VectorSettings):
    method: Literal["skipgram", "cbow"] = "skipgram"
    loss: Literal["negative_sampling", "hierarchical_softmax"] = "negative_sampling"
    negatives: Annotated[PositiveInt, Field(le=10_000)] = 5
    """Negative samples for each centre, which its whole window shares."""
    keep_outputs: bool = True
    """Whether model folders hold the output vectors too. Only further training uses them."""
    ngrams: Annotated[list[int] | bool | None, ARCHITECTURE] = None
    """The shortest and longest character n-grams that a word's vector is made of. True is [3, 6]."""
    ngram_buckets: Annotated[Annotated[int, Field(ge=0, le=1 << 30)] | None, ARCHITECTURE] = None
    """The rows that the n-grams share. By default there are four for each word."""
    old_word_rate: NonNegativeFloat = OLD_WORD_RATE
    """In fine-tuning, the share of the learning rate that old words get. 0 freezes them."""
    old_words: NonNegativeInt = 0
    """How many of the first words are old. `for_data` sets it from `init_from`."""

    @field_validator("ngrams", mode="before")
    @classmethod
    def _lengths(cls, ngrams: Any) -> Any:
        if isinstance(ngrams, bool | None):
            return list(NGRAMS) if ngrams else None
        is_pair = isinstance(ngrams, list) and list(map(type, ngrams)) == [int, int]
        if not is_pair or not 1 <= ngrams[0] <= ngrams[1] <= LONGEST_NGRAM:
            raise UserError(
                f"ngrams must be the shortest and the longest length, from 1 to {LONGEST_NGRAM}, such as "
                f"[3,6]. It is {ngrams!r}."
            )
        return ngrams

    @model_validator(mode="after")
    def _buckets_suit_ngrams(self) -> Self:
        if self.ngram_buckets and not self.ngrams:
            raise UserError("ngram_buckets is for n-grams. Set model.ngrams=true, or leave it out.")
        if self.ngram_buckets == 0 and self.ngrams:
            raise UserError("With n-grams, model.ngram_buckets must be at least 1.")
        return self


class MultiSenseSettings(VectorSettings):
    senses: Annotated[PositiveInt, Field(le=1000), ARCHITECTURE] = 3
    """How many the `top_words` commonest words and the `sense_words` have. The others have one."""
    top_words: Annotated[NonNegativeInt, ARCHITECTURE] = 5000
    sense_words: Annotated[list[str] | None, ARCHITECTURE] = None
    """A list of words. `for_data` and the command line also take a text file."""
    assignment: Literal["window", "pair"] = "window"
    """Whether one sense explains a whole window, or each pair of centre and context word."""
