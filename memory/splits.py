"""Which split each arriving image joins, and under which id. No stored image or group ever changes split."""

from collections import Counter
from collections.abc import Mapping, Sequence

from .index import SPLITS, Additions, ClassIndex, Split
from .records import Record
from .sources import Item, Source

HOLD_OUT_SHARE = 0.2


def stored_groups(classes: Mapping[str, ClassIndex]) -> dict[int, Split]:
    """A group belongs to the store, not to a class: one patient may have images under several labels."""
    return {group: split for index in classes.values() for group, split in index.group_splits()}


def anchor_groups(source: Source) -> set[int]:
    """Each class's largest group. It trains, so that every class has training images, and one long series can't
    take most of them away."""
    sizes = (Counter(item.group for item in items if item.group) for items in source.classes.values())
    return {max(sorted(size), key=size.__getitem__) for size in sizes if size}


class Intake:
    """One class of one source, whose images may be committed in several parts."""

    def __init__(self, items: Sequence[Item], index: ClassIndex, groups: dict[int, Split], anchors: set[int]) -> None:
        """Decides the split of the class's new groups, and adds them to `groups`."""
        self._groups = groups
        self._copies: Counter[tuple[Split, int]] = Counter()
        sizes = Counter(item.group for item in items if item.group and not item.split)
        stored_training = len(index.train) > 0
        stored = Counter(index.groups().values())
        held = {split: len(index.ids(split)) for split in SPLITS}
        for group in sizes.keys() & groups.keys():
            held[groups[group]] += max(0, sizes[group] - stored[group])
        new = sorted(sizes.keys() - groups.keys())
        wanted = HOLD_OUT_SHARE * (sum(held.values()) + sum(sizes[group] for group in new))
        for group in new:
            nearer = not held["test"] or held["test"] + sizes[group] / 2 <= wanted
            groups[group] = "test" if nearer and (stored_training or group not in anchors) else "train"
            held[groups[group]] += sizes[group]

    def choose(self, images: Sequence[tuple[Split | None, Record]], index: ClassIndex) -> Additions:
        """Changes nothing, as a commit may be tried twice. Call `committed` after it."""
        stored = {split: set(index.ids(split).tolist()) for split in SPLITS}
        held_out = _hold_out({record.digest for given, record in images if not (given or record.group)}, stored)
        additions: dict[Split, dict[int, Record]] = {"train": {}, "test": {}}
        self._chosen = copies = self._copies.copy()
        for given, record in images:
            digest = record.digest
            homes = [split for split in SPLITS if digest in stored[split]]
            seen = [split for split in SPLITS if copies[split, digest]]
            split = given or next(iter(homes + seen), self._groups.get(record.group))
            split = split or ("test" if digest in held_out else "train")
            if homes and split not in homes and not set(homes) <= set(seen):
                continue  # only a source that has it in both splits puts it in both
            # Copies get consecutive ids, so that a published split keeps its counts.
            image = digest + copies[split, digest]
            copies[split, digest] += 1
            if image not in stored[split]:
                additions[split][image] = record
        return additions

    def committed(self) -> None:
        self._copies = self._chosen


def _hold_out(digests: set[int], stored: dict[Split, set[int]]) -> set[int]:
    """The new images that top up the class's test split."""
    new = sorted(digests - stored["train"] - stored["test"])
    total = len(new) + len(stored["train"]) + len(stored["test"])
    wanted = min(max(1, round(HOLD_OUT_SHARE * total)), total - 1)
    return set(new[: max(0, wanted - len(stored["test"]))])
