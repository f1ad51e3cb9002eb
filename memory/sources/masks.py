"""Segmentation masks, which data sets keep beside their photos and which must not be learned as photos."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import name_some
from .names import MASK_WORDS, is_for_masks
from .tree import IMAGE_SUFFIXES, File, Folder, without_suffix

MASK = "|".join(sorted(MASK_WORDS))
# A word at the start or the end of a file's name. In the first two groups, it says that the file is a mask.
MARK = re.compile(rf"^({MASK})[-_. ]|[-_. ]({MASK})(?:[-_ ]?\d+)?$|^(?:img|image)[-_. ]|[-_. ](?:img|image)$")
SAMPLED = 7
FLAT_SHARE = 0.9

Kind = tuple[Folder, str, str]  # a file's folder, its extension, and the word for a mask in its name


class Picture(NamedTuple):
    """`signs` counts the names in its path that suggest a mask."""

    file: File
    kind: Kind
    signs: int


def remove_masks(root: Folder) -> list[str]:
    """Takes the masks out of the tree, and returns a note on them.

    A mask is named after a photo: with a word such as `_mask` added, in a folder such as `masks`, or with another
    extension. It must also look like one, as a class may be called `mask`. A few files speak for all of their kind.
    """
    namesakes: dict[str, list[Picture]] = defaultdict(list)
    for folder in root.walk():
        in_mask_folders = sum(map(is_for_masks, folder.path.split("/")))
        for file in folder.files:
            if (suffix := file.suffix) in IMAGE_SUFFIXES:
                stem = without_suffix(file.name).casefold()
                word = (mark[1] or mark[2] or "") if (mark := MARK.search(stem)) else ""
                key = MARK.sub("", stem) if mark else stem
                namesakes[key].append(Picture(file, (folder, suffix, word), in_mask_folders + bool(word)))

    kinds: dict[Kind, list[tuple[File, File | None]]] = defaultdict(list)  # each possible mask, and its photo
    for pictures in namesakes.values():
        plainest = min(pictures, key=lambda picture: picture.signs)
        beside = defaultdict(list)
        for picture in pictures:
            beside[picture.kind[0]].append(picture.file)
        for file, kind, signs in pictures:
            photo = (
                plainest.file if signs > plainest.signs else next((f for f in beside[kind[0]] if f is not file), None)
            )
            if photo or signs:  # a mask's own photo may have been excluded
                kinds[kind].append((file, photo))

    masks: list[str] = []
    for (folder, _, _), members in kinds.items():
        pairs = [(mask, photo) for mask, photo in members if photo]
        sample = pairs[:: len(pairs) // SAMPLED + 1]
        if sum(_is_flat(mask) and not _is_flat(photo) for mask, photo in sample) > len(sample) / 2:
            found = {mask.path for mask, _ in members}
            folder.files = [file for file in folder.files if file.path not in found]
            masks += found
    return [f"Left out, as masks of other images: {name_some(sorted(masks), 3)}"] if masks else []


def _is_flat(file: File) -> bool:
    """Whether nearly every pixel equals the next, in an image of a few tones."""

    def measure(image: Image.Image) -> bool:
        image.draft(None, (256, 256))
        tones = np.asarray(image.resize((256, 256), Image.Resampling.NEAREST).convert("L")).astype(np.int16)
        commonest = np.sort(np.bincount(tones.ravel()))[-20:].sum() / tones.size
        if min(image.size) < 256:  # enlarging would make any image flat
            tones = np.asarray(image.convert("L")).astype(np.int16)
        return bool(min((np.diff(tones) == 0).mean(), commonest) > FLAT_SHARE)

    return file.item().opened(measure) is True
