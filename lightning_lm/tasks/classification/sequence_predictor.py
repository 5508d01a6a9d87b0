"""The predictor of a transformer that classifies texts or pairs of texts."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_lm.core.predictor import Inputs, Prediction, text_inputs
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.classification.predictor import Text, TextClassifierPredictor, Word, is_blank
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, check_pairs, kept_places

log = logging.getLogger(__name__)
#: A hook sees every thread's pass through the network, so one thread at a time sets them.
_HOOK_LOCK = threading.Lock()


class TransformerPredictor(TextClassifierPredictor):
    """A family supplies `build_network` and `build_tokenizer`. A card without labels has no trained head."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.tokenizer = self.build_tokenizer(self.card.arguments)
        self.pairs = self.card.arguments.get("pairs")
        self._truncated = 0

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> Tokenizer:
        raise NotImplementedError

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        if "labels" in model.card.arguments:
            return super().from_stored(model)
        network = cls.build_network(model.card.arguments)
        network.load_state_dict(model.network_weights, strict=False)
        return cls(network.eval(), model.card)

    def _require_head(self) -> None:
        if "labels" not in self.card.arguments:
            raise UserError(
                "This model is pretrained only, and has no classes yet. Train it with init_from=THIS_MODEL "
                "and data.train=LABELLED_FILE."
            )

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return text_inputs(source, options, self.pairs)

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        batch = self.tokenizer.encode(texts)
        self._truncated += int(batch["truncated"].sum())
        return batch

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        return self.network.features(batch)

    def _report_truncation(self, rows: int) -> None:
        if self._truncated:
            log.warning(
                "%s of %s texts are over max_length=%d tokens and were truncated (truncation=%s).",
                *(f"{count:,}" for count in (self._truncated, rows)),
                *(self.tokenizer.max_length, self.tokenizer.truncation),
            )

    def predict(self, texts: Any, *, batch_size: int | None = None) -> list[Prediction]:
        self._require_head()
        texts, self._truncated = as_texts(texts, pairs=self.pairs), 0
        check_pairs([text for text in texts if not is_blank(text)], self.pairs)
        results = super().predict(texts, batch_size=batch_size)
        self._report_truncation(len(texts))
        return results

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        texts, self._truncated = as_texts(texts, pairs=self.pairs), 0
        features = super().embed(texts, batch_size=batch_size)
        self._report_truncation(len(texts))
        return features

    def layer_features(self, batch: dict[str, Tensor]) -> Tensor:
        """`features`, then the mean and the maximum over the tokens of each stage's output [B, F + ...]."""
        pooled: list[Tensor] = []

        def pool(stage: nn.Module, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
            states = (output[0] if isinstance(output, tuple) else output).float()  # [B, L, W]
            padding = ~batch["mask"][:, -states.shape[1] :, None]  # XLNet's top layer gives one position
            pooled.append(states.masked_fill(padding, 0).sum(1) / (~padding).sum(1).clamp(min=1))
            pooled.append(states.masked_fill(padding, -1e4).amax(1))

        with _HOOK_LOCK, ExitStack() as hooks:
            for stage in self.network.stages():
                hooks.enter_context(stage.register_forward_hook(pool))
            features = self.features(batch).float()
        return torch.cat([features, *pooled], dim=1)

    def _words_read(self, words: list[Word], sides: int) -> tuple[np.ndarray, int]:
        tokenizer = self.tokenizer
        counts = [int((tokenizer.row(f" {word}")[2] != CONTROL).sum()) for _, word in words]
        owners = np.repeat(np.arange(len(words)), counts)
        room = tokenizer.max_length - int((tokenizer.row(("a", "a" * (sides - 1)))[2] == CONTROL).sum())
        owner_sides = np.array([side for side, _ in words], dtype=np.int64)[owners]
        read = np.unique(owners[kept_places(owner_sides, room, tokenizer.truncation)])
        return read, len(np.unique(owners)) - len(read)
