"""The balanced objective, and the working memory that is refreshed during training."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import exemplar_ids, outcome, quick_run, step_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from amu.learner.methods.balanced import Balanced
from amu.learner.models.hardware import Hardware
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings
from amu.learner.training.batches import Batches
from amu.learner.training.exemplars import Images
from amu.learner.training.rounds import Rounds, streamed_rounds
from amu.learner.training.stream import Stream
from amu.memory import Memory, Rules, Run, verify

CPU = Hardware(torch.device("cpu"), torch.float32)


def test_the_balanced_loss_equals_a_plain_reference():
    random = np.random.default_rng(0)
    logits, old, labels = random.normal(size=(6, 5)), random.normal(size=(6, 3)), random.integers(5, size=6)
    shares = np.array([0.1, 0.05, 0.05, 0.5, 0.3])
    weighted = shares * np.exp(logits)
    expected = -np.log(weighted[range(6), labels] / weighted.sum(1)).mean()
    expected -= 0.5 * 0.25 * 4 * (softmax(old / 2, 1) * log_softmax(logits[:, :3] / 2, 1)).sum(1).mean()
    tensors = map(torch.tensor, (labels, logits, old, shares))
    labels, logits, old, shares = tensors
    step = step_of(labels=labels, logits=logits, old_classes=3, old_model=lambda _: old, shares=shares, repeated=0.25)
    assert Balanced(distillation=0.5, smoothing=0).loss(step).item() == pytest.approx(expected)


def test_classes_that_look_alike_get_equal_logits_however_often_they_come_up():
    labels, shares = torch.tensor([0] * 9 + [1]), torch.tensor([0.9, 0.1])
    logits = torch.zeros(2, requires_grad=True)
    Balanced().loss(step_of(labels=labels, logits=logits.expand(10, 2), shares=shares)).backward()
    assert logits.grad.abs().max() < 1e-6


@given(
    st.lists(st.integers(1, 600), min_size=2, max_size=30),
    st.integers(0, 60),
    st.integers(1, 8),
    st.none() | st.integers(0, 30),
    st.none() | st.integers(0, 20_000),
)
def test_rounds_keep_to_the_quota_and_to_the_images_of_the_recall_update(sizes, exemplars, epochs, limit, budget):
    sizes = {str(number): size for number, size in enumerate(sizes)}
    *old, new = sizes
    settings = Settings(epochs=epochs, batch_size=16, access_limit=limit, sample_budget=budget)
    held = {name: min(sizes[name], exemplars) for name in old}
    rounds = streamed_rounds(settings, 1, sizes, held, {}, 3)
    drawn = sum(map(Counter, rounds.draws), Counter())
    assert limit is None or len(drawn) <= limit
    assert budget is None or drawn.total() <= budget
    assert all(count <= held[name] for draw in rounds.draws for name, count in draw.items())
    assert {*drawn, *rounds.denied} == {name for name in old if 0 < held[name] < sizes[name]}
    memory = sum(held.values())
    images = max(epochs * (sizes[new] + memory / 2), sizes[new] + memory)
    assert rounds.count * (rounds.new_share * sizes[new] + memory) == pytest.approx(images)
    assert rounds.count * rounds.new_share >= 1 - 1e-9, "every new image is trained on"
    assert 0 <= rounds.repeated <= 1


def test_a_stream_shows_every_image_before_any_twice_and_keeps_its_size(store):
    with Memory(store) as memory:
        tasks = iter(Run(memory, Rules([["a"], ["b"]], exemplars=5)))
        everything = Images.decode(next(tasks)[0].read_class("a"), 16, "whole")
        stream = Stream(
            {"a": everything[:5]},
            Rounds(10, draws=[{"a": 2}] * 10),
            next(tasks)[0],
            {"a": 7},
            lambda samples: Images.decode(samples, 16, "whole"),
        )
        held = [exemplars["a"] for exemplars in stream.each_round(dict)]
    assert all(len(set(images.ids)) == len(images) == 5 for images in held)
    assert sorted(np.concatenate([images.ids[:2] for images in held])) == list(everything.ids)
    assert all((after.ids[2:] == before.ids[:3]).all() for before, after in pairwise(held[3:]))
    assert (held[-1].pixels == everything.pixels[np.searchsorted(everything.ids, held[-1].ids)]).all()


def test_a_streamed_run_is_charged_what_it_reports_and_redoes_a_task_for_free(store, tmp_path):
    quota = {"method": "balanced", "sample_budget": 9, "access_limit": 2, "epochs": 4}
    results, folder = quick_run(store, tmp_path / "out", **quota), RunFolder(tmp_path / "out")
    before = outcome(folder.path)
    folder.results.unlink()
    folder.checkpoint(2).unlink()
    quick_run(store, folder.path, **quota)
    assert outcome(folder.path) == before
    assert [task.samples_read for task in results.tasks] == [0, 9, 9]
    # The access limit passes to the classes that have been read least.
    assert set(results.tasks[2].swapped) == set(results.tasks[1].new_classes)
    with Memory(store) as memory:
        usage = memory.usage(folder.read_manifest().run, 2)
    assert (set(usage), sum(usage.values())) == (set(results.tasks[2].swapped), 9)
    earlier, later = exemplar_ids(folder.path, 1), exemplar_ids(folder.path, 2)
    assert {name for name in earlier if earlier[name] != later[name]} == set(usage)
    assert {len(ids) for ids in later.values()} == {6}
    assert not verify(store).faults
    assert 'class="swapped"' not in folder.report.read_text(), "every class would be marked"


def test_images_that_do_not_fit_the_device_give_the_same_batches(monkeypatch):
    def passes():
        pixels = torch.randint(256, (30, 16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        batches = Batches(pixels.numpy(), torch.arange(30), 20, 8, 2, True, 0, CPU, new_share=0.5)
        first = list(batches)
        batches.replace_exemplars(pixels[:10].clone().numpy())
        return first + list(batches)

    resident = passes()
    assert Counter(label for batch in resident for label in batch.labels.tolist()) == {
        label: 1 + (label >= 20) for label in range(30)
    }
    monkeypatch.setattr(Hardware, "has_room_for", lambda *_: False)
    for one, other in zip(resident, passes(), strict=True):
        assert torch.equal(one.images, other.images)
