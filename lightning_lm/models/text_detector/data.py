"""Whole pictures for training and scoring a detector: the user's own, synthetic ones, or a mix."""

import logging
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from lightning_lm.core.data import BaseData
from lightning_lm.core.loader import Batches
from lightning_lm.core.options import checked
from lightning_lm.core.settings import Probability
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source, expand_paths
from lightning_lm.models.text_detector.crops import Crop, real_crop, synthetic_crop
from lightning_lm.models.text_detector.pages import draw_page
from lightning_lm.models.text_detector.regions import STRIDE
from lightning_lm.models.text_detector.targets import target_maps
from lightning_lm.tasks.pictures.annotations import MarkedPicture, read_pictures
from lightning_lm.tasks.pictures.backgrounds import Backgrounds
from lightning_lm.tasks.pictures.charset import LATIN, Charset
from lightning_lm.tasks.pictures.pixels import scaled_batch
from lightning_lm.tasks.pictures.styles import SyntheticText
from lightning_lm.tasks.pictures.vocabulary import count_words

log = logging.getLogger(__name__)

CROP_SIZE = 256
SYNTHETIC_EPOCH = 1000  # steps
SYNTHETIC_VALIDATION = 8  # pages


def collate(crops: Sequence[Crop]) -> dict[str, torch.Tensor]:
    """From images of one size and their marks: `images` [B, 3, H, W] and `targets` [B, 3, H/2, W/2]."""
    targets = torch.stack([target_maps(marks, image.size) for image, marks in crops])
    images = scaled_batch([np.asarray(image.convert("RGB")) for image, _ in crops])
    return {"images": torch.from_numpy(images), "targets": targets}


class TextDetectorData(BaseData[Any]):
    """Tables of `image` and `words`, PaddleOCR's lists, or folders of pictures and ICDAR's files.

    Args:
        synthetic: The share of synthetic pages, screens and scenes: by default 1 with no `train`, else 0.
        fonts: Font files or folders for them; by default the machine's.
        words: A text or word list for them; by default the machine's dictionary.
        crop_size: The side of the square crops that training takes from the pictures.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        synthetic: Probability | None = None,
        fonts: Source | None = None,
        words: Source | None = None,
        crop_size: Annotated[int, Field(ge=2 * STRIDE, multiple_of=STRIDE)] = CROP_SIZE,
        **options: Any,
    ) -> None:
        super().__init__(train, val, test, **options)
        self.synthetic = float(train is None) if synthetic is None else synthetic
        if train is None and self.synthetic < 1:
            raise UserError(f"data.synthetic={synthetic} leaves room for real pictures. Give data.train too.")
        self.fonts, self.words, self.crop_size = fonts, words, crop_size

    def has(self, stage: str) -> bool:
        return super().has(stage) or (stage != "test" and self.sources["train"] is None)

    @cached_property
    def _split(self) -> dict[str, list[MarkedPicture]]:
        if self.sources["train"] is None:
            return {"train": []}
        pictures = read_pictures(self.sources["train"], self.read_options)
        for picture in pictures:
            picture.check()
        log.info(
            "%s pictures, with %s marks.", f"{len(pictures):,}", f"{sum(len(p.marks) for p in pictures):,}"
        )
        return {stage: [pictures[i] for i in rows] for stage, rows in self.split_rows(len(pictures)).items()}

    @cached_property
    def _text(self) -> SyntheticText:
        fonts = None if self.fonts is None else expand_paths(self.fonts)
        backgrounds = Backgrounds(self._split["train"], "RGB")
        return SyntheticText(Charset(LATIN), 32, "RGB", fonts, count_words(self.words), bool, backgrounds)

    def train_dataloader(self) -> Batches:
        layout, pictures = self.layout, self._split["train"]
        size = self.batch_size * layout.parts
        text = self._text if self.synthetic else None
        fetch = _TrainingBatches(
            pictures, text, self.synthetic, self.crop_size, size, layout.parts, self.seed
        )
        steps = SYNTHETIC_EPOCH if self.synthetic else math.ceil(len(pictures) / size)
        return self.training_loader(partial(layout.steps_and_parts, steps), fetch)

    def stage_loader(self, stage: str) -> Batches:
        """A batch is one whole picture."""
        if self.sources[stage] is not None:
            pictures = read_pictures(self.sources[stage], self.read_options)
        elif self.sources["train"] is not None:
            pictures = self._split.get(stage, [])
        else:
            rngs = (random.Random(f"{self.seed} {stage} {n}") for n in range(SYNTHETIC_VALIDATION))
            pages = (draw_page(self._text, (512, 384), rng, hinted=True) for rng in rngs)
            pictures = [MarkedPicture("a synthetic page", page.image, page.marks) for page in pages]
        return self.evaluation_loader([{"picture": picture} for picture in pictures])

    def predict_inputs(self, source: Source) -> list[Any]:
        return [picture.source for picture in read_pictures(source, self.read_options, unmarked=True)]


@dataclass(frozen=True)
class _TrainingBatches:
    pictures: list[MarkedPicture]
    text: SyntheticText | None
    synthetic: float
    side: int
    size: int
    parts: int
    seed: int

    def __call__(self, key: tuple[int, int]) -> dict[str, torch.Tensor]:
        step, part = key
        return collate(
            [self._crop(n) for n in range(step * self.size + part, (step + 1) * self.size, self.parts)]
        )

    def _crop(self, position: int) -> Crop:
        rng = random.Random(f"{self.seed} {position}")
        if self.text is not None and int((position + 1) * self.synthetic) > int(position * self.synthetic):
            return synthetic_crop(self.text, self.side, rng)
        return real_crop(rng.choice(self.pictures), self.side, rng)
