"""Which of a project's new images are held out.

The rule is the store's, but it is applied to the roster: the store also has what was undone or never committed.
"""

from collections import defaultdict
from collections.abc import Mapping

from ...memory import Source
from ...memory.index import ClassIndex, Split
from ...memory.records import Record
from ...memory.sources import Item
from ...memory.splits import Intake, anchor_groups
from .roster import Entry


def with_hold_out(source: Source) -> Source:
    """A class that the source's test split lacks gets a share held out, as if there were no splits."""
    tested = {name for name, items in source.classes.items() if any(item.split == "test" for item in items)}
    unsplit = {
        name: [item._replace(split=None) for item in source.classes[name]] for name in source.classes.keys() - tested
    }
    return Source(source.classes | unsplit, source.notes)


def placed(new: Mapping[str, Mapping[int, Item]], known: Mapping[int, Entry]) -> dict[int, Entry]:
    """Entries for the `new` images, which are by label and digest."""
    source = Source({label: [*items.values()] for label, items in new.items()})
    groups, anchors = {entry.group: entry.split for entry in known.values() if entry.group}, anchor_groups(source)
    earlier: dict[str, dict[Split, dict[int, Record]]] = defaultdict(lambda: defaultdict(dict))
    for image, entry in known.items():
        if entry.label in new:
            earlier[entry.label][entry.split][image] = _without_pixels(image, entry.group)
    entries: dict[int, Entry] = {}
    for label, items in source.classes.items():
        index = ClassIndex().extended(earlier[label])
        arrivals = [(item.split, _without_pixels(image, item.group)) for image, item in new[label].items()]
        held_out = Intake(items, index, groups, anchors).choose(arrivals, index)["test"]
        entries |= {image: Entry(label, image in held_out, item.group) for image, item in new[label].items()}
    return entries


def _without_pixels(image: int, group: int) -> Record:
    return Record(image, 0, b"", "", group)
