"""The settings that topic models and word vectors share."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from lightning_lm.core.settings import ARCHITECTURE, File, ModelSettings
from lightning_lm.tasks.words.corpus import WordTokenizer
from lightning_lm.tasks.words.vocabulary import VOCABULARY_FILE


class WordSettings(ModelSettings):
    #: The fields that make a `WordTokenizer`, in the order of its own.
    tokenizer_fields: ClassVar[tuple[str, ...]] = ("tokenizer", "lowercase")

    vocabulary: Annotated[bytes | None, File(VOCABULARY_FILE)] = None
    """The content of a `vocabulary.tsv`. `for_data` makes it."""
    tokenizer: Annotated[Literal["words", "whitespace"], ARCHITECTURE] = "words"
    """Runs of letters and digits, or whatever stands between spaces."""
    lowercase: Annotated[bool, ARCHITECTURE] = True

    def word_tokenizer(self) -> WordTokenizer:
        return WordTokenizer(*(getattr(self, name) for name in self.tokenizer_fields))

    @classmethod
    def tokenizer_of(cls, arguments: Mapping[str, Any]) -> WordTokenizer:
        """From arguments of which the others may still wait for the data, as "auto" does."""
        return cls(**{k: v for k, v in arguments.items() if k in cls.tokenizer_fields}).word_tokenizer()
