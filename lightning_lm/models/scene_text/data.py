"""Word images for training and scoring: the user's own, synthetic ones, or a mix."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from lightning_lm.core.data import BaseData
from lightning_lm.core.loader import Batches, Layout
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.sources import Source, expand, expand_paths
from lightning_lm.models.scene_text.charset import PRINTABLE, Charset, characters_of
from lightning_lm.models.scene_text.collator import ImageCollator
from lightning_lm.models.scene_text.image_sets import ImageSet
from lightning_lm.models.scene_text.mixing import (
    RealStream,
    Rows,
    Stream,
    SyntheticStream,
    mixed_batch,
    usable_rows,
)
from lightning_lm.models.scene_text.preprocess import Preprocess, by_width, to_batch
from lightning_lm.models.scene_text.sources import open_sets
from lightning_lm.models.scene_text.synthetic import SyntheticWords
from lightning_lm.models.scene_text.vocabulary import count_words

log = logging.getLogger(__name__)

SYNTHETIC_EPOCH = 1000  # steps
SYNTHETIC_VALIDATION = 256  # images


class SceneTextData(BaseData[ImageCollator]):
    """Lists or tables of images and labels, their folders, LMDB folders or `hf:` sets.

    In a table in memory, an image is a path, a file's bytes, an open file, a Pillow image or an array.

    Args:
        ratios: A weight in each batch for every source of `train`. By default they weigh as their sizes.
        synthetic: The share of synthetic words in each batch: by default 1 with no `train`, else 0.
        fonts: Font files or folders for synthetic words; by default the machine's.
        words: A text or word list for them; by default the machine's dictionary.
        augment: Whether real training images are warped and degraded.
        case_sensitive: Score exact texts, not only their letters and digits in either case.
    """

    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        ratios: Sequence[float] | None = None,
        synthetic: float | None = None,
        fonts: Source | None = None,
        words: Source | None = None,
        augment: bool = True,
        case_sensitive: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(train, val, test, **options)
        self.synthetic = float(train is None) if synthetic is None else synthetic
        if type(self.synthetic) not in (int, float) or not 0 <= self.synthetic <= 1:
            raise UserError(f"data.synthetic must be a share from 0 to 1, not {synthetic!r}.")
        if train is None and self.synthetic < 1:
            raise UserError(f"data.synthetic={synthetic} leaves room for real images. Give data.train too.")
        check_choice("value of data.augment", augment, (True, False))
        check_choice("value of data.case_sensitive", case_sensitive, (True, False))
        self.ratios, self.fonts, self.words = ratios, fonts, words
        self.augment, self.case_sensitive = augment, case_sensitive
        self._scored: dict[str, Rows] = {}

    def default_collator(self) -> ImageCollator:
        charset = PRINTABLE if self.sources["train"] is None else self.charset()
        return ImageCollator(Preprocess(width=128), Charset(charset), fits=bool)

    def attach(self, collator: ImageCollator) -> None:
        if self._collator is not None and self._collator.fits != collator.fits:  # another model
            self._scored = {}
            for made_for_the_last in ("_synthetic_words", "_real_streams"):
                vars(self).pop(made_for_the_last, None)
        super().attach(collator)

    def has(self, stage: str) -> bool:
        return super().has(stage) or (stage != "test" and self.sources["train"] is None)

    @cached_property
    def _split(self) -> list[dict[str, Rows]]:
        """For each source of `train`, its rows by stage."""
        splits: list[dict[str, Rows]] = []
        for source in [] if self.sources["train"] is None else expand(self.sources["train"]):
            splits.append({stage: [] for stage in self.carved()})
            for images in open_sets(source, self.read_options, labelled=True):
                for stage, indices in self.split_rows(len(images)).items():
                    splits[-1][stage].append((images, indices))
        return splits

    def charset(self) -> str:
        """The characters in the labels of `train`, and in any `words` for synthetic images."""
        texts = [images.labels() for split in self._split for images, _ in split["train"]]
        if self.synthetic and self.words is not None:
            texts.append(iter(count_words(self.words)))
        if not texts:
            raise UserError("model.charset=auto needs labels or words. Give data.train or data.words.")
        return characters_of(chain.from_iterable(texts))

    @cached_property
    def _synthetic_words(self) -> SyntheticWords:
        collator = self.collator
        fonts = None if self.fonts is None else expand_paths(self.fonts)
        shape = collator.preprocess
        words = SyntheticWords(
            collator.charset, shape.height, shape.mode, fonts, count_words(self.words), collator.fits
        )
        if self.words is not None and not words.vocabulary.words:
            raise UserError("No word of data.words is within the charset. Set model.charset=auto.")
        log.info(
            "Synthetic images: %d font files, %d words.", len(words.fonts.paths), len(words.vocabulary.words)
        )
        return words

    def _real_weights(self, sizes: list[int]) -> list[float]:
        ratios = sizes if self.ratios is None else self.ratios
        positive = isinstance(ratios, list | tuple) and all(type(r) in (int, float) and r > 0 for r in ratios)
        if not positive or len(ratios) != len(sizes):
            raise UserError(
                f"data.ratios must list a weight above 0 for each of the {len(sizes)} sources in "
                f"data.train, not {self.ratios}."
            )
        return [(1 - self.synthetic) * ratio / sum(ratios) for ratio in ratios]

    @cached_property
    def _real_streams(self) -> list[RealStream]:
        shape, streams = self.collator.preprocess, []
        for number, split in enumerate(self._split if self.synthetic < 1 else []):
            rows = [
                (images, usable_rows(images, indices, self.collator)) for images, indices in split["train"]
            ]
            streams.append(
                RealStream(rows, f"{self.seed} {number}", shape.mode, shape.height if self.augment else None)
            )
        return streams

    def train_dataloader(self) -> Batches:
        layout, real = self.layout, self._real_streams
        size = self.batch_size * layout.parts
        sizes = [len(stream) for stream in real]
        streams: list[Stream] = list(real)
        weights = self._real_weights(sizes)
        if real:
            shares = (
                f"{count:,} ({weight:.0%} of a batch)" for count, weight in zip(sizes, weights, strict=True)
            )
            log.info("Real training images: %s.", ", ".join(shares))
        if self.synthetic:
            streams.append(SyntheticStream(self._synthetic_words, f"{self.seed} train"))
            weights.append(self.synthetic)
        steps = SYNTHETIC_EPOCH if self.synthetic else math.ceil(sum(sizes) / size)
        fetch = partial(_training_batch, streams, weights, size, layout.parts, self.collator)
        return self.training_loader(partial(_steps_and_parts, steps, layout), fetch)

    def _rows(self, stage: str) -> Rows:
        if stage not in self._scored:
            if self.sources[stage] is not None:
                sets = open_sets(self.sources[stage], self.read_options, labelled=True)
                self._scored[stage] = [(images, np.arange(len(images))) for images in sets]
            elif self.sources["train"] is not None:
                self._scored[stage] = [rows for split in self._split for rows in split[stage]]
            else:
                stream = SyntheticStream(self._synthetic_words, f"{self.seed} {stage}")
                rows = [
                    dict(zip(("image", "label"), stream[n], strict=True)) for n in range(SYNTHETIC_VALIDATION)
                ]
                self._scored[stage] = [(ImageSet("synthetic", rows), np.arange(len(rows)))]
        return self._scored[stage]

    def stage_loader(self, stage: str) -> Batches:
        size, rows = self.eval_batch_size, self._rows(stage)
        keys = [
            (n, own[at : at + size]) for n, (_, own) in enumerate(rows) for at in range(0, len(own), size)
        ]
        sets = [images for images, _ in rows]
        return self.evaluation_loader(keys, partial(_scoring_batch, sets, self.collator, self.case_sensitive))

    def predict_inputs(self, source: Source) -> list[Any]:
        sets = open_sets(source, self.read_options, labelled=False)
        return [images.source(index) for images in sets for index in range(len(images))]


def _steps_and_parts(steps: int, layout: Layout, epoch: int) -> list[tuple[int, int]]:
    return [(epoch * steps + step, part) for step in range(steps) for part in layout.own_parts]


def _training_batch(
    streams: list[Stream],
    weights: list[float],
    size: int,
    parts: int,
    collator: ImageCollator,
    key: tuple[int, int],
) -> dict[str, Any]:
    step, part = key
    samples = [
        streams[stream][position] for stream, position in mixed_batch(weights, step, size)[part::parts]
    ]
    images = to_batch([collator.preprocess(image, fixed_width=True) for image, _ in samples])
    return {"images": images, **collator.labelled([text for _, text in samples])}


def _scoring_batch(
    sets: list[ImageSet], collator: ImageCollator, case_sensitive: bool, key: tuple[int, np.ndarray]
) -> dict[str, Any]:
    """A training batch of the readable images, and what exact scores need.

    `groups` pairs images of one width with their texts; `unreadable` pairs errors with theirs.
    """
    number, rows = key
    images, texts, unreadable = {}, {}, []
    for row in rows.tolist():
        try:
            images[row], texts[row] = sets[number].image(row), sets[number].label(row)
        except UserError as error:
            unreadable.append((str(error), sets[number].label(row)))
    shape, batch = collator.preprocess, {}
    pixels = {row: shape(image) for row, image in images.items()}
    groups = [
        (to_batch([pixels[row] for row in group]), [texts[row] for row in group])
        for group in by_width(pixels, len(rows))
    ]
    if shape.any_width:
        pixels = {row: shape(image, fixed_width=True) for row, image in images.items()}
    if images:
        batch = {"images": to_batch(list(pixels.values())), **collator.labelled(list(texts.values()))}
    names = [each.name for each in sets]
    scoring = {"groups": groups, "unreadable": unreadable, "case_sensitive": case_sensitive}
    return {**batch, **scoring, "set": number, "set_names": names}
