"""An image as the store keeps it: a msgpack record, named by a hash of its pixels."""

import hashlib
import io
from typing import NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Ids = NDArray[np.int64]
Pixels = NDArray[np.uint8]

LARGEST_RAW_AREA = 64 * 64
STORED_SHORT_SIDE = 256
JPEG_QUALITY = 92


class Record(NamedTuple):
    """`origin` is the image's name in its source. `group` is a hash of its group's name, or 0."""

    digest: int
    short_side: int
    packed: bytes
    origin: str
    group: int


def digest_of(content: bytes) -> int:
    """62 bits, which leave room in an int64 to number the copies of one image."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 2


def upright(image: Image.Image) -> Image.Image:
    """As RGB, the right way up, and no larger than it is stored."""
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("32-bit pixels have no known range: save it with 8 or 16 bits")
    image.draft("RGB", (STORED_SHORT_SIDE, STORED_SHORT_SIDE))  # large JPEGs decode at a fraction of their size
    ImageOps.exif_transpose(image, in_place=True)
    image = _as_rgb(image)
    if min(image.size) > STORED_SHORT_SIDE:
        image = ImageOps.cover(image, (STORED_SHORT_SIDE, STORED_SHORT_SIDE))
    return image


def identify(upright: Image.Image) -> int:
    return digest_of(b"%d:" % upright.width + upright.tobytes())


def encode(image: Image.Image, origin: str = "", group: int = 0) -> Record:
    image = upright(image)
    data, codec = image.tobytes(), "raw"
    if image.width * image.height > LARGEST_RAW_AREA:
        compressed = io.BytesIO()
        image.save(compressed, "JPEG", quality=JPEG_QUALITY, subsampling=0, comment=b"")
        data, codec = compressed.getvalue(), "jpeg"
    return Record(identify(image), min(image.size), pack(codec, image.width, image.height, data), origin, group)


def pack(codec: str, width: int, height: int, data: bytes) -> bytes:
    """The pixels come last, so raw records of one size are rows of one array."""
    return msgpack.packb([codec, width, height, data])


def decode(packed: memoryview, size: int) -> Pixels:
    codec, width, height, data = msgpack.unpackb(packed)
    image: Image.Image
    if codec == "raw":
        image = Image.frombytes("RGB", (width, height), data)
    else:
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        image.draft("RGB", (size, size))
    return square(image, size)


def square(image: Image.Image, size: int) -> Pixels:
    """Scaled by the short side, then cropped at the centre."""
    return np.asarray(ImageOps.fit(image, (size, size)))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys, not scale them
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # hidden pixels hold arbitrary colours
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
