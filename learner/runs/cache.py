"""Training is a pure function, so runs that would compute the same thing take it from each other's checkpoints."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...evaluation import Score
from ...memory import InputError
from ..catalogue import METHODS
from ..host import release
from ..settings import Role, with_role, without_unrecorded
from .folder import RunFolder
from .plan import Plan


def training_key(plan: Plan, task: int, data: str, incoming_state: str) -> str:
    """A hash of all that a task's training depends on."""
    left_out = with_role(Role.INDIRECT)
    if not plan.trains_on_draws(task):
        left_out |= with_role(Role.SWAPS)
    if not task:
        left_out |= with_role(Role.OLD_CLASSES)
    settings = plan.settings.model_dump(mode="json", exclude=left_out)
    parameters = {kind: plan.parts.parameters(kind) for kind in ("method", "backbone", "update") if kind in settings}
    if not task and (method := METHODS.get(plan.settings.method)) and method.at_first:
        settings["method"], parameters["method"] = method.at_first, {}
    code = [plan.code.get(settings[kind].rpartition(":")[0]) for kind in parameters]
    inputs = [data, incoming_state, plan.tasks[: task + 1], plan.settings.epochs_of(task), plan.threads]
    if plan.settings.recipe == "pretrained":
        inputs.append(plan.settings.fine_tune)
    if plan.revision > 1:
        inputs.append(plan.revision)
    described = json.dumps([inputs, without_unrecorded(settings), parameters, code, release()], default=repr)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


class TaskCache:
    """What the runs of one driver have computed. Each run may have a thread of its own."""

    def __init__(self) -> None:
        self.scores: dict[tuple[str | None, ...], Score] = {}  # by training key, final state and --compare
        self._trained: dict[str, tuple[RunFolder, int]] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()

    def add_finished(self, folder: RunFolder) -> None:
        with suppress(InputError):  # if that run is wanted, it will say what is wrong with it
            results = folder.read_results()
            for task, result in enumerate(results.tasks if results else []):
                self._trained.setdefault(result.training, (folder, task))

    @contextmanager
    def checkpoint(self, key: str, folder: RunFolder, task: int) -> Iterator[bytes | None]:
        """A checkpoint with this training. If there is none, the block makes it while runs that want it wait."""
        with self._lock:
            turn = self._turns[key]
        with turn:
            if not (found := self._read(key)):
                yield None
                self._trained[key] = folder, task
                return
        yield found

    def _read(self, key: str) -> bytes | None:
        with suppress(KeyError, InputError):
            folder, task = self._trained[key]
            content, record = folder.read_checkpoint(task)
            return content if record.training == key else None
        return None
