"""What an ingest tells the user about the source."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from .index import SPLITS, ClassIndex, Split
from .sources import Item, Source

MOST_NAMED_FILES = 50

Origins = dict[int, dict[tuple[str, Split | None], Item]]  # by digest, then by class and given split


def skipped(unreadable: Mapping[str, str]) -> list[str]:
    notes = [f"Skipped {origin!r}: {reason}" for origin, reason in unreadable.items()]
    if len(notes) <= MOST_NAMED_FILES:
        return notes
    kinds = Counter(Path(origin).suffix.lower() or "other" for origin in unreadable)
    totals = ", ".join(f"{count:,} {kind} files" for kind, count in kinds.most_common(9))
    return [*notes[:MOST_NAMED_FILES], f"Skipped in all: {totals}"]


def warnings(source: Source, origins: Origins, classes: Mapping[str, ClassIndex]) -> list[str]:
    """Signs of a mistake in the source, held against everything that the store has."""
    found = {
        "These classes differ only in letter case, and are kept apart": _alike(classes, source.classes),
        "This class has no training images": [
            n for n in source.classes if n not in classes or not len(classes[n].train)
        ],
        "This image keeps the split and group that it was first stored with": _overruled(origins, classes),
        "The group of this image is in both splits": _divided_groups(source, classes),
        "One image under two labels or in both splits": _repeated(origins, classes),
    }
    notes = []
    for warning, names in found.items():
        notes += [f"{warning}: {name!r}" for name in names[:MOST_NAMED_FILES]]
        if len(names) > MOST_NAMED_FILES:
            notes.append(f"{warning}: {len(names) - MOST_NAMED_FILES:,} more")
    return notes


def _alike(classes: Iterable[str], arrived: Iterable[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    return sorted({" / ".join(spellings[name.casefold()]) for name in arrived if len(spellings[name.casefold()]) > 1})


def _divided_groups(source: Source, classes: Mapping[str, ClassIndex]) -> list[str]:
    homes = defaultdict(set)
    for index in classes.values():
        for group, split in index.group_splits():
            homes[group].add(split)
    items = (item for items in source.classes.values() for item in items)
    return list({item.group: item.origin for item in items if len(homes[item.group]) > 1}.values())


def _overruled(origins: Origins, classes: Mapping[str, ClassIndex]) -> list[str]:
    ids = cache(lambda name, split: set(classes[name].ids(split).tolist()))
    groups = cache(lambda name: classes[name].groups())
    return sorted(
        item.origin
        for digest, items in origins.items()
        for (name, split), item in items.items()
        if (split and digest not in ids(name, split)) or (item.group and item.group != groups(name).get(digest))
    )


def _repeated(origins: Origins, classes: Mapping[str, ClassIndex]) -> list[str]:
    places = defaultdict(list)
    for name, index in classes.items():
        for split in SPLITS:
            for digest in filter(origins.__contains__, index.ids(split).tolist()):
                item = origins[digest].get((name, split)) or origins[digest].get((name, None))
                places[digest].append(item.origin if item else f"a stored {split} image of {name}")
    return sorted(" = ".join(found) for found in places.values() if len(found) > 1)
