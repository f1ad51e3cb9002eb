"""The memory as runs see it: the store behind the rules of class-incremental learning."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import msgpack
import numpy as np

from .errors import AccessDenied, name_some
from .ledger import Account, Ledger, Rules
from .records import Ids, Samples
from .store import Store, pack_ids, unpack_ids


@dataclass(frozen=True)
class Grant:
    """The answer to a draw: samples by class, and the classes that the quota left out."""

    samples: dict[str, Samples]
    denied: list[str]


class Memory:
    """Serves the store as it was when opened. Tasks count from 0."""

    def __init__(self, path: Path | str) -> None:
        self._store = Store(path)
        self._classes = self._store.classes()
        self._ledger = Ledger(self._store.path / "ledger")
        self._opened: dict[str, tuple[Rules, dict[str, int]]] = {}

    def open_run(self, run: str, rules: Rules, scoring_key: str) -> int | None:
        """Start a run's ledger, or find it again. Returns the task that it is in, if it has begun one."""
        if unknown := [name for task in rules.tasks for name in task if name not in self._classes]:
            raise AccessDenied(f"the store has no class {name_some(unknown)}")

        def change(account: Account) -> int | None:
            if account.get("rules") is None:
                account.put("rules", value=asdict(rules))
                account.put("scoring_key", value=scoring_key)
            if (account.get("rules"), account.get("scoring_key")) != (asdict(rules), scoring_key):
                raise AccessDenied("the run was opened with other rules")
            return account.get("task")

        return self._ledger.update(run, change)

    def begin_task(self, run: str, task: int) -> None:
        """Move on to the next task, or stay in this one to redo it. There is no way back."""
        rules, _ = self._rules(run)

        def change(account: Account) -> None:
            current = account.get("task")
            if task not in ((0,) if current is None else (current, current + 1)) or task >= len(rules.tasks):
                raise AccessDenied(f"the run can't go from task {current} to task {task}")
            account.put("task", value=task)

        self._ledger.update(run, change)

    def read_class(self, run: str, name: str) -> Samples:
        """All training images of a class of the current task, uncharged."""
        rules, task_of = self._rules(run)
        current = self._ledger.look(run, lambda account: account.get("task"))
        if name not in task_of or task_of[name] != current:
            raise AccessDenied(f"class {name!r} can be read in full only during its own task")
        return self._store.fetch(name, "train", self._training_ids(name, rules))

    def draw(self, run: str, task: int, counts: Mapping[str, int], purpose: str, index: int = 0) -> Grant:
        """Random training images by class, without replacement, granted in the order asked while the quota lasts.

        A repeat of (run, task, purpose, index) returns the recorded grant at no charge.
        """
        rules, _ = self._rules(run)
        self._require_reached(run, task, counts)
        if any(count < 1 for count in counts.values()):
            raise ValueError("a draw takes at least one sample of each class that it names")

        def change(account: Account) -> dict[str, Any]:
            account.require_task(task)
            if (grant := account.get("grant", task, purpose, index)) is not None:
                return grant
            grant = {"ids": {}, "denied": []}
            usage = account.get("usage", task) or {}
            spent = sum(usage.values())
            for name, count in counts.items():
                ids = self._training_ids(name, rules)
                count = min(count, len(ids))
                accesses = len(usage) + (name not in usage)
                if _over(accesses, rules.access_limit) or _over(spent + count, rules.sample_budget):
                    grant["denied"].append(name)
                    continue
                random = _generator(rules.seed, task, purpose, index, name)
                grant["ids"][name] = pack_ids(random.choice(ids, count, replace=False))
                usage[name] = usage.get(name, 0) + count
                spent += count
            account.put("usage", task, value=usage)
            account.put("grant", task, purpose, index, value=grant)
            return grant

        grant = self._ledger.update(run, change)
        samples = {name: self._store.fetch(name, "train", unpack_ids(ids)) for name, ids in grant["ids"].items()}
        return Grant(samples, grant["denied"])

    def keep(self, run: str, task: int, exemplars: Mapping[str, Ids]) -> None:
        """Record the working memory that the task ends with, so that a checkpoint needs only its ids."""
        rules, task_of = self._rules(run)
        self._require_reached(run, task, exemplars)

        def change(account: Account) -> None:
            account.require_task(task)
            earlier = [account.get("kept", task - 1) or {}, *(grant["ids"] for grant in account.under("grant", task))]
            for name, ids in exemplars.items():
                seen = unpack_ids(b"".join(held.get(name, b"") for held in earlier))
                allowed = self._training_ids(name, rules) if task_of[name] == task else seen
                if len(ids) > rules.exemplars or not np.isin(ids, allowed).all():
                    raise AccessDenied(f"a run keeps at most {rules.exemplars} images of {name!r}, all given to it")
            account.put("kept", task, value={name: pack_ids(ids) for name, ids in exemplars.items()})
            account.delete("kept", task - 2)

        self._ledger.update(run, change)

    def restore(self, run: str, task: int, exemplars: Mapping[str, Ids]) -> dict[str, Samples]:
        """The images of the working memory that the task starts with, uncharged."""

        def question(account: Account) -> dict[str, bytes]:
            account.require_task(task)
            return account.get("kept", task - 1) or {}

        kept = self._ledger.look(run, question)
        if strange := [name for name, ids in exemplars.items() if kept.get(name) != pack_ids(ids)]:
            raise AccessDenied(f"the run did not keep these images of {name_some(strange)}")
        return {name: self._store.fetch(name, "train", ids) for name, ids in exemplars.items()}

    def scoring_images(self, run: str, scoring_key: str, names: Sequence[str]) -> dict[str, Samples]:
        """Test images by class, or validation images if the run has them. Learners are not given the key."""
        rules, _ = self._rules(run)
        key, task = self._ledger.look(run, lambda account: (account.get("scoring_key"), account.get("task")))
        if scoring_key != key:
            raise AccessDenied("test images are served to evaluators only")
        self._require_reached(run, -1 if task is None else task, names)
        if share := rules.validation:
            return {name: self._store.fetch(name, "train", self._classes[name].divide(share)[1]) for name in names}
        return {name: self._store.fetch(name, "test", self._classes[name].test) for name in names}

    def usage(self, run: str, task: int) -> dict[str, int]:
        """Samples charged in a task, by class. Each class in it is one access."""
        return self._ledger.look(run, lambda account: account.get("usage", task) or {})

    def close(self) -> None:
        self._ledger.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _rules(self, run: str) -> tuple[Rules, dict[str, int]]:
        """The run's rules, and the task of each of its classes."""
        if run not in self._opened:
            fields = self._ledger.look(run, lambda account: account.get("rules"))
            if fields is None:
                raise AccessDenied(f"run {run!r} has not been opened")
            rules = Rules(**fields)
            self._opened[run] = rules, {name: task for task, names in enumerate(rules.tasks) for name in names}
        return self._opened[run]

    def _require_reached(self, run: str, task: int, names: Iterable[str]) -> None:
        _, task_of = self._rules(run)
        if ahead := [name for name in names if task_of.get(name, task + 1) > task]:
            raise AccessDenied(f"the run has not reached class {name_some(ahead)}")

    def _training_ids(self, name: str, rules: Rules) -> Ids:
        return self._classes[name].divide(rules.validation)[0]


def _over(amount: int, limit: int | None) -> bool:
    return limit is not None and amount > limit


def _generator(*request: str | int) -> np.random.Generator:
    """Seeded by the request alone, so that neither the run's id nor the other classes asked for change a draw."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(msgpack.packb(request)).digest()[:16]))
