"""Text classification on a transformer: truncation, layer-wise rates and activation checkpointing."""

import logging
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator, XLAAccelerator

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import training_source
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK, uncompiled
from lightning_lm.tasks.classification.collator import Encoder
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.lora import LoraModule
from lightning_lm.tasks.classification.settings import TransformerSettings
from lightning_lm.tasks.classification.tokens import Tokenizer
from lightning_lm.tasks.classification.transformer_runner import Transformer

log = logging.getLogger(__name__)
#: How many training rows are tokenized ahead, to report the share that is truncated.
SAMPLED_ROWS = 2000


class TransformerModule(LoraModule):
    """A family supplies `tokenizer`, and a `network` that is a `Transformer`."""

    Settings = TransformerSettings
    few_shapes = True
    pairs: bool | None = None
    settings: TransformerSettings
    tokenizer: Tokenizer
    network: Transformer  # type: ignore[assignment]

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.pairs = self.settings.pairs

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        if start is None and TransformerSettings(lora=arguments.get("lora")).lora_rank:
            raise UserError("model.lora.rank adapts a pretrained model. Name one with init_from=.")
        if isinstance(data, TextClassificationData):
            arguments = {**arguments, "pairs": data.file("train", arguments.get("pairs")).pairs is not None}
        return super().arguments_from_data(data, arguments, start)

    def encoder(self) -> Encoder:
        # XLA compiles a program for each shape, and cuDNN's attention builds a plan.
        bucketed = self.has_trainer() and isinstance(
            self.trainer.accelerator, XLAAccelerator | CUDAAccelerator
        )
        return partial(self.tokenizer.encode, bucketed=bucketed)

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _TruncationReport(self)]

    def memory_remedies(self, training: bool) -> list[str]:
        remedies = ["lower model.max_length"]
        if training and not self.settings.activation_checkpointing:
            remedies.insert(0, "set model.activation_checkpointing=true")
        return remedies

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The top layer learns at the full rate. Biases and norms have no weight decay."""
        stages = self.network.stages()
        depths = {id(p): len(stages) - 1 - n for n, stage in enumerate(stages) for p in stage.parameters()}
        groups = defaultdict(list)
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                scale = 1.0
                if uncompiled(name).startswith(NETWORK + self.output_layer()):
                    scale = self.settings.head_lr_scale
                exempt = parameter.ndim < 2 or "bias" in name
                groups[depths.get(id(parameter), 0), scale, exempt].append(parameter)
        return [
            {"params": parameters, "lr_scale": scale * self.settings.layer_decay**depth}
            | ({"weight_decay": 0.0} if exempt else {})
            for (depth, scale, exempt), parameters in groups.items()
        ]


class _TruncationReport(ModuleCallback[TransformerModule]):
    def setup_fit(self, trainer: Trainer) -> None:
        data, tokenizer = training_source(trainer), self.module.tokenizer
        if not isinstance(data, TextClassificationData):
            return
        examples = data.examples["train"]
        rows = np.linspace(0, len(examples) - 1, min(len(examples), SAMPLED_ROWS)).round().astype(int)
        lengths = np.array([tokenizer.row(examples.text(row)).shape[1] for row in rows])
        log.info(
            "%s of the training rows%s are over max_length=%d tokens and are truncated (truncation=%s).",
            f"{np.mean(lengths > tokenizer.max_length):.1%}",
            f", judged by {len(rows):,} of them," if len(rows) < len(examples) else "",
            tokenizer.max_length,
            tokenizer.truncation,
        )
