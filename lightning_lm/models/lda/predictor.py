"""Using a topic model: its topics, and the mixtures of new documents."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
from pydantic import PositiveInt

from lightning_lm.core.options import checked
from lightning_lm.core.prediction import Inputs, Prediction
from lightning_lm.core.predictor import Predictor
from lightning_lm.core.runner import CpuRunner
from lightning_lm.core.settings import Probability
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source, expand_paths
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.models.lda.folding import Fit, Topics, fold_in, topics_for
from lightning_lm.models.lda.groups import read_groups
from lightning_lm.models.lda.lightlda_files import write_lightlda
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.phrases import join_words
from lightning_lm.models.lda.relevance import TopicWords, topic_words
from lightning_lm.models.lda.scoring import MOST_TOPICS, largest_topics
from lightning_lm.models.lda.settings import TopicSettings
from lightning_lm.models.lda.survey import Breakdown, Survey, opening
from lightning_lm.models.lda.topic_figure import write_topic_figure
from lightning_lm.models.lda.topic_page import page_places, page_words, write_topic_page
from lightning_lm.models.lda.topic_table import Names, Topic, read_names, write_table
from lightning_lm.tasks.words.bags import bag_format, check_first_id, prepare_bag
from lightning_lm.tasks.words.corpus import WordTokenizer
from lightning_lm.tasks.words.predictor import Bag, Document, as_documents, documents_of, words_in
from lightning_lm.tasks.words.vocabulary import Vocabulary
from lightning_lm.viz.figures import is_page

log = logging.getLogger(__name__)


@dataclass
class TopicPrediction(Prediction):
    topic_words: str | None = None
    unknown_words: int = 0


class TopicPredictor(Predictor):
    """A document is a text, or a list of its words."""

    fields = ("prediction", "confidence", "topic_words", "probabilities", "unknown_words", "error")
    network: TopicNetwork

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.settings = TopicSettings.of(self.card.arguments)

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> TopicNetwork:
        vocabulary = Vocabulary.from_bytes(arguments["vocabulary"])
        return TopicNetwork(TopicSettings.of(arguments), vocabulary)

    def build_runner(self) -> CpuRunner:
        return CpuRunner(self.network, self.forward)

    @cached_property
    def tokenizer(self) -> WordTokenizer:
        return self.settings.word_tokenizer()

    @property
    def words(self) -> list[str]:
        return self.network.vocabulary.words

    @cached_property
    def _topics_for(self) -> Callable[[list[np.ndarray]], Topics]:
        return topics_for(self.network)

    @cached_property
    def _alpha(self) -> np.ndarray:
        return self.network.prior.astype(np.float64)

    @cached_property
    def _captions(self) -> dict[int, str]:
        """The first words of the topics that `predict` has met."""
        return {}

    @checked()
    def topics(
        self,
        *,
        count: PositiveInt = MOST_TOPICS,
        top: PositiveInt = 10,
        relevance: Probability | None = None,
        names: Names | None = None,
    ) -> list[Topic]:
        """The `count` largest topics, each with its `top` words. `relevance` is by default the model's."""
        numbers = largest_topics(self.network.totals.get()[0], count)
        return self._described(numbers, top, relevance, read_names(names, len(self._alpha)))

    def _relevance(self, given: float | None) -> float:
        return self.settings.relevance if given is None else given

    def _topic_words(
        self, numbers: np.ndarray, choose: Callable[[TopicWords], np.ndarray]
    ) -> list[TopicWords]:
        return topic_words(self.network, numbers, self.settings.burstiness, choose)

    def _described(
        self, numbers: np.ndarray, top: int, relevance: float | None, names: dict[int, str]
    ) -> list[Topic]:
        sizes, weight, topics = self.network.totals.get()[0], self._relevance(relevance), []
        shares = (sizes[numbers] / max(sizes.sum(), 1)).tolist()
        every = self._topic_words(numbers, lambda own: own.best(top, weight))
        for number, share, own in zip(numbers.tolist(), shares, every, strict=True):
            words = {self.words[own.ids[at]]: float(own.probabilities[at]) for at in own.best(top, weight)}
            topics.append(Topic(number, int(sizes[number]), share, words, names.get(number)))
        return topics

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        if not (kind := bag_format(source, options.format)):
            table = open_table(source, options)
            return Inputs(table.columns, table.files, documents_of(table, options), table.csv_style)
        corpus = prepare_bag(source, kind, None, options.encoding)
        check_first_id(source, options.format, corpus)
        documents = (Bag(corpus.words[w] for w in corpus.ids[a:b]) for a, b in pairwise(corpus.offsets))
        return Inputs(
            ["document"], expand_paths(source), (({"document": n}, d) for n, d in enumerate(documents, 1))
        )

    def words_of(self, document: Document) -> list[str]:
        words = words_in(document, self.tokenizer)
        if self.tokenizer.phrases and not isinstance(document, Bag):
            return join_words(words, self.network.vocabulary.index)
        return words

    def _fits(self, texts: Any, sweeps: int | None) -> tuple[list[Fit], list[int]]:
        """Also gives how many words of each document are outside the vocabulary."""
        ids = [self.network.vocabulary.ids(self.words_of(document)) for document in as_documents(texts)]
        documents = [own[own >= 0] for own in ids]
        fits = fold_in(self._topics_for(documents), documents, sweeps=sweeps)
        if empty := sum(not len(fit.topics) for fit in fits):
            log.warning("%d of %d documents have no known word, and get the prior mixture.", empty, len(fits))
        return fits, [int((own < 0).sum()) for own in ids]

    def _mixture(self, fit: Fit) -> np.ndarray:
        weights = self._alpha.copy()
        weights[fit.topics] += fit.counts
        return weights / weights.sum()

    @checked()
    def embed(self, texts: Any, *, sweeps: PositiveInt | None = None) -> np.ndarray:
        """Mixtures [documents, topics]. More `sweeps` lower the sampling noise."""
        mixtures = [self._mixture(fit).astype(np.float32) for fit in self._fits(texts, sweeps)[0]]
        return np.array(mixtures, np.float32).reshape(-1, len(self._alpha))

    @checked()
    def predict(
        self,
        texts: Any,
        *,
        top: PositiveInt = MOST_TOPICS,
        sweeps: PositiveInt | None = None,
        names: Names | None = None,
    ) -> list[Prediction]:
        """The main topic and its share. `probabilities` has the `top` topics, the largest first.

        With `names`, topics go by their names, and those that have none by their numbers as text.
        """
        results, named = [], read_names(names, len(self._alpha))
        for fit, unknown in zip(*self._fits(texts, sweeps), strict=True):
            mixture = self._mixture(fit)
            best = np.arange(len(mixture)) if top >= len(mixture) else np.argpartition(-mixture, top)[:top]
            best = best[np.argsort(-mixture[best], kind="stable")]
            shares = {
                named.get(k, str(k)): p for k, p in zip(best.tolist(), mixture[best].tolist(), strict=True)
            }
            result = TopicPrediction(None, probabilities=shares, unknown_words=unknown)
            if len(fit.topics):
                result.prediction, result.confidence = int(best[0]), float(mixture[best[0]])
            else:
                result.error = "No word of this document is in the model's vocabulary."
            results.append(result)
        if new := sorted({result.prediction for result in results} - {None, *self._captions}):
            for topic in self._described(np.array(new), 5, None, {}):
                self._captions[topic.number] = " ".join(topic.words)
        for result in results:
            result.topic_words = self._captions.get(result.prediction)
            if names is not None and result.prediction is not None:
                result.prediction = named.get(result.prediction, str(result.prediction))
        return list(results)

    def _fits_of_file(self, source: Source, data: dict[str, Any] | None) -> Iterator[tuple[Any, Fit]]:
        return self._fits_of_rows(self.read(source, ReadOptions(**data) if data else NO_OPTIONS).rows)

    def _fits_of_rows(self, rows: Iterator[tuple[Any, Document]]) -> Iterator[tuple[Any, Fit]]:
        while chunk := [value for _, value in islice(rows, self.rows_per_call)]:
            yield from zip(chunk, self._fits(chunk, None)[0], strict=True)

    @checked()
    def explain(
        self,
        output: Location,
        *,
        text: str | None = None,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        count: PositiveInt | None = None,
        top: PositiveInt = 10,
        relevance: Probability | None = None,
        names: Names | None = None,
        by: str | None = None,
        period: str | None = None,
        date_format: str | None = None,
    ) -> None:
        """The largest topics, or those of `text`. Typical documents are from `input`, or the model's own.

        `by` is a column of `input`, whose groups or dates then get their shares of each topic.
        """
        total, relevance, as_page = len(self._alpha), self._relevance(relevance), is_page(output)
        named = read_names(names, total)
        topics = self.topics(count=count or MOST_TOPICS, top=top, relevance=relevance, names=named)
        title = "Topics, by their share of the training text"
        if text is not None:
            if not len((fit := self._fits([text], None)[0][0]).topics):
                raise UserError("No word of this text is in the model's vocabulary.")
            mixture, title = self._mixture(fit), "Topics, by their share of the text"
            topics = self._described(np.argsort(-mixture, kind="stable")[: count or 6], top, relevance, named)
            for topic in topics:
                topic.share = float(mixture[topic.number])
        examples, breakdown = self._survey(topics, input, data, by, period, date_format)
        if not as_page:
            return write_topic_figure(output, title, topics, total, breakdown)
        numbers = np.array([topic.number for topic in topics])
        every = self._topic_words(numbers, partial(page_places, top=top, relevance=relevance))
        write_topic_page(
            output,
            title,
            topics,
            total=total,
            words=[page_words(own, self.words) for own in every],
            top=top,
            relevance=relevance,
            names=named,
            examples=examples,
            breakdown=breakdown,
        )

    def _survey(
        self,
        topics: list[Topic],
        source: Source | None,
        data: dict[str, Any] | None,
        by: str | None,
        period: str | None,
        date_format: str | None,
    ) -> tuple[list[dict[str, Any]], Breakdown | None]:
        """The typical documents of `topics`, and their shares by group."""
        if not topics:
            raise UserError("This model has no counts yet. Train it first.")
        options, groups = ReadOptions(**data) if data else NO_OPTIONS, None
        if by is None and (period or date_format):
            raise UserError("period= and date_format= are for a column of dates. Name it with by=.")
        if by is not None and (source is None or bag_format(source, options.format)):
            raise UserError(f"by={by} needs input=, a table with that column and the texts.")
        if source is None:
            return json.loads(self.settings.example_texts or "[]"), None
        if by is None:
            rows = self.read(source, options).rows
        else:
            table = open_table(source, options)
            groups, rows = read_groups(table, str(by), period, date_format), documents_of(table, options)
        survey = Survey([topic.number for topic in topics], self._alpha, groups)
        for number, (document, fit) in enumerate(self._fits_of_rows(rows), 1):
            survey.add(number, opening(document, self.tokenizer), fit)
        return survey.examples(), survey.breakdown()

    @checked()
    def export_table(
        self,
        output: Location,
        *,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        count: PositiveInt = MOST_TOPICS,
        top: PositiveInt = 10,
        relevance: Probability | None = None,
        names: Names | None = None,
        by: str | None = None,
        period: str | None = None,
        date_format: str | None = None,
    ) -> None:
        """A row for each topic, with the options of `explain`. Its `name` column serves as `names`."""
        topics = self.topics(count=count, top=top, relevance=relevance, names=names)
        write_table(output, topics, *self._survey(topics, input, data, by, period, date_format))

    def export_lightlda(
        self, output: Location, *, input: Source | None = None, data: dict[str, Any] | None = None
    ) -> None:
        """A folder of LightLDA's count files and dictionary. With `input`, also its `doc_topic.0`."""
        fits = None if input is None else (fit for _, fit in self._fits_of_file(input, data))
        write_lightlda(output, self.network, fits)
