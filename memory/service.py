"""The memory as runs see it: the store behind the rules of class-incremental learning."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import msgpack
import numpy as np

from .decoding import Tones
from .errors import AccessDenied, InputError, name_some
from .index import ClassIndex, fingerprint, pack_ids, unpack_ids
from .ledger import Account, Ledger, Result, Rules, Spent
from .quota import Allowance
from .reading import Permit, Reader
from .records import Ids
from .samples import Samples
from .stats import latency_bucket, summarise
from .store import Store

CACHED_RUNS = 256
DATA_CHANGED = "images of the run's classes were added to the store or forgotten since it began: start a new run"


class Memory(Reader):
    """Each run sees its classes as they were when it was opened. Tasks count from 0."""

    def __init__(self, path: Path | str) -> None:
        self._store = Store(Path(path).absolute())
        try:
            self._ledger = Ledger(self._store.path)
        except BaseException:
            self._store.close()
            raise
        self._allowance = lru_cache(CACHED_RUNS)(self._read_allowance)
        self._latencies: dict[str, Counter[int]] = defaultdict(Counter)  # written with the run's next change
        self._closed = False

    def classes(self) -> dict[str, ClassIndex]:
        return self._store.classes()

    def tones(self) -> Tones:
        """How the store decodes 16-bit and transparent images."""
        return self._store.tones()

    def open_run(self, run: str, rules: Rules, scoring_key: str, label: str = "", data: str = "") -> int | None:
        """Start a run's ledger, or find it again. Returns the task that it is in, if it has begun one.

        `label` names the run in statistics. `data` is the fingerprint that the caller expects its classes to have.
        """
        classes = self.classes()
        if unknown := [name for name in rules.classes if name not in classes]:
            raise InputError(f"the store has no class {name_some(unknown)}")
        found = fingerprint(classes, rules.classes)
        # As the ledger will return it: tuples and arrays become lists.
        terms = msgpack.unpackb(msgpack.packb(asdict(rules), default=lambda numpy_value: numpy_value.tolist()))

        def change(account: Account) -> int | None:
            if account.get("rules") is None:
                account.enrol()
                account.put("rules", value=terms)
                account.put("opened", value={"key": scoring_key, "label": label or run, "data": data or found})
            if (account.get("rules"), account.get("opened")["key"]) != (terms, scoring_key):
                raise AccessDenied("the run was opened with other rules")
            if account.get("opened")["data"] != found:
                raise InputError(DATA_CHANGED)
            return account.get("task")

        task = self._update(run, change)
        self._allowance(run)
        return task

    def remove_run(self, run: str, scoring_key: str, label: str) -> None:
        """Delete the account of a run that is given up, if it was opened with this key and label."""

        def change(account: Account) -> None:
            if (opened := account.get("opened")) and (opened["key"], opened["label"]) == (scoring_key, label):
                account.remove()

        self._latencies.pop(run, None)
        self._ledger.update(run, change)
        self._allowance.cache_clear()

    def inherit(self, run: str, task: int, exemplars: Mapping[str, Ids]) -> None:
        """Let a run that has not begun start after `task`, with the working memory that another run had then."""
        allowance = self._allowance(run)
        allowance.require_reached(task, exemplars)
        for name, ids in exemplars.items():
            if len(ids) > allowance.rules.exemplars or not np.isin(ids, allowance.training_ids(name)).all():
                raise AccessDenied(f"a run keeps at most {allowance.rules.exemplars} training images of {name!r}")
        kept = {name: pack_ids(ids) for name, ids in exemplars.items()}

        def change(account: Account) -> None:
            if account.get("task") is not None and (account.get("task"), account.get("kept", task)) != (task, kept):
                raise AccessDenied("a run that has begun can't take over another's working memory")
            account.put("task", value=task)
            account.put("kept", task, value=kept)

        self._update(run, change)

    def begin_task(self, run: str, task: int) -> None:
        """Move on to the next task, or stay in this one to redo it. There is no way back."""
        tasks = len(self._allowance(run).rules.tasks)

        def change(account: Account) -> None:
            current = account.get("task")
            if task not in ((0,) if current is None else (current, current + 1)) or task >= tasks:
                raise AccessDenied(f"the run can't go from task {current} to task {task}")
            if current not in (None, task):
                account.settle(current)
            account.put("task", value=task)

        self._update(run, change)

    def permit_class(self, run: str, name: str) -> Permit:
        """All training images of a class of the current task, uncharged."""
        allowance = self._allowance(run)
        if allowance.task_of.get(name, -1) != self._ledger.look(run, lambda account: account.get("task")):
            raise AccessDenied(f"class {name!r} can be read in full only during its own task")
        return Permit("train", {name: allowance.training_ids(name)})

    def permit_draw(
        self,
        run: str,
        task: int,
        counts: Mapping[str, int],
        purpose: str,
        index: int = 0,
        starts: Mapping[str, int] | None = None,
    ) -> Permit:
        """Random training images by class, without replacement, granted in the order asked while the quota lasts.

        A repeat of (run, task, purpose, index) returns the recorded grant at no charge. A class in `starts` is
        read from that position on, round and round one random order that depends on the seed alone.
        """
        started = time.perf_counter()
        allowance = self._allowance(run)
        allowance.require_reached(task, counts)
        if any(count < 0 for count in counts.values()):
            raise InputError("a draw can't take a negative number of samples")
        counts, index = {name: int(count) for name, count in counts.items() if count}, int(index)

        def change(account: Account) -> tuple[dict[str, Any], Spent, Spent]:
            account.require_task(task)
            before = after = account.spent(task)
            if (grant := account.get("grant", task, purpose, index)) is None:
                granted, denied, after = allowance.charge(before, counts)
                grant = {"request": [purpose, index], "counts": granted, "denied": denied}
                if starts:
                    grant["starts"] = {name: int(start) for name, start in starts.items()}
                account.put("grant", task, purpose, index, value=grant)
                account.put("spent", task, value=after)
            return grant, before, after

        grant, before, after = self._update(run, change)
        permit = Permit("train", allowance.drawn(task, grant), grant["denied"])
        if counts:
            self._count_draw(run, before, after, time.perf_counter() - started)
        return permit

    def keep(self, run: str, task: int, exemplars: Mapping[str, Ids]) -> None:
        """Record the working memory that the task ends with, so that a checkpoint needs only its ids."""
        allowance = self._allowance(run)
        allowance.require_reached(task, exemplars)
        most = allowance.rules.exemplars

        def change(account: Account) -> None:
            account.require_task(task)
            given = {name: [unpack_ids(ids)] for name, ids in (account.get("kept", task - 1) or {}).items()}
            given |= {name: [allowance.training_ids(name)] for name in allowance.rules.tasks[task]}
            for grant in account.grants(task):
                for name, ids in allowance.drawn(task, grant).items():
                    given.setdefault(name, []).append(ids)
            for name, ids in exemplars.items():
                if len(ids) > most or not np.isin(ids, np.concatenate(given.get(name, [ids[:0]]))).all():
                    raise AccessDenied(f"a run keeps at most {most} images of {name!r}, all given to it")
            account.put("kept", task, value={name: pack_ids(ids) for name, ids in exemplars.items()})
            account.delete("kept", task - 2)

        self._update(run, change)

    def permit_restore(self, run: str, task: int) -> Permit:
        """The working memory that the last task ended with, uncharged."""

        def question(account: Account) -> dict[str, bytes]:
            account.require_task(task)
            return account.get("kept", task - 1) or {}

        return Permit("train", {name: unpack_ids(ids) for name, ids in self._ledger.look(run, question).items()})

    def permit_scoring(self, run: str, scoring_key: str, names: Sequence[str]) -> Permit:
        """Test images by class, or validation images if the run has them. Learners are not given the key."""
        allowance = self._allowance(run)
        opened, task = self._ledger.look(run, lambda account: (account.get("opened"), account.get("task")))
        if scoring_key != opened["key"]:
            raise AccessDenied("test images are served to evaluators only")
        allowance.require_reached(-1 if task is None else task, names)
        if allowance.rules.validation:
            return Permit("train", {name: allowance.divided(name)[1] for name in names})
        return Permit("test", {name: allowance.classes[name].test for name in names})

    def usage(self, run: str, task: int) -> dict[str, int]:
        """Samples charged in a task, by class. Each class in it is one access."""
        return self._ledger.look(run, lambda account: account.usage(task))

    def stats(self) -> dict[str, Any]:
        """What `amu memory stats --json` prints."""
        self._write_latencies()
        return summarise(self._store, self._ledger)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._write_latencies()
            self._ledger.close()
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Another process, such as a DataLoader's worker, opens the store for itself."""
        return Memory, (self._store.path,)

    def _count_draw(self, run: str, before: Spent, after: Spent, seconds: float) -> None:
        self._latencies[run][latency_bucket(seconds)] += 1

    def _update(self, run: str, change: Callable[[Account], Result]) -> Result:
        latencies = self._latencies.pop(run, None)

        def both(account: Account) -> Result:
            if latencies and account.get("rules"):  # another process may have removed the run
                account.put("latency", value=dict(latencies + Counter(account.get("latency"))))
            return change(account)

        return self._ledger.update(run, both)

    def _write_latencies(self) -> None:
        with suppress(OSError):  # on a full disk, these are not worth an error
            for run in list(self._latencies):
                self._update(run, lambda account: None)

    def _read_allowance(self, run: str) -> Allowance:
        terms, opened = self._ledger.look(run, lambda account: (account.get("rules"), account.get("opened")))
        if terms is None:
            raise AccessDenied(f"run {run!r} has not been opened")
        rules, classes = Rules(**terms), self.classes()
        if not classes.keys() >= set(rules.classes) or fingerprint(classes, rules.classes) != opened["data"]:
            raise InputError(DATA_CHANGED)
        return Allowance(rules, classes, opened["label"])

    def _fetch(self, permit: Permit) -> Samples:
        return self._store.fetch(permit.split, permit.ids)
