"""A source, listed: its images by class, not yet read."""

import hashlib
import io
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image, UnidentifiedImageError

from ..decoding import (
    STORED_SHORT_SIDE,
    USUAL_TONES,
    Pixels,
    Preparation,
    Tones,
    bits_used,
    open_image,
    square,
    upright,
)
from ..index import Split
from ..records import Record, encode, identify

Result = TypeVar("Result")
Content = str | Callable[[], bytes | Image.Image]  # a file's path, or a way to get a file's bytes or an image
SAMPLED_FOR_DEPTH = 100
# JPEGs of more pixels than this are viewed from a draft.
DRAFT_AREA, EXACT_DRAFT_AREA = 4_000_000, 32_000_000


class View(NamedTuple):
    """`digest` is the image's id in a store, if that came without decoding it again."""

    pixels: Pixels
    digest: int | None


class Item(NamedTuple):
    """One image of a source. It has no split if the source has none. `group` is a hash, or 0."""

    origin: str
    split: Split | None
    content: Content
    group: int = 0

    @property
    def path(self) -> str:
        """As the file system spells it, where the image is a file."""
        return self.content if isinstance(self.content, str) else self.origin

    def read(self, tones: Tones = USUAL_TONES) -> Record | str:
        """The item's record, or why it has none."""
        return self.opened(lambda image: encode(upright(image, tones), self.origin, self.group))

    def view(self, preparation: Preparation, exact: bool = False) -> View | str:
        """The image as a model's input, or why it can't be read.

        Up to a size, which `exact` raises, the pixels follow from the fully decoded image, as in an exported model.
        """

        def look(image: Image.Image) -> View:
            is_whole = preparation.framing == "whole"
            draft = not is_whole or image.width * image.height > (EXACT_DRAFT_AREA if exact else DRAFT_AREA)
            as_stored = not is_whole or min(image.size) <= STORED_SHORT_SIDE
            image = upright(image, preparation.tones, draft, portable=is_whole)
            return View(square(image, preparation.size, preparation.framing), identify(image) if as_stored else None)

        return self.opened(look)

    def opened(self, use: Callable[[Image.Image], Result]) -> Result | str:
        """What `use` makes of the image, or why it can't be read."""
        try:
            content = self.content if isinstance(self.content, str) else self.content()
            if isinstance(content, Image.Image):
                return use(content)
            with io.BytesIO(content) if isinstance(content, bytes) else Path(content).open("rb") as file:
                return use(open_image(file))
        except UnidentifiedImageError:
            return "not an image in a supported format"
        except MemoryError:
            return "there is not enough memory to decode it"
        except Exception as error:  # damaged files make Pillow's decoders raise nearly anything
            return getattr(error, "strerror", None) or str(error).strip() or type(error).__name__

    def digest(self) -> bytes:
        try:
            if isinstance(self.content, str):
                with Path(self.content).open("rb", buffering=0) as file:
                    digest = hashlib.file_digest(file, "sha256")
            else:
                content = self.content()
                digest = hashlib.sha256(content if isinstance(content, bytes) else content.tobytes())
        except OSError:  # ingest names the file
            digest = hashlib.sha256()
        return digest.digest() + f"{self.split}{self.group or ''}".encode()


@dataclass
class Source:
    """`parent` is the name of the folder whose subfolders were taken for the classes, if there is one. It is
    `wrapped` if that is not the folder that was given.

    An ingest looks for `near_copies` among the images.
    """

    classes: dict[str, list[Item]]
    notes: list[str] = field(default_factory=list)
    parent: str = ""
    wrapped: bool = False
    near_copies: bool = True

    def __post_init__(self) -> None:
        # Training images first, whatever the order in which they were listed.
        self.classes = {
            name: sorted(items, key=lambda item: item.split == "test") for name, items in sorted(self.classes.items())
        }

    def __len__(self) -> int:
        return sum(map(len, self.classes.values()))

    def bit_depths(self) -> set[int]:
        """How many bits the 16-bit images seem to use, from a sample. Empty if there seem to be none."""

        def depths(items: list[Item], most: int) -> set[int]:
            found = (item.opened(bits_used) for item in items[:: len(items) // most + 1])
            return {bits for bits in found if isinstance(bits, int)}

        if not (first := depths([item for items in self.classes.values() for item in items], SAMPLED_FOR_DEPTH)):
            return set()
        return first.union(*(depths(items, 3) for items in self.classes.values()))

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
