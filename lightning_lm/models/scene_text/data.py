"""Word images for training and scoring: the user's own, synthetic ones, or a mix."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from lightning_lm.core.data import BaseData, Batches
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.sources import Source, expand
from lightning_lm.models.scene_text.charset import Charset, characters_of
from lightning_lm.models.scene_text.mixing import (
    RealStream,
    Rows,
    Stream,
    SyntheticStream,
    mixed_batch,
    usable_rows,
)
from lightning_lm.models.scene_text.preprocess import Preprocess, by_width, to_batch
from lightning_lm.models.scene_text.sources import ImageSet, open_sets
from lightning_lm.models.scene_text.synthetic import SyntheticWords
from lightning_lm.models.scene_text.vocabulary import count_words

log = logging.getLogger(__name__)

SYNTHETIC_EPOCH = 1000  # steps
SYNTHETIC_VALIDATION = 256  # images


class SceneTextData(BaseData):
    """Folders with a `gt.txt`, tables of paths and labels, LMDB folders or `hf:` sets.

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

    def has(self, stage: str) -> bool:
        return super().has(stage) or (stage != "test" and self.sources["train"] is None)

    @cached_property
    def _split(self) -> list[dict[str, Rows]]:
        """For each source of `train`, its rows by stage."""
        splits: list[dict[str, Rows]] = []
        for source in [] if self.sources["train"] is None else expand(self.sources["train"]):
            splits.append({stage: [] for stage in self.carved()})
            for images in open_sets([source], self.read_options, labelled=True):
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
        network = self.module.network
        fonts = None if self.fonts is None else expand(self.fonts)
        shape = network.preprocess
        words = SyntheticWords(
            network.charset, shape.height, shape.mode, fonts, count_words(self.words), network.fits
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

    def train_dataloader(self) -> Batches:
        network, layout = self.module.network, self.layout
        shape, size = network.preprocess, self.batch_size * layout.parts
        real = []
        for number, split in enumerate(self._split if self.synthetic < 1 else []):
            rows = [(images, usable_rows(images, indices, network)) for images, indices in split["train"]]
            real.append(
                RealStream(rows, f"{self.seed} {number}", shape.mode, shape.height if self.augment else None)
            )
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

        def plan(epoch: int) -> list[tuple[int, int]]:
            return [(epoch * steps + step, part) for step in range(steps) for part in layout.own_parts]

        fetch = partial(_training_batch, streams, weights, size, layout.parts, shape, network.charset)
        return self.training_loader(plan, fetch)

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

    def set_names(self, stage: str) -> list[str]:
        return [images.name for images, _ in self._rows(stage)]

    def stage_loader(self, stage: str) -> Batches:
        size, rows = self.eval_batch_size, self._rows(stage)
        keys = [
            (n, own[at : at + size]) for n, (_, own) in enumerate(rows) for at in range(0, len(own), size)
        ]
        fetch = partial(_scoring_batch, [images for images, _ in rows], self.module.network.preprocess)
        return self.evaluation_loader(keys, fetch)


def _training_batch(
    streams: list[Stream],
    weights: list[float],
    size: int,
    parts: int,
    shape: Preprocess,
    charset: Charset,
    key: tuple[int, int],
) -> dict[str, Any]:
    step, part = key
    samples = [
        streams[stream][position] for stream, position in mixed_batch(weights, step, size)[part::parts]
    ]
    labels = [torch.tensor(charset.encode(text)) for _, text in samples]
    return {
        "images": to_batch([shape(image, fixed_width=True) for image, _ in samples]),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-1),
    }


def _scoring_batch(sets: list[ImageSet], shape: Preprocess, key: tuple[int, np.ndarray]) -> dict[str, Any]:
    """`groups` pairs images of one width with their labels; `unreadable` pairs errors with theirs."""
    number, rows = key
    pixels, texts, unreadable = {}, {}, []
    for row in rows.tolist():
        texts[row] = sets[number].label(row)
        try:
            pixels[row] = shape(sets[number].image(row))
        except UserError as error:
            unreadable.append((str(error), texts[row]))
    groups = [
        (to_batch([pixels[row] for row in group]), [texts[row] for row in group])
        for group in by_width(pixels, len(rows))
    ]
    return {"set": number, "groups": groups, "unreadable": unreadable}
