"""From a list of images, with or without their texts, to the recognizer's batch."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from lightning_lm.io.images import read_image
from lightning_lm.models.scene_text.charset import Charset
from lightning_lm.models.scene_text.preprocess import Preprocess, to_batch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageCollator:
    """Gives `images` [B, channels, height, width] from -1 to 1. Where the examples have texts, it also gives
    those as `texts`, and as `labels` [B, length]: places in the charset, padded with -1.

    An example is an image, an `(image, text)`, or a dict with `image` and `label`. An image is a path, a
    file's bytes, a Pillow image or an array.
    """

    preprocess: Preprocess
    charset: Charset
    #: Whether a text is short enough for the model.
    fits: Callable[[str], bool]

    def __call__(self, examples: Sequence[Any]) -> dict[str, Any]:
        images, texts = zip(*map(_image_and_text, examples), strict=True)
        batch = {
            "images": to_batch([self.preprocess(read_image(image), fixed_width=True) for image in images])
        }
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
