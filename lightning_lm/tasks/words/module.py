"""What modules share whose model is tables of words, trained by kernels and not by gradients."""

from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import Tensor

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.gathering import gather_rows
from lightning_lm.core.module import BaseModule
from lightning_lm.core.weights import start_from
from lightning_lm.errors import UserError
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.words.data import WordData, WordEncoding
from lightning_lm.tasks.words.settings import WordSettings
from lightning_lm.tasks.words.vocabulary import Vocabulary


class TableModule(BaseModule):
    """A step is one block of text, on as many CPU threads as torch has."""

    Settings: ClassVar[type[WordSettings]]
    throughput_unit = "words"
    uses_gpu = uses_gradients = False
    #: Whether `init_from` adds the new text's words to the checkpoint's.
    grows_vocabulary: ClassVar[bool] = True
    settings: WordSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.tokenizer = self.settings.word_tokenizer()
        self.vocabulary = Vocabulary.from_bytes(self.settings.vocabulary)

    def collator(self) -> WordEncoding:
        return WordEncoding(self.tokenizer, self.vocabulary)

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _FullPrecision(self)]

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        before = start.arguments if start and start.family == cls.family else {}
        if arguments.get("vocabulary") or (before and not cls.grows_vocabulary):
            return arguments
        if not isinstance(data, WordData):
            raise UserError(f"{cls.__name__} trains on its own data module, which takes texts in memory too.")
        vocabulary = data.find_vocabulary(cls.Settings.tokenizer_of({**before, **arguments}))
        if before:
            vocabulary = Vocabulary.from_bytes(before["vocabulary"]).joined(vocabulary)
        return {**arguments, "vocabulary": vocabulary.to_bytes()}

    def train_block(self, block: Any) -> None:
        raise NotImplementedError

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        self.train_block(batch)
        return torch.zeros((), requires_grad=True)  # Lightning counts steps only where there is a loss

    def configure_optimizers(self) -> None:
        return None

    def restore(self, model: StoredModel) -> None:
        start_from(self, self.adapt_weights(model), set(model.weights), self.new_weights(model.card))

    def summed(self, values: Any) -> np.ndarray:
        """Numbers added up over all workers, which must all call this."""
        return gather_rows(self, torch.from_numpy(np.asarray(values, np.float64))[None]).sum(0).numpy()


class _FullPrecision(ModuleCallback[TableModule]):
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if pl_module is self.module and trainer.precision != "32-true":
            name = type(self.module).__name__
            raise UserError(f"{name} has no half precision. Use hardware=cpu or param_server.")
