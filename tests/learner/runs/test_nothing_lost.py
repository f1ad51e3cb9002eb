"""Runs and sweeps delete only what they wrote, and never show old numbers for new work."""

import errno
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
from helpers import AMU, QUICK, flags, outcome, quick_run, write_class
from PIL import Image

from amu.cluster import run, sweep
from amu.learner.models.hardware import Hardware
from amu.learner.models.network import Network
from amu.learner.models.other_backbones import Adapted, pretrained
from amu.learner.runs.folder import RunFolder
from amu.learner.runs.plugins import parameters_for
from amu.learner.settings import Settings
from amu.learner.training.optimizers import Optimizer
from amu.memory import InputError, Memory, verify

METHOD = """
import torch
from amu.learner.objective import Objective
from lab.weights import STRENGTH

class Mine(Objective):
    def __init__(self, tag: str = ""):
        assert isinstance(tag, str)

    def loss(self, step):
        return STRENGTH * torch.nn.functional.cross_entropy(step.logits, step.labels)
"""


def quick_sweep(data, out, fresh=False, **changes):
    return sweep(data, out, {"seed": [0]}, Settings.checked(QUICK | {"in_process": True} | changes), fresh=fresh)


@pytest.mark.parametrize(("start", "inner"), [(quick_run, "."), (quick_sweep, "runs/seed=0")])
@pytest.mark.slow
def test_fresh_keeps_a_users_files(data, tmp_path, start, inner):
    start(data, tmp_path)
    own = [f"{inner}/checkpoints/best.safetensors", f"{inner}/notes.txt", "run-store/README", "run-store/shards/000/x"]
    for name in own:
        (tmp_path / name).write_text("mine")
    start(data, tmp_path, fresh=True, tasks=2)
    assert [(tmp_path / name).read_text() for name in own] == ["mine"] * 4
    assert (len(list(tmp_path.rglob("task-*"))), verify(tmp_path / "run-store").runs) == (2, 1)


@pytest.fixture
def method(tmp_path, monkeypatch):
    """A method that imports a package from the path, which imports another module."""
    (tmp_path / "path/lab").mkdir(parents=True)
    (tmp_path / "path/lab/weights.py").write_text("from lab_constants import STRENGTH")
    (tmp_path / "path/lab_constants.py").write_text("STRENGTH = 1")
    (tmp_path / "mine.py").write_text(METHOD)
    monkeypatch.syspath_prepend(tmp_path / "path")
    yield f"{tmp_path}/mine.py:Mine"
    for name in "lab", "lab.weights", "lab_constants":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("start", [quick_run, quick_sweep])
def test_a_changed_module_that_a_method_imports_is_refused(data, tmp_path, method, start):
    for _ in range(2):
        start(data, tmp_path / "out", method=method, tasks=1)
    (tmp_path / "path/lab_constants.py").write_text("STRENGTH = 2")
    with pytest.raises(InputError, match="a module that it imports"):
        start(data, tmp_path / "out", method=method, tasks=1)


def test_a_setting_that_is_newer_than_a_run_must_be_at_its_default(data, reference, tmp_path):
    out = shutil.copytree(reference, tmp_path / "out")
    manifest = json.loads((out / "run.json").read_text())
    del manifest["settings"]["sample_budget"], manifest["settings"]["warmup"]
    (out / "run.json").write_text(json.dumps(manifest))
    for name, value in {"sample_budget": 5, "warmup": 0.5}.items():
        with pytest.raises(InputError, match=f"was none and is now {value}"):
            quick_run(data, out, **{name: value})
    assert quick_run(data, out).complete


def test_a_run_whose_source_reads_otherwise_now_resumes_from_its_own_store(reference, tmp_path):
    out = shutil.copytree(reference, tmp_path / "out")
    (out / "results.json").unlink()
    (out / "checkpoints/task-003.safetensors").unlink()
    quick_run(out / "run-store", out)
    assert outcome(out) == outcome(reference)


def test_a_parameter_is_read_by_its_type(amu, data, tmp_path, method):
    @dataclass
    class Part:
        tag: str
        optional: str | None
        count: int
        on: bool

    given = {"tag": "007", "optional": "none", "count": "007", "on": "true"}
    assert parameters_for(Part, given) == {"tag": "007", "optional": None, "count": 7, "on": True}
    assert parameters_for(lambda rate, name="": None, {"rate": "0.5", "name": "1"}) == {"rate": 0.5, "name": "1"}
    assert amu("run", data, "--out=out", "--params.tag", 1, *flags(method=method, tasks=1, in_process=True))[0] == 0
    assert json.loads((tmp_path / "out/results.json").read_text())["settings"]["params"] == {"tag": "1"}


