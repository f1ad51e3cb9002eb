"""One LMDB environment that grows as needed and can be shared between processes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import lmdb
from lmdb.verify import VerifyError, verify

from .errors import InputError

Result = TypeVar("Result")
FIRST_MAP_SIZE = 16 << 20


class Database:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        data = path / "data.mdb"
        if not create and not (data.is_file() and data.stat().st_size):
            raise InputError(f"{data} is missing or empty: restore it, or ingest into a new store")
        try:
            # Engine 0.9, because older LMDB releases can't open the files of 1.0.
            self._env = lmdb.open(str(path), map_size=FIRST_MAP_SIZE, lib_version=0, readahead=False)
        except lmdb.Error as error:
            raise InputError(f"can't open {data}: {error}") from error
        if self._is_truncated(data):  # reading past the end of a mapped file would kill the process
            self.close()
            raise InputError(f"{data} is truncated: restore it, or ingest into a new store")
        self._env.reader_check()  # killed readers keep their slots

    def read(self) -> lmdb.Transaction:
        return self._begin(write=False)

    def write(self, change: Callable[[lmdb.Transaction], Result]) -> Result:
        """Commit `change` durably. It is called again if the map has to grow first."""
        while True:
            try:
                with self._begin(write=True) as transaction:
                    return change(transaction)
            except lmdb.MapFullError:
                self._env.set_mapsize(2 * self._env.info()["map_size"])
            except lmdb.Error as error:
                raise OSError(f"can't write to {self._env.path()}: {error}") from error

    def close(self) -> None:
        self._env.close()

    def _is_truncated(self, data: Path) -> bool:
        if (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"] <= data.stat().st_size:
            return False
        try:  # a sound file can also be short, if its last pages were freed before they were written
            return bool(verify(str(data)))
        except VerifyError:
            return True

    def _begin(self, write: bool) -> lmdb.Transaction:
        while True:
            try:
                return self._env.begin(write=write)
            except lmdb.MapResizedError:  # another process grew it
                self._env.set_mapsize(0)


def scan(transaction: lmdb.Transaction, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The entries whose keys start with `prefix`, in order, with the prefix removed."""
    cursor = transaction.cursor()
    found = cursor.set_range(prefix)
    while found and (key := bytes(cursor.key())).startswith(prefix):
        yield key.removeprefix(prefix), bytes(cursor.value())
        found = cursor.next()
