import csv
import os
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest
from helpers import AMU, QUICK, ROOT, flags, outcome, quick_run, wait_until
from scipy.stats import ttest_rel

from amu.cluster import sweep
from amu.cluster.resources import ResourceRequest
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings
from amu.learner.sweeps.grid import expand, read_config
from amu.learner.training.loop import Trainer
from amu.memory import InputError, Memory

FAULTY = """
import os
from amu.learner.methods.replay import Replay

class Faulty(Replay):
    def __init__(self, fault="no"):
        self.fault = fault

    def loss(self, step):
        if step.old_model and self.fault == "raises":
            raise ValueError("=1+1 <b>")
        if step.old_model and self.fault == "dies":
            os._exit(1)
        return super().loss(step)
"""


def quick_sweep(data, out, grid, **changes):
    return sweep(data, out, grid, Settings.checked(QUICK | {"in_process": True} | changes))


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def ledger(store, out):
    run = RunFolder(out).read_manifest().run
    with Memory(store) as memory:
        totals = memory.stats()["runs"][run]
        return [memory.usage(run, task) for task in range(3)], totals["denials"], totals["accesses_left"]


@pytest.fixture
def trainings(monkeypatch):
    calls, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *arguments: calls.append(1) or train(*arguments))
    return calls


@pytest.mark.slow
def test_through_ray_each_point_equals_its_single_run_and_training_is_done_once(store, tmp_path):
    grid = {"threshold": [0.5, 1.0], "access-limit": [1, None]}
    comparison = quick_sweep(store, tmp_path / "out", grid, in_process=False)
    assert len(comparison.points) == 4
    for point in comparison.points:
        single, swept = tmp_path / point.name, tmp_path / "out" / "runs" / point.name
        quick_run(store, single, **point.labels)
        assert (outcome(swept), ledger(store, swept)) == (outcome(single), ledger(store, single))
    tasks = [task for point in comparison.points for task in point.results.tasks]
    assert sum(not task.shared for task in tasks) == len({task.train_loss for task in tasks}) < 7


@pytest.mark.slow
def test_what_is_shared_across_methods_and_budgets_is_what_each_would_compute(store, tmp_path, trainings):
    grid = {"method": ["amu", "icarl", "bic", "finetune"], "exemplars": [6, 2]}
    comparison = quick_sweep(store, tmp_path / "out", grid, tasks=2)
    assert (len(comparison.points), len(trainings)) == (7, 2 + 7)
    for point in comparison.points:
        quick_run(store, tmp_path / point.name, tasks=2, **point.labels)
        assert outcome(tmp_path / "out" / "runs" / point.name) == outcome(tmp_path / point.name)


@pytest.mark.slow
def test_a_sweep_resumes_takes_added_points_and_merges_those_without_a_difference(data, tmp_path, trainings):
    first = quick_sweep(data, tmp_path, {"update": ["none", "recall"], "threshold": [0, 1]}, tasks=2)
    assert [point.name for point in first.points] == [
        "update=none",
        "update=recall,threshold=0.0",
        "update=recall,threshold=1.0",
    ]
    assert len(trainings) == 3
    again = quick_sweep(data, tmp_path, {"access-limit": [None, 1]}, tasks=2)
    assert (len(again.points), len(trainings), again.axes) == (4, 3, ["update", "threshold", "access_limit"])
    assert [(d.axis, d.baseline.labels[d.axis]) for d in again.differences] == [
        *[("update", "none")] * 3,
        ("threshold", 0),
        ("access_limit", None),
    ]
    with pytest.raises(InputError, match="another sweep"):
        quick_sweep("digits", tmp_path, {})


