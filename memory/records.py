"""An image as the store keeps it: a msgpack record, named by a hash of its pixels."""

import hashlib
import io
from typing import NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Ids = NDArray[np.int64]

LARGEST_RAW_AREA = 64 * 64
JPEG_QUALITY = 92


class Record(NamedTuple):
    """`origin` is the image's name in its source. `group` is a hash that the images of one group share, or 0."""

    digest: int
    short_side: int
    packed: bytes
    origin: str
    group: int


def digest_of(content: bytes) -> int:
    """62 bits, which leave room in an int64 to number the copies of one image."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 2


def identify(upright: Image.Image) -> int:
    return digest_of(b"%d:" % upright.width + upright.tobytes())


def encode(image: Image.Image, origin: str = "", group: int = 0) -> Record:
    """The record of an image that `decoding.upright` gave."""
    data, codec = image.tobytes(), "raw"
    if image.width * image.height > LARGEST_RAW_AREA:
        compressed = io.BytesIO()
        image.save(compressed, "JPEG", quality=JPEG_QUALITY, subsampling=0, comment=b"")
        data, codec = compressed.getvalue(), "jpeg"
    return Record(identify(image), min(image.size), pack(codec, image.width, image.height, data), origin, group)


def pack(codec: str, width: int, height: int, data: bytes) -> bytes:
    """The pixels come last, so raw records of one size are rows of one array."""
    return msgpack.packb([codec, width, height, data])


def decode(packed: bytes | memoryview, least_side: int) -> Image.Image:
    """A record's RGB image. A JPEG is decoded only as finely as `least_side` needs."""
    codec, width, height, data = msgpack.unpackb(packed)
    if codec == "raw":
        return Image.frombytes("RGB", (width, height), data)
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft("RGB", (least_side, least_side))
    return image


def as_array(packed: bytes | memoryview, least_side: int) -> NDArray[np.uint8]:
    """As `decode`, of shape (height, width, 3)."""
    codec, width, height, data = msgpack.unpackb(packed)
    if codec == "raw":
        return np.frombuffer(data, np.uint8).reshape(height, width, 3)
    return np.asarray(decode(packed, least_side))
