"""Text for the language model: lanes of windows for training, whole documents for scoring."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt

from lightning_lm.core.batching import by_length
from lightning_lm.core.data import BaseData
from lightning_lm.core.loader import Batches
from lightning_lm.core.options import checked
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.corpus import Corpus, prepare_corpus
from lightning_lm.io.sources import Source, describe
from lightning_lm.models.mlstm.cleaning import cleaning_named
from lightning_lm.models.mlstm.network import pad_bytes
from lightning_lm.models.mlstm.streams import Stream

log = logging.getLogger(__name__)
Reset = Literal["document", "shard", "never"]
DOCUMENTS_PER_SHARD = 100


@dataclass(frozen=True)
class ByteCollator:
    """Whole texts as `bytes` [B, T], padded with zeros, and `lengths` [B]."""

    cleaning: str = "none"

    def __call__(self, texts: Sequence[str]) -> dict[str, torch.Tensor]:
        return pad_bytes(list(map(cleaning_named(self.cleaning), texts)))


class LanguageModelData(BaseData[ByteCollator]):
    """Each row of a global batch is a lane that walks through the corpus, a window a step.

    With no source at all, it serves the reference text that comes with Python.

    Args:
        seq_length: Bytes a window. -k sizes the windows so that an epoch is k steps.
        reset: When a lane's state goes back to zero: at each "document", at each "shard", or "never".
        eval_reset: The same for scoring.
        shards: How many runs of whole documents a source is cut into; by default, one for every 100.
        exclude: A source whose documents are kept out of `train`, such as a test set that overlaps it.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        seq_length: int = 64,
        reset: Reset = "shard",
        eval_reset: Reset = "document",
        shards: PositiveInt | None = None,
        exclude: Source | None = None,
        **common: Any,
    ) -> None:
        built_in = train is None and val is None and test is None
        super().__init__(_python_topics() if built_in else train, val, test, **common)
        if seq_length == 0:
            raise UserError("data.seq_length cannot be 0.")
        self.seq_length, self.reset, self.eval_reset, self.shards = seq_length, reset, eval_reset, shards
        self.exclude = exclude
        self.streams: dict[str, Stream] = {}
        self._cleaned_by: ByteCollator | None = None

    def default_collator(self) -> ByteCollator:
        return ByteCollator()

    def setup(self, stage: str) -> None:
        if stage == "predict" or self._cleaned_by == self.collator:
            return
        if stage == "fit" and self.sources["train"] is None:
            raise UserError("There is nothing to train on. Set data.train.")
        cleaning = self.collator.cleaning
        for name, source in self.sources.items():
            if source is None:
                continue
            corpus = self._corpus(source)
            if len(corpus.data) <= max(1, len(corpus) * len(cleaning_named(cleaning)(""))):
                raise UserError(f"{describe(source)} holds no text.")
            parts: dict[str, Any] = {name: None}
            if name == "train" and self.exclude is not None:
                barred = set(self._corpus(self.exclude).documents())
                kept = self.rows_outside(corpus.documents(), barred)
                parts = {part: kept[rows] for part, rows in self.split_rows(len(kept)).items()}
            elif name == "train" and len(self.carved()) > 1:
                parts = self.split_rows(len(corpus))
            self.streams |= {part: Stream(corpus, documents) for part, documents in parts.items()}
        for name, stream in self.streams.items():
            log.info("%s: %s bytes in %s documents", name, f"{len(stream):,}", f"{stream.documents:,}")
        self._cleaned_by = self.collator

    def _corpus(self, source: Source) -> Corpus:
        cleaning = self.collator.cleaning
        encode = cleaning_named(cleaning)
        return prepare_corpus(source, self.read_options, encode=encode, encoding_key=cleaning)

    def _documents_between_resets(self, stream: Stream, reset: str) -> int:
        if reset == "shard":
            return math.ceil(stream.documents / self.shards) if self.shards else DOCUMENTS_PER_SHARD
        return 1 if reset == "document" else stream.documents

    def train_dataloader(self) -> Batches:
        self.setup("fit")
        stream, layout = self.streams["train"], self.layout
        lanes = self.batch_size * layout.parts
        length = (
            self.seq_length if self.seq_length > 0 else math.ceil(len(stream) / (lanes * -self.seq_length))
        )
        steps = math.ceil(len(stream) / (lanes * length)) if self.seq_length > 0 else -self.seq_length
        starts = self.random("lanes").integers(len(stream)) + np.arange(lanes) * len(stream) // lanes
        own = starts.reshape(layout.parts, -1)[layout.own_parts]
        every = 0 if self.reset == "never" else self._documents_between_resets(stream, self.reset)
        fetch = partial(self._micro_batch, stream, own, length, every)
        windows = math.ceil(len(stream) / length)  # any more lanes than these repeat the same text
        return self.training_loader(partial(_batch_numbers, steps * len(own)), fetch, windows)

    def _micro_batch(
        self, stream: Stream, starts: np.ndarray, length: int, every: int, number: int
    ) -> dict[str, Any]:
        step, slot = divmod(number, len(starts))
        positions = starts[slot] + step * length + np.arange(length + 1)[:, None]
        return {**self.window(stream, positions, every), "slot": slot}

    def window(self, stream: Stream, positions: np.ndarray, every: int) -> dict[str, Any]:
        """T + 1 bytes a lane: a window's last byte is the next one's first."""
        values, begins = stream.at(positions)
        reset = (begins[:-1] >= 0) & (begins[:-1] % every == 0) if every else np.zeros_like(values[:-1], bool)
        return {"bytes": torch.from_numpy(values), "reset": torch.from_numpy(reset)}

    def stage_loader(self, stage: str) -> Batches:
        self.setup(stage)
        stream = self.streams[stage]
        every = self._documents_between_resets(stream, self.eval_reset)
        edges = np.append(np.arange(0, stream.documents, every), stream.documents)
        batches = by_length(np.diff(stream.starts[edges]), self.eval_batch_size)
        return self.evaluation_loader(batches, partial(_whole, stream, edges))


def _batch_numbers(count: int, epoch: int) -> range:
    return range(epoch * count, (epoch + 1) * count)


def _whole(stream: Stream, edges: np.ndarray, pieces: np.ndarray) -> dict[str, torch.Tensor]:
    return pad_bytes([stream.span(edges[piece], edges[piece + 1]) for piece in pieces])


def _python_topics() -> str:
    """A file with a paragraph of Python's language reference on each line."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    content = "\n".join(dict.fromkeys(text for text in paragraphs if len(text) > 60)).encode()
    path = storage.cache_folder("texts") / "python-reference.txt"
    if not path.exists() or path.read_bytes() != content:
        storage.write_bytes(path, content)
    return str(path)
