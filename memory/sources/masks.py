"""Segmentation masks, which data sets keep beside their photos and which must not be learned as photos."""

import re
from collections import defaultdict

import numpy as np
from PIL import Image

from ..errors import name_some
from .names import MASK_WORDS, words
from .tree import IMAGE_SUFFIXES, File, Folder, without_suffix

MARK = re.compile(rf"[-_. ]({'|'.join(MASK_WORDS)})([-_ ]?\d+)?$")
SAMPLED = 7
FLAT_SHARE = 0.9


def remove_masks(root: Folder) -> list[str]:
    """Takes the masks out of the tree, and returns a note on them.

    A mask is named after a photo: with a word such as `_mask` added, in a folder such as `masks`, or with another
    extension. It must also look like one, as a class may be called `mask`. A few files speak for all of their kind.
    """
    named: dict[str, list[tuple[Folder, File]]] = defaultdict(list)
    for folder in root.walk():
        for file in folder.files:
            if file.suffix in IMAGE_SUFFIXES:
                named[without_suffix(file.name).casefold()].append((folder, file))
    for_masks = {folder for folder in root.walk() if MASK_WORDS.intersection(words(folder.path))}

    kinds: dict[tuple[Folder, str, str], list[tuple[File, File]]] = defaultdict(list)  # of pairs of mask and photo
    for stem, namesakes in named.items():
        if (mark := MARK.search(stem)) and (photos := named.get(stem[: mark.start()])):
            for folder, file in namesakes:
                kinds[folder, file.suffix, mark[1]].append((file, photos[0][1]))
        elif len(namesakes) > 1:
            elsewhere = next((file for folder, file in namesakes if folder not in for_masks), None)
            beside = defaultdict(list)
            for folder, file in namesakes:
                beside[folder].append(file)
            for folder, file in namesakes:
                others = [other for other in beside[folder] if other is not file]
                if photo := elsewhere if elsewhere and folder in for_masks else next(iter(others), None):
                    kinds[folder, file.suffix, ""].append((file, photo))

    masks: list[str] = []
    for (folder, _, _), pairs in kinds.items():
        sample = pairs[:: len(pairs) // SAMPLED + 1]
        if sum(_is_flat(mask) and not _is_flat(photo) for mask, photo in sample) > len(sample) / 2:
            found = {mask.path for mask, _ in pairs}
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
