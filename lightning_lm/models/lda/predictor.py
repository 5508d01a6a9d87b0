"""Using a topic model: its topics, and the mixtures of new documents."""

import heapq
import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np

from lightning_lm.core.predictor import Inputs, Prediction
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.sources import Source, expand_paths
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.models.lda.folding import Fit, Topics, fold_in
from lightning_lm.models.lda.network import TopicConfig, TopicNetwork
from lightning_lm.models.lda.scoring import MOST_TOPICS, largest_topics, top_entries
from lightning_lm.models.lda.topic_page import Topic, write_topics
from lightning_lm.signatures import from_arguments
from lightning_lm.tasks.words.bags import bag_format, prepare_bag
from lightning_lm.tasks.words.predictor import WordPredictor, as_documents, documents_of
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
OPENING_WORDS = 30


@dataclass
class TopicPrediction(Prediction):
    topic_words: str | None = None
    unknown_words: int = 0


def typicality(count: Any, length: Any) -> Any:
    """A topic's share of a document, marked down where the document is too short to tell."""
    return count / (length + 20)


class TopicPredictor(WordPredictor):
    """A document is a text, or a list of its words."""

    fields = ("prediction", "confidence", "topic_words", "probabilities", "unknown_words", "error")
    network: TopicNetwork

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> TopicNetwork:
        vocabulary = Vocabulary.from_bytes(arguments["vocabulary"])
        return TopicNetwork(from_arguments(TopicConfig, arguments), vocabulary)

    @cached_property
    def _model(self) -> Topics:
        return Topics.of(self.network)

    def topics(self, *, count: int = MOST_TOPICS, top: int = 10) -> list[Topic]:
        """The `count` largest topics, each with its `top` words."""
        check_at_least(1, count=count, top=top)
        return self._described(largest_topics(self.network.totals.get()[0], count), top)

    def _described(self, numbers: np.ndarray, top: int) -> list[Topic]:
        sizes = self.network.totals.get()[0]
        shares, tops = sizes[numbers] / max(sizes.sum(), 1), top_entries(self._model, numbers, top)
        return [
            Topic(
                int(n),
                int(sizes[n]),
                float(share),
                {self.words[w]: float(p) for w, p in zip(*own, strict=True)},
            )
            for n, share, own in zip(numbers, shares, tops, strict=True)
        ]

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        if not (kind := bag_format(source, options.format)):
            table = open_table(source, options)
            return Inputs(table.columns, table.files, documents_of(table, options))
        corpus = prepare_bag(source, kind, None, options.encoding)
        documents = ([corpus.words[word] for word in corpus.ids[a:b]] for a, b in pairwise(corpus.offsets))
        return Inputs(
            ["document"], expand_paths(source), (({"document": n}, d) for n, d in enumerate(documents, 1))
        )

    def _fits(self, texts: Any, sweeps: int | None) -> tuple[list[Fit], list[int]]:
        """Also gives how many words of each document are outside the vocabulary."""
        check_at_least(1, sweeps=1 if sweeps is None else sweeps)
        ids = [self.network.vocabulary.ids(self.words_of(document)) for document in as_documents(texts)]
        fits = fold_in(self._model, [own[own >= 0] for own in ids], sweeps=sweeps)
        if empty := sum(not len(fit.topics) for fit in fits):
            log.warning("%d of %d documents have no known word, and get the prior mixture.", empty, len(fits))
        return fits, [int((own < 0).sum()) for own in ids]

    def _mixture(self, fit: Fit) -> np.ndarray:
        weights = self._model.alpha.copy()
        weights[fit.topics] += fit.counts
        return weights / weights.sum()

    def embed(self, texts: Any, *, sweeps: int | None = None) -> np.ndarray:
        """Mixtures [documents, topics]. More `sweeps` lower the sampling noise."""
        mixtures = [self._mixture(fit).astype(np.float32) for fit in self._fits(texts, sweeps)[0]]
        return np.array(mixtures, np.float32).reshape(-1, len(self._model.alpha))

    def predict(self, texts: Any, *, top: int = MOST_TOPICS, sweeps: int | None = None) -> list[Prediction]:
        """The main topic and its share. `probabilities` has the `top` topics, the largest first."""
        check_at_least(1, top=top)
        results = []
        for fit, unknown in zip(*self._fits(texts, sweeps), strict=True):
            mixture = self._mixture(fit)
            best = np.arange(len(mixture)) if top >= len(mixture) else np.argpartition(-mixture, top)[:top]
            best = best[np.argsort(-mixture[best], kind="stable")]
            shares = dict(zip(map(str, best.tolist()), mixture[best].tolist(), strict=True))
            result = TopicPrediction(None, probabilities=shares, unknown_words=unknown)
            if len(fit.topics):
                result.prediction, result.confidence = int(best[0]), float(mixture[best[0]])
            else:
                result.error = "No word of this document is in the model's vocabulary."
            results.append(result)
        main_topics = np.array(sorted({result.prediction for result in results} - {None}), np.int64)
        names = {topic.number: " ".join(topic.words) for topic in self._described(main_topics, 5)}
        for result in results:
            result.topic_words = names.get(result.prediction)
        return list(results)

    def _fits_of_file(self, source: Source, data: dict[str, Any] | None) -> Iterator[tuple[Any, Fit]]:
        rows = self.read(source, ReadOptions(**data) if data else NO_OPTIONS).rows
        while chunk := [value for _, value in islice(rows, self.rows_per_call)]:
            yield from zip(chunk, self._fits(chunk, None)[0], strict=True)

    def explain(
        self,
        output: Location,
        *,
        text: str | None = None,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        count: int | None = None,
        top: int = 10,
    ) -> None:
        """The largest topics, or those of `text`. Typical documents are from `input` or from training."""
        topics = self.topics(count=count or MOST_TOPICS, top=top)
        title = "Topics, by their share of the training text"
        if text is not None:
            if not len((fit := self._fits([text], None)[0][0]).topics):
                raise UserError("No word of this text is in the model's vocabulary.")
            mixture, title = self._mixture(fit), "Topics, by their share of the text"
            topics = self._described(np.argsort(-mixture, kind="stable")[: count or 6], top)
            for topic in topics:
                topic.share = float(mixture[topic.number])
        if input is None:
            examples = json.loads(self.card.arguments.get("example_texts") or "[]")
        else:
            examples = self._typical(input, data)
        write_topics(output, title, topics, len(self._model.alpha), examples)

    def _typical(self, source: Source, data: dict[str, Any] | None) -> list[dict[str, Any]]:
        best: dict[int, list[Any]] = defaultdict(list)
        for number, (document, fit) in enumerate(self._fits_of_file(source, data), 1):
            words = document.split() if isinstance(document, str) else document
            opening, length = " ".join(words[:OPENING_WORDS]), fit.counts.sum()
            if len(words) > OPENING_WORDS:
                opening += " …"
            for place in np.argsort(-fit.counts)[:10]:
                entry = typicality(fit.counts[place], length), number, fit.counts[place] / length, opening
                best[int(fit.topics[place])] = heapq.nlargest(3, [*best[int(fit.topics[place])], entry])
        return [
            {"topic": topic, "document": number, "share": share, "text": opening}
            for topic, entries in best.items()
            for _, number, share, opening in entries
        ]

    def export_lightlda(
        self, output: Location, *, input: Source | None = None, data: dict[str, Any] | None = None
    ) -> None:
        """A folder of LightLDA's count files and dictionary. With `input`, also its `doc_topic.0`."""
        if storage.exists(output) and not storage.is_folder(output):
            raise UserError(f"{output} is a file. Give a folder for LightLDA's files.")

        def line(name: object, topics: np.ndarray, counts: np.ndarray) -> str:
            pairs = zip(topics.tolist(), counts.tolist(), strict=True)
            return f"{name}{''.join(f' {topic}:{count}' for topic, count in pairs if count)}\n"

        model, totals, vocabulary = self._model, self.network.totals.get()[0], self.network.vocabulary
        runs = enumerate(pairwise(model.starts))
        files = {
            "server_0_table_0.model": (
                line(w, model.columns[a:b], model.counts[a:b]) for w, (a, b) in runs if a < b
            ),
            "server_0_table_1.model": iter([line(0, np.arange(len(totals)), totals)]),
            "word_id.dict": (f"{w}\t{word}\t{vocabulary.counts[w]}\n" for w, word in enumerate(self.words)),
        }
        if input is not None:
            fits = enumerate(fit for _, fit in self._fits_of_file(input, data))
            files["doc_topic.0"] = (line(f"{number} ", *_whole_counts(fit)) for number, fit in fits)
        for name, lines in files.items():
            with storage.atomic_file(storage.join(output, name)) as file:
                file.writelines(map(str.encode, lines))


def _whole_counts(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Mean counts, rounded so that they still add up to the document's length."""
    order = np.argsort(fit.topics)
    return fit.topics[order], np.diff(np.rint(np.cumsum(fit.counts[order])), prepend=0).astype(np.int64)
