"""Two workers on the CPU, through gloo."""

import ipaddress
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
import pytest
import torch
from helpers import quick_run
from nodes import ledgers, titled

from amu.cluster.private_ray import private_ray
from amu.learner.progress import Observer
from amu.learner.training.data_parallel import Worker

# No normalisation and no random choice, so two halves of a batch must add up to the whole.
PLAIN = """
import os, pathlib
from torch import nn
from amu.learner.methods.replay import Replay

def linear():
    return nn.Conv2d(3, 8, 16)

class DiesOnce(Replay):
    def loss(self, step):
        import torch.distributed as together
        mark = pathlib.Path({mark!r})
        if step.old_classes and together.is_initialized() and together.get_rank() and not mark.exists():
            mark.touch()
            os._exit(1)
        return super().loss(step)
"""


def test_workers_divide_each_batch_and_none_goes_empty():
    for new, old, count in (5, 4, 2), (0, 7, 3), (6, 0, 4), (1, 1, 3):
        parts = [Worker(rank, count).part_of(torch.arange(new), new + torch.arange(old)) for rank in range(count)]
        taken = torch.cat([chosen for chosen, _ in parts]).tolist()
        assert (set(taken), len(taken)) == (set(range(new + old)), max(new + old, count))
        assert all((chosen < new).tolist() == [at < own for at in range(len(chosen))] for chosen, own in parts)


def test_more_workers_than_cores_are_refused_before_anything_is_written(amu, data, tmp_path, monkeypatch):
    monkeypatch.setattr("amu.cluster.resources.allowed_cores", lambda: 2)
    status, _, said = amu("run", data, "--out", "out", "--data-parallel", 3, "--device", "cpu")
    assert (status, "has room for 2" in said, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.slow
def test_two_workers_learn_what_one_does_are_charged_once_and_redo_a_task(store, tmp_path):
    (own := tmp_path / "own.py").write_text(PLAIN.format(mark=str(tmp_path / "died")))
    same = {"method": f"{own}:DiesOnce", "backbone": f"{own}:linear", "augment": "none", "optimizer": "sgd", "tasks": 2}
    same |= {"learning_rate": 0.001, "batch_size": 128, "exemplars": 4, "epochs": 4}
    observer, notices, addresses = Observer(), [], set()
    observer.notice = notices.append
    with private_ray(cpus=2) as head, ThreadPoolExecutor(1) as beside:
        together = {"data_parallel": 2, "in_process": False, "address": head.address, "observer": observer}
        for update in "stream", "repair":
            one = quick_run(store, tmp_path / f"{update}-1", update=update, **same)
            job = beside.submit(quick_run, store, tmp_path / f"{update}-2", update=update, **same | together)
            while not wait([job], 0.5).done:
                with suppress(psutil.Error):
                    for process in titled(psutil.Process(), "LearnerActor"):
                        addresses |= {socket.laddr.ip for socket in process.net_connections("inet")}
            two = job.result(120)
            assert two.tasks[0].losses == pytest.approx(one.tasks[0].losses, rel=0.01)
            assert two.tasks[1].losses == pytest.approx(one.tasks[1].losses, rel=0.05)
            assert [task.train_images for task in two.tasks] == [task.train_images for task in one.tasks]
            charged = ledgers(store, [tmp_path / f"{update}-{n}" for n in (1, 2)])
            assert charged[0] == charged[1]
    assert len([notice for notice in notices if "a worker died" in notice]) == 1
    assert {ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses} == {True}
