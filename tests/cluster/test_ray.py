import ipaddress
import os
import signal
import subprocess
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from helpers import AMU, QUICK, flags, outcome, quick_run, wait_until

from amu.cluster.private_ray import private_ray
from amu.cluster.resources import ResourceRequest
from amu.learner.progress import Observer
from amu.learner.runs.data import Data
from amu.learner.runs.folder import RunFolder
from amu.learner.runs.preparation import prepare
from amu.learner.settings import Settings
from amu.memory import AccessDenied, InputError


class Command:
    """`amu run` in its own process group, as a terminal starts it."""

    def __init__(self, data, out, options):
        self.mark = uuid.uuid4().hex
        self.seen = set()
        self.process = subprocess.Popen(
            [AMU, "run", data, "--out", out, *options],
            env=os.environ | {"AMU_TEST_MARK": self.mark},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
        )

    def processes(self):
        """Every live process that came from the command, orphans included."""
        with suppress(psutil.Error):
            self.seen |= set(psutil.Process(self.process.pid).children(recursive=True))
        candidates = psutil.process_iter(["environ"])
        self.seen |= {p for p in candidates if (p.info["environ"] or {}).get("AMU_TEST_MARK") == self.mark}
        return [process for process in self.seen if is_alive(process)]

    def titled(self, text):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if text in " ".join(process.cmdline()) else []
        return found

    def wait_for(self, condition):
        wait_until(lambda: (self.processes() and condition()) or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.stderr.read()

    def finish(self):
        error = self.process.communicate(timeout=60)[1]
        return self.process.returncode, error


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def start(data, tmp_path):
    commands = []

    def start(**changes):
        commands.append(Command(data, tmp_path / "out", flags(**changes)))
        return commands[-1]

    yield start
    for command in commands:
        for process in command.processes():
            process.kill()


@pytest.mark.slow
def test_killed_and_resumed_through_ray_equals_undisturbed_in_process(start, data, tmp_path):
    quick_run(data, tmp_path / "undisturbed", epochs=6)
    killed = start(epochs=6)
    killed.wait_for(RunFolder(tmp_path / "out").checkpoint(0).exists)
    killed.process.kill()
    # Ray's two idle agents take a minute to give up on their dead server. Nothing that computes may stay.
    wait_until(lambda: not killed.titled("Actor"))
    assert not RunFolder(tmp_path / "out").checkpoint(2).exists()
    assert start(epochs=6).finish() == (0, "")
    assert outcome(tmp_path / "out") == outcome(tmp_path / "undisturbed")


@pytest.mark.slow
def test_ray_stays_on_loopback_and_ctrl_c_leaves_nothing(start):
    command = start(epochs=100_000)
    command.wait_for(lambda: command.titled("LearnerActor.learn"))
    sockets = [socket for process in command.processes() for socket in process.net_connections("inet")]
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 4
    for address in (end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end):
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    (home,) = {Path(p.environ()["HOME"]) for p in command.processes() if p.name() in ("raylet", "gcs_server")}
    assert (home / "ray_bootstrap_config.yaml").read_text() == "{}"

    os.killpg(command.process.pid, signal.SIGINT)
    assert command.finish() == (130, "amu: stopped. The same command again resumes.\n")
    assert (command.processes(), home.exists()) == ([], False)


@pytest.mark.slow
def test_ctrl_c_while_ray_starts_leaves_nothing(start):
    command = start()
    command.wait_for(lambda: len(command.seen) > 1)
    os.killpg(command.process.pid, signal.SIGINT)
    assert command.finish()[0] == 130
    assert command.processes() == []


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.slow
def test_one_allowed_core_means_one_thread_and_no_deadlock(data, reference, tmp_path):
    subprocess.run(
        [AMU, "run", data, "--out", tmp_path / "ray", *flags(threads=2)],
        preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        check=True,
        timeout=120,
    )
    assert {task["threads"] for task in outcome(tmp_path / "ray")} == {1}
    assert outcome(tmp_path / "ray") == outcome(reference)


@pytest.mark.slow
def test_with_64_cores_scoring_has_its_own_actor_and_the_numbers_are_the_same(data, tmp_path, monkeypatch):
    monkeypatch.setattr("amu.cluster.resources.allowed_cores", lambda: 64)
    titles = []
    observer = Observer()
    observer.scored = lambda task, result: titles.append(
        [p.cmdline()[:1] for p in psutil.Process().children(recursive=True)]
    )
    environment = dict(os.environ)
    quick_run(data, tmp_path / "ray", observer=observer, in_process=False, threads=2)
    assert sum("ray::EvaluatorActor" in "".join(title) for title in titles[0]) == 2
    assert len(titles[0]) < 16
    assert dict(os.environ) == environment
    quick_run(data, tmp_path / "local", threads=2)
    assert outcome(tmp_path / "ray") == outcome(tmp_path / "local")


def test_the_learner_gets_a_gpu_the_memory_none_and_rules_hold_through_ray(data, tmp_path):
    with private_ray(cpus=1, gpus=2):
        from amu.cluster.calls import Remote
        from amu.cluster.server import start_memory
        from amu.cluster.worker_group import WorkerGroup

        job = prepare(
            Data.open(data, tmp_path, Observer()),
            RunFolder(tmp_path),
            Settings(**QUICK | {"device": "auto"}),
            1,
            False,
            Observer(),
        )
        memory, group = Remote(start_memory(job.store)), WorkerGroup(ResourceRequest(1, "auto").demand([{"GPU": 2}]))
        assert [len(Remote(group.learner).gpus()), len(memory.gpus())] == [1, 0]

        memory.open_run("run", replace(job.plan.rules, access_limit=1), "key")
        memory.begin_task("run", 0)
        first, second = job.plan.tasks[0]
        assert memory.draw("run", 0, {first: 2, second: 2}, "swap").denied == [second]
        with pytest.raises(AccessDenied):
            memory.read_class("run", job.plan.tasks[1][0])
        with pytest.raises(AccessDenied):
            memory.scoring_images("run", "run", [first])

        with pytest.raises(InputError, match="already connected"), private_ray(cpus=1):
            pass
