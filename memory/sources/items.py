"""A source, listed: its images by class, not yet read."""

import hashlib
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image, UnidentifiedImageError

from ..index import Split
from ..records import Pixels, Record, encode, identify, square, upright

Result = TypeVar("Result")
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # the first that is there is used


class View(NamedTuple):
    pixels: Pixels
    digest: int


class Item(NamedTuple):
    """One image of a source. It has no split if the source has none. `group` is a hash, or 0."""

    origin: str
    split: Split | None
    content: str | Callable[[], Image.Image]  # a file's path, or a way to get the image
    group: int = 0

    @property
    def path(self) -> str:
        """As the file system spells it, where the image is a file."""
        return self.content if isinstance(self.content, str) else self.origin

    def read(self) -> Record | str:
        """The item's record, or why it has none."""
        return self._open(lambda image: encode(image, self.origin, self.group))

    def view(self, size: int) -> View | str:
        """As the store would serve it, but for the loss of compression."""
        return self._open(lambda image: View(square(image := upright(image), size), identify(image)))

    def _open(self, use: Callable[[Image.Image], Result]) -> Result | str:
        try:
            if not isinstance(self.content, str):
                return use(self.content())
            with Image.open(self.content, formats=IMAGE_FORMATS) as image:
                return use(image)
        except UnidentifiedImageError:
            return "not an image in a supported format"
        except Exception as error:  # damaged files make Pillow's decoders raise nearly anything
            return getattr(error, "strerror", None) or str(error) or type(error).__name__

    def digest(self) -> bytes:
        try:
            if isinstance(self.content, str):
                with Path(self.content).open("rb", buffering=0) as file:
                    digest = hashlib.file_digest(file, "sha256")
            else:
                digest = hashlib.sha256(self.content().tobytes())
        except OSError:  # ingest names the file
            digest = hashlib.sha256()
        return digest.digest() + f"{self.split}{self.group or ''}".encode()


@dataclass
class Source:
    classes: dict[str, list[Item]]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Training images first, whatever the order in which they were listed.
        self.classes = {
            name: sorted(items, key=lambda item: item.split == "test") for name, items in sorted(self.classes.items())
        }

    def __len__(self) -> int:
        return sum(map(len, self.classes.values()))

    def fingerprints(self, advance: Callable[[int], None]) -> dict[str, str]:
        """A hash of each class's files, which tells changed data without decoding it."""
        found = {}
        for name, items in self.classes.items():
            found[name] = hashlib.sha256(b"".join(sorted(item.digest() for item in items))).hexdigest()[:16]
            advance(len(items))
        return found


def as_text(name: str) -> str:
    """A name as text that is the same on every system: macOS decomposes accents."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))
