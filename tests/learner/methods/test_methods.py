"""The baselines, the strategies, other backbones and users' own parts."""

import json

import numpy as np
import pytest
import torch
from helpers import ROOT, exemplar_ids, outcome, quick_run, step_of
from safetensors.numpy import load_file
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from amu.learner import strategies
from amu.learner.catalogue import METHODS
from amu.learner.methods.bic import RIDGE, Bic
from amu.learner.models.backbones import resnet32
from amu.learner.models.network import Network
from amu.learner.runs.folder import RunFolder
from amu.learner.runs.parts import Parts
from amu.learner.runs.plugins import parameters_for
from amu.learner.settings import Settings
from amu.learner.strategies import Candidates, select
from amu.memory import InputError, Memory

EXAMPLE = ROOT / "examples" / "my_method.py"


def test_bic_weighs_distillation_by_the_share_of_old_classes():
    random = np.random.default_rng(0)
    logits, old, labels = random.normal(size=(8, 5)), random.normal(size=(8, 3)), random.integers(5, size=8)
    distillation = -(softmax(old / 2, axis=1) * log_softmax(logits[:, :3] / 2, axis=1)).sum(1).mean()
    classification = -log_softmax(logits, axis=1)[range(8), labels].mean()
    step = step_of(
        labels=torch.tensor(labels), logits=torch.tensor(logits), old_classes=3, old_model=lambda _: torch.tensor(old)
    )
    assert Bic().loss(step).item() == pytest.approx(0.6 * distillation + 0.4 * classification)


def test_bic_fits_one_scale_and_offset_to_the_newest_classes_until_the_next_task():
    random, labels = np.random.default_rng(0), np.arange(200) % 5
    logits = random.normal(size=(200, 5)) + 2 * np.eye(5)[labels]
    logits[:, 3:] = 2 * logits[:, 3:] + 3

    def loss(fit):
        corrected = np.hstack([logits[:, :3], fit[0] * logits[:, 3:] + fit[1]])
        return -log_softmax(corrected, axis=1)[range(200), labels].mean() + RIDGE * ((fit - [1, 0]) ** 2).sum()

    scale, offset = minimize(loss, [1, 0]).x
    network = Network(resnet32)
    network.grow(5, seed=0)
    Bic().calibrate(network, torch.tensor(logits), torch.tensor(labels), 3)
    assert network.scale.tolist() == pytest.approx([1, 1, 1, scale, scale], abs=1e-3)
    assert network.offset.tolist() == pytest.approx([0, 0, 0, offset, offset], abs=1e-3)
    network.grow(1, seed=0)
    assert (network.scale.tolist(), network.offset.tolist()) == ([1] * 6, [0] * 6)


@pytest.mark.parametrize(
    ("changes", "images", "kept"),
    [
        ({"method": "icarl"}, 40 + 24, 6),
        ({"method": "replay", "update": "recall"}, 40 + 12, 6),
        ({"method": "bic"}, 40 + 24 - 6, 6),
        ({"method": "joint"}, 120, 20),
        ({"method": "finetune", "update": "recall"}, 40, 0),
        ({"total_exemplars": 20, "update": "none"}, 40 + 4 * 5, 3),
        ({"total_exemplars": 5}, 40 + 4, 0),
        ({"first_task": 4}, 20 + 5 * 3, 6),
    ],
)
def test_what_each_method_and_budget_trains_on_and_keeps(data, tmp_path, changes, images, kept):
    last = quick_run(data, tmp_path, **changes).tasks[-1]
    assert (last.train_images, {len(ids) for ids in exemplar_ids(tmp_path, 2).values()}) == (2 * images, {kept})
    corrected = load_file(RunFolder(tmp_path).checkpoint(2))["network.offset"] != 0
    assert corrected.tolist() == [False] * 4 + [changes.get("method") == "bic"] * 2


