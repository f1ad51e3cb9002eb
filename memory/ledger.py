"""What each run may read and has read, kept apart from the shards so that many runs share one copy of the data."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import lmdb
import msgpack

from .database import Database, scan
from .errors import AccessDenied, InputError, name_some
from .files import lock, replace_durably

Result = TypeVar("Result")
FOLDER, LOCK = "ledger", ".ledger.lock"
REMEDY = "restore it, or delete its folder, after which unfinished runs must start over"
RUNS = msgpack.packb(None)
LONGEST_KEY = 511


@dataclass(frozen=True)
class Rules:
    """Fixed when a run is opened. Limits are for each task, and None means no limit."""

    tasks: list[list[str]]
    exemplars: int = 50
    seed: int = 0
    access_limit: int | None = None
    sample_budget: int | None = None
    validation: float | None = None

    def __post_init__(self) -> None:
        if any(isinstance(task, str) or not all(isinstance(name, str) for name in task) for task in self.tasks):
            raise InputError("tasks must be lists of class names, such as [['cat', 'dog'], ['emu']]")
        if repeated := [name for name, count in Counter(self.classes).items() if count > 1]:
            raise InputError(f"the tasks name {name_some(repeated)} more than once")
        if min(self.access_limit or 0, self.sample_budget or 0) < 0 or not 0 <= (self.validation or 0) < 1:
            raise InputError("limits can't be negative, and validation is a share from 0 to below 1")

    @property
    def classes(self) -> list[str]:
        return [name for task in self.tasks for name in task]


class Spent(NamedTuple):
    """One task's totals. `accessed` has a bit for each class of the run, so a draw rewrites little."""

    accessed: bytes = b""
    samples: int = 0
    denials: int = 0

    @property
    def accesses(self) -> int:
        return int.from_bytes(self.accessed).bit_count()


class Account:
    """One run's entries, within one transaction."""

    def __init__(self, transaction: lmdb.Transaction, run: str) -> None:
        self._transaction = transaction
        self.run = run

    def enrol(self) -> None:
        self._transaction.put(RUNS + self._key(()), b"")

    def remove(self) -> None:
        prefix = self._key(())
        for rest, _ in list(scan(self._transaction, prefix)):
            self._transaction.delete(prefix + rest)
        self._transaction.delete(RUNS + prefix)

    def get(self, *key: str | int) -> Any:
        packed = self._transaction.get(self._key(key))
        return None if packed is None else msgpack.unpackb(packed, strict_map_key=False)

    def put(self, *key: str | int, value: object) -> None:
        self._transaction.put(self._key(key), msgpack.packb(value))

    def delete(self, *key: str | int) -> None:
        self._transaction.delete(self._key(key))

    def spent(self, task: int) -> Spent:
        return Spent(*self.get("spent", task) or ())

    def grants(self, task: int) -> list[dict[str, Any]]:
        """Kept until the run leaves the task."""
        return [msgpack.unpackb(packed) for _, packed in scan(self._transaction, self._key(("grant", task)))]

    def usage(self, task: int) -> dict[str, int]:
        """Samples charged in a task, by class. Each class in it is one access."""
        usage = Counter(self.get("usage", task))
        for grant in self.grants(task):
            usage.update(grant["counts"])
        return dict(usage)

    def settle(self, task: int) -> None:
        """Replace a finished task's grants by their sum."""
        self.put("usage", task, value=self.usage(task))
        for grant in self.grants(task):
            self.delete("grant", task, *grant["request"])

    def require_task(self, task: int) -> None:
        if task != (current := self.get("task")):
            raise AccessDenied(f"the run is in task {current}, not task {task}")

    def _key(self, parts: tuple[str | int, ...]) -> bytes:
        # Each packed part carries its length, so no run or purpose is a prefix of another.
        key = b"".join(map(msgpack.packb, (self.run, *parts)))
        if len(key) >= LONGEST_KEY:
            raise InputError("a run's name and a draw's purpose may have 450 bytes between them")
        return key


class Ledger:
    def __init__(self, store: Path) -> None:
        if not (store / FOLDER).exists():
            _create(store)
        self.database = Database.open(store / FOLDER, REMEDY)

    def look(self, run: str, question: Callable[[Account], Result]) -> Result:
        with self.database.read() as transaction:
            return question(Account(transaction, run))

    def update(self, run: str, change: Callable[[Account], Result]) -> Result:
        """Apply `change` whole or not at all. It is on disk when this returns."""
        return self.database.write(lambda transaction: change(Account(transaction, run)))

    @contextmanager
    def accounts(self) -> Iterator[list[Account]]:
        """Every run, as at one moment."""
        with self.database.read() as transaction:
            yield [Account(transaction, msgpack.unpackb(run)) for run, _ in scan(transaction, RUNS)]

    def close(self) -> None:
        self.database.close()


def _create(store: Path) -> None:
    with lock(store / LOCK):
        if not (store / FOLDER).exists():
            shutil.rmtree(store / ".new-ledger", ignore_errors=True)
            Database.create(store / ".new-ledger").close()
            replace_durably(store / ".new-ledger", store / FOLDER)
