"""Writing a model as LightLDA's count files and dictionary."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from lightning_lm.io import storage
from lightning_lm.io.outputs import atomic_folder
from lightning_lm.models.lda.folding import Fit
from lightning_lm.models.lda.network import TopicNetwork


def write_lightlda(output: storage.Location, network: TopicNetwork, fits: Iterable[Fit] | None) -> None:
    totals, vocabulary = network.totals.get()[0], network.vocabulary
    files = {
        "server_0_table_0.model": _word_lines(network),
        "server_0_table_1.model": iter([_line(0, np.arange(len(totals)), totals)]),
        "word_id.dict": (f"{w}\t{word}\t{vocabulary.counts[w]}\n" for w, word in enumerate(vocabulary.words)),
    }
    if fits is not None:
        files["doc_topic.0"] = (_line(f"{number} ", *_whole_counts(fit)) for number, fit in enumerate(fits))
    with atomic_folder(output, last="word_id.dict", stale=["doc_topic.0"]) as staged:
        for name, lines in files.items():
            with storage.atomic_file(storage.join(staged, name)) as file:
                file.writelines(map(str.encode, lines))


def _word_lines(network: TopicNetwork) -> Iterator[str]:
    for ids, rows in network.count_slices():
        for word, (start, stop) in zip(ids, pairwise(np.append(0, np.cumsum(rows.lengths))), strict=True):
            if start < stop:
                yield _line(word, rows.columns[start:stop], rows.values[start:stop])


def _line(name: object, topics: np.ndarray, counts: np.ndarray) -> str:
    pairs = zip(topics.tolist(), counts.tolist(), strict=True)
    return f"{name}{''.join(f' {topic}:{count}' for topic, count in pairs if count)}\n"


def _whole_counts(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Mean counts, rounded so that they still add up to the document's length."""
    order = np.argsort(fit.topics)
    return fit.topics[order], np.diff(np.rint(np.cumsum(fit.counts[order])), prepend=0).astype(np.int64)
