"""Copy a source into a store. Repeating it adds nothing, and so completes an interrupted copy."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from . import findings
from .decoding import USUAL_TONES, Tones
from .errors import InputError, name_some
from .files import lock
from .index import ClassIndex
from .records import Record
from .sources import Item, Source
from .splits import Intake, NearCopies, anchor_groups, stored_groups
from .store import WRITE_LOCK, Store, create_store

IMAGES_PER_COMMIT = 2000
LONGEST_CLASS_NAME = 500
MOST_THREADS = 16  # each may hold a whole photo, and more would only queue for the interpreter
SMALL_RECORD_SIDE = 64


@dataclass
class IngestReport:
    """`origins` has each readable image of the source by its digest, and where the source had it.

    `reading_notes` are the first of the `notes`: those that are not about the store's splits.
    """

    added: int = 0
    already_stored: int = 0
    held_out: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reading_notes: list[str] = field(default_factory=list, repr=False)
    tones: Tones = field(default=USUAL_TONES, repr=False)
    origins: findings.Origins = field(default_factory=lambda: defaultdict(dict), repr=False)


def ingest(path: Path | str, source: Source, advance: Callable[[int], None] = lambda images: None) -> IngestReport:
    """Add `source` to the store at `path`, which is made if need be. Images are on disk when `advance` counts them."""
    if long := [name[:40] + "…" for name in source.classes if len(name.encode()) > LONGEST_CLASS_NAME]:
        raise InputError(f"class names may have {LONGEST_CLASS_NAME} bytes: shorten {name_some(long, 1)}")
    create_store(Path(path))
    report = IngestReport(notes=list(source.notes))
    origins, near = report.origins, 0
    with ExitStack() as held:
        store = held.enter_context(Store(path))
        held.enter_context(lock(store.path / WRITE_LOCK))  # so that each ingest sees the splits that the last one chose
        held.enter_context(threadpool_limits(1, "blas"))  # its idle threads would slow the decoders
        held.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="PIL")  # of large photos and odd EXIF, which are read all the same
        before = store.classes()
        if source.parent in before and before.keys().isdisjoint(source.classes):
            raise InputError(
                f"can't tell if {source.parent!r} is the store's class of that name, or if its folders "
                f"{name_some(source.classes)} are classes: give a CSV list, or for classes rename {source.parent!r}"
            )
        report.tones = _settle_tones(store, source, report.notes)
        parts = held.enter_context(closing(_read_parts(source, report.tones)))
        groups, anchors = stored_groups(before), anchor_groups(source)
        for name, items in source.classes.items():
            intake = Intake(items, before.get(name, ClassIndex()), groups, anchors)
            copies = NearCopies(store, name, before.get(name, ClassIndex()))
            for part in _in_parts(items):
                readable = []
                for item, record in zip(part, next(parts), strict=True):
                    if isinstance(record, str):
                        report.unreadable[item.origin] = record
                    else:
                        readable.append((item.split, record))
                        origins[record.digest].setdefault((name, item.split), item)
                found = copies.groups(readable) if source.near_copies else {}
                additions = store.shard(name).add(name, partial(intake.choose, readable, found))
                near += len(found) if part[0].split is None else 0
                intake.committed()
                added = sum(map(len, additions.values()))
                report.added += added
                report.already_stored += len(readable) - added
                report.held_out += len(additions["test"]) if part[0].split is None else 0
                advance(len(part))
        classes = store.classes()
    if not origins:
        raise InputError(f"none of the images is readable. {' '.join(findings.skipped(report.unreadable)[:2])}")
    report.notes += findings.skipped(report.unreadable)
    report.reading_notes = list(report.notes)
    if report.held_out:
        report.notes.append(f"The source has no test split, so {report.held_out:,} images are held out for testing.")
    if near:
        report.notes.append(
            f"{near:,} images look like near-copies of others, and are kept in the same split as those."
        )
    report.notes += findings.warnings(source, origins, classes)
    return report


def _settle_tones(store: Store, source: Source, notes: list[str]) -> Tones:
    """Where 16-bit images differ in brightness, that may be what tells them apart. All then get one scale, for good."""
    tones = store.tones()
    if len(depths := source.bit_depths()) > 1 and max(depths) > tones.least_bits:
        store.set_tones(tones := tones._replace(least_bits=max(depths)))
    if depths and min(depths) < tones.least_bits:
        notes.append(f"16-bit files are read as having {tones.least_bits} bits or more, so some of these stay dark.")
    return tones


def _in_parts(items: list[Item]) -> list[list[Item]]:
    return [items[start : start + IMAGES_PER_COMMIT] for start in range(0, len(items), IMAGES_PER_COMMIT)]


def _read_parts(source: Source, tones: Tones) -> Generator[list[Record | str], None, None]:
    """Each part's records, read while the part before it is committed."""
    from joblib import cpu_count

    decoders, ahead = ThreadPoolExecutor(min(cpu_count(), MOST_THREADS)), ThreadPoolExecutor(1)

    def read(items: list[Item]) -> list[Record | str]:
        read_item = partial(Item.read, tones=tones)
        first = read_item(items[0])
        # Photos decode outside the interpreter's lock. For thumbnails, threads only fight over it.
        thumbnails = isinstance(first, Record) and first.short_side <= SMALL_RECORD_SIDE
        return [first, *(map if thumbnails else decoders.map)(read_item, items[1:])]

    reading = []
    try:
        for part in (part for items in source.classes.values() for part in _in_parts(items)):
            reading.append(ahead.submit(read, part))
            if len(reading) > 1:
                yield reading.pop(0).result()
        yield reading.pop().result()
    finally:
        for pool in decoders, ahead:
            pool.shutdown(cancel_futures=True)