@pytest.mark.parametrize(("optimizer", "revision", "left"), [("adam", 2, 0.9), ("muon", 2, 0.9), ("adam", 1, 1)])
def test_weight_decay_reaches_linear_layers_but_in_runs_that_began_without(optimizer, revision, left):
    network = Network(lambda: Adapted(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 4)), 4))
    network.grow(2, seed=0)
    layer = network.backbone.module[1]
    before = [each.detach().clone() for each in (layer.weight, layer.bias, network.class_weights)]
    settings = Settings(optimizer=optimizer, learning_rate=0.1, weight_decay=1, warmup=0).with_recipe()
    loss = 0 * sum(parameter.sum() for parameter in network.parameters())
    Optimizer(network, settings, 1, Hardware.find("cpu"), revision).step(loss)
    for now, then, share in zip((layer.weight, layer.bias, network.class_weights), before, (left, 1, 1), strict=True):
        torch.testing.assert_close(now.detach(), share * then)


@pytest.mark.slow
def test_a_run_sees_the_whole_image_and_few_classes_need_no_number_of_tasks(tmp_path):
    for seed, (name, colour) in enumerate({"a": "red", "b": "green", "c": "blue", "d": "white"}.items()):
        write_class(tmp_path / "noise" / "n", 20, seed)
        (tmp_path / "data" / name).mkdir(parents=True)
        for file in (tmp_path / "noise" / "n").iterdir():
            strip = Image.new("RGB", (64, 16), colour)
            strip.paste(Image.open(file).resize((32, 16)), (16, 0))
            strip.save(tmp_path / "data" / name / file.name)
    common = {"in_process": True, "threads": 1, "epochs": 4, "batch_size": 16, "method": "replay"}
    whole, crop = (run(tmp_path / "data", tmp_path / str(f), Settings(framing=f, **common)) for f in (None, "crop"))
    assert (len(whole.tasks), whole.tasks[-1].accuracy["nme"], crop.tasks[-1].accuracy["nme"] < 70) == (2, 100, True)


@pytest.mark.parametrize(("number", "hinted"), [(errno.ENOSPC, True), (errno.EROFS, False), (errno.ELOOP, False)])
def test_only_an_error_that_may_pass_suggests_a_repeat(amu, data, monkeypatch, number, hinted):
    def fail(*_):
        raise OSError(number, "it failed")

    monkeypatch.setattr("amu.memory.ingest", fail)
    assert ("again resumes" in amu("memory", "ingest", "store", data)[2]) == hinted


@pytest.mark.parametrize("with_runs", [False, True])
def test_a_store_on_a_read_only_mount_is_checked_and_described(store, reference, with_runs):
    path = reference / "run-store" if with_runs else store
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("can't mount")

    def there(*arguments):
        return subprocess.run([*mounted, AMU, "memory", *arguments], capture_output=True, text=True)

    assert there("verify", path).stdout == f"Images checked: 150. Runs checked: {with_runs:d}. Faults: 0.\n"
    assert len(json.loads(there("stats", path, "--json").stdout)["runs"]) == with_runs
    refused = there("forget", path, "--class", "a")
    assert ("ead-only" in refused.stderr, "resumes" in refused.stderr) == (True, False)


def test_a_cached_model_loads_without_the_hub_and_another_fails_at_once(tmp_path, monkeypatch):
    import timm
    from huggingface_hub import constants
    from safetensors.torch import save_file

    model, cached = timm.create_model("test_resnet"), tmp_path / "models--timm--test_resnet.r160_in1k"
    (cached / "snapshots/0").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0")
    save_file(model.state_dict(), cached / "snapshots/0/model.safetensors")
    asked = []

    def down(url, **_):
        asked.append(url)
        raise ConnectionError("no route")

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", down)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", down)
    assert (pretrained("test_resnet.r160_in1k", 32).conv1[0].weight == model.conv1[0].weight).all()
    assert not asked
    with pytest.raises(InputError, match=r"can't load the pretrained model test_vit\.r160_in1k: no route"):
        pretrained("test_vit.r160_in1k", 32)
    assert len(asked) == 1


def test_fresh_removes_the_account_of_the_run_that_it_replaces_and_no_other(store, tmp_path):
    def accounts():
        with Memory(store) as memory:
            return set(memory.stats()["runs"])

    quick_run(store, tmp_path / "first", tasks=1, epochs=1)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    for name in "copy", "copy":
        quick_run(store, tmp_path / name, fresh=True, tasks=1, epochs=1)
        assert accounts() == {RunFolder(tmp_path / each).read_manifest().run for each in ("first", "copy")}
