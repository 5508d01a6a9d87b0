"""Latent Dirichlet allocation by collapsed sampling."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.parts import INDEX, Parts
from lightning_lm.models.lda import likelihood
from lightning_lm.models.lda.assignments import Collector, read_topics
from lightning_lm.models.lda.blocks import Block, Index
from lightning_lm.models.lda.data import TopicData
from lightning_lm.models.lda.dense_gibbs import gibbs_sampler
from lightning_lm.models.lda.examples import typical_documents, with_texts
from lightning_lm.models.lda.metropolis import MetropolisSampler
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.predictor import TopicPredictor
from lightning_lm.models.lda.scoring import Scores
from lightning_lm.models.lda.settings import TopicSettings
from lightning_lm.models.lda.sweep import sweep
from lightning_lm.models.lda.word_choice import is_short
from lightning_lm.plugins.lightning_internals import training_source
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.large_tables import as_tensor
from lightning_lm.tasks.words.kernels import in_threads, seed_from
from lightning_lm.tasks.words.module import TableModule
from lightning_lm.tasks.words.vocabulary import Vocabulary

GIBBS_UP_TO = 20_000  # topics
_PAGE, _PAGE_EXAMPLES = "topic_report.html", 3  # in a run folder, with so many documents a topic
_EVERY = 10  # epochs between two likelihoods, and two updates of alpha
_INDEXED_TOKENS = 1 << 27  # a worker keeps the word order of so many tokens, at 8 bytes each


class TopicModel(TableModule):
    """Topics by collapsed sampling. An epoch is one sweep over all tokens."""

    family = "lda"
    Settings = TopicSettings
    monitor = ("perplexity", "min")
    task_name = "topic model"
    network: TopicNetwork
    settings: TopicSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.network = TopicNetwork(self.settings, self.vocabulary)
        topics, sampler = self.settings.num_topics, self.settings.sampler
        self.new_sampler: Any = partial(MetropolisSampler, topics=topics, steps=self.settings.mh_steps)
        if sampler == "gibbs" or (sampler == "auto" and topics <= GIBBS_UP_TO):
            self.new_sampler = partial(gibbs_sampler, topics=topics)
        #: Between runs, every training token's topic, with a mark of the text that they belong to.
        self._state: dict[str, Any] | None = None
        self._collector = Collector()
        self._blocks: list[Block] = []
        #: In a run, this worker's: by the place of a block's first token.
        self._assignments: dict[int, np.ndarray] = {}
        self._indexes: dict[int, list[tuple[Index, np.ndarray]]] = {}
        self._scores: Scores | None = None
        #: After training, the documents that show each topic best, as their tokens.
        self._typical: list[dict[str, Any]] = []

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        if isinstance(data, TopicData) and "auto" in (arguments.get("phrases"), arguments.get("relevance")):
            arguments = _fitted_to_length(data, arguments, start)
        if isinstance(data, TopicData) and data.is_bag and start is None and arguments.get("phrases"):
            arguments = {**arguments, "phrases": False}  # a bag has no neighbours to learn them from
        if start is not None:  # neither its excerpts, nor its wish for them, pass to a new text
            arguments = {"examples": 0, "example_texts": None, **arguments}
        arguments = {**super().arguments_from_data(data, arguments, start)}
        if isinstance(data, TopicData) and data.has("train"):
            known = {**(start.arguments if start else {}), **arguments}
            new = data.burstiness(
                TopicSettings.tokenizer_of(known), Vocabulary.from_bytes(known["vocabulary"])
            )
            old = known.get("burstiness") or b""
            arguments["burstiness"] = old + new[len(old) :]
        return arguments

    def adapt_weights(self, model: StoredModel) -> dict[str, torch.Tensor]:
        """The stored counts stay, as a prior for the new documents. New words start with none."""
        weights = dict(model.weights)
        if (name := f"network.counts.{INDEX}") in weights:
            parts = Parts.from_array(weights[name].numpy())
            weights[name] = as_tensor(replace(parts, rows=max(parts.rows, len(self.vocabulary))))
        else:
            lengths = weights["network.counts.lengths"]
            new_words = len(self.vocabulary) - len(lengths)
            weights["network.counts.lengths"] = torch.nn.functional.pad(lengths, (0, new_words))
        if TopicSettings.of(model.card.arguments).alpha != self.settings.alpha:
            weights["network.alpha"] = self.network.alpha
        return weights

    # The tokens' topics

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _Sampling(self)]

    def _start_sampling(self, whole: Block, own: list[Block], seed: int) -> None:
        """Give the tokens of this worker's blocks their topics: a checkpoint's, or else random ones."""
        self._blocks, self._corpus = [block for block in own if len(block)], whole.corpus
        self._text, self._tokens, self._seed = zlib.crc32(whole.starts.data), len(whole), seed
        known = self._state if self._state and self._state["text"] == self._text else None
        if known is None and self.trainer.ckpt_path:
            raise UserError(
                "The training text has changed since this checkpoint. Start a new run with init_from=."
            )
        self._state, self._assignments, self._indexes, topics = None, {}, {}, self.settings.num_topics
        for block in self._blocks:
            start, stop = block.starts[[0, -1]].tolist()
            if known is not None:
                self._assignments[start] = read_topics(known, start, stop)
                continue
            drawn = np.random.default_rng([seed, start]).integers(topics, size=len(block), dtype=np.uint32)
            self.network.counts.add(block.tokens(), np.ones(len(block), np.int32), drawn)
            self.network.totals.add([0], np.bincount(drawn, minlength=topics)[None])
            self._assignments[start] = drawn

    def _own(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (
            (block.starts - block.starts[0], self._assignments[block.starts[0]]) for block in self._blocks
        )

    def _gathered_state(self) -> dict[str, Any]:
        return {"text": self._text, **self._collector.collect(self, self._assignments, self._tokens)}

    def checkpoint_state(self) -> dict[str, Any]:
        return {**super().checkpoint_state(), "assignments": self._state or self._gathered_state()}

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        self._state = checkpoint.get("assignments")

    def restore(self, model: StoredModel) -> None:
        super().restore(model)
        self._state = {"text": None, "topics": torch.zeros(0, dtype=torch.int32)}

    # Training

    def train_block(self, block: Block) -> None:
        if len(block):
            start = int(block.starts[0])
            parts = self._indexes.get(start) or self._indexed(block)
            if sum(len(self._assignments[other]) for other in {start, *self._indexes}) <= _INDEXED_TOKENS:
                self._indexes[start] = parts
            sweep(self.network, parts, self.new_sampler, seed_from(self._seed, self.current_epoch, start))
        self.network.counts.clock()
        self.network.totals.clock()

    def _indexed(self, block: Block) -> list[tuple[Index, np.ndarray]]:
        parts, start = [part for part in block.split(torch.get_num_threads()) if len(part)], block.starts[0]
        own = [self._assignments[start][part.starts[0] - start :][: len(part)] for part in parts]
        return list(zip(in_threads(Index.of, parts), own, strict=True))

    def batch_units(self, batch: Block) -> int:
        return len(batch)

    def log_likelihood(self) -> float:
        """log p(words, topics) for each token of the present sample. In a run, all workers must call it."""
        self.trainer.strategy.barrier()
        network, ids = (
            self.network,
            np.arange(self.global_rank, len(self.vocabulary), self.trainer.world_size),
        )
        rows = (network.counts.get(ids[piece]) for piece in network.counts.slices(ids))
        words = sum(likelihood.word_terms(part, network.beta) for part in rows)
        documents = sum(likelihood.document_terms(*own, network.prior) for own in self._own())
        totals = np.array(network.totals.get()[0])
        words, documents = self.summed([words, documents])
        words += likelihood.topic_terms(totals, len(self.vocabulary) * network.beta)
        return float(words / totals.sum() + documents / self._tokens)  # the two differ only after init_from

    def _end_sweep(self) -> None:
        if (self.current_epoch + 1) % _EVERY:
            return
        learns_alpha = self.settings.learn_alpha and self.current_epoch > _EVERY
        for _ in range(5 if learns_alpha else 0):
            alpha = self.network.prior
            terms = self.summed(
                sum((likelihood.alpha_terms(*own, alpha) for own in self._own()), np.zeros(len(alpha) + 1))
            )
            self.network.alpha.copy_(torch.from_numpy(np.maximum(alpha * terms[:-1] / terms[-1], 1e-6)))
        self.log("train_log_likelihood_per_token", self.log_likelihood(), prog_bar=True)

    def _end_sampling(self, data: TopicData) -> None:
        self.scores["train"] = {"log_likelihood_per_token": self.log_likelihood()}
        if data.has("val"):  # coherence needs more documents than are usually held out
            self.scores["train"]["npmi"] = self._training_npmi()
        own = [(block, self._assignments[block.starts[0]]) for block in self._blocks]
        sizes, kept = np.array(self.network.totals.get()[0]), self.settings.examples
        self._typical = typical_documents(self, self._corpus, own, sizes, kept or _PAGE_EXAMPLES)
        self.update_settings(example_texts=self._excerpts(data) if kept else None)
        self._state = self._gathered_state()
        self._blocks, self._assignments, self._indexes = [], {}, {}

    def _excerpts(self, data: TopicData) -> bytes:
        return json.dumps(with_texts(self._typical, data, self.tokenizer)).encode()

    # Scoring

    def _running_scores(self) -> Scores:
        if self._scores is None:
            self._scores = Scores(self.network, self.settings.relevance, self.settings.burstiness)
        return self._scores

    def _training_npmi(self) -> float:
        scores, self._scores = self._running_scores(), None
        for block in self._blocks:
            scores.add_pairs(block)
        scores.sums, scores.together = self.summed(scores.sums), self.summed(scores.together)
        return scores.npmi()

    def evaluation_step(self, batch: Block) -> None:
        self._running_scores().add(batch)

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        scores, self._scores = self._running_scores(), None
        scores.sums, scores.together = self.summed(scores.sums), self.summed(scores.together)
        return scores.results() if scores.sums[0] else {}

    def complete_results(
        self, data: LightningDataModule | None, results: dict[str, dict[str, Any]]
    ) -> dict[str, Any]:
        """Writes the run's page, which is where excerpts of the training text belong."""
        if self._typical:
            predictor, excerpts = self.predictor(), self.settings.example_texts
            excerpts = excerpts or self._excerpts(cast(TopicData, data))
            predictor.settings = predictor.settings.replace(example_texts=excerpts)
            predictor.explain(storage.join(self.trainer.default_root_dir, _PAGE))
        return {}

    def predictor(self) -> TopicPredictor:
        predictor = cast(TopicPredictor, super().predictor())
        predictor.tokenizer = self.tokenizer  # the card cannot hold a user's segmenter
        return predictor

    def sample_for_log(self) -> str:
        topics = self.predictor().topics(count=8, top=8)
        return "\n".join(f"{topic.number} ({topic.share:.1%}): {' '.join(topic.words)}" for topic in topics)


def _fitted_to_length(data: TopicData, arguments: dict[str, Any], start: Card | None) -> dict[str, Any]:
    """Gives each "auto" a value. Phrases belong to a vocabulary, so `start` keeps its own."""
    before = start.arguments if start else {}
    tokenizer = TopicSettings.tokenizer_of({**before, **arguments, "phrases": False})
    short = is_short(data.corpus("train", tokenizer))
    fitted = {
        "phrases": TopicSettings.of(before).phrases if start else not short,
        "relevance": 1.0 if short else 0.3,
    }
    return arguments | {name: value for name, value in fitted.items() if arguments.get(name) == "auto"}


class _Sampling(ModuleCallback[TopicModel]):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = training_source(trainer)
        if not isinstance(data, TopicData):
            raise UserError(
                "A topic model holds a topic for each token of the whole corpus, so the Trainer needs the "
                "TopicData itself. For texts in memory, use TopicData.from_texts."
            )
        self.module._start_sampling(data.stages["train"], data.own_blocks(), data.seed)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module._end_sweep()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module._end_sampling(cast(TopicData, training_source(trainer)))
