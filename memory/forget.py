"""Remove classes or single images, and with them their bytes from the store's files."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from .decoding import SENSOR_BITS
from .errors import InputError, name_some
from .files import replace_durably
from .index import SPLITS, Split, originals
from .records import Ids, Record
from .shard import Shard
from .sources import Item
from .sources.items import as_text
from .store import Store

RECORDS_PER_COMMIT = 2000
Doomed = dict[tuple[str, Split], Ids]


def forget(path: Path | str, classes: Collection[str] = (), images: Collection[Path | str] = ()) -> dict[str, int]:
    """Returns how many images each class lost. If any name is not in the store, nothing is removed.

    An image is the file that was ingested, or else its id or its name in its source. All its copies go, in any class.
    """
    if isinstance(classes, str) or isinstance(images, str | Path):  # "10" would be read as "1" and "0"
        raise InputError("give the classes and the images to forget as lists")
    return _remove(path, lambda store: _find(store, [as_text(name) for name in classes], images))


def retain(path: Path, digests: Ids) -> None:
    """Remove every image but these."""
    wanted = set(digests.tolist())

    def others(store: Store) -> Doomed:
        return {at: ids[[d not in wanted for d in originals(ids).tolist()]] for at, ids in _stored(store).items()}

    _remove(path, others)


def _remove(path: Path | str, find: Callable[[Store], Doomed]) -> dict[str, int]:
    staging = Path(path) / ".rewritten"
    with Store(path, alone=True) as store:
        shutil.rmtree(staging, ignore_errors=True)  # an interrupted call's copies
        doomed = {place: ids for place, ids in find(store).items() if len(ids)}
        shards = sorted({store.shard_number(name) for name, _ in doomed})
        try:
            # Deleted values linger in free pages, and a compacting copy keeps them in the gaps of its pages.
            for number in shards:
                _rewrite(store.shards[number], staging / str(number), doomed)
            for number in shards:
                replace_durably(staging / str(number) / "data.mdb", store.shards[number].database.file)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    lost: dict[str, int] = defaultdict(int)
    for (name, _), ids in doomed.items():
        lost[name] += len(ids)
    return dict(lost)


def _find(store: Store, classes: Collection[str], images: Collection[Path | str]) -> Doomed:
    held = store.classes()
    if unknown := [name for name in classes if name not in held]:
        raise InputError(f"{store.path} has no class {name_some(unknown)}, so nothing was forgotten")
    digests = find_images(store, images) if images else []
    return {
        (name, split): ids if name in classes else ids[np.isin(originals(ids), digests)]
        for (name, split), ids in _stored(store).items()
    }


def _stored(store: Store) -> Doomed:
    return {(name, split): index.ids(split) for name, index in store.classes().items() for split in SPLITS}


def find_images(
    store: Store, images: Collection[Path | str], outcome: str = "forgotten", known: Collection[int] = ()
) -> list[int]:
    """The digest of each image that is given as a file, by its id, or by the name that it had in its source.

    A path that exists means that file, and never a stored image that happens to have had the same name. `known` has
    more digests to accept. An error says that nothing was `outcome`.
    """
    files = {as_text(os.fspath(image)): os.fspath(image) for image in images if os.path.isfile(image)}  # noqa: PTH113
    named: dict[str, set[int]] = {as_text(os.fspath(image)): set() for image in images}
    present = set(known)
    for digest in known:
        named.get(str(digest), set()).add(digest)
    for (name, split), ids in _stored(store).items():
        origins = store.shard(name).origins(name, split)
        for image_id, digest in zip(ids.tolist(), originals(ids).tolist(), strict=True):
            present.add(digest)
            for known_as in origins.get(image_id, ""), str(image_id):
                named.get(known_as, set()).add(digest)
    for name, file in files.items():
        # The store's tones may have changed since the image came.
        records = (Item("", None, file).read(store.tones()._replace(least_bits=bits)) for bits in SENSOR_BITS)
        if not (found := next((r.digest for r in records if isinstance(r, Record) and r.digest in present), None)):
            problem = f"the file {name!r} is not in {store.path}, so nothing was {outcome}"
            if namesakes := " or ".join(map(str, sorted(named[name]))):
                problem += f". Another image had that name: if you mean that one, give --image {namesakes}"
            raise InputError(problem)
        named[name] = {found}
    if unknown := [name for name, digests in named.items() if not digests]:
        raise InputError(f"{store.path} has no image {name_some(unknown)}, so nothing was {outcome}")
    if ambiguous := [name for name, digests in named.items() if len(digests) > 1]:
        raise InputError(f"different images were ingested as {name_some(ambiguous)}: give the file itself, or its id")
    return [min(named[as_text(os.fspath(image))]) for image in images]


def _rewrite(shard: Shard, folder: Path, doomed: Doomed) -> None:
    copy = Shard.create(folder, shard.identity)
    with closing(copy.database):
        for name, index in shard.classes().items():
            for split in SPLITS:
                kept = np.setdiff1d(index.ids(split), doomed.get((name, split), index.train[:0]))
                records = shard.records(name, index, split, kept)
                while batch := {image: _sound(record) for image, record in islice(records, RECORDS_PER_COMMIT)}:
                    copy.add(name, lambda _: {split: batch})  # noqa: B023 - called at once
    shutil.copymode(shard.database.file, copy.database.file)


def _sound(record: Record | str) -> Record:
    if isinstance(record, str):
        raise InputError(f"{record}, so nothing was forgotten: forget all that 'amu memory verify' names with it")
    return record
