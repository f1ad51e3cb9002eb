"""The CUDA branches. They run on a real GPU, or with PRETEND_CUDA=bfloat16 or float16 on a pretend one."""

import json
import os
from unittest.mock import patch

import numpy as np
import pretend_cuda as pretend
import pytest
import timm  # noqa: F401  before the patches
import torch
import torch._dynamo
from helpers import ROOT, outcome, quick_run
from torch.utils._python_dispatch import _disable_current_modes

from amu.learner import Recognizer
from amu.learner.catalogue import METHODS
from amu.learner.models import hardware, onnx_conversion
from amu.learner.models.hardware import Hardware
from amu.learner.progress import Observer
from amu.learner.training import muon
from amu.memory import InputError

PRETENDED = os.environ.get("PRETEND_CUDA")
pytestmark = pytest.mark.skipif(not (PRETENDED or torch.cuda.is_available()), reason="needs a GPU, or PRETEND_CUDA")
only_pretended = pytest.mark.skipif(not PRETENDED, reason="needs the pretend device")


@pytest.fixture(scope="module", autouse=True)
def gpu(data, backbone):
    if not PRETENDED:
        yield
        return
    with pytest.MonkeyPatch.context() as patches, pretend.pretend_cuda(PRETENDED):
        # The exporter works on the CPU, but would ask the driver of any GPU for its random state.
        without_gpu = patch.object(torch.cuda, "is_available", lambda: False)(onnx_conversion.to_onnx)
        patches.setattr(onnx_conversion, "to_onnx", _disable_current_modes()(without_gpu))
        yield


def on_gpu(data, out, **changes):
    return quick_run(data, out, **{"device": "cuda", "tasks": 2, "epochs": 1} | changes)


@pytest.mark.parametrize(
    "changes",
    [
        *({"method": method} for method in METHODS),
        {"method": f"{ROOT}/examples/ewc.py:Ewc"},
        {
            "update": "repair",
            "optimizer": "sgd",
            "learning_rate": "0.003",
            "colour": "0.2",
            "cutout": "0.3",
            "cutmix": "0.5",
        },
        {"recipe": "best"},
        {"recipe": "paper"},
        {"backbone": "test_vit", "optimizer": "adam"},
        {"strategy": "nearest", "compare": "slp"},
        {"strategy": "herding", "augment": "none"},
    ],
    ids=lambda changes: "-".join(value.rpartition("/")[2] for value in changes.values()),
)
def test_a_run_has_the_losses_that_it_has_on_a_cpu(data, tmp_path, changes, monkeypatch):
    if PRETENDED:
        monkeypatch.setattr(muon, "MOST_PADDED_VALUES", 0)  # padding is slow here, and has a test of its own
    ours, expected = on_gpu(data, tmp_path / "gpu", **changes), on_gpu(data, tmp_path / "cpu", **changes, device="cpu")
    assert {(task.device, task.precision) for task in ours.tasks} == {("cuda", PRETENDED or ours.tasks[0].precision)}
    losses = [task.train_loss for task in ours.tasks]
    assert losses == pytest.approx([task.train_loss for task in expected.tasks], rel=0.15)


@pytest.mark.skipif(PRETENDED == "float16", reason="float16 uses no graphs")
@pytest.mark.parametrize(
    "changes",
    [
        {"method": "amu", "update": "repair"},
        {"method": "balanced", "sample_budget": 6},
        {"method": "der++", "update": "stream", "optimizer": "sgd", "learning_rate": 0.01},
        {"method": "er-ace", "optimizer": "adam"},
    ],
    ids=lambda changes: changes["method"],
)
def test_graphed_steps_train_as_ordinary_ones(data, tmp_path, changes, monkeypatch):
    if PRETENDED:
        monkeypatch.setattr(muon, "MOST_PADDED_VALUES", 0)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = on_gpu(data, tmp_path / "graphed", epochs=3, batch_size=32, **changes)
    assert len(replays) >= 6
    ordinary = on_gpu(data, tmp_path / "ordinary", cuda_graphs=False, epochs=3, batch_size=32, **changes)
    for ours, expected in zip(graphed.tasks, ordinary.tasks, strict=True):
        assert ours.losses == pytest.approx(expected.losses, rel=0.02)


def test_a_subclass_is_not_graphed_unless_it_says_so(data, tmp_path):
    (tmp_path / "own.py").write_text(
        "from amu.learner.methods.replay import Replay\n"
        "class Counting(Replay):\n    calls = 0\n"
        "    def loss(self, step):\n        self.calls += 1\n        return 0 * super().loss(step) + self.calls"
    )
    results = on_gpu(data, tmp_path / "out", method=f"{tmp_path}/own.py:Counting", epochs=4, batch_size=100)
    assert results.tasks[0].losses == [1, 2, 3, 4]


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_pretrained_run_scores_as_its_model_does_on_a_cpu(data, backbone, tmp_path, fine_tune):
    settings = {"recipe": "pretrained", "backbone": str(backbone), "image_size": 32, "fine_tune": fine_tune}
    accuracy = on_gpu(data, tmp_path, **settings).tasks[-1].accuracy["cnn"]
    for device in "cuda", "cpu":
        assert Recognizer(tmp_path, device=device).evaluate(data).accuracy == pytest.approx(accuracy, abs=11)


