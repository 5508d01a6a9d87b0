"""What a recognizer reads and how its logits become text. An export has the same in its metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError
from lightning_lm.models.scene_text import greedy
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.models.scene_text.search import Search
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.pictures.charset import Charset


@dataclass(frozen=True)
class Decoder:
    preprocess: Preprocess
    charset: Charset
    #: "ctc", "attention", or "own" for a head with a user's `decode`.
    head: str
    #: How many classes come before the characters.
    reserved: int
    search: Search | None
    best_path: Callable[[np.ndarray], greedy.Decoded]

    @classmethod
    def of_graph(cls, graph: Graph) -> Self:
        notes, settings = graph.metadata, SceneTextSettings.of(graph.card.arguments)
        height, width, in_channels = (int(notes[name]) for name in ("height", "width", "in_channels"))
        head, reserved = (
            "own" if "head" in graph.card.objects else notes["head"],
            int(notes["reserved_classes"]),
        )
        return cls(
            Preprocess(height, width, in_channels, notes["resize"], float(notes["widen"])),
            Charset(notes["charset"], settings.charset_repeats),
            head,
            reserved,
            Search(notes["charset"], settings.lexicon) if settings.decoding == "search" else None,
            partial(_best_path, head, reserved),
        )

    def metadata(self) -> dict[str, str]:
        notes = {"charset": self.charset.characters, "head": self.head, "reserved_classes": self.reserved}
        return {key: str(value) for key, value in (notes | vars(self.preprocess)).items()}

    def __call__(self, logits: np.ndarray) -> list[Prediction]:
        if self.search:
            return list(map(self.search, np.nan_to_num(np.exp(log_softmax(logits)))))
        rows, confidences = self.best_path(logits)
        return list(map(Prediction, map(self.charset.decode, rows), confidences))

    def bias(self, allow: str | None) -> np.ndarray | None:
        """What to add to the logits [classes], so that only these characters are read."""
        if allow is None:
            return None
        charset = self.charset
        if not isinstance(allow, str) or not allow:
            raise UserError(f"allow must be a string of characters, not {allow!r}.")
        if missing := charset.missing(allow):
            raise UserError(
                f"allow has {missing!r}, which this model cannot read. It reads: {charset.characters}"
            )
        allowed = charset.spell(allow)
        barred = [0 if character in allowed else -np.inf for character in charset.characters]
        return np.array([0] * self.reserved + barred, np.float32)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(2, keepdims=True))


def _best_path(head: str, reserved: int, logits: np.ndarray) -> greedy.Decoded:
    if head == "own":
        raise UserError("The export gives the logits of a head of your own, but not its decoder.")
    scores, decode = log_softmax(logits), greedy.until_end if head == "attention" else greedy.collapse_ctc
    return decode(scores.max(2), scores.argmax(2), reserved)
