"""Text classification on a transformer: truncation, layer-wise rates and activation checkpointing."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch.accelerators import XLAAccelerator
from torch import Tensor

from lightning_lm.core.gathering import gather_rows
from lightning_lm.errors import UserError
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.classification.predictor import Text
from lightning_lm.tasks.classification.tokens import Tokenizer

log = logging.getLogger(__name__)
#: How many training rows are tokenized ahead, to report the share that is truncated.
SAMPLED_ROWS = 2000


class TransformerModule(ClassificationModule):
    """A family supplies `tokenizer`, and a `network` whose `stages()` are its embeddings and then its layers.

    Args:
        max_length: The most tokens of a row, control tokens included.
        truncation: What stays of a longer row: its "head", its "tail", or "both" ends.
        pairs: Whether a row is two texts. `for_data` finds it from the columns.
        layer_decay: Each stage learns at this share of the rate of the one above it.
        activation_checkpointing: Keep only each layer's input, and compute the rest again for its gradient.
    """

    few_shapes = True
    pairs: bool | None = None
    tokenizer: Tokenizer

    def __init__(
        self,
        *,
        max_length: int = 512,
        truncation: str = "head",
        pairs: bool | None = None,
        layer_decay: float = 1.0,
        activation_checkpointing: bool = False,
        **task: Any,
    ) -> None:
        super().__init__(**task)
        if not (isinstance(layer_decay, int | float) and 0 < layer_decay <= 1):
            raise UserError(f"layer_decay must be above 0 and at most 1, not {layer_decay!r}.")
        self.pairs = pairs
        self._truncated: list[Tensor] = []

    @classmethod
    def arguments_from_data(cls, data: Any, arguments: dict[str, Any], start: Card | None) -> dict[str, Any]:
        pairs = data.file("train", arguments.get("pairs")).pairs is not None
        return {**super().arguments_from_data(data, arguments, start), "pairs": pairs}

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        bucketed = self.has_trainer() and isinstance(self.trainer.accelerator, XLAAccelerator)
        return self.tokenizer.encode(texts, bucketed)

    def memory_remedies(self, training: bool) -> list[str]:
        helps = training and not self.hparams["activation_checkpointing"]
        return [*["set model.activation_checkpointing=true"] * helps, "lower model.max_length"]

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The top layer and the head learn at the full rate. Biases and norms have no weight decay."""
        stages = self.network.stages()
        depths = {id(p): len(stages) - 1 - n for n, stage in enumerate(stages) for p in stage.parameters()}
        groups = defaultdict(list)
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                groups[depths.get(id(parameter), 0), parameter.ndim < 2 or "bias" in name].append(parameter)
        return [
            {"params": parameters, "lr_scale": self.hparams["layer_decay"] ** depth}
            | ({"weight_decay": 0.0} if exempt else {})
            for (depth, exempt), parameters in groups.items()
        ]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        examples = getattr(self.trainer.datamodule, "examples", {}).get("train")  # type: ignore[attr-defined]
        if examples is None:
            return
        rows = np.linspace(0, len(examples) - 1, min(len(examples), SAMPLED_ROWS)).round().astype(int)
        lengths = np.array([self.tokenizer.row(examples.text(row)).shape[1] for row in rows])
        log.info(
            "%s of the training rows%s are over max_length=%d tokens and are truncated (truncation=%s).",
            f"{np.mean(lengths > self.tokenizer.max_length):.1%}",
            f", judged by {len(rows):,} of them," * (len(rows) < len(examples)),
            self.tokenizer.max_length,
            self.tokenizer.truncation,
        )

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        super().evaluation_step(batch)
        self._truncated.append(batch["inputs"]["truncated"].cpu().float())

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        truncated, self._truncated = gather_rows(self, torch.cat([torch.zeros(0), *self._truncated])), []
        return {**super().evaluation_results(stage), "truncated_share": truncated.double().mean().item()}
