"""Calls to actors that look, and fail, like calls to plain objects."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..memory import InputError

MOST_RESTARTS = 20
ONE_PROCESS = "a connection to a server belongs to one process: draw in the main one, or use Memory(store) in workers"


class WorkerLost(ChildProcessError):
    """An actor's process died. The run can be resumed."""


@dataclass(frozen=True)
class Call:
    """A call in flight."""

    reference: ray.ObjectRef

    def done(self, timeout: float | None = 0) -> bool:
        return bool(ray.wait([self.reference], timeout=timeout)[0])

    def result(self) -> Any:
        with explained():
            return ray.get(self.reference)


def results(calls: Sequence[Call]) -> list[Any]:
    """Of calls that wait for each other. The first to fail is raised, as the others may then never end."""
    waiting = [call.reference for call in calls]
    while waiting:
        (done,), waiting = ray.wait(waiting)
        Call(done).result()
    return [call.result() for call in calls]


@contextmanager
def explained() -> Iterator[None]:
    """Ray's errors become the actor's own, or a lost worker."""
    try:
        yield
    except RayTaskError as error:
        with explained():  # a call also fails if its arguments were on a lost node
            raise error.cause from error
    except OutOfMemoryError as error:
        raise WorkerLost("a worker was stopped because the machine ran out of memory") from error
    except RayError as error:
        raise WorkerLost(f"a worker died ({str(error).strip().splitlines()[-1].split('. ')[0][:160]})") from error


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def lasting_here() -> dict[str, Any]:
    """The options of a light actor on this node, which Ray restarts, and any call to which may be repeated."""
    return {
        "num_cpus": 0,  # so that it starts even when all are held
        "scheduling_strategy": on_node(ray.get_runtime_context().get_node_id()),
        "max_restarts": MOST_RESTARTS,
        "max_task_retries": -1,
    }


class Remote:
    """Forwards each method call to an actor and waits for it."""

    def __init__(self, actor: Any) -> None:
        self._actor, self._pid = actor, os.getpid()

    def __reduce__(self) -> NoReturn:
        raise InputError(ONE_PROCESS)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        if os.getpid() != self._pid:  # Ray would wait for ever
            raise InputError(ONE_PROCESS)
        return lambda *args, **kwargs: Call(getattr(self._actor, method).remote(*args, **kwargs)).result()
