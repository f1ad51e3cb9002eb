"""Which split each arriving image joins, and under which id. No stored image or group ever changes split."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from .index import SPLITS, Additions, ClassIndex, Split, originals
from .near_copies import Vectors, near_copies, outlines
from .records import Record
from .sources import Item, Source
from .store import Store

HOLD_OUT_SHARE = 0.2
FETCHED_AT_ONCE = 2000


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

    def choose(
        self, images: Sequence[tuple[Split | None, Record]], found: Mapping[int, int], index: ClassIndex
    ) -> Additions:
        """Changes nothing, as a commit may be tried twice. Call `committed` after it.

        `found` has a group for each new image that has near-copies, by its digest.
        """
        stored = {split: set(index.ids(split).tolist()) for split in SPLITS}
        free = {record.digest for given, record in images if not (given or record.group)}
        held_out = _hold_out(free, found, stored, index.groups())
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
                additions[split][image] = record._replace(group=found[digest]) if digest in found else record
        return additions

    def committed(self) -> None:
        self._copies = self._chosen


class NearCopies:
    """Gives groups to the near-copies among one class's images, part by part, the stored ones included."""

    def __init__(self, store: Store, name: str, index: ClassIndex) -> None:
        self._store, self._name, self._index = store, name, index
        self._seen = {*index.train.tolist(), *index.test.tolist()}

    def groups(self, images: Sequence[tuple[Split | None, Record]]) -> dict[int, int]:
        """A group for each new image that has a near-copy, by digest. Test images and given groups are left alone."""
        records = {r.digest: r for split, r in images if split != "test" and not r.group and r.digest not in self._seen}
        if not (digests := sorted(records)):
            return {}
        known, units = self._known
        new = outlines(records[digest].packed for digest in digests)
        members = defaultdict(list)
        for digest, first in zip(digests, near_copies(known, new)[len(known) :].tolist(), strict=True):
            members[first].append(digest)
        found: dict[int, int] = {}
        for first, copies in members.items():
            # A group's name decides its turn to be held out. Its smallest digest would put large groups first.
            group = units[first] if first < len(known) else min(copies, key=lambda digest: digest % 2**31)
            if first < len(known) or len(copies) > 1:
                found |= dict.fromkeys(copies, group)
        self._known = np.concatenate([known, new]), units + [found.get(digest, digest) for digest in digests]
        self._seen.update(digests)
        return found

    @cached_property
    def _known(self) -> tuple[Vectors, list[int]]:
        """The outlines of the class's images, and each one's group or else its own digest."""
        parts, units, groups = [outlines([])], [], self._index.groups()
        for split in SPLITS:
            ids = np.unique(originals(self._index.ids(split)))
            units += [groups.get(image, image) for image in ids.tolist()]
            for start in range(0, len(ids), FETCHED_AT_ONCE):
                samples = self._store.fetch(split, {self._name: ids[start : start + FETCHED_AT_ONCE]})
                parts.append(outlines(map(samples.record, range(len(samples)))))
        return np.concatenate(parts), units


def _hold_out(
    digests: set[int], found: Mapping[int, int], stored: dict[Split, set[int]], groups: Mapping[int, int]
) -> set[int]:
    """The new images that top up the class's test split, or that follow a near-copy into it."""
    new = digests - stored["train"] - stored["test"]
    if not new:
        return set()
    units = defaultdict(set)
    for digest in new:
        units[found.get(digest, digest)].add(digest)
    # A unit is a stored image without a group, or a group.
    homes: dict[int, Split] = {}
    for split in SPLITS:
        homes |= {unit: split for unit in units if unit in stored[split] and unit not in groups}
        homes |= {group: split for image, group in groups.items() if group in units and image in stored[split]}
    held_out = {digest for unit, copies in units.items() if homes.get(unit) == "test" for digest in copies}
    total = len(new) + len(stored["train"]) + len(stored["test"])
    wanted = min(max(1, round(HOLD_OUT_SHARE * total)), total - 1) - len(stored["test"])
    undecided = [units[unit] for unit in sorted(units.keys() - homes.keys())]
    for copies in undecided:
        if len(held_out) + len(copies) <= wanted:
            held_out |= copies
    if undecided and not (held_out or stored["test"]) and len(smallest := min(undecided, key=len)) < total:
        return smallest
    return held_out