def clusters(count):
    """Four tight clusters of 25, far apart. Images 10 and 60 are misclassified; the third has a missed exemplar."""
    features = np.eye(8)[np.arange(100) // 25] + np.random.default_rng(0).normal(0, 0.02, (100, 8))
    wrong = np.isin(np.arange(100), [10, 60])
    return Candidates(features.astype(np.float32), wrong, np.eye(8, dtype=np.float32)[[2]], count, seed=0)


def test_each_strategy_picks_what_it_is_named_for():
    assert select(strategies.testing, clusters(4)).tolist() == [10, 60, 0, 1]
    assert set(select(strategies.nearest, clusters(5)) // 25) == {2}
    for strategy, count in (strategies.herding, 4), (strategies.kmeans, 4), (strategies.gng, 12):
        chosen = select(strategy, clusters(count))
        assert (len(set(chosen)), set(chosen // 25)) == (count, {0, 1, 2, 3})


@pytest.mark.parametrize("name", ["herding", "testing", "nearest", "kmeans", "gng"])
@pytest.mark.filterwarnings("error")
def test_strategies_cope_with_identical_images_and_tiny_budgets(name):
    same = np.ones((9, 4), np.float32) / 2
    for count in 1, 5, 20:
        chosen = select(getattr(strategies, name), Candidates(same, np.zeros(9, bool), same[:0], count, 0))
        assert len(set(chosen)) == min(count, 9)


def test_a_strategy_pays_for_the_whole_class(data, tmp_path):
    (tmp_path / "every.py").write_text(
        "from amu.learner.updates import RecallUpdate\n"
        "class Every(RecallUpdate):\n    def choose(self, review): return review.old_classes"
    )
    last = quick_run(data, tmp_path, update=f"{tmp_path}/every.py:Every", strategy="nearest", sample_budget=45).tasks[
        -1
    ]
    with Memory(RunFolder(tmp_path).store) as memory:
        assert memory.usage(RunFolder(tmp_path).read_manifest().run, 2) == dict.fromkeys(last.swapped, 20)
    assert (len(last.swapped), last.samples_read, bool(last.denied)) == (2, 40, True)
    assert {len(ids) for ids in exemplar_ids(tmp_path, 2).values()} == {6}


def test_a_timm_backbone_trains(data, tmp_path):
    results = quick_run(data, tmp_path, backbone="test_vit", optimizer="adam", learning_rate=0.001, tasks=2)
    assert (results.settings["image_size"], results.complete) == (32, True)
    assert "network.backbone.module.cls_token" in load_file(RunFolder(tmp_path).checkpoint(1))


@pytest.mark.slow
def test_the_example_method_is_replay_at_strength_zero(data, tmp_path):
    def losses(name, **changes):
        return [task.train_loss for task in quick_run(data, tmp_path / name, **changes).tasks]

    mine = f"{EXAMPLE}:Anchored"
    replay = losses("replay", method="replay", update="recall")
    assert losses("zero", method=mine, params={"strength": "0"}) == replay != losses("default", method=mine)
    assert len(EXAMPLE.read_text().splitlines()) < 30


OWN_PARTS = """
import numpy as np
from torch import nn
from amu.learner.updates import Update

class Oldest(Update):
    def __init__(self, count: int = 1):
        self.count = count

    def choose(self, review):
        return np.random.permutation(review.old_classes[: self.count]).tolist()

def perceptron(width=8):
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(16 * 16 * 3, width))
"""


def test_an_own_policy_and_backbone_repeat_exactly_and_changed_code_is_refused(data, tmp_path):
    file = tmp_path / "Mine.py"
    file.write_text(OWN_PARTS)
    own = {"update": f"{file}:Oldest", "backbone": f"{file}:perceptron", "params": {"count": 2, "width": 5}}
    results = quick_run(data, tmp_path / "one", **own)
    assert [set(task.swapped) for task in results.tasks] == [set(), *[set(results.classes[:2])] * 2]
    assert load_file(RunFolder(tmp_path / "one").checkpoint(2))["means"].shape == (6, 5)
    quick_run(data, tmp_path / "two", **own)
    assert outcome(tmp_path / "one") == outcome(tmp_path / "two")
    assert json.loads((tmp_path / "one" / "results.json").read_text())["settings"]["update"] == "Mine.py:Oldest"
    file.write_text(OWN_PARTS.replace("Dropout()", "Dropout(0.1)"))
    with pytest.raises(InputError, match=r"Mine\.py has changed"):
        quick_run(data, tmp_path / "one", **own)


@pytest.mark.parametrize(
    ("text", "changes", "cause"),
    [
        (OWN_PARTS, {"update": "FILE:Newest"}, "it defines 'Oldest', 'perceptron'"),
        (OWN_PARTS, {"method": "FILE:Oldest"}, "must be a subclass"),
        (OWN_PARTS, {"update": "FILE:Oldest", "params": {"count": "many"}}, "--params.count can't be 'many'"),
        (OWN_PARTS, {"update": "FILE:Oldest", "params": {"cuont": 2}}, "parameter 'cuont'"),
        (OWN_PARTS, {"backbone": "FILE:perceptron", "image_size": 32}, "can't use --backbone"),
        ("\n1 / 0", {"method": "FILE:Mine"}, r"ZeroDivisionError.*mine.py, line 2"),
        ("import helper", {"method": "FILE:Mine"}, "one file"),
        ("", {"method": "nowhere.py:Mine"}, "can't read nowhere.py"),
        ("", {"backbone": "resnet81"}, "The nearest: .*resnet18"),
        ("", {"backbone": "resnet18.a1_in1k"}, "pretrained weights"),
        ("", {"first_task": 5}, "--first-task 5"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(store, tmp_path, text, changes, cause):
    (tmp_path / "mine.py").write_text(text)
    (tmp_path / "helper.py").touch()
    changes = {k: v.replace("FILE", str(tmp_path / "mine.py")) if isinstance(v, str) else v for k, v in changes.items()}
    with pytest.raises(InputError, match=cause):
        quick_run(store, tmp_path / "out", **changes)
    assert not (tmp_path / "out" / "run.json").exists()


@pytest.mark.parametrize("name", METHODS)
def test_a_subclass_of_a_method_inherits_its_update(name):
    module, _, base = METHODS[name].objective.partition(":")
    code = {"mine.py": f"from amu.learner.{module} import {base}\nclass Mine({base}): pass"}
    assert Parts(Settings(method="mine.py:Mine"), code).own_update() == METHODS[name].update


@pytest.mark.parametrize("name", METHODS)
def test_a_method_that_is_said_to_have_no_parameters_has_none(name):
    assert METHODS[name].parameters or not parameters_for(Parts(Settings(method=name), {}).find("method"), {})
