"""The training step that word2vec and the multi-sense model share."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.optimization import Schedule
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.models.embeddings.blocks import Pieces, Text, count_uses, keep_shares, select_text
from lightning_lm.models.embeddings.kernels import Rows
from lightning_lm.models.embeddings.network import VectorNetwork
from lightning_lm.models.embeddings.rows import as_rows
from lightning_lm.models.embeddings.word_tests import WordTest, score_word_tests
from lightning_lm.paramserver.table import Table
from lightning_lm.plugins import ParameterServerStrategy
from lightning_lm.plugins.lightning_internals import next_batch_index
from lightning_lm.store.families import family_of
from lightning_lm.tasks.words.kernels import alias_table, in_threads, seed_from
from lightning_lm.tasks.words.module import TableModule

# How far one use at a rate of 1 takes a row towards where the block would have it. See `merging_weights`.
_PULL = {"vectors": 0.25, "outputs": 0.05}


class Block(NamedTuple):
    seed: int
    texts: list[Text]
    uses: dict[str, np.ndarray]  # for "vectors" and "outputs", how often each row is trained


def merging_weights(progress: np.ndarray, workers: int) -> np.ndarray:
    """What to multiply each worker's change of a row by, so that the sum is what training in turn would give.

    If one block takes a row the share f = 1 - exp(-progress) of its way, P blocks in turn take it
    1 - (1 - f)^P. So the changes of rare words add up, and those of common words are averaged.
    """
    progress = np.maximum(progress, 1e-9)
    return (np.expm1(-progress * workers) / (workers * np.expm1(-progress))).astype(np.float32)


class VectorModule(TableModule):
    """Trains vectors on blocks of text, with the rows that each block needs.

    Args:
        window: The most words on each side that are context. Each centre draws its own reach up to this.
        subsample: The threshold t of subsampling common words; 0 keeps all.
        optimizer: `name` (sgd or adagrad) and `lr`. By default the rate falls linearly to nothing.
    """

    monitor = ("score", "max")
    #: Negative samples for each centre; 0 means hierarchical softmax.
    negatives = 0
    network: VectorNetwork
    schedule: Schedule

    def __init__(self, *, window: int = 5, subsample: float = 1e-4, **common: Any) -> None:
        common["schedule"] = common.get("schedule") or {"name": "linear", "final_ratio": 1e-4}
        super().__init__(**common)
        check_at_least(1, window=window)
        check_at_least(0.0, subsample=subsample)
        self.record_arguments(window=window, subsample=subsample)
        if not isinstance(self.schedule, Schedule):
            raise UserError("Word vectors have no torch optimizer. Choose a schedule by schedule.name.")
        settings = {"name": "sgd", "lr": 0.025, **self.optimizer_settings}
        check_choice("optimizer for word vectors", settings["name"], ("sgd", "adagrad"))
        for key in settings:
            check_choice("key for word vectors", f"optimizer.{key}", ["optimizer.name", "optimizer.lr"])
        self.window, self.lr, self.adagrad = window, settings["lr"], settings["name"] == "adagrad"
        self.keep = keep_shares(self.vocabulary.counts, subsample)
        self._next: Block | None = None
        self._epoch_loss = np.zeros(2)
        self._results: dict[str, Any] = {}

    def use_network(self, network: VectorNetwork) -> None:
        self.network = network
        if self.adagrad:
            for name in _PULL:
                setattr(network, f"updater_state_{name}", Table(*getattr(network, name).shape))

    def train_texts(
        self, block: Block, vectors: Rows, outputs: Rows, rates: tuple[float, float]
    ) -> list[Any]:
        """Run the kernel on each thread's text. Gives each one's loss and number of predictions."""
        raise NotImplementedError

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _EpochLoss(self)]

    def train_block(self, pieces: Pieces) -> None:
        block = self._next if self._next and self._next.seed == pieces.seed else self._prepared(pieces)
        accumulation, strategy = self.trainer.accumulate_grad_batches, self.trainer.strategy
        factor = self.schedule.factor(self.trainer.estimated_stepping_batches)
        step = self.global_step + (next_batch_index(self.trainer) - 1) % accumulation / accumulation
        rates = self.lr * factor(step), self.lr * factor(step + 1 / accumulation)
        may_be_stale = isinstance(strategy, ParameterServerStrategy) and strategy.staleness != 0
        with ExitStack() as stack:
            rows = [stack.enter_context(self._rows(name, block, sum(rates) / 2)) for name in _PULL]
            if pieces.following is not None and may_be_stale:
                self._next = self._prepared(pieces.following)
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
        self._epoch_loss += loss
        self.log("lr", rates[0])
        if loss[1]:
            self.log("train_loss", loss[0] / loss[1], prog_bar=True)

    @cached_property
    def _noise(self) -> tuple[np.ndarray, np.ndarray]:
        return alias_table(self.vocabulary.counts**0.75)

    def _prepared(self, pieces: Pieces) -> Block:
        keep, noise = np.where(pieces.mapping >= 0, self.keep[pieces.mapping], np.float32(0)), self._noise
        threads = torch.get_num_threads()

        def prepare(thread: int) -> tuple[Text, np.ndarray]:
            spans, seed = pieces.spans[thread::threads].copy(), seed_from(pieces.seed, thread)
            text = select_text(pieces, spans, keep, self.window, self.negatives, noise, seed)
            count_uses(text, *(uses := np.zeros((2, len(self.vocabulary)), np.int32)))
            return text, uses

        texts, uses = zip(*in_threads(prepare, range(threads)), strict=True)
        words, outputs = np.sum(uses, 0)
        if self.negatives:
            outputs += words
        else:
            paths = self.network.paths
            outputs = np.bincount(paths.nodes, np.repeat(words, np.diff(paths.starts)), len(words))
        return Block(
            pieces.seed, list(texts), {"vectors": np.repeat(words, self.network.senses), "outputs": outputs}
        )

    @contextmanager
    def _rows(self, name: str, block: Block, rate: float) -> Iterator[Rows]:
        table, uses = getattr(self.network, name), block.uses[name]
        ids, places, workers = np.flatnonzero(uses), np.zeros(len(uses), np.uint32), self.trainer.world_size
        weight = merging_weights(uses[ids] * (rate * _PULL[name]), workers) if workers > 1 else 1
        with ExitStack() as stack:
            values, places[ids] = stack.enter_context(table.edit(ids, weight=weight))
            squares = values[:0]
            if self.adagrad:
                squares, _ = stack.enter_context(getattr(self.network, f"updater_state_{name}").edit(ids))
            yield Rows(as_rows(values), as_rows(squares), places)

    def _end_epoch(self) -> None:
        loss, predictions = self.summed(self._epoch_loss)
        self.scores["train"], self._epoch_loss = {"loss": float(loss / max(predictions, 1))}, np.zeros(2)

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
        self.module._next = None  # a block that the last fit had prepared

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module._end_epoch()
