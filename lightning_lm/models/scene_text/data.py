"""Word images for training and scoring: the user's own, synthetic ones, or a mix."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from lightning_lm.core.data import BaseData
from lightning_lm.core.loader import Batches
from lightning_lm.core.options import checked
from lightning_lm.core.settings import Probability
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.sources import Source, expand, expand_paths
from lightning_lm.models.scene_text.collator import ImageCollator
from lightning_lm.models.scene_text.mixing import (
    RealStream,
    Rows,
    Shelf,
    Stream,
    SyntheticStream,
    training_batch,
    usable_rows,
)
from lightning_lm.models.scene_text.network import to_batch
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.tasks.pictures.annotations import read_pictures
from lightning_lm.tasks.pictures.backgrounds import Backgrounds
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset, characters_of
from lightning_lm.tasks.pictures.image_sets import ImageSet
from lightning_lm.tasks.pictures.sources import open_sets
from lightning_lm.tasks.pictures.styles import SyntheticText
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import count_words

log = logging.getLogger(__name__)
Generator = TypeVar("Generator", bound=SyntheticWords)

SYNTHETIC_EPOCH = 1000  # steps
SYNTHETIC_VALIDATION = 256  # images
STYLES = ("word", "sign", "printed", "line", "blank")
LONGEST_LINE = 18  # Lines are drawn at the training widths up to so many heights, or 4 times the model's.


class SceneTextData(BaseData[ImageCollator]):
    """Lists or tables of images and labels, their folders, LMDB folders or `hf:` sets.

    In a table in memory, an image is a path, a file's bytes, an open file, a Pillow image or an array.

    Args:
        ratios: A weight in each batch for every source of `train`. By default they weigh as their sizes.
        synthetic: The share of synthetic words in each batch: by default 1 with no `train`, else 0.
        fonts: Font files or folders for synthetic words; by default the machine's.
        words: A text or word list for them; by default the machine's dictionary.
        styles: Their weights by style, of "word", "sign", "printed", "line" and "blank"; by default words.
        backgrounds: Photographs to draw on, which have no text or have it marked.
        augment: Whether real training images are warped and degraded.
        case_sensitive: Score exact texts, not only their letters and digits in either case.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        ratios: Sequence[float] | None = None,
        synthetic: Probability | None = None,
        fonts: Source | None = None,
        words: Source | None = None,
        styles: Mapping[str, float] | None = None,
        backgrounds: Source | None = None,
        augment: bool = True,
        case_sensitive: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(train, val, test, **options)
        self.synthetic = float(train is None) if synthetic is None else synthetic
        if train is None and self.synthetic < 1:
            raise UserError(f"data.synthetic={synthetic} leaves room for real images. Give data.train too.")
        self.ratios, self.fonts, self.words = ratios, fonts, words
        self.styles, self.backgrounds = _shares(styles), backgrounds
        self.augment, self.case_sensitive = augment, case_sensitive
        self._scored: dict[str, Rows] = {}

    def default_collator(self) -> ImageCollator:
        charset = PRINTABLE if self.sources["train"] is None else self.charset()
        return ImageCollator(Preprocess(width=128), Charset(charset), fits=_any_length)

    def attach(self, collator: ImageCollator) -> None:
        if self._collator is not None and self._collator.fits != collator.fits:  # another model
            self._scored = {}
            for made_for_the_last in ("_synthetic_words", "_synthetic_text", "_real_streams"):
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

    def _generator(self, kind: type[Generator], **options: Any) -> Generator:
        collator = self.collator
        fonts = None if self.fonts is None else expand_paths(self.fonts)
        shape, counts = collator.preprocess, count_words(self.words)
        words = kind(collator.charset, shape.height, shape.mode, fonts, counts, collator.fits, **options)
        if self.words is not None and not words.vocabulary.words:
            raise UserError("No word of data.words is within the charset. Set model.charset=auto.")
        log.info(
            "Synthetic images: %d font files, %d words.", len(words.fonts.paths), len(words.vocabulary.words)
        )
        return words

    @cached_property
    def _synthetic_words(self) -> SyntheticWords:
        return self._generator(SyntheticWords)

    @cached_property
    def _synthetic_text(self) -> SyntheticText:
        pictures = [] if self.backgrounds is None else read_pictures(self.backgrounds, unmarked=True)
        return self._generator(
            SyntheticText, backgrounds=Backgrounds(pictures, self.collator.preprocess.mode)
        )

    def _synthetic_streams(self, stage: str) -> list[tuple[int, SyntheticStream, float]]:
        """Each with its width, and its share of the synthetic batches."""
        shape, streams = self.collator.preprocess, []
        for style, share in self.styles.items():
            if style == "word":
                stream = SyntheticStream(self._synthetic_words.sample, f"{self.seed} {stage}")
                streams.append((shape.width, stream, share))
            elif style != "line":
                stream = SyntheticStream(getattr(self._synthetic_text, style), f"{self.seed} {stage} {style}")
                streams.append((shape.width, stream, share))
            elif not shape.widen:
                raise UserError(
                    "Lines need a model that widens them. Set model.widen=1, or data.styles.line=0."
                )
            else:
                widest = max(4 * shape.width, LONGEST_LINE * shape.height)
                widths = [width for width in shape.training_widths()[1:] if width <= widest]
                for width in widths:
                    fits, aspect = (
                        partial(self.collator.fits, width=width),
                        width / shape.height / shape.widen,
                    )
                    draw = partial(self._synthetic_text.line, aspect=aspect, fits=fits)
                    stream = SyntheticStream(draw, f"{self.seed} {stage} {width}")
                    streams.append((width, stream, share / len(widths)))
        return streams

    def _real_weights(self, sizes: list[float]) -> list[float]:
        ratios = sizes if self.ratios is None else self.ratios
        positive = isinstance(ratios, list | tuple) and all(type(r) in (int, float) and r > 0 for r in ratios)
        if not positive or len(ratios) != len(sizes):
            raise UserError(
                f"data.ratios must list a weight above 0 for each of the {len(sizes)} sources in "
                f"data.train, not {self.ratios}."
            )
        return [(1 - self.synthetic) * ratio / sum(ratios) for ratio in ratios]

    @cached_property
    def _real_streams(self) -> list[dict[int, RealStream]]:
        """For each source of `train`, a stream for each width."""
        shape, sources = self.collator.preprocess, []
        height = shape.height if self.augment else None
        for number, split in enumerate(self._split if self.synthetic < 1 else []):
            rows: dict[int, Rows] = defaultdict(list)
            for images, indices in split["train"]:
                for width, usable in usable_rows(images, indices, self.collator).items():
                    rows[width].append((images, usable))
            seed = f"{self.seed} {number}"
            sources.append({width: RealStream(own, seed, shape.mode, height) for width, own in rows.items()})
        return sources

    def train_dataloader(self) -> Batches:
        layout, real, base = self.layout, self._real_streams, self.collator.preprocess.width
        size = self.batch_size * layout.parts
        # A wide image takes the room of several in a batch.
        rooms = [{width: len(stream) * width / base for width, stream in own.items()} for own in real]
        weights = self._real_weights([sum(room.values()) for room in rooms])
        streams: list[tuple[int, Stream, float]] = [
            (width, stream, weight * (room[width] / sum(room.values())))
            for own, room, weight in zip(real, rooms, weights, strict=True)
            for width, stream in own.items()
        ]
        if real:
            counts = (sum(map(len, own.values())) for own in real)
            shares = (f"{n:,} ({weight:.0%} of a batch)" for n, weight in zip(counts, weights, strict=True))
            log.info("Real training images: %s.", ", ".join(shares))
        if self.synthetic:
            streams += [(w, s, share * self.synthetic) for w, s, share in self._synthetic_streams("train")]
        shelves = {width: Shelf(width) for width in sorted({width for width, _, _ in streams})}
        for width, stream, weight in streams:
            shelves[width].streams.append(stream)
            shelves[width].weights.append(weight)
        epoch = math.ceil(sum(sum(room.values()) for room in rooms) / size)
        fetch = partial(training_batch, list(shelves.values()), size, layout.parts, self.collator)
        steps = SYNTHETIC_EPOCH if self.synthetic else epoch
        return self.training_loader(partial(layout.steps_and_parts, steps), fetch)

    def _rows(self, stage: str) -> Rows:
        if stage not in self._scored:
            if self.sources[stage] is not None:
                sets = open_sets(self.sources[stage], self.read_options, labelled=True)
                self._scored[stage] = [(images, np.arange(len(images))) for images in sets]
            elif self.sources["train"] is not None:
                self._scored[stage] = [rows for split in self._split for rows in split[stage]]
            else:
                rows = [
                    dict(zip(("image", "label"), stream[n], strict=True))
                    for _, stream, share in self._synthetic_streams(stage)
                    for n in range(round(share * SYNTHETIC_VALIDATION))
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


def _any_length(text: str, width: int = 0) -> bool:
    return bool(text)


def _shares(styles: Mapping[str, float] | None) -> dict[str, float]:
    styles = {"word": 1} if styles is None else styles
    weights = list(styles.values()) if isinstance(styles, Mapping) else []
    if not all(type(weight) in (int, float) and weight >= 0 for weight in weights) or not sum(weights):
        raise UserError(f"data.styles must give weights by style, like {{sign: 3, line: 1}}, not {styles}.")
    for style in styles:
        check_choice("style in data.styles", style, STYLES)
    return {style: styles[style] / sum(weights) for style in STYLES if styles.get(style)}


def _scoring_batch(
    sets: list[ImageSet], collator: ImageCollator, case_sensitive: bool, key: tuple[int, np.ndarray]
) -> dict[str, Any]:
    """A training batch of the readable images, and what exact scores need.

    `crops` are those images at their own sizes; `unreadable` pairs errors with their texts.
    """
    number, rows = key
    images, texts, unreadable = {}, {}, []
    for row in rows.tolist():
        try:
            images[row], texts[row] = sets[number].image(row), sets[number].label(row)
        except UserError as error:
            unreadable.append((str(error), sets[number].label(row)))
    batch = {}
    if images:
        pixels = [collator.preprocess(image, fixed_width=True) for image in images.values()]
        batch = {"images": to_batch(pixels), **collator.labelled(list(texts.values()))}
    names = [each.name for each in sets]
    scoring = {"crops": list(images.values()), "unreadable": unreadable, "case_sensitive": case_sensitive}
    return {**batch, **scoring, "set": number, "set_names": names}
