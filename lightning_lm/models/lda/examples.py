"""The training documents that show each topic best."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from lightning_lm.core.gathering import gather_rows
from lightning_lm.errors import UserError
from lightning_lm.io.sources import STDIN, expand
from lightning_lm.io.tables.reader import PlainText, open_table
from lightning_lm.models.lda.blocks import Block
from lightning_lm.models.lda.data import TopicData
from lightning_lm.models.lda.scoring import largest_topics
from lightning_lm.models.lda.survey import OPENING_WORDS, opening, typicality
from lightning_lm.tasks.words.corpus import WordCorpus, WordTokenizer
from lightning_lm.tasks.words.predictor import documents_by_part

log = logging.getLogger(__name__)


def _best(rows: np.ndarray, count: int) -> np.ndarray:
    """Of rows of topic, document, count and length: the `count` most typical of each topic."""
    rows = rows[np.lexsort((rows[:, 1], -typicality(rows[:, 2], rows[:, 3]), rows[:, 0]))]
    return rows[np.arange(len(rows)) - np.searchsorted(rows[:, 0], rows[:, 0]) < count]


def typical_documents(
    module: LightningModule,
    corpus: WordCorpus,
    blocks: list[tuple[Block, np.ndarray]],
    sizes: np.ndarray,
    count: int,
) -> list[dict[str, Any]]:
    """For the largest topics. All workers must call it, each with its blocks and their tokens' topics."""
    wanted, rows = np.zeros(len(sizes), bool), np.zeros((0, 4), np.int64)
    wanted[largest_topics(sizes)] = True
    for block, topics in blocks:
        lengths = np.diff(block.starts)
        keys = np.repeat(np.arange(len(lengths)) * len(sizes), lengths) + topics
        keys, counts = np.unique(keys[wanted[topics]], return_counts=True)
        places, topics = np.divmod(keys, len(sizes))
        rows = _best(
            np.concatenate([rows, np.stack([topics, block.documents[places], counts, lengths[places]], 1)]),
            count,
        )
    rows = _best(gather_rows(module, torch.from_numpy(rows)).numpy(), count)

    def text(document: int) -> str:
        ids = corpus.ids[corpus.offsets[document] : corpus.offsets[document + 1]]
        return opening([corpus.words[word] for word in ids[: OPENING_WORDS + 1]], WordTokenizer())

    return [
        {"topic": topic, "document": document + 1, "share": round(own / length, 3), "text": text(document)}
        for topic, document, own, length in rows.tolist()
    ]


def with_texts(
    examples: list[dict[str, Any]], data: TopicData, tokenizer: WordTokenizer
) -> list[dict[str, Any]]:
    """The examples as they were written, in place of their tokens. It takes one more pass over the text."""
    texts: dict[int, str | None] = {example["document"]: None for example in examples}
    try:
        paths = [path for path in expand(data.sources["train"]) if isinstance(path, str)]
        if data.is_bag or any(path == STDIN or Path(path).is_fifo() for path in paths):
            return examples
        table, number = open_table(data.sources["train"], data.read_options), 0
        for part, _, document in documents_by_part(table, data.read_options):
            # A corpus has no document for a blank line of plain text.
            if document or not isinstance(part, PlainText) or callable(tokenizer.segmenter):
                number += 1
                if number in texts:
                    texts[number] = opening(document, tokenizer)
    except (UserError, OSError) as error:  # a source that has moved must not cost the run its model
        log.warning("The example documents are kept as tokens. %s", error)
    return [{**example, "text": texts[example["document"]] or example["text"]} for example in examples]
