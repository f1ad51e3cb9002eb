"""What a method can do besides giving a loss: hooks, state, parameters of its own, values and a linear head."""

import subprocess

import numpy as np
import pytest
import torch
from helpers import AMU, QUICK, ROOT, flags, outcome, quick_run, wait_until
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from amu.cluster import sweep
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings
from amu.learner.training.method_state import pack, unpack
from amu.memory import InputError, Store

EWC = ROOT / "examples" / "ewc.py"
EVERYTHING = """
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from amu.learner.objective import Objective

class Everything(Objective):
    head = "linear"

    def before_task(self, task):
        assert len(task.model.class_weights) == task.old_classes + 2
        self.layer = task.trained("layer", nn.Linear(1, 1))
        task.state.setdefault("scalar", nn.Parameter(torch.zeros(())))
        task.state.setdefault("biases", []).append(self.layer.bias.item())
        task.state["pairs"] = []

    def loss(self, step):
        assert step.model.training and step.values[: step.new].isnan().all()
        if step.old_model:
            assert step.values[step.new :, 0].tolist() == step.labels[step.new :].tolist()
        step.state["pairs"] += zip(step.ids.tolist(), step.labels.tolist())
        return cross_entropy(step.logits, step.labels) - self.layer.bias.sum() - step.state["scalar"]

    def after_task(self, task):
        assert not task.model.training
        task.state["biases"].append(self.layer.bias.item())
        task.model.class_biases.data[0] = 100 + task.number

    def exemplar_values(self, model, images, labels):
        return torch.cat([labels[:, None], model(images)], 1)
"""


def state_of(out, task):
    arrays = load_file(RunFolder(out).checkpoint(task))
    own = {
        name.removeprefix("method."): torch.from_numpy(a) for name, a in arrays.items() if name.startswith("method.")
    }
    return unpack(own, torch.device("cpu")), arrays


@pytest.mark.parametrize("update", ["none", "recall", "stream"])
def test_all_that_a_method_keeps_comes_back_in_the_next_task(store, tmp_path, update):
    (tmp_path / "mine.py").write_text(EVERYTHING)
    results = quick_run(store, tmp_path / "out", method=f"{tmp_path}/mine.py:Everything", update=update)
    (first, _), (state, arrays) = state_of(tmp_path / "out", 0), state_of(tmp_path / "out", 2)
    assert 0 < first["scalar"] < state["scalar"]
    before, after = state["biases"][::2], state["biases"][1::2]
    assert (before[1:], np.greater(after, before).all()) == (after[:-1], True)
    assert arrays["network.class_biases"][0] == 102
    with Store(store) as opened:
        classes = opened.classes()
    assert all(image in classes[results.classes[label]].train for image, label in state["pairs"])

    # Each exemplar has the logits of the last model that was finished when it came.
    widths = (~np.isnan(arrays["values"])).sum(1).reshape(6, 6) - 1
    assert widths[4:].tolist() == [[6] * 6] * 2
    if update == "none":
        assert widths[:4, 0].tolist() == [2, 2, 4, 4]
    for name in results.tasks[2].swapped:
        assert widths[results.classes.index(name), 0] == (6 if update == "recall" else 4)


@pytest.mark.slow
def test_ewc_gives_the_same_numbers_alone_killed_and_resumed_and_in_a_sweep(store, tmp_path):
    method = {"method": f"{EWC}:Ewc", "update": "recall"}
    alone = quick_run(store, tmp_path / "alone", **method)
    without = quick_run(store, tmp_path / "without", **method, params={"strength": 0})
    assert [a.train_loss == b.train_loss for a, b in zip(alone.tasks, without.tasks, strict=True)] == [
        True,
        False,
        False,
    ]

    command = subprocess.Popen([AMU, "run", store, "--out", tmp_path / "killed", *flags(**method), "--in-process"])
    wait_until(RunFolder(tmp_path / "killed").checkpoint(0).exists)
    command.kill()
    command.wait()
    assert not RunFolder(tmp_path / "killed").checkpoint(2).exists()
    quick_run(store, tmp_path / "killed", **method)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "alone")

    settings = Settings.checked(QUICK | method | {"in_process": True})
    point = sweep(store, tmp_path / "sweep", {"threshold": [0.0, 1.0]}, settings).points[1]
    assert [task.shared for task in point.results.tasks] == [True, True, False]
    assert outcome(tmp_path / "sweep" / "runs" / point.name) == outcome(tmp_path / "alone")
    assert len(EWC.read_text().splitlines()) < 50


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def after_task(self, task): self.fisher = 1", "self.fisher.*use task.state"),
        ("def after_task(self, task): task.state['f'] = {1}", "can't hold a set"),
        ("def exemplar_values(self, model, images, labels): return labels", r"shape \(images, width\)"),
        ("head = 'cosine'", "'normalised' or 'linear'"),
    ],
)
def test_what_would_be_lost_or_misread_is_refused(store, tmp_path, body, cause):
    (tmp_path / "mine.py").write_text(f"from amu.learner.methods.replay import Replay\nclass Mine(Replay):\n  {body}")
    with pytest.raises(InputError, match=cause):
        quick_run(store, tmp_path / "out", method=f"{tmp_path}/mine.py:Mine")


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
nested = st.recursive(plain, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(), inner))


@given(st.dictionaries(st.text(), nested))
def test_a_state_comes_back_as_it_was(state):
    assert repr(unpack(pack(state), torch.device("cpu"))) == repr(state)
