"""From a list of images, with or without their texts, to the recognizer's batch."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from lightning_lm.io.images import read_image
from lightning_lm.models.scene_text.network import to_batch
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.tasks.pictures.charset import Charset

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageCollator:
    """Gives `images` [B, channels, height, width] from -1 to 1. Where the examples have texts, it also gives
    those as `texts`, and as `labels` [B, length]: places in the charset, padded with -1.

    An example is an image, an `(image, text)`, or a dict with `image` and `label`. An image is a path, a
    file's bytes, a Pillow image or an array. A model that widens long crops gets all padded to the widest.
    """

    preprocess: Preprocess
    charset: Charset
    #: Whether a text is short enough for the model; with a second argument, at that width.
    fits: Callable[..., bool]

    def __call__(self, examples: Sequence[Any]) -> dict[str, Any]:
        images, texts = zip(*map(_image_and_text, examples), strict=True)
        shape = self.preprocess
        pixels = [shape(read_image(image), fixed_width=not shape.widen) for image in images]
        width = max(each.shape[1] for each in pixels)
        batch = {"images": to_batch([_padded(each, width) for each in pixels])}
        if None in texts:
            return batch
        for text in texts:
            if missing := self.charset.missing(text):
                _warn_of(missing)
        return {**batch, **self.labelled(texts)}

    def labelled(self, texts: Sequence[str]) -> dict[str, Any]:
        """`labels` pass over characters that the charset lacks. Scores go by `texts`, which have them."""
        spelled = map(self.charset.spell, texts)
        known = ("".join(c for c in text if c in self.charset.characters) for text in spelled)
        labels = [torch.tensor(self.charset.encode(text), dtype=torch.long) for text in known]
        return {"labels": pad_sequence(labels, batch_first=True, padding_value=-1), "texts": list(texts)}


def _padded(pixels: np.ndarray, width: int) -> np.ndarray:
    if pixels.shape[1] == width:
        return pixels
    ground = np.median(pixels[[0, -1]].reshape(-1, pixels.shape[2]), axis=0).astype(np.uint8)
    return np.hstack([pixels, np.full((len(pixels), width - pixels.shape[1], len(ground)), ground)])


@cache
def _warn_of(characters: str) -> None:
    log.warning(
        "The charset lacks %r, so the model cannot learn or read that. See model.charset.", characters
    )


def _image_and_text(example: Any) -> tuple[Any, str | None]:
    if isinstance(example, Mapping):
        return example["image"], example.get("label")
    if isinstance(example, tuple | list):
        return example[0], example[1]
    return example, None
