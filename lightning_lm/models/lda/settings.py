"""The settings of the topic model."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lightning_lm.core.settings import ARCHITECTURE, FITTED, File, Probability
from lightning_lm.errors import UserError
from lightning_lm.tasks.words.segmenters import Segmenter
from lightning_lm.tasks.words.settings import WordSettings


class TopicSettings(WordSettings):
    positional = ("num_topics",)
    tokenizer_fields = (*WordSettings.tokenizer_fields, "strip_markup", "segmenter", "phrases")

    num_topics: Annotated[PositiveInt, Field(le=20_000_000), ARCHITECTURE] = 100
    alpha: Annotated[float, Field(ge=1e-12), ARCHITECTURE] = 0.1
    """The prior weight of each topic in a document; with `learn_alpha`, where each starts."""
    beta: Annotated[float, Field(ge=1e-12), ARCHITECTURE] = 0.01
    """The prior weight of each word in a topic."""
    learn_alpha: bool = False
    sampler: Literal["auto", "gibbs", "metropolis"] = "auto"
    """Metropolis-Hastings is LightLDA's. "auto" chooses by the number of topics."""
    mh_steps: PositiveInt = 2
    """Metropolis-Hastings cycles for each token."""
    examples: NonNegativeInt = 0
    """For how many typical documents of each topic the model keeps the opening words. Whoever gets the model
    can read them."""
    example_texts: Annotated[bytes | None, File("examples.json"), FITTED] = None
    """Those, as training leaves them."""
    strip_markup: Annotated[bool, ARCHITECTURE] = False
    """Remove HTML, BBCode, links, e-mail addresses and @handles from every text."""
    phrases: Annotated[bool, ARCHITECTURE] = False
    """Count common pairs of words as one, such as "new_york". `for_data` also takes "auto": true unless the
    documents are short."""
    # A card can hold only a name, since loading imports no code.
    segmenter: Annotated[Literal["jieba", "janome"] | Segmenter | None, ARCHITECTURE] = None
    """What cuts a text into words in place of the tokenizer: "jieba" for Chinese, "janome" for Japanese, or a
    function."""
    relevance: Probability = 1.0
    """A topic's words are ranked by probability at 1, and by how particular they are to it at 0. `for_data`
    also takes "auto": 0.3, or 1 for short documents."""
    burstiness: bytes | None = None
    """What that ranking knows of each word. `for_data` makes it."""

    @model_validator(mode="after")
    def _no_optimizer(self) -> Self:
        if self.optimizer:
            raise UserError("A topic model is sampled, and has no optimizer. Leave out optimizer.*")
        return self
