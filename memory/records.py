"""An image as the store keeps it: a msgpack record, named by a hash of its pixels."""

import hashlib
import io
from dataclasses import dataclass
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
    digest: int
    short_side: int
    packed: bytes


@dataclass(frozen=True)
class Samples:
    """Images of one class, still packed: whoever reads them pays for decoding, not the server."""

    ids: Ids
    records: list[bytes]

    def __len__(self) -> int:
        return len(self.ids)

    def pixels(self, size: int) -> Pixels:
        """RGB images of shape (count, size, size, 3): scaled by the short side, then cropped at the centre."""
        images = np.empty((len(self), size, size, 3), np.uint8)
        for image, packed in zip(images, self.records, strict=True):
            image[:] = _decode(packed, size)
        return images


def encode(image: Image.Image, origin: str) -> Record:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("32-bit pixels have no known range: save it with 8 or 16 bits")
    image.draft("RGB", (STORED_SHORT_SIDE, STORED_SHORT_SIDE))  # large JPEGs decode at a fraction of their size
    ImageOps.exif_transpose(image, in_place=True)
    image = _as_rgb(image)
    if min(image.size) > STORED_SHORT_SIDE:
        image = ImageOps.cover(image, (STORED_SHORT_SIDE, STORED_SHORT_SIDE))
    data, codec = image.tobytes(), "raw"
    # 62 bits leave room in an int64 to number the copies of one image.
    digest = int.from_bytes(hashlib.sha256(b"%d:" % image.width + data).digest()[:8]) >> 2
    if image.width * image.height > LARGEST_RAW_AREA:
        compressed = io.BytesIO()
        image.save(compressed, "JPEG", quality=JPEG_QUALITY, subsampling=0)
        data, codec = compressed.getvalue(), "jpeg"
    fields = {"codec": codec, "width": image.width, "height": image.height, "origin": origin, "data": data}
    return Record(digest, min(image.size), msgpack.packb(fields))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys, not scale them
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # hidden pixels hold arbitrary colours
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _decode(packed: bytes, size: int) -> Pixels:
    fields = msgpack.unpackb(packed)
    image: Image.Image
    if fields["codec"] == "raw":
        pixels = np.frombuffer(fields["data"], np.uint8).reshape(fields["height"], fields["width"], 3)
        if pixels.shape[:2] == (size, size):
            return pixels
        image = Image.fromarray(pixels)
    else:
        image = Image.open(io.BytesIO(fields["data"]), formats=["JPEG"])
        image.draft("RGB", (size, size))
    return np.asarray(ImageOps.fit(image, (size, size)))
