"""How the images of a teach change the dataset."""

from collections import defaultdict
from dataclasses import dataclass

from ...memory.errors import name_some
from ...memory.findings import Origins
from .dataset import DatasetVersion, Entry


@dataclass(frozen=True)
class LabelledImages:
    """`classes` are those that the source had images to learn from."""

    dataset: DatasetVersion
    classes: set[str]
    notes: list[str]


def add_images(dataset: DatasetVersion, origins: Origins) -> LabelledImages:
    """Every image is learned under the label that it comes with, unless it is, or once was, in a test split."""
    entries, labels, added, tests = dict(dataset.entries), set(), 0, 0
    conflicts, still_tests, now_tests, released = [], [], [], []
    relabelled: dict[tuple[str, str], list[str]] = defaultdict(list)
    for image, places in origins.items():
        label, *others = {name for name, _ in places}
        if others:
            conflicts.append(" = ".join(item.origin for item in places.values()))
            continue
        item, earlier = next(iter(places.values())), entries.get(image)
        comes_as_test = any(split == "test" for _, split in places)
        is_test = comes_as_test or bool(earlier and earlier.is_test)
        labels.add(label)
        if not earlier:
            entries[image] = Entry(label, is_test, item.group, is_test)
            added, tests = added + 1, tests + is_test
            continue
        confirmed = earlier.confirmed and earlier.label == label
        entries[image] = Entry(label, is_test, item.group or earlier.group, is_test, earlier.tuned_on, confirmed)
        if earlier.label != label:
            relabelled[earlier.label, label].append(item.origin)
        if is_test and not comes_as_test:
            still_tests.append(item.origin)
        elif is_test and not earlier.held_out:
            now_tests.append(item.origin)
        elif earlier.held_out and not is_test:
            released.append(item.origin)

    after, of_tests = DatasetVersion(entries), f", of which {tests:,} are test images" if tests else ""
    notes = [f"New images: {added:,}{of_tests}. Known already: {len(origins) - len(conflicts) - added:,}."]
    for (old, new), names in relabelled.items():
        notes.append(f"Relabelled from {old!r} to {new!r}: {len(names):,}. They are: {name_some(names, len(names))}")
    remarks = {
        "Not learned from, as they came in a test split earlier": still_tests,
        "No longer learned from, as they are now in a test split": now_tests,
        "Held out until now, and learned from as they came outside a test split": released,
        "Not classes, as they have only test images": sorted(labels - set(after.classes)),
        "Skipped, as the same image came under two labels": conflicts,
    }
    notes += [f"{remark}: {name_some(names, 20)}" for remark, names in remarks.items() if names]
    return LabelledImages(after, labels & set(after.classes), notes)