def test_a_sweep_runs_and_says_where(amu, data):
    quick = ["--tasks=2", "--epochs=1", "--exemplars=4", "--in-process"]
    status, printed, _ = amu("sweep", data, "--out", "sweep", "--grid", "threshold=0,1", *quick)
    assert (status, f"Computing on the {torch.cuda.get_device_name()} in " in printed) == (0, True)


def test_every_project_command(amu, data, backbone, tmp_path):
    def printed(*arguments):
        status, out, error = amu(*arguments)
        assert (status, error) == (0, "")
        return out

    name = torch.cuda.get_device_name()
    assert name in printed("teach", "p", data / "train", "--backbone", backbone, "--image-size", 32)
    assert next(tmp_path.glob("p/backbones/*.onnx")).stat().st_size, "it may be copied to a machine without a GPU"
    assert f"Fine-tuned on the {name}" in printed("teach", "p", data / "test/a", "--fine-tune", "--threshold", 1)
    assert name in printed("project", "evaluate", "p", data)

    def shares(*options):
        found = json.loads(printed("predict", "p", data / "test/b", "--json", "--top", 6, *options))
        return np.array([[each["top"][label] for label in "abcdef"] for each in found])

    exact = shares("--float32", "--device", "cpu")
    assert shares("--float32") == pytest.approx(exact, abs=1e-3)
    assert shares() == pytest.approx(exact, abs=0.15)
    for command in "rename p a z", "undo p", "redo p", "forget p --class z", "export p p.onnx", "status p":
        printed("project", *command.split())
    assert Recognizer("p").classes() == list("bcdef")


def test_categories(amu, data, backbone):
    for name, labels in ("a", "one, not other"), ("b", "other, not one"):
        amu("categories", "teach", "m", data / "train" / name, "--labels", labels, "--backbone", backbone)
    answers = json.loads(amu("categories", "predict", "m", data / "train/a", "--json")[1])
    assert np.mean([each["confidence"]["one"] > 0 for each in answers]) > 0.9


@only_pretended
def test_images_that_dont_fit_the_gpu_train_the_same(data, tmp_path, monkeypatch):
    on_gpu(data, tmp_path / "fits", method="balanced")
    assert (Hardware.find("cuda").has_room_for(3 << 30), Hardware.find("cuda", 0.5).has_room_for(3 << 30)) == (1, 0)
    monkeypatch.setattr(hardware, "RESIDENT_SHARE", 0)
    on_gpu(data, tmp_path / "does not", method="balanced")
    assert outcome(tmp_path / "fits") == outcome(tmp_path / "does not")


def test_muon_in_one_padded_stack_steps_as_on_a_cpu():
    def stepped(device):
        random = torch.Generator().manual_seed(0)
        shapes = (4, 3, 3, 3), (8, 4, 3, 3), (12, 2, 1, 1)
        kernels = [torch.randn(shape, generator=random).to(device) for shape in shapes]
        optimizer = muon.ConvMuon(kernels, 0.1, 0.5, torch.float32)
        for _ in range(2):
            for kernel in kernels:
                kernel.grad = torch.randn(kernel.shape, generator=random).to(device)
            optimizer.step()
        return [kernel.cpu() for kernel in kernels]

    torch.testing.assert_close(stepped("cuda"), stepped("cpu"), atol=1e-4, rtol=0)


@only_pretended
@pytest.mark.parametrize("method", ["amu", "balanced"])
def test_a_step_has_few_operators_and_never_waits(data, tmp_path, method):
    class Steps(Observer):
        def learning(self, task):
            self.counts = []

        def advance(self, images):
            if hasattr(self, "counts"):
                self.counts.append((pretend.launches.total(), pretend.waits.total()))

    on_gpu(data, tmp_path, method=method, cuda_graphs=False, batch_size=6, observer=(steps := Steps()))
    launches, waits = np.percentile(np.diff(steps.counts, axis=0), 80, axis=0, method="lower")  # not a round's first
    print(f"{method}: {launches} operators a step")
    assert waits == (1 if PRETENDED == "float16" else 0), "the loss scale's check for an overflow"
    assert launches < 240 or PRETENDED == "float16"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("step.logits + torch.ones(step.logits.shape[1])", "same device"),
        ("step.logits * step.labels.numpy().max()", "numpy"),
        ("step.logits * torch.rand(1, device='cuda', generator=torch.Generator())", "generator"),
    ],
)
def test_a_device_mistake_is_caught(data, tmp_path, mistake, message):
    (tmp_path / "wrong.py").write_text(
        "import torch\nfrom amu.learner.objective import Objective\n"
        f"class Wrong(Objective):\n    def loss(self, step): return ({mistake}).mean()"
    )
    with pytest.raises((RuntimeError, TypeError), match=message):
        on_gpu(data, tmp_path / "out", method=f"{tmp_path}/wrong.py:Wrong")


def test_running_out_of_memory_is_explained_outside_training_too(data, backbone, tmp_path, monkeypatch):
    def out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("amu.learner.models.extractor.FeatureExtractor.features", out_of_memory)
    with pytest.raises(InputError, match="ran out of memory"):
        on_gpu(data, tmp_path / "run")
    with pytest.raises(InputError, match="ran out of memory"):
        Recognizer(tmp_path / "project").teach(data, backbone=str(backbone), image_size=32)
