"""The training documents that show each topic best."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from lightning_lm.core.gathering import gather_rows
from lightning_lm.models.lda.blocks import Block
from lightning_lm.models.lda.predictor import OPENING_WORDS, typicality
from lightning_lm.models.lda.scoring import largest_topics
from lightning_lm.tasks.words.corpus import WordCorpus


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

    def opening(document: int) -> str:
        ids = corpus.ids[corpus.offsets[document] : corpus.offsets[document + 1]]
        text = " ".join(corpus.words[word] for word in ids[:OPENING_WORDS])
        return f"{text} …" if len(ids) > OPENING_WORDS else text

    return [
        {"topic": topic, "document": document + 1, "share": round(own / length, 3), "text": opening(document)}
        for topic, document, own, length in rows.tolist()
    ]
