"""From a picture, however a camera or an editor saved it, to upright 8-bit RGB, and from that to a model's input."""

import io
import sys
import threading
from functools import cache
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]
Framing = Literal["whole", "crop"]

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
STORED_SHORT_SIDE = 256
LARGEST_JPEG_AREA = 500_000_000
LARGEST_CONVERTED_AREA, BAND_AREA = 32_000_000, 4_000_000
SENSOR_BITS = (8, 10, 12, 14, 16)
NEARLY_WHITE = 240

_raising_limit = threading.Lock()


class Tones(NamedTuple):
    """A 16-bit file is taken to hold the fewest bits that fit its brightest value, but at least `least_bits`.

    Transparency becomes white or, with `contrast`, black behind a white shape.
    """

    least_bits: int = 8
    contrast: bool = True


USUAL_TONES = Tones()
UNRECORDED_TONES = Tones(16, contrast=False)  # of the stores and models that don't say


class Preparation(NamedTuple):
    """How a model's images are made into squares of `size` pixels.

    `framing` is `whole`, which squeezes all of the image into the square, or `crop`, which keeps its centre.
    """

    size: int
    framing: Framing = "whole"
    tones: Tones = USUAL_TONES


def open_image(file: IO[bytes]) -> Image.Image:
    """The image in an open file, not yet decoded. Raises UnidentifiedImageError if it holds none."""
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        _register_heic()
        return Image.open(file, formats=["HEIF"])
    except Image.DecompressionBombError:
        return _open_large_jpeg(file)


def upright(image: Image.Image, tones: Tones = USUAL_TONES, draft: bool = True, portable: bool = False) -> Image.Image:
    """The image as 8-bit RGB, the right way up, with a short side of at most 256 pixels.

    With `draft`, a large JPEG is decoded at a fraction of its size, which is faster and gives slightly other pixels.
    `portable` resizes as an exported model does. A store doesn't, as its ids are hashes of what Pillow's own way gave.
    """
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("32-bit pixels have no known range: save it with 8 or 16 bits")
    if draft:
        image.draft("RGB", (STORED_SHORT_SIDE, STORED_SHORT_SIDE))
    if tones.least_bits < 16 and (values := _sixteen_bit_colours(image)) is not None:
        info, image = image.info, Image.fromarray(to_eight_bits(values, tones.least_bits))
        image.info = info
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys, not scale them
        image = Image.fromarray(to_eight_bits(np.asarray(image).clip(0, 65535), tones.least_bits))
    background = "black" if tones.contrast and _is_white_on_transparent(image) else "white"

    width, height = _stored_size(*image.size)
    if image.width * image.height <= LARGEST_CONVERTED_AREA or (
        image.mode == "RGB" and not image.has_transparency_data
    ):
        image = _as_rgb(image, background)
    else:  # band by band, as converting all of it would take several copies
        narrow, rows = Image.new("RGB", (width, image.height)), max(1, BAND_AREA // image.width)
        for top in range(0, image.height, rows):
            band = _as_rgb(image.crop((0, top, image.width, min(top + rows, image.height))), background)
            narrow.paste(band.resize((width, band.height)), (0, top))
        image = narrow
    if image.size == (width, height):
        image.load()  # its file is about to be closed
        return image
    return _resized(image, width, height) if portable else image.resize((width, height))


def square(image: Image.Image, size: int, framing: Framing) -> Pixels:
    """An RGB image as bytes of shape (size, size, 3)."""
    return np.asarray(ImageOps.fit(image, (size, size)) if framing == "crop" else _resized(image, size, size))


def to_eight_bits(values: NDArray[np.integer], least_bits: int = 8) -> Pixels:
    return (values >> max(_bits(values), least_bits) - 8).astype(np.uint8)


def bits_used(image: Image.Image) -> int | None:
    """How many bits a 16-bit image seems to use. None for any other image, which is not decoded."""
    values = np.asarray(image).clip(0, 65535) if image.mode.startswith("I") else _sixteen_bit_colours(image)
    return None if values is None else _bits(values)


def _bits(values: NDArray[np.integer]) -> int:
    """Sensors write 8 to 16 bits into 16-bit files, and the file rarely says how many."""
    return min(bits for bits in SENSOR_BITS if bits >= int(values.max()).bit_length())


def _open_large_jpeg(file: IO[bytes]) -> Image.Image:
    """A JPEG is decoded at an eighth of its size, so it may pass Pillow's limit, which is one for the whole process."""
    with _raising_limit:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, LARGEST_JPEG_AREA // 2  # it refuses from twice this
        try:
            return Image.open(file, formats=["JPEG"])
        except (UnidentifiedImageError, Image.DecompressionBombError):
            raise ValueError("too large: a JPEG may have 500 million pixels, and other formats 178 million") from None
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _resized(image: Image.Image, width: int, height: int) -> Image.Image:
    """Across first. Pillow's own order depends on its version and on the image's shape, and changes the rounding."""
    return image.resize((width, image.height)).resize((width, height))


def _stored_size(width: int, height: int) -> tuple[int, int]:
    if min(width, height) <= STORED_SHORT_SIDE:
        return width, height
    if width < height:
        return STORED_SHORT_SIDE, round(height / width * STORED_SHORT_SIDE)
    return round(width / height * STORED_SHORT_SIDE), STORED_SHORT_SIDE


def _as_rgb(image: Image.Image, background: str) -> Image.Image:
    if image.has_transparency_data:  # hidden pixels hold arbitrary colours
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_white_on_transparent(image: Image.Image) -> bool:
    """Whether most of what is visible would vanish on white."""
    if not image.has_transparency_data:
        return False
    sample = np.asarray(image.resize((256, 256), Image.Resampling.NEAREST).convert("RGBA"))
    opacity = sample[:, :, 3]
    return bool(opacity[sample[:, :, :3].min(2) >= NEARLY_WHITE].sum() > opacity.sum() / 2)


def _sixteen_bit_colours(image: Image.Image) -> NDArray[np.uint16] | None:
    """Pillow keeps only each value's high byte. Decoding again in the other byte order gives the low one."""
    if not (isinstance(image, ImageFile.ImageFile) and image.format in ("PNG", "TIFF") and image.tile and image.fp):
        return None
    if "RGB;16" not in str(image.tile[0].args) or image.has_transparency_data:
        return None
    image.fp.seek(0)
    again = Image.open(io.BytesIO(image.fp.read()), formats=FORMATS)
    again.seek(image.tell())
    swapped = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B"}
    swapped["RGB;16N"] = "RGB;16B" if sys.byteorder == "little" else "RGB;16L"
    for position, tile in enumerate(again.tile):
        mode, *rest = tile.args if isinstance(tile.args, tuple) else [tile.args]
        again.tile[position] = tile._replace(args=(swapped[str(mode)], *rest))
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


@cache
def _register_heic() -> None:
    from pi_heif import register_heif_opener

    register_heif_opener()
