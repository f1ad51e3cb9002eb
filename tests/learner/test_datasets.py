import pickle
from collections import Counter

import numpy as np
import pytest
from helpers import stored_pixels
from torch.utils.data import DataLoader

from amu.learner.datasets import TaskDataset
from amu.memory import InputError, Memory, Rules, Run

CLASSES = list("abcd")


@pytest.fixture
def task(store):
    """The second, which may draw 25 samples."""
    with Memory(store) as memory:
        yield list(Run(memory, Rules([["a", "b"], ["c", "d"]], sample_budget=25)))[1][0]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_each_epoch_has_the_tasks_images_and_a_fresh_draw_within_the_quota(store, task, workers):
    dataset = TaskDataset(task, CLASSES, read=["c", "d"], draw={"a": 5, "b": 5}, transform=np.array)
    loader = DataLoader(dataset, batch_size=16, sampler=dataset.sampler, **workers)
    assert len(loader) == 4
    epochs = [
        {image.numpy().tobytes(): int(label) for batch in loader for image, label in zip(*batch, strict=True)}
        for _ in range(3)
    ]
    stored = {image.tobytes(): label for label, name in enumerate(CLASSES) for image in stored_pixels(store, name, 16)}
    assert all(epoch.items() <= stored.items() for epoch in epochs)
    assert [[Counter(epoch.values())[label] for label in range(4)] for epoch in epochs] == [
        [5, 5, 20, 20],
        [5, 5, 20, 20],
        [5, 0, 20, 20],
    ]
    assert epochs[0].keys() != epochs[1].keys()
    assert (dataset.sampler.denied, task.memory.usage(task.run, 1)) == (["b"], {"a": 15, "b": 10})


def test_without_draws_it_is_a_plain_dataset_also_in_a_spawned_worker(task):
    dataset = pickle.loads(pickle.dumps(TaskDataset(task, CLASSES, read="d")))
    assert (len(dataset), dataset[19][0].size, dataset[19][1]) == (20, (16, 16), 3)


def test_mistakes_are_explained(task):
    with pytest.raises(InputError, match="needs its sampler"):
        next(iter(DataLoader(TaskDataset(task, CLASSES, draw={"a": 2}), shuffle=True)))
    with pytest.raises(InputError, match="lacks 'd'"):
        TaskDataset(task, ["c"], read=["c", "d"])
