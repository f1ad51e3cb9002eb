"""A Ray instance for one job: on loopback, calling nothing outside, and gone when the job ends."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ..memory import InputError
from .signals import signals_deferred

STAY_ON_THIS_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or 127.0.0.1 is replaced by the outward address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # one report is sent despite the opt-out
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working directory
}
SYSTEM_CONFIG = {
    # Otherwise an idle Python process is started for each core.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    # When a daemon interrupts one compute thread, all of them wait.
    "worker_niceness": 0,
    "raylet_report_resources_period_milliseconds": 1000,
    "task_events_report_interval_ms": 0,
    # A draw then reuses the last one's pages, and a small one skips the object store.
    "free_objects_period_milliseconds": 0,
    "max_direct_call_object_size": 1 << 20,
}
OBJECT_STORE_BYTES = 1 << 30
USER_HOME = "AMU_USER_HOME"


class Access(NamedTuple):
    """What another process on this machine needs to join a private Ray."""

    address: str
    token: str


@contextmanager
def private_ray(cpus: int, gpus: int = 0, metrics: bool = False) -> Iterator[Access]:
    """Ray schedules this many cores and GPUs."""
    token = secrets.token_hex(32)
    # Not under TMPDIR, which can be too long for the 107 bytes of a socket's path.
    with (
        tempfile.TemporaryDirectory(prefix="amu-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        on_loopback(token),
    ):
        import ray

        from .ray_internals import stop_monitors

        try:
            with _private_home(folder), signals_deferred():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    _node_ip_address="127.0.0.1",
                    _temp_dir=folder,
                    _system_config=SYSTEM_CONFIG | {"enable_metrics_collection": metrics},
                )
                stop_monitors()
            yield Access(ray.get_runtime_context().gcs_address, token)
        finally:
            with signals_deferred():
                started = _processes(folder)
                ray.shutdown()
                _end(started)


@contextmanager
def on_loopback(token: str) -> Iterator[None]:
    """The surroundings in which to start or join a private Ray."""
    with _environment(STAY_ON_THIS_MACHINE | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}):
        import ray

        from .ray_internals import as_a_single_machine

        if ray.is_initialized():
            raise InputError("this process is already connected to Ray: give its address, or run in process")
        with as_a_single_machine():
            yield


def restore_home() -> None:
    """In an actor: undo the private home that it inherited from Ray's daemons."""
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]


def _private_home(folder: str) -> AbstractContextManager[None]:
    # Without this file in its home, Ray asks the clouds' metadata addresses where it is running.
    (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
    return _environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase(), USER_HOME: str(Path.home())})


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """With these variables set. Afterwards all is as before, as Ray sets some of its own too."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _processes(folder: str) -> list[psutil.Process]:
    """The daemons that this process started in `folder`, and all that they started."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if folder in " ".join(child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found


def _end(processes: list[psutil.Process]) -> None:
    """Ray's shutdown doesn't wait for workers, and a busy one outlives it."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)
