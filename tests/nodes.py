"""Ray workers that are machines of their own, as far as namespaces can make them, and ways to harm a job."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from amu.learner.runs.folder import RunFolder
from amu.memory import Memory

RAY = Path(sys.executable).with_name("ray")
ISOLATE = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

# `ray start` joins a cluster only by an outward address.
LOOPBACK_WORKER = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, object_store_memory=1 << 28))
signal.pause()
"""


def can_isolate():
    with suppress(FileNotFoundError):
        return subprocess.run([*ISOLATE, "true"], capture_output=True).returncode == 0
    return False


def start_worker(start, hidden, home, enter=()):
    """It has its own processes, and an empty folder in place of `hidden`. Killing it ends all of it at once."""
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the clouds where it is
    hide = ["sh", "-c", 'mount -t tmpfs -o ro none "$0" && exec "$@"', hidden]
    command = [*enter, *ISOLATE, *hide, *start]
    return psutil.Popen(command, cwd=home, env=os.environ | {"HOME": str(home)}, stdout=subprocess.DEVNULL)


def titled(parent, text):
    """The processes under `parent` that Ray has named so, such as 'LearnerActor.learn'."""
    found = []
    for process in parent.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if text in " ".join(process.cmdline()) else []
    return found


def ledgers(store, folders):
    """What each run was charged, task by task, and its totals."""
    with Memory(store) as memory:
        totals, found = memory.stats()["runs"], []
        for manifest in (RunFolder(folder).read_manifest() for folder in folders):
            usage = [memory.usage(manifest.run, task) for task in range(len(manifest.tasks))]
            found.append((usage, [totals[manifest.run][key] for key in ("accesses", "samples_read", "denials")]))
    return found
