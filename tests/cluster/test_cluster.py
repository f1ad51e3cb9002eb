"""Jobs on a cluster whose workers see none of the head's files. tests/cluster_trials.py has the longer cases."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import ROOT, outcome, quick_run, wait_until
from nodes import LOOPBACK_WORKER, can_isolate, ledgers, start_worker, titled

from amu.cluster.private_ray import private_ray
from amu.cluster.submitted import resolve_paths
from amu.learner.progress import Observer
from amu.learner.settings import Settings
from amu.memory import InputError


@pytest.mark.skipif(not can_isolate(), reason="needs unshare, and the right to make namespaces")
@pytest.mark.slow
def test_a_run_outlives_its_learner_and_its_memory_actor_and_refuses_the_impossible(
    store, tmp_path, tmp_path_factory, monkeypatch
):
    method = f"{shutil.copy(ROOT / 'examples' / 'my_method.py', tmp_path)}:Anchored"
    same = {"method": method, "update": "recall", "epochs": 6}
    quick_run(store, tmp_path / "undisturbed", **same)
    observer, notices = Observer(), []
    observer.notice = notices.append
    with private_ray(cpus=0) as head, ThreadPoolExecutor(1) as beside:
        import ray

        start = [sys.executable, "-c", LOOPBACK_WORKER, head.address]
        worker = start_worker(start, tmp_path, tmp_path_factory.mktemp("home"))
        try:
            wait_until(lambda: len(ray.nodes()) == 2)
            same |= {"in_process": False, "address": head.address, "observer": observer}
            job = beside.submit(quick_run, store, tmp_path / "out", **same)
            wait_until(lambda: job.done() or (tmp_path / "out" / "results.json").exists())
            wait_until(lambda: job.done() or titled(worker, "LearnerActor.learn"))
            for actor in *titled(worker, "LearnerActor"), *titled(psutil.Process(), "MemoryActor"):
                actor.kill()
            job.result(120)
            assert [notice for notice in notices if "a worker died" in notice and "Trying again" in notice]

            monkeypatch.setattr("amu.cluster.capacity.AUTOSCALER_SECONDS", 0)
            with pytest.raises(InputError, match=r"no node has a learner's 64 CPU.*The largest has 1 CPU"):
                quick_run(store, tmp_path / "out", fresh=True, **same | {"threads": 64})
        finally:
            worker.kill()
    assert outcome(tmp_path / "out") == outcome(tmp_path / "undisturbed")
    disturbed, undisturbed = ledgers(store, [tmp_path / "out", tmp_path / "undisturbed"])
    assert disturbed == undisturbed
    assert disturbed[1][1] > 0


def test_a_submitted_job_keeps_nothing_in_its_temporary_folder(store, tmp_path, monkeypatch):
    uploaded = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0"
    shutil.copytree(store, uploaded / "uploaded-store")
    monkeypatch.chdir(uploaded)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    data, out, settings = resolve_paths("store", "runs/a", Settings(), print)
    assert (data, out, settings.address) == (store, tmp_path / "runs" / "a", "auto")
    assert resolve_paths("digits", "/data/a", Settings(), print)[:2] == ("digits", Path("/data/a"))
    with pytest.raises(InputError, match="ledger would be lost"):
        resolve_paths("uploaded-store", "runs/a", Settings(), print)


@pytest.mark.parametrize("name", ["hosts", "aws"])
def test_the_cluster_files_fit_rays_schema_and_keep_authentication(name):
    import jsonschema
    import ray

    config = yaml.safe_load((ROOT / "deploy" / f"{name}.yaml").read_text())
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text()))
    assert config["auth_mode"] == "token"
    assert "0.0.0.0" not in str(config)
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in config.get("available_node_types", {}).values())
