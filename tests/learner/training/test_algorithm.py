"""Algorithm 1, on a learner that only keeps notes."""

import numpy as np

from amu.evaluation import RecallCheck
from amu.learner.training.algorithm import incremental_train
from amu.learner.training.exemplars import Images
from amu.learner.updates import RecallUpdate


def images(start, count):
    return Images.of(np.arange(start, start + count), np.zeros((count, 1, 1, 3), np.uint8))


class Notes:
    def train(self, new, replayed):
        self.trained = new | replayed

    def check(self, held_out):
        self.checked = held_out
        return RecallCheck({"a": 0.7, "b": 0.5, "c": 0.0})

    def swap(self, forgotten, count, held_out, check):
        self.asked = forgotten
        return {forgotten[0]: images(900, count)}  # the quota reaches one

    def herd(self, name, images, count):
        return images[::-1][:count]


def test_it_trains_on_one_half_checks_the_other_and_swaps_the_forgotten():
    learner, old = Notes(), {"a": images(100, 4), "b": images(200, 4), "c": images(300, 4)}
    outcome = incremental_train(
        learner, RecallUpdate(), {"d": images(0, 9)}, old, task=1, count=3, threshold=0.7, seed=0
    )
    for name, kept in old.items():
        halves = learner.trained[name].ids.tolist(), learner.checked[name].ids.tolist()
        assert ([len(half) for half in halves], sorted(halves[0] + halves[1])) == ([2, 2], kept.ids.tolist())
    assert (len(learner.trained["d"]), learner.asked, outcome.swapped) == (9, ["c", "b"], ["c"])
    assert [(name, kept.ids.tolist()) for name, kept in outcome.exemplars.items()] == [
        ("a", [100, 101, 102]),
        ("b", [200, 201, 202]),
        ("c", [900, 901, 902]),
        ("d", [8, 7, 6]),
    ]
