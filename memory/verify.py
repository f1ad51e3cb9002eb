"""Check every page, record and charge of a store."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from . import ledger
from .database import Database
from .errors import InputError
from .files import lock
from .index import SPLITS
from .shard import REMEDY, Shard
from .store import USE_LOCK, WRITE_LOCK, shard_layout


@dataclass
class Verdict:
    images: int = 0
    runs: int = 0
    faults: list[str] = field(default_factory=list)


def verify(path: Path | str, advance: Callable[[int], None] = lambda shards: None) -> Verdict:
    """Runs may go on meanwhile, and ingests wait. A damaged shard doesn't keep the others from being checked."""
    store, verdict = Path(path), Verdict()
    layout = shard_layout(store)
    with lock(store / USE_LOCK, shared=True), lock(store / WRITE_LOCK):
        checks = [_shard_faults(folder, identity, verdict) for folder, identity in layout.items()]
        for check in *checks, _ledger_faults(store, verdict):
            try:
                verdict.faults.extend(check)
            except InputError as error:
                verdict.faults.append(str(error))
            advance(1)
    return verdict


def _shard_faults(folder: Path, identity: str, verdict: Verdict) -> Iterator[str]:
    with closing(Database.open(folder, REMEDY)) as database:
        _require_sound_pages(database, REMEDY)
        shard = Shard(database, identity)
        shard.require_identity()
        classes = shard.classes()
        for name, index in classes.items():
            for split in SPLITS:
                for _, record in shard.records(name, index, split, index.ids(split)):
                    verdict.images += 1
                    if isinstance(record, str):
                        yield f"{database.file}: {record}"
        if (extra := shard.unindexed(classes)) > 0:
            yield f"{database.file} has {extra:,} entries that are in no class's index: {REMEDY}"


def _ledger_faults(store: Path, verdict: Verdict) -> Iterator[str]:
    if not (store / ledger.FOLDER).exists():
        return
    with closing(ledger.Ledger(store)) as opened:
        _require_sound_pages(opened.database, ledger.REMEDY)
        with opened.accounts() as accounts:
            verdict.runs = len(accounts)
            for account in accounts:
                for task in range((account.get("task") or 0) + 1):
                    usage, spent = account.usage(task), account.spent(task)
                    if (len(usage), sum(usage.values())) != (spent.accesses, spent.samples):
                        yield f"{opened.database.file}: the charges of run {account.run} don't match its grants"


def _require_sound_pages(database: Database, remedy: str) -> None:
    if faults := database.faults():
        raise InputError(f"{database.file} is damaged ({faults[0]}): {remedy}")
