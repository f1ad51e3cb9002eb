"""Against plain float64 references, written from the paper."""

import math

import numpy as np
import pytest
import torch
from helpers import step_of
from hypothesis import given
from hypothesis import strategies as st

from amu.evaluation import check_recall, score
from amu.learner.methods.amu import Amu
from amu.learner.methods.icarl import Icarl
from amu.learner.models.backbones import resnet32
from amu.learner.models.inference_model import class_mean, nearest_mean
from amu.learner.models.network import Network
from amu.learner.training.exemplars import Images, herd, split_in_half
from amu.learner.training.muon import orthogonalise

seeds = st.integers(0, 2**32 - 1)


def unit(vector):
    return vector / math.sqrt(sum(vector**2))


def probability(weights, features):
    return 1 / (1 + math.exp(-unit(weights) @ features))


def cross_entropy(target, predicted):
    return -(target * math.log(predicted) + (1 - target) * math.log(1 - predicted))


def classifier(weights):
    network = Network(resnet32)
    network.grow(len(weights), seed=0)
    network.class_weights = torch.nn.Parameter(torch.tensor(weights, dtype=torch.float32))
    return network


@given(st.sampled_from([Amu, Icarl]), seeds, st.integers(0, 4), st.integers(1, 3), st.integers(0, 5), st.integers(1, 5))
def test_the_loss_is_distillation_on_new_images_plus_classification_on_exemplars(
    method, seed, old, added, new, replayed
):
    random = np.random.default_rng(seed)
    new, replayed = (new, replayed) if old else (new + 1, 0)
    weights, old_weights = random.normal(0, 3, (old + added, 8)), random.normal(0, 3, (old, 8))
    features, old_features = random.normal(0, 2, (2, new + replayed, 8))
    labels = [random.integers(old, old + added) for _ in range(new)] + [random.integers(old) for _ in range(replayed)]

    distillation = classification = 0
    for i, label in enumerate(labels):
        for j in range(old + added):
            predicted = probability(weights[j], features[i])
            if i < new or method is Icarl:
                target = probability(old_weights[j], old_features[i]) if j < old else label == j
                distillation += cross_entropy(target, predicted)
            else:
                classification += cross_entropy(label == j, predicted)

    # The old features stand in for images, so the old model is its classifier alone.
    logits = classifier(weights).logits(torch.tensor(features))
    old_model = classifier(old_weights).logits if old else None
    loss = method().loss(
        step_of(
            images=torch.tensor(old_features),
            labels=torch.tensor(labels),
            new=new,
            logits=logits,
            old_classes=old,
            old_model=old_model,
        )
    )
    assert loss.item() == pytest.approx((distillation + classification) / len(labels), rel=1e-5)


@given(seeds, st.integers(3, 30), st.integers(1, 35))
def test_herding_keeps_the_running_mean_nearest_to_the_class_mean(seed, images, count):
    features = np.random.default_rng(seed).normal(1, 1, (images, 6))
    normalised = np.array([unit(row) for row in features])
    expected = []
    while len(expected) < min(count, images):
        left = [i for i in range(images) if i not in expected]
        gaps = [np.linalg.norm(normalised.mean(0) - normalised[[*expected, i]].mean(0)) for i in left]
        expected.append(left[np.argmin(gaps)])
    assert herd(torch.tensor(features), count).tolist() == expected


@given(seeds, st.integers(1, 6))
def test_nme_picks_the_nearest_mean_of_normalised_exemplars(seed, classes):
    random = np.random.default_rng(seed)
    exemplars = [random.normal(0, 1, (size + 1, 5)) * random.uniform(1, 9, (size + 1, 1)) for size in range(classes)]
    queries = random.normal(0, 3, (20, 5))
    means = [unit(sum(unit(row) for row in rows) / len(rows)) for rows in exemplars]
    expected = [np.argmin([np.linalg.norm(unit(query) - mean) for mean in means]) for query in queries]
    ours = torch.stack([class_mean(torch.tensor(rows)) for rows in exemplars])
    assert nearest_mean(torch.tensor(queries), ours).tolist() == expected


@given(seeds, st.integers(1, 9))
def test_the_halves_share_nothing_and_an_odd_exemplar_trains(seed, count):
    images = Images.of(np.arange(count), np.arange(count, dtype=np.uint8))
    training, held_out = (half["a"] for half in split_in_half({"a": images}, seed))
    assert (len(training), len(held_out)) == (math.ceil(count / 2), count // 2)
    assert sorted([*training.ids, *held_out.ids]) == list(range(count))
    assert training.ids.tolist() == training.pixels.tolist()


def test_the_check_finds_classes_below_the_threshold_worst_first():
    labels = np.array([0, 0, 1, 1, 1, 1, 3, 3, 4, 4])
    predicted = np.array([0, 5, 1, 1, 1, 0, 5, 5, 4, 4])
    check = check_recall(lambda images: predicted, np.zeros(10), labels, "abcdef")
    assert check.recall == {"a": 0.5, "b": 0.75, "d": 0.0, "e": 1.0}
    assert check.missed == {"a": [1], "b": [3], "d": [0, 1]}
    assert check.forgotten(0.75) == ["d", "a"]
    assert check.forgotten(0) == []


def test_accuracy_counts_images_not_classes():
    result = score({"cnn": np.array([0, 0, 0, 0])}, np.array([0, 0, 0, 1]), "ab")
    assert (result.accuracy, result.recall) == ({"cnn": 75.0}, {"cnn": {"a": 1.0, "b": 0.0}})


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_flattens_singular_values_and_keeps_their_vectors(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalise(torch.tensor(matrix)[None])[0].numpy() @ right.T
    expected = np.linalg.svd(matrix, compute_uv=False) / np.linalg.norm(matrix)
    for _ in range(3):
        expected = 3.4445 * expected - 4.7750 * expected**3 + 2.0315 * expected**5
    assert np.allclose(values, np.diag(expected), atol=1e-4)
    assert np.all(np.abs(np.diag(values) - 1) < 0.35)
