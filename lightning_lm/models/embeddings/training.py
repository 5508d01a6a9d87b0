"""The training step that word2vec and the multi-sense model share."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.optimization import Schedule
from lightning_lm.errors import UserError, check_choice
from lightning_lm.models.embeddings.blocks import Pieces
from lightning_lm.models.embeddings.defaults import EPOCHS, fitted_epochs, fitted_subsample
from lightning_lm.models.embeddings.kernels import Rows
from lightning_lm.models.embeddings.network import VectorNetwork
from lightning_lm.models.embeddings.rows import as_rows
from lightning_lm.models.embeddings.sampling import Block, BlockSampler
from lightning_lm.models.embeddings.settings import VectorSettings
from lightning_lm.models.embeddings.word_tests import WordTest, score_word_tests
from lightning_lm.paramserver.table import Table
from lightning_lm.plugins import ParameterServerStrategy
from lightning_lm.plugins.lightning_internals import next_batch_index
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of
from lightning_lm.tasks.words.data import WordData
from lightning_lm.tasks.words.module import TableModule

log = logging.getLogger(__name__)
# How far one use at a rate of 1 takes a row towards where the block would have it. See `merging_weights`.
_PULL = {"vectors": 0.25, "outputs": 0.05}


def merging_weights(progress: np.ndarray, workers: int) -> np.ndarray:
    """What to multiply each worker's change of a row by, so that the sum is what training in turn would give.

    If one block takes a row the share f = 1 - exp(-progress) of its way, P blocks in turn take it
    1 - (1 - f)^P. So the changes of rare words add up, and those of common words are averaged.
    """
    progress = np.maximum(progress, 1e-9)
    return (np.expm1(-progress * workers) / (workers * np.expm1(-progress))).astype(np.float32)


class VectorModule(TableModule):
    """Trains vectors on blocks of text, with the rows that each block needs.

    `optimizer` takes `name` (sgd or adagrad) and `lr`. By default the learning rate falls linearly.
    """

    monitor = ("score", "max")
    #: Negative samples for each centre; 0 means hierarchical softmax.
    negatives = 0
    network: VectorNetwork
    schedule: Schedule
    settings: VectorSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        if not self.settings.schedule:
            self.schedule = Schedule(name="linear", final_ratio=1e-4)
        if not isinstance(self.schedule, Schedule):
            raise UserError("Word vectors have no torch optimizer. Choose a schedule by schedule.name.")
        optimizer = {"name": "sgd", "lr": 0.025, **self.optimizer_settings}
        check_choice("optimizer for word vectors", optimizer["name"], ("sgd", "adagrad"))
        for key in optimizer:
            check_choice("key for word vectors", f"optimizer.{key}", ["optimizer.name", "optimizer.lr"])
        self.adagrad = optimizer["name"] == "adagrad"
        self.lr: float = optimizer["lr"]
        self.network = VectorNetwork(self.settings, self.vocabulary, seed=torch.initial_seed() % 2**32)
        if self.adagrad:
            for name in _PULL:
                setattr(self.network, f"updater_state_{name}", Table(*getattr(self.network, name).shape))
        self._sampler: BlockSampler | None = None
        self._next: Block | None = None
        self._epoch_loss = np.zeros(2)
        self._results: dict[str, Any] = {}

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = dict(super().arguments_from_data(data, arguments, start))
        if arguments.get("subsample", "auto") != "auto":
            return arguments
        arguments.pop("subsample", None)
        keeps_counts = start is not None and not cls.grows_vocabulary  # and so the threshold that suits them
        if isinstance(data, WordData) and not keeps_counts:
            tokenizer = cls.Settings.tokenizer_of({**(start.arguments if start else {}), **arguments})
            tokens = len(data.corpus("train", tokenizer).ids)
            arguments["subsample"] = fitted_subsample(tokens)
            log.info("For %s tokens, model.subsample=%g was chosen.", f"{tokens:,}", arguments["subsample"])
        return arguments

    def epochs_for(self, data: WordData, fine_tuning: bool = False) -> int:
        """What `trainer.max_epochs=auto` stands for: more epochs for a smaller text."""
        tokens = len(data.corpus("train", self.tokenizer).ids)
        epochs = fitted_epochs(tokens)
        if fine_tuning and not self.grows_vocabulary:  # no word starts untrained
            epochs = EPOCHS
        log.info("For %s tokens, trainer.max_epochs=%d was chosen.", f"{tokens:,}", epochs)
        return epochs

    def train_texts(
        self, block: Block, vectors: Rows, outputs: Rows, rates: tuple[float, float]
    ) -> list[Any]:
        """Run the kernel on each thread's text. Gives each one's loss and number of predictions."""
        raise NotImplementedError

    def _word_counts(self, pieces: Pieces) -> np.ndarray:
        """Those that subsampling and negatives follow."""
        return self.vocabulary.counts

    def _row_rates(self, ids: np.ndarray) -> np.ndarray | None:
        """What the learning rate is multiplied by in these rows of `vectors`. None is 1 for all."""
        return None

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _EpochLoss(self)]

    def train_block(self, pieces: Pieces) -> None:
        if self._sampler is None:
            settings = self.settings.subsample, self.settings.window, self.negatives
            self._sampler = BlockSampler(self.network, self._word_counts(pieces), *settings)
        block = self._next if self._next and self._next.seed == pieces.seed else self._sampler.sample(pieces)
        accumulation, strategy = self.trainer.accumulate_grad_batches, self.trainer.strategy
        factor = self.schedule.factor(self.trainer.estimated_stepping_batches)
        step = self.global_step + (next_batch_index(self.trainer) - 1) % accumulation / accumulation
        rates = self.lr * factor(step), self.lr * factor(step + 1 / accumulation)
        may_be_stale = isinstance(strategy, ParameterServerStrategy) and strategy.staleness != 0
        with ExitStack() as stack:
            rows = [stack.enter_context(self._rows(name, block, sum(rates) / 2)) for name in _PULL]
            if pieces.following is not None and may_be_stale:
                self._next = self._sampler.sample(pieces.following)
                for name, uses in self._next.uses.items():
                    getattr(self.network, name).prefetch(np.flatnonzero(uses))
            loss = np.sum(self.train_texts(block, rows[0], rows[1], rates), 0)
        for table in self.network.children():
            if isinstance(table, Table):
                table.clock()
        if not math.isfinite(loss[0]):
            raise UserError(
                f"Training diverged in step {self.global_step}. Start again with a lower optimizer.lr."
            )
        if next_batch_index(self.trainer) == 1:
            self._epoch_loss = np.zeros(2)
        self._epoch_loss += loss
        self.log("lr", rates[0])
        if loss[1]:
            self.log("train_loss", loss[0] / loss[1], prog_bar=True)

    @contextmanager
    def _rows(self, name: str, block: Block, rate: float) -> Iterator[Rows]:
        table, uses = getattr(self.network, name), block.uses[name]
        ids, places, workers = np.flatnonzero(uses), np.zeros(len(uses), np.uint32), self.trainer.world_size
        progress = uses[ids] * (rate * _PULL[name])
        own_rates = self._row_rates(ids) if name == "vectors" else None
        if own_rates is not None:
            progress *= own_rates
        weight = merging_weights(progress, workers) if workers > 1 else 1
        with ExitStack() as stack:
            values, places[ids] = stack.enter_context(table.edit(ids, weight=weight))
            squares = values[:0]
            if self.adagrad:
                squares, _ = stack.enter_context(getattr(self.network, f"updater_state_{name}").edit(ids))
            rows = Rows(as_rows(values), as_rows(squares), places)
            if own_rates is not None:
                rows = rows._replace(rates=np.zeros(len(values), np.float32))
                rows.rates[places[ids]] = own_rates
            yield rows

    def _end_epoch(self) -> None:
        loss, predictions = self.summed(self._epoch_loss)
        self.scores["train"] = {"loss": float(loss / max(predictions, 1))}

    def checkpoint_state(self) -> dict[str, Any]:
        return {**super().checkpoint_state(), "epoch_loss": self.summed(self._epoch_loss).tolist()}

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        if self.global_rank == 0:
            self._epoch_loss = np.array(checkpoint.get("epoch_loss", [0.0, 0.0]))

    def batch_units(self, batch: Pieces) -> int:
        return len(batch)

    def evaluation_step(self, batch: list[WordTest]) -> None:
        predictor = family_of(self.family).part("predictor")(self.network, self.card())
        self._results = score_word_tests(batch, predictor)

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        results, self._results = self._results, {}
        return results


class _EpochLoss(ModuleCallback[VectorModule]):
    def setup_fit(self, trainer: Trainer) -> None:
        self.module._epoch_loss = np.zeros(2)
        self.module._sampler = self.module._next = None  # they were for the last fit's text

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module._end_epoch()
