"""What each run may read and has read, kept apart from the shards so that many runs share one copy of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import lmdb
import msgpack

from .database import Database, scan
from .errors import AccessDenied

Result = TypeVar("Result")


@dataclass(frozen=True)
class Rules:
    """Fixed when a run is opened. Limits are for each task, and None means no limit."""

    tasks: list[list[str]]
    exemplars: int
    seed: int = 0
    access_limit: int | None = None
    sample_budget: int | None = None
    validation: float | None = None


class Account:
    """One run's entries, within one transaction."""

    def __init__(self, transaction: lmdb.Transaction, run: str) -> None:
        self._transaction = transaction
        self._run = run

    def get(self, *key: str | int) -> Any:
        packed = self._transaction.get(self._key(key))
        return None if packed is None else msgpack.unpackb(packed)

    def put(self, *key: str | int, value: object) -> None:
        self._transaction.put(self._key(key), msgpack.packb(value))

    def delete(self, *key: str | int) -> None:
        self._transaction.delete(self._key(key))

    def under(self, *key: str | int) -> list[Any]:
        """The values of all keys that start with `key`."""
        return [msgpack.unpackb(packed) for _, packed in scan(self._transaction, self._key(key))]

    def require_task(self, task: int) -> None:
        if task != (current := self.get("task")):
            raise AccessDenied(f"the run is in task {current}, not task {task}")

    def _key(self, parts: tuple[str | int, ...]) -> bytes:
        # Each packed part carries its length, so no run or purpose is a prefix of another.
        return b"".join(map(msgpack.packb, (self._run, *parts)))


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, create=True)

    def look(self, run: str, question: Callable[[Account], Result]) -> Result:
        with self._database.read() as transaction:
            return question(Account(transaction, run))

    def update(self, run: str, change: Callable[[Account], Result]) -> Result:
        """Apply `change` whole or not at all. It is on disk when this returns."""
        return self._database.write(lambda transaction: change(Account(transaction, run)))

    def close(self) -> None:
        self._database.close()
