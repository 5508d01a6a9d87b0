"""Any image as upright 8-bit grey or RGB pixels, as a viewer would show it."""

import io
import os
import re
import warnings
from typing import IO, Any, Protocol, runtime_checkable

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.memory import is_missing

MAX_PIXELS = 64_000_000
# Raster formats only: Pillow hands some others, such as EPS, to an outside interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
SUFFIXES = r"jpe?g|jfif|png|webp|bmp|gif|tiff?|p[bgp]m|jp2|avif"


@runtime_checkable
class Readable(Protocol):
    """A file that is open in binary mode."""

    def read(self) -> bytes: ...


ImageSource = storage.Location | bytes | Readable | Image.Image | np.ndarray


def is_image_name(name: str) -> bool:
    return re.search(rf"\.({SUFFIXES})\Z", name, re.IGNORECASE) is not None


def file_content(file: Readable) -> bytes:
    """All of an open file, wherever it stands: one that was just written stands at its end."""
    if isinstance(file, io.TextIOBase):
        raise UserError('The image file is open as text. Open it with "rb".')
    if isinstance(file, io.IOBase) and file.seekable():
        file.seek(0)
    return file.read()


def read_image(source: ImageSource, name: str | None = None) -> Image.Image:
    """Read a path, a URL, an open file or its bytes, a Pillow image or an array into mode L or RGB.

    Arrays are [height, width] or [height, width, 1 to 4 channels]. `name` stands for the source in errors.
    """
    if isinstance(source, str | os.PathLike):
        name = name or os.fspath(source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd EXIF data and of its own, higher, limit.
            return _decode(source)
    except UnidentifiedImageError:
        reason = f"it is not in a known image format ({', '.join(FORMATS)})"
    except Image.DecompressionBombError:
        reason = f"it is over the limit of {MAX_PIXELS:,} pixels; crop or shrink it"
    except Exception as error:  # Decoders meet a damaged file with almost any exception.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UserError(f"Cannot read {name or 'the image'}: {reason.rstrip('.')}.")


def _decode(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        return _plain(source)
    if is_missing(source):
        raise ValueError("it is missing")
    if isinstance(source, str | os.PathLike):
        with storage.open_binary(source) as file:
            return _from_file(file)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(io.BytesIO(source))
    if isinstance(source, Readable):
        return _from_file(io.BytesIO(file_content(source)))
    pixels = np.asarray(source)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.dtype.kind not in "buif" or not (
        pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    ):
        raise ValueError(
            f"expected numbers shaped [height, width] or [height, width, channels], "
            f"not a {type(source).__name__} of shape {list(pixels.shape)}"
        )
    _check_size(pixels.shape[1], pixels.shape[0])
    return _plain(Image.fromarray(_eight_bits(pixels)))


def _from_file(file: IO[bytes]) -> Image.Image:
    Image.init()
    return _plain(Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if width * height == 0:
        raise ValueError("it has no pixels")


def _plain(image: Image.Image) -> Image.Image:
    _check_size(*image.size)  # So far only the header has been read.
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        return Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        return _flatten(image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the bit depth in use: cameras put 10 or 12 bits in 16-bit files, and floats may end at 1."""
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinite values")
    values -= min(values.min(), 0)
    peak = float(values.max())
    full = 1 if peak <= 1 else max(2 ** int(peak).bit_length() - 1, 255)
    return np.rint(values * (255 / full)).clip(0, 255).astype(np.uint8)


def _flatten(image: Image.Image) -> Image.Image:
    """Put dark content on white and light content on black, so that neither vanishes."""
    alpha = image.getchannel("A")
    counts = np.array(image.convert("L").histogram(alpha.point(lambda value: value > 32)))
    is_light = counts @ np.arange(256) > 127.5 * counts.sum()
    canvas = Image.new("RGB", image.size, "black" if is_light else "white")
    canvas.paste(image, mask=alpha)
    return canvas
