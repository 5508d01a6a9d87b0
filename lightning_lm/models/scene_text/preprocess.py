"""From an image of any size to the network's input."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

MAX_ASPECT = 64  # EasyOCR's scaling
MAX_LINE_ASPECT = 256


@dataclass(frozen=True)
class Preprocess:
    """`resize` is one of:

    - "stretch": to exactly `width` by `height`.
    - "pad": keep the aspect ratio, up to `width`, and fill with copies of the last column.
    - "easyocr": as "pad", but with EasyOCR's scaling, and to the next multiple of the height, however wide.
      Only training batches are brought to `width`.

    With `widen`, a long crop is not squeezed into `width`. It keeps that share of its aspect ratio, to the
    nearest multiple of the height.
    """

    height: int = 32
    width: int = 100
    in_channels: int = 1
    resize: str = "stretch"
    widen: float = 0.0

    @property
    def mode(self) -> str:
        return "L" if self.in_channels == 1 else "RGB"

    @property
    def any_width(self) -> bool:
        return self.resize == "easyocr" or bool(self.widen)

    def width_for(self, aspect: float) -> int:
        heights = round(self.widen * min(aspect, MAX_LINE_ASPECT))
        return max(self.width, heights * self.height) if heights > 4 else self.width  # 4 hold any word

    def training_widths(self) -> list[int]:
        """Batches come in a few widths: `width`, and 1.5, 2, 3, 4, 6 times that, and so on."""
        widest = self.width_for(MAX_LINE_ASPECT)
        widths = (self.width * halves * 2**power // 2 for power in range(8) for halves in (2, 3))
        return [width for width in widths if width <= widest]

    def __call__(self, image: Image.Image, *, fixed_width: bool = False, width: int = 0) -> np.ndarray:
        """8-bit pixels [height, width, in_channels]."""
        image, fixed_width = image.convert(self.mode), fixed_width or bool(width)
        width = width or (self.width if fixed_width else self.width_for(image.width / image.height))
        if self.resize == "easyocr":
            aspect = min(max(image.size) / min(image.size), MAX_ASPECT)
            sides = (self.height, int(self.height * aspect))
            image = _scale_as_opencv(image, *(sides if image.width >= image.height else sides[::-1]))
            width = width if fixed_width else self.height * math.ceil(aspect)
        used = width
        if self.resize != "stretch":
            used = min(width, math.ceil(self.height * image.width / image.height))
        pixels = np.atleast_3d(np.asarray(image.resize((used, self.height), Image.Resampling.BICUBIC)))
        return pixels if used == width else np.pad(pixels, [(0, 0), (0, width - used), (0, 0)], mode="edge")


def _scale_as_opencv(image: Image.Image, rows: int, columns: int) -> Image.Image:
    """Bilinear, unsmoothed, in OpenCV's fixed point: one grey level changes some of EasyOCR's readings."""

    def taps(old: int, new: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each new pixel, its two old neighbours and their weights out of 2048."""
        low, share = np.divmod(((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32), 1)
        for index, weight in ((low, 1 - share), (low + 1, share)):
            yield index.clip(0, old - 1).astype(int), np.rint(weight * 2048).astype(np.int32)

    pixels = np.atleast_3d(np.asarray(image))
    across: Any = sum(pixels[:, at] * weight[:, None] for at, weight in taps(image.width, columns)) >> 4
    down: Any = sum((across[at] * weight[:, None, None]) >> 16 for at, weight in taps(image.height, rows))
    scaled = ((down + 2) >> 2).astype(np.uint8)
    return Image.fromarray(scaled[:, :, 0] if image.mode == "L" else scaled)


def by_width(images: dict[int, np.ndarray], batch_size: int, usual_width: int) -> Iterator[list[int]]:
    """The keys of `images` in batches of one width each: padding would change a reading.

    A batch that is wider than usual has fewer images, and so takes no more memory.
    """
    groups: dict[int, list[int]] = {}
    for key, pixels in images.items():
        groups.setdefault(pixels.shape[1], []).append(key)
    for width, keys in groups.items():
        size = max(batch_size * usual_width // max(width, usual_width), 1)
        yield from (keys[at : at + size] for at in range(0, len(keys), size))
