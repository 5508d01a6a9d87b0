"""What the recognizer's and the detector's predictors share: their inputs, and whole pictures' results."""

import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from lightning_lm.core.prediction import Inputs, Prediction
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, Readable, is_image_name, read_pages
from lightning_lm.io.memory import is_data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.tasks.pictures.overlay import write_overlays
from lightning_lm.tasks.pictures.sources import open_sets

log = logging.getLogger(__name__)
FindLines = Callable[[Image.Image], list[Prediction]]


def image_inputs(source: Source, options: ReadOptions) -> Inputs:
    sets = open_sets(source, options, labelled=False)
    columns = list(dict.fromkeys(column for images in sets for column in images.row(0)))
    rows = ((images.row(i), images.source(i)) for images in sets for i in range(len(images)))
    return Inputs(columns, [images.name for images in sets], rows)


def lines_of_pictures(images: Any, find: FindLines) -> list[Prediction]:
    """The lines of each image's pages. A page that has none, or that cannot be read, still gets a result."""
    results = []
    for index, source in enumerate(each_image(images)):
        for number, page in enumerate(read_pages(source), 1):
            lines = [Prediction(None, error=str(page))] if isinstance(page, UserError) else find(page)
            results += [replace(line, index=index, page=number) for line in lines or [Prediction("")]]
    if dropped := sum({(each.index, each.page): each.unreadable or 0 for each in results}.values()):
        log.info("Regions that were found, and then dropped as unreadable: %s.", f"{dropped:,}")
    return results


def explain_pictures(
    output: storage.Location, source: Source, options: ReadOptions, limit: int, find: FindLines
) -> None:
    sets = open_sets(source, options, labelled=False)

    def pages() -> Iterator[tuple[str, Image.Image, list[Prediction]]]:
        for name, file in ((each.place(i), each.source(i)) for each in sets for i in range(len(each))):
            for number, page in enumerate(read_pages(file, name), 1):
                caption = f"{os.path.basename(name)}, page {number}"
                if isinstance(page, UserError):
                    yield f"{caption}: {page}", Image.new("L", (800, 1), 255), []
                else:
                    found = find(page)
                    lines, dropped = [line for line in found if line.box], found and found[0].unreadable
                    caption += f", lines: {len(lines)}" + (f", unreadable: {dropped}" if dropped else "")
                    yield caption, page, lines

    write_overlays(output, islice(pages(), limit), sum(map(len, sets)))


def each_image(images: Any) -> Iterable[ImageSource]:
    """A table, folder, glob or list file stands for its images; anything else single is one image."""
    single = str | bytes | bytearray | memoryview | os.PathLike | Image.Image | Readable
    if isinstance(images, Mapping) and any(isinstance(value, single) for value in images.values()):
        images = [images]  # one row
    if isinstance(images, str | os.PathLike):
        name = os.fspath(images)
        if is_image_name(name) and not glob.has_magic(name) and not storage.is_folder(name):
            return [name]
    elif isinstance(images, np.ndarray):
        is_one = images.ndim in (0, 2) or (images.ndim == 3 and images.shape[2] <= 4)
        return [images] if is_one else images
    elif not is_data(images):
        return images if isinstance(images, Iterable) and not isinstance(images, single) else [images]
    return (each.source(i) for each in open_sets(images, labelled=False) for i in range(len(each)))
