"""From texts to a runner's arrays, batch by batch. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_lm.core.batching import by_length
from lightning_lm.errors import check_at_least
from lightning_lm.io.texts import as_texts
from lightning_lm.tasks.classification.settings import TransformerSettings
from lightning_lm.tasks.classification.texts import Text, text_length, unescaped
from lightning_lm.tasks.classification.tokens import Tokenizer

#: The most characters or tokens in a batch, padding included. A longer text is a batch of its own.
BATCH_LENGTH = 1 << 21


@dataclass(frozen=True)
class TextEncoder:
    #: A runner's input for one batch.
    encode: Callable[[Sequence[Text]], Any]
    unescape_html: bool = False
    batch_size: int = 32
    #: Whether a row is a pair of texts; None takes a second text where a table has one.
    pairs: bool | None = False
    tokenizer: Tokenizer | None = None

    @classmethod
    def of_tokens(cls, tokenizer: Tokenizer, settings: TransformerSettings, batch_size: int = 32) -> Self:
        return cls(tokenizer.arrays, settings.unescape_html, batch_size, settings.pairs, tokenizer)

    def arrays(self, texts: Sequence[Text]) -> Any:
        return self.encode(list(map(unescaped, texts)) if self.unescape_html else texts)

    def length(self, text: Text) -> int:
        """Batches of like length in characters would spend a quarter of a transformer's work on padding."""
        return self.tokenizer.row(text).shape[1] if self.tokenizer else text_length(text)

    def run(
        self, runner: Callable[[Any], np.ndarray], texts: Any, batch_size: int | None, quiet: bool = False
    ) -> np.ndarray:
        """The runner's outputs, in the texts' order. Unless `quiet`, it logs how many were truncated."""
        texts, truncated = as_texts(texts, pairs=self.pairs), 0

        def one_batch(rows: Sequence[Text]) -> np.ndarray:
            nonlocal truncated
            arrays = self.arrays(rows)
            if isinstance(arrays, Mapping) and "truncated" in arrays:
                truncated += int(arrays["truncated"].sum())
            return runner(arrays)

        check_at_least(1, batch_size=(size := self.batch_size if batch_size is None else batch_size))
        if not texts:
            return one_batch([""])[:0]
        batches = by_length(list(map(self.length, texts)), size, BATCH_LENGTH)
        outputs = np.concatenate([one_batch([texts[row] for row in rows]) for rows in batches])
        if self.tokenizer and not quiet:
            self.tokenizer.report_truncation(truncated, len(texts))
        return outputs[np.argsort(np.concatenate(batches))]
