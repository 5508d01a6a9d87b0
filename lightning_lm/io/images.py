"""Any image, or page of a document, as upright 8-bit grey or RGB pixels, as a viewer would show it."""

import io
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import IO, Any, Protocol, TypeVar, runtime_checkable

import numpy as np
from PIL import Image, ImageFilter, ImageOps, ImageSequence, UnidentifiedImageError

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.io.memory import is_missing

MAX_PIXELS = 64_000_000
PDF_DPI, PDF_SIDE = 200, 5000  # A page is drawn at this resolution, up to this many pixels a side.
# Raster formats only: Pillow hands some others, such as EPS, to an outside interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
SUFFIXES = r"jpe?g|jfif|png|webp|bmp|gif|tiff?|p[bgp]m|jp2|avif|hei[cf]|pdf"
_NEW_SUBFILE_TYPE = 254  # a TIFF tag, whose lowest bit marks a thumbnail
_PDFIUM = threading.Lock()  # It may be called by one thread at a time.

T = TypeVar("T")
Page = Callable[[], Image.Image]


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
    with _reading(source, name), ExitStack() as files:
        first, *others = _pages(source, files)
        if others:
            raise ValueError(
                f"it has {len(others) + 1} pages or frames, which only predict detect=true reads"
            )
        return first()


def read_pages(source: ImageSource, name: str | None = None) -> Iterator[Image.Image | UserError]:
    """Each page or frame, or why it cannot be read. A file that does not open gives one error."""
    with ExitStack() as files:
        pages = _or_error(partial(_pages, source, files), source, name)
        if isinstance(pages, UserError):
            yield pages
        else:
            yield from (_or_error(page, source, name) for page in pages)


def _or_error(read: Callable[[], T], source: ImageSource, name: str | None) -> T | UserError:
    try:
        with _reading(source, name):
            return read()
    except UserError as error:
        return error


@contextmanager
def _reading(source: ImageSource, name: str | None) -> Iterator[None]:
    if isinstance(source, str | os.PathLike):
        name = name or os.fspath(source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd EXIF data and of its own, higher, limit.
            yield
        return
    except UnidentifiedImageError:
        reason = f"it is not in a known image format ({', '.join(FORMATS)}, PDF)"
    except Image.DecompressionBombError:
        reason = f"it is over the limit of {MAX_PIXELS:,} pixels; crop or shrink it"
    except Exception as error:  # Decoders meet a damaged file with almost any exception.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UserError(f"Cannot read {name or 'the image'}: {reason.rstrip('.')}.")


def _pages(source: Any, files: ExitStack) -> list[Page]:
    if isinstance(source, Image.Image):
        return [partial(_plain, source)]
    if is_missing(source):
        raise ValueError("it is missing")
    if isinstance(source, str | os.PathLike):
        file = files.enter_context(storage.open_binary(source))
        return _file_pages(file if file.seekable() else io.BytesIO(file.read()))
    if isinstance(source, bytes | bytearray | memoryview):
        return _file_pages(io.BytesIO(source))
    if isinstance(source, Readable):
        return _file_pages(io.BytesIO(file_content(source)))
    return [partial(_from_array, source)]


def _file_pages(file: IO[bytes]) -> list[Page]:
    start = file.read(64)
    if re.match(rb"\W*%PDF-", start):
        content = start + file.read()
        with _PDFIUM, closing(import_extra("pypdfium2").PdfDocument(content)) as document:
            return [partial(_pdf_page, content, number) for number in range(len(document))]
    if re.match(rb"....ftyp.{0,24}hei[cx]", start, re.DOTALL):
        import_extra("pillow_heif", "heic").register_heif_opener()
    if start.startswith((b"II", b"MM")):
        return _tiff_pages(file)
    Image.init()
    image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # A camera's JPEG holds previews.
    return [partial(_frame, image, number) for number in range(frames)]


def _tiff_pages(file: IO[bytes]) -> list[Page]:
    with warnings.catch_warnings():
        # Where the list of pages is cut short, Pillow only warns, and gives those before the cut.
        warnings.filterwarnings("error", "Corrupt EXIF|Truncated")
        image = Image.open(file, formats=["TIFF"])
        kinds = [frame.getexif().get(_NEW_SUBFILE_TYPE, 0) for frame in ImageSequence.Iterator(image)]
    pages = [number for number, kind in enumerate(kinds) if not kind & 1] or [0]
    return [partial(_frame, image, number) for number in pages]


def _frame(image: Image.Image, number: int) -> Image.Image:
    if number != image.tell():
        image.seek(number)
    return _plain(image)


def _pdf_page(content: bytes, number: int) -> Image.Image:
    with _PDFIUM, closing(import_extra("pypdfium2").PdfDocument(content)) as document:
        document.init_forms()  # or what was typed into a form is not drawn
        page = document[number]
        # Scanners may give a page a point for each pixel, which makes it a metre high.
        scale = min(PDF_DPI / 72, PDF_SIDE / max(page.get_size()))
        with closing(page.render(scale)) as bitmap:
            return bitmap.to_pil().convert("RGB")


def _from_array(source: Any) -> Image.Image:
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
    """Put the content on the grey that is least like whatever borders on transparency, so none vanishes."""
    alpha = image.getchannel("A")
    borders = (np.asarray(alpha) > 32) & (np.asarray(alpha.filter(ImageFilter.BoxBlur(2))) < 250)
    counts = image.convert("L").histogram(Image.fromarray(borders))
    grounds = np.arange(255, -1, -1)
    likeness = np.exp(-np.abs(grounds[:, None] - np.arange(256)) / 16) @ counts
    canvas = Image.new("RGB", image.size, (int(grounds[likeness.argmin()]),) * 3)
    canvas.paste(image, mask=alpha)
    return canvas
