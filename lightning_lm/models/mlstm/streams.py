"""Documents joined into one stream of bytes, read in windows without being copied."""

import numpy as np

from lightning_lm.io.corpus import Corpus


class Stream:
    """Some or all documents of a corpus, end to end. The stream is a ring: reading wraps round."""

    def __init__(self, corpus: Corpus, documents: np.ndarray | None = None) -> None:
        self.corpus = corpus
        self.sources = corpus.offsets[:-1] if documents is None else corpus.offsets[documents]
        #: Where each document starts in the stream, and where the last one ends.
        self.starts: np.ndarray = corpus.offsets
        if documents is not None:
            self.starts = np.concatenate([[0], np.cumsum(corpus.offsets[documents + 1] - self.sources)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def documents(self) -> int:
        return len(self.sources)

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bytes at some positions; and the document that starts at each, or -1."""
        positions = positions % len(self)
        documents = np.searchsorted(self.starts, positions, side="right") - 1
        within = positions - self.starts[documents]
        return np.asarray(self.corpus.data[self.sources[documents] + within]), np.where(within, -1, documents)

    def span(self, first: int, stop: int) -> np.ndarray:
        """The bytes of documents `first` up to `stop`."""
        sizes = np.diff(self.starts[first : stop + 1])
        parts = zip(self.sources[first:stop], sizes, strict=True)
        return np.concatenate([self.corpus.data[start : start + size] for start, size in parts])