@pytest.mark.slow
def test_a_mended_plug_in_and_fresh_cost_nobody_else_anything(store, tmp_path, trainings):
    file, out = tmp_path / "mine.py", tmp_path / "out"
    grid = {"method": ["bic", f"{file}:Faulty"], "params.temperature": np.array([2, 2.0])}
    file.write_text(FAULTY.replace("super().loss", "typo"))
    assert [bool(point.error) for point in quick_sweep(store, out, grid, tasks=1).points] == [False, True]
    file.write_text(FAULTY)
    assert ([point.complete for point in quick_sweep(store, out, grid, tasks=1).points], len(trainings)) == (
        [True] * 2,
        3,
    )
    file.write_text(FAULTY + "# changed")
    with pytest.raises(InputError, match="has changed since"):
        quick_sweep(store, out, grid, tasks=1)

    quick_run(store, out / "runs" / "method=bic,params.temperature=2.0", fresh=True, tasks=1)
    assert "holds another run" in quick_sweep(store, out, {"method": ["bic"]}, tasks=1).points[0].error
    own = [out / "figures" / "mine.tex", out / "runs" / "notes.txt"]
    for path in own:
        path.touch()
    sweep(store, out, {}, Settings.checked(QUICK | {"in_process": True, "tasks": 1}), fresh=True)
    assert [path.exists() for path in own] == [True, True]
    assert sorted(path.name for path in (out / "runs").iterdir()) == ["notes.txt", "run"]


@pytest.mark.slow
def test_the_reports_numbers_and_files(store, tmp_path):
    comparison = quick_sweep(store, tmp_path / "out", {"access-limit": [0, None], "seed": [0, 1, 2]})
    limited, free = ([run.average_accuracy["nme"] for run in row.runs] for row in comparison.rows)
    low, high = ttest_rel(free, limited).confidence_interval()
    (difference,) = table(tmp_path / "out" / "differences.csv")
    assert [float(difference[key]) for key in ("nme", "nme_margin")] == pytest.approx(
        [(high + low) / 2, (high - low) / 2]
    )
    assert (difference["nme_verdict"] == "within noise") == (low <= 0 <= high)
    summary = table(tmp_path / "out" / "summary.csv")
    assert [(row["access_limit"], row["seeds"], row["scored_on"]) for row in summary] == [
        ("0", "3", "test"),
        ("none", "3", "test"),
    ]
    assert float(summary[1]["nme"]) == pytest.approx(sum(free) / 3)
    one, two, three = (task.test_recall for task in comparison.points[0].results.tasks)
    falls = [max(one.get(name, 0), two[name]) - three[name] for name in two]
    assert float(table(tmp_path / "out" / "results.csv")[0]["forgetting"]) == pytest.approx(100 * sum(falls) / 4)
    figures = {path.stem for path in (tmp_path / "out" / "figures").glob("*.pdf")}
    assert figures == {"curves", "access-limit", "samples-read", "recall-map", "check"}


@pytest.mark.slow
def test_points_that_raise_or_kill_their_worker_fail_alone(store, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    options = ["--method", "faulty.py:Faulty", "--grid", "params.fault=raises,dies,no", *flags()]
    done = subprocess.run([AMU, "sweep", store, "--out", "out", *options], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "amu: 2 of the points failed. The same command again retries them.\n")
    raised, died, sound = table(tmp_path / "out" / "results.csv")
    assert (raised["error"], sound["state"]) == ("ValueError: =1+1 <b> (faulty.py, line 11)", "finished")
    assert "a worker died" in died["error"]
    assert "=1+1 &lt;b&gt;" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_ctrl_c_ends_every_process_and_fails_no_point(store, tmp_path):
    command = psutil.Popen(
        [AMU, "sweep", store, "--out", tmp_path / "out", "--grid", "seed=0,1,2", *flags(epochs=10_000, first_epochs=1)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: list(tmp_path.glob("out/runs/*/checkpoints")))
    started = command.children(recursive=True)
    os.killpg(command.pid, signal.SIGINT)
    assert (command.communicate(timeout=30)[1], command.returncode) == (
        b"amu: stopped. The same command again resumes.\n",
        130,
    )
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert (len(list(tmp_path.glob("out/runs/*"))), list(tmp_path.glob("out/runs/*/error.txt"))) == (3, [])


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ("threshold=0.5,70", "--threshold can't be '70'"),
        ("treshold=0.5", "no setting --treshold"),
        ("tasks=2,7", "7 tasks need"),
        ("method=amu,icral", "give amu, balanced, icarl"),
        ("params.temperature=1,2", "parameter 'temperature'"),
        ("device=cpu,cuda", "same for all"),
        ("seed", "needs values"),
    ],
)
def test_the_whole_grid_is_checked_first(amu, data, tmp_path, grid, cause):
    status, _, error = amu("sweep", data, "--out", "out", "--grid", grid, "--tasks", 2)
    assert (status, cause in error, list(tmp_path.glob("out/[!.]*"))) == (2, True, [])


