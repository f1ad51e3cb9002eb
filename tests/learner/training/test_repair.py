import json

import numpy as np
from helpers import exemplar_ids, outcome, quick_run

from amu.evaluation import RecallCheck
from amu.learner.runs.folder import RunFolder
from amu.learner.updates import RepairUpdate, Review
from amu.memory import Memory

RECORDING = """
import json
from amu.learner.methods.replay import Replay

class Recording(Replay):
    def before_task(self, task):
        self.steps = []

    def loss(self, step):
        self.steps.append(step.ids[step.new :].tolist())
        return super().loss(step)

    def after_task(self, task):
        with open({log!r}, "w") as file:
            json.dump(self.steps, file)
"""


def test_it_trains_on_one_half_until_the_check_and_then_on_both_and_the_draws(data, tmp_path):
    (tmp_path / "own.py").write_text(RECORDING.format(log=str(tmp_path / "steps")))
    settings = {"method": f"{tmp_path}/own.py:Recording", "tasks": 2, "epochs": 4, "learning_rate": 1e-6}
    task = quick_run(
        data, tmp_path / "out", update="repair", params={"check_after": 0.25}, access_limit=2, **settings
    ).tasks[1]
    steps = json.loads((tmp_path / "steps").read_text())
    before, after = exemplar_ids(tmp_path / "out", 0), exemplar_ids(tmp_path / "out", 1)
    early, late = ({image for step in part for image in step} for part in (steps[:5], steps[5:]))
    assert (len(steps), [len(early & ids) for ids in before.values()]) == (20, [3, 3, 3])
    assert late == set().union(*before.values(), *(after[name] for name in task.swapped))
    assert [name for name in before if after[name] != before[name]] == [n for n in before if n in task.swapped]
    assert 0.9 * 4 * (60 + 9) < task.train_images <= 4 * (60 + 9)
    with Memory(RunFolder(tmp_path / "out").store) as memory:
        charged = memory.usage(RunFolder(tmp_path / "out").read_manifest().run, 1)
    assert (charged, len(charged), task.samples_read) == (dict.fromkeys(task.swapped, 6), 2, 12)


def test_a_redone_task_has_the_same_numbers_and_charges(data, tmp_path):
    settings = {"update": "repair", "method": "bic", "strategy": "herding", "tasks": 2}
    quick_run(data, tmp_path, **settings)
    expected, folder = outcome(tmp_path), RunFolder(tmp_path)
    folder.results.unlink()
    folder.checkpoint(1).unlink()
    read = quick_run(data, tmp_path, **settings).tasks[1].samples_read
    with Memory(folder.store) as memory:
        assert (outcome(tmp_path), sum(memory.usage(folder.read_manifest().run, 1).values())) == (expected, read)


def test_the_control_draws_for_as_many_classes_and_for_each_as_often():
    check = RecallCheck({"a": 0.5, "b": 1.0, "c": 0.1, "d": 0.9})
    assert RepairUpdate().choose(Review(1, list("abcd"), check, 0.7)) == ["c", "a"]
    chosen = [RepairUpdate(choice="random").choose(Review(1, list("abcd"), check, 0.7, seed)) for seed in range(400)]
    assert {len(set(names)) for names in chosen} == {2}
    assert np.abs(np.unique(chosen, return_counts=True)[1] - 200).max() < 35
