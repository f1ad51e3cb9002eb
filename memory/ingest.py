"""Copy a source into a store. Repeating it adds nothing, and so completes an interrupted copy."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PIL import UnidentifiedImageError

from .errors import InputError, name_some
from .records import Record, encode
from .sources import Item, Source
from .store import Additions, ClassIndex, Split, Store

HOLD_OUT_SHARE = 0.2
SMALL_RECORD_SIDE = 64
MOST_NAMED_FILES = 50

Origins = dict[int, dict[tuple[str, Split | None], str]]  # by digest, then by class and given split


@dataclass
class IngestReport:
    added: int = 0
    already_stored: int = 0
    held_out: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def ingest(path: Path | str, source: Source, advance: Callable[[int], None] = lambda images: None) -> IngestReport:
    """Add `source` to the store at `path`, which is made if need be. Each class is committed whole."""
    from joblib import cpu_count

    report = IngestReport(notes=list(source.notes))
    origins: Origins = defaultdict(dict)
    with Store(path, create=True) as store, ThreadPoolExecutor(cpu_count()) as pool:
        for name, items in source.classes.items():
            readable = []
            for item, record in zip(items, _read_all(items, pool), strict=True):
                if isinstance(record, str):
                    report.unreadable[item.origin] = record
                else:
                    readable.append((item.split, record))
                    origins[record.digest].setdefault((name, item.split), item.origin)
            additions = store.add(name, partial(_new_records, readable))
            added = sum(map(len, additions.values()))
            report.added += added
            report.already_stored += len(readable) - added
            report.held_out += len(additions["test"]) if items[0].split is None else 0
            advance(len(items))
        repeated = _repeated(origins, store.classes())
    if not origins:
        raise InputError(f"none of the files is a readable image: {name_some(report.unreadable)}")
    report.notes += _skipped(report.unreadable)
    if report.held_out:
        report.notes.append(f"The source has no test split, so {report.held_out:,} images are held out for testing.")
    if repeated:
        report.notes.append(f"The same image is under two labels or in both splits: {name_some(repeated, 3)}")
    return report


def _skipped(unreadable: dict[str, str]) -> list[str]:
    notes = [f"Skipped {origin!r}: {reason}" for origin, reason in unreadable.items()]
    if len(notes) <= MOST_NAMED_FILES:
        return notes
    kinds = Counter(Path(origin).suffix.lower() or "other" for origin in unreadable)
    totals = ", ".join(f"{count:,} {kind} files" for kind, count in kinds.most_common(9))
    return [*notes[:MOST_NAMED_FILES], f"Skipped in all: {totals}"]


def _repeated(origins: Origins, classes: dict[str, ClassIndex]) -> list[str]:
    """The source's images that the store now holds in several places, whichever ingest put them there."""
    places = defaultdict(list)
    for name, index in classes.items():
        for split in "train", "test":
            for digest in origins.keys() & index.ids(split).tolist():
                origin = origins[digest].get((name, split)) or origins[digest].get((name, None))
                places[digest].append(origin or f"a stored {split} image of {name}")
    return sorted(" = ".join(found) for found in places.values() if len(found) > 1)


def _read_all(items: list[Item], pool: ThreadPoolExecutor) -> list[Record | str]:
    first = _read(items[0])
    # Photos decode outside the interpreter's lock. For thumbnails, threads only fight over it.
    thumbnails = isinstance(first, Record) and first.short_side <= SMALL_RECORD_SIDE
    return [first, *(map(_read, items[1:]) if thumbnails else pool.map(_read, items[1:]))]


def _read(item: Item) -> Record | str:
    """The item's record, or why it has none."""
    try:
        with item.open() as image:
            return encode(image, item.origin)
    except UnidentifiedImageError:
        return "not an image in a supported format"
    except Exception as error:  # damaged files make Pillow's decoders raise nearly anything
        return str(error) or type(error).__name__


def _new_records(images: list[tuple[Split | None, Record]], index: ClassIndex) -> Additions:
    stored: dict[Split, set[int]] = {"train": set(index.train.tolist()), "test": set(index.test.tolist())}
    known = stored["train"] | stored["test"]
    held_out = _hold_out({record.digest for split, record in images if split is None}, stored)
    additions: dict[Split, dict[int, Record]] = {"train": {}, "test": {}}
    copies: Counter[tuple[Split, int]] = Counter()
    for given, record in images:
        split: Split = given or ("test" if record.digest in held_out else "train")
        if record.digest in known and record.digest not in stored[split]:
            continue  # adding it to a second split would put a test image into training
        # Copies get consecutive ids, so that a published split keeps its counts.
        key = record.digest + copies[split, record.digest]
        copies[split, record.digest] += 1
        if key not in stored[split]:
            additions[split][key] = record
    return additions


def _hold_out(digests: set[int], stored: dict[Split, set[int]]) -> set[int]:
    """The class's test images: those that it has, topped up from new ones. No stored image changes split."""
    new = sorted(digests - stored["train"] - stored["test"])
    total = len(new) + len(stored["train"]) + len(stored["test"])
    wanted = min(max(1, round(HOLD_OUT_SHARE * total)), total - 1)
    return stored["test"] | set(new[: max(0, wanted - len(stored["test"]))])
