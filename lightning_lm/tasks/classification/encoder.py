"""From texts to a runner's arrays, batch by batch. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_lm.io.texts import as_texts
from lightning_lm.tasks.classification.settings import TransformerSettings
from lightning_lm.tasks.classification.texts import Text, in_batches, unescaped
from lightning_lm.tasks.classification.tokens import Tokenizer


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

        outputs = in_batches(one_batch, texts, self.batch_size if batch_size is None else batch_size)
        if self.tokenizer and not quiet:
            self.tokenizer.report_truncation(truncated, len(texts))
        return outputs
