"""One LMDB environment that grows as needed, and can be shared between threads and processes."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import lmdb
from lmdb.verify import VerifyError, verify

from .errors import InputError

Result = TypeVar("Result")
FIRST_MAP_SIZE = 16 << 20
MOST_READERS = 1022
LOCK_FILE_BYTES = 68 << 10

# LMDB refuses to open one environment twice in a process.
_OPEN: WeakValueDictionary[Path, "Database"] = WeakValueDictionary()
# Growing a map ends the transactions of other threads, so threads take turns.
_turn = threading.RLock()
os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


class Database:
    """Get one from `open` or `create`, and close it as often as you got it."""

    def __init__(self, path: Path, remedy: str) -> None:
        self.file = path / "data.mdb"
        self._remedy, self._users = remedy, 0
        self.read_only = self.file.exists() and not os.access(self.file, os.W_OK)
        self._connect()

    @classmethod
    def open(cls, path: Path, remedy: str) -> "Database":
        data = path / "data.mdb"
        if not (data.is_file() and data.stat().st_size):
            raise InputError(f"{data} is missing or empty: {remedy}")
        return cls._shared(path, remedy)

    @classmethod
    def create(cls, path: Path) -> "Database":
        """In a new folder, which no one else is using."""
        path.mkdir(parents=True)
        # LMDB would map a sparse file, and touching that on a full disk kills the process.
        (path / "lock.mdb").write_bytes(bytes(LOCK_FILE_BYTES))
        try:
            return cls._shared(path, "is the disk full?")
        except InputError as error:  # a short write leaves a file that LMDB calls invalid
            raise OSError(str(error)) from error

    @contextmanager
    def read(self, views: bool = False) -> Iterator[lmdb.Transaction]:
        """With `views`, values are not copied, and must not be used after the block."""
        with _turn:
            try:
                with self._begin(write=False, views=views) as transaction:
                    yield transaction
            except (lmdb.CorruptedError, lmdb.PageNotFoundError, ValueError, TypeError) as error:  # or won't unpack
                raise InputError(f"{self.file} is damaged: {self._remedy}") from error

    def write(self, change: Callable[[lmdb.Transaction], Result]) -> Result:
        """Commit `change` durably. It is called again if the map has to grow first."""
        if self.read_only:
            raise InputError(f"{self.file} is read-only: copy the store to where you may write")
        with _turn:
            while True:
                try:
                    with self._begin(write=True) as transaction:
                        return change(transaction)
                except lmdb.MapFullError:
                    self._env.reader_check()  # a killed reader keeps old pages from being used again
                    self._env.set_mapsize(2 * self._env.info()["map_size"])
                except lmdb.Error as error:
                    raise OSError(f"can't write to {self.file} ({error}): is the disk full?") from error

    def version(self) -> int:
        """A number that grows with each commit, by any process."""
        with self.read() as transaction:
            return transaction.id()

    def faults(self) -> list[str]:
        """What is wrong with the file's pages. They are read without LMDB, which a bad one could crash."""
        with _turn, self._begin(write=not self.read_only):  # keeps writers out
            try:
                return verify(str(self.file))
            except VerifyError as error:
                return [str(error)]

    def close(self) -> None:
        with _turn:
            self._users -= 1
            if not self._users:
                del _OPEN[self.file.parent]
                self._env.close()

    @classmethod
    def _shared(cls, path: Path, remedy: str) -> "Database":
        path = path.resolve()
        with _turn:
            database = _OPEN[path] = _OPEN.get(path) or cls(path, remedy)
            database._users += 1
            return database

    def _connect(self) -> None:
        self._pid = os.getpid()
        try:
            # Engine 0.9, because older LMDB releases can't open the files of 1.0.
            self._env = lmdb.open(
                str(self.file.parent),
                map_size=FIRST_MAP_SIZE,
                lib_version=0,
                readahead=False,
                max_readers=MOST_READERS,
                readonly=self.read_only,
                lock=not self.read_only,
            )
        except lmdb.Error as error:
            raise InputError(f"can't open {self.file} ({str(error).split(': ')[-1]}): {self._remedy}") from error
        self._env.reader_check()  # killed readers keep their slots
        # Reading past the end of a mapped file would kill the process. A sound file can also be short, if its
        # last pages were freed before they were written.
        length = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        if length > self.file.stat().st_size and self.faults():
            self._env.close()
            raise InputError(f"{self.file} is truncated: {self._remedy}")

    def _begin(self, write: bool, views: bool = False) -> lmdb.Transaction:
        if self._pid != os.getpid():  # a forked child, such as a DataLoader's worker, needs its own locks
            self._env.close()
            self._connect()
        while True:
            try:
                return self._env.begin(write=write, buffers=views)  # type: ignore[call-overload]
            except lmdb.MapResizedError:  # another process grew it
                self._env.set_mapsize(0)


def scan(transaction: lmdb.Transaction, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The entries whose keys start with `prefix`, in order, with the prefix removed."""
    cursor = transaction.cursor()
    found = cursor.set_range(prefix)
    while found and (key := bytes(cursor.key())).startswith(prefix):
        yield key.removeprefix(prefix), bytes(cursor.value())
        found = cursor.next()