@pytest.mark.parametrize(
    ("asked", "resources", "learners"),
    [
        (ResourceRequest(2, "auto", runs=9), {"CPU": 7, "memory": 1e12}, 3),
        (ResourceRequest(1, "auto", runs=9), {"CPU": 64, "memory": 7e9}, 4),
        (ResourceRequest(1, "auto", runs=9, per_gpu=3), {"CPU": 64, "GPU": 2, "memory": 1e12}, 6),
        (ResourceRequest(1, "cpu", runs=9), {"CPU": 64, "GPU": 2, "memory": 1e12}, 9),
    ],
)
def test_as_many_learners_as_cores_memory_and_gpus_allow(asked, resources, learners):
    assert asked.learners([resources]) == learners


def test_a_clusters_learners_are_counted_node_by_node():
    nodes, request = [{"CPU": 6, "memory": 1e12}] * 2, ResourceRequest(1, "auto", runs=3, on_cluster=True)
    assert request.default_threads(nodes) == 3
    assert ResourceRequest(4, "auto", runs=3).learners(nodes) == 2
    assert ResourceRequest(4, "auto", runs=3, on_cluster=True).wanted(nodes) == 3
    assert ResourceRequest(4, "cuda", per_gpu=2).demand(nodes) == {"CPU": 4, "GPU": 0.5}
    assert ("memory" in request.demand(nodes), "memory" in request.demand([{"CPU": 6, "memory": 4e9}])) == (False, True)


@pytest.mark.parametrize("config", sorted(ROOT.glob("experiments/*.toml")), ids=lambda p: p.stem)
def test_each_experiments_file_is_a_grid_of_distinct_settings(config):
    points = [repr(point) for point in expand(*read_config(config))]
    assert len(set(points)) == len(points) > 0


def test_waiting_points_stay_in_a_stopped_sweep_and_deleted_ones_leave(amu, store, tmp_path, monkeypatch):
    out = tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("amu.cluster.sweeping._run_points", lambda *_: 1 / 0)
        quick_sweep(store, out, {"seed": [0, 1]}, tasks=1)
    points = quick_sweep(store, out, {"seed": [2], "class-order": ["none"]}, tasks=1).points
    assert [(point.seed, point.complete) for point in points] == [(0, False), (1, False), (2, True)]
    (out / "runs" / "seed=0").rmdir()
    amu("report", out)
    assert [row["seed"] for row in table(out / "results.csv")] == ["1", "2"]


def test_a_page_is_drawn_again_if_its_results_changed_while_it_was_being_drawn(reference, tmp_path, monkeypatch):
    folder, draw = RunFolder(shutil.copytree(reference, tmp_path / "run")), RunFolder.write_report
    whole = folder.read_results()
    folder.write_results(whole.model_copy(update={"tasks": whole.tasks[:1]}))
    with monkeypatch.context() as patch:
        patch.setattr(
            RunFolder, "write_report", lambda *given: (draw(*given), folder.write_results(whole), draw(*given))
        )
        folder.refresh_report()
    assert "Unfinished" in folder.report.read_text()
    folder.refresh_report()
    assert "Unfinished" not in folder.report.read_text()
