"""A project's estimate of itself must hold on new objects, however often the taught ones were shot."""

import numpy as np
import pytest
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import adjusted_rand_score, precision_recall_fscore_support

from amu.evaluation.class_metrics import accuracy_interval, class_metrics
from amu.learner.inference.classifier import FALSE_ALARMS
from amu.learner.models.discriminant import Moments
from amu.learner.project import cross_validation
from amu.learner.project.dataset import DatasetVersion, Entry
from amu.learner.project.fitting import fit
from amu.learner.project.groups import find_groups
from amu.learner.project.hold_out import tunable


def roster_of(labels, given=0, held_out=False, tuned_on=False):
    columns = (np.broadcast_to(values, len(labels)).tolist() for values in (given, held_out, held_out, tuned_on))
    rows = zip(labels, *columns, strict=True)
    return DatasetVersion(
        {at: Entry(f"{label:03}", out, group, *rest) for at, (label, group, out, *rest) in enumerate(rows)}
    )


def fitted(features, labels, **columns):
    dataset, features = roster_of(labels, **columns), features.astype(np.float32)
    groups = find_groups(features, dataset.labels, dataset.given_groups, dataset.held_out)
    return *fit(features, dataset, groups)[:2], groups


def shots(objects, each, seed=0, width=200, noise=0.3):
    """Four classes that are hard to tell apart, with several similar shots of each object."""
    random, labels = np.random.default_rng(seed), np.arange(objects) % 4
    things = 0.15 * np.random.default_rng(1).normal(size=(4, width))[labels] + random.normal(size=(objects, width))
    owners = np.arange(objects).repeat(each)
    return things[owners] + noise * random.normal(size=(len(owners), width)), labels[owners], owners


@pytest.mark.parametrize("largest_update", [2, 256])
@given(seed=st.integers(0, 1000), count=st.integers(2, 20))
def test_leaving_a_group_out_equals_fitting_without_it(largest_update, seed, count):
    random, (features, labels) = np.random.default_rng(seed), blobs([2, 9, 14, 20], seed=seed)
    groups, training = random.integers(count, size=len(labels)), random.random(len(labels)) < 0.8
    training[np.unique(labels, return_index=True)[1]] = True
    moments, found = Moments.of(features[training], labels[training], 4), np.full((len(labels), 4), np.nan)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_validation, "LARGEST_UPDATE", largest_update)
        for rows, distances in cross_validation.left_out_distances(moments, features, labels, training, groups):
            found[rows] = distances

    weight, ridge = moments.shrinkage()
    for row, point in enumerate(features):
        others = [features[training & (groups != groups[row]) & (labels == label)] for label in range(4)]
        scatter = sum((np.outer(each, each) for own in others if len(own) for each in own - own.mean(0)), 0 * np.eye(6))
        precision = np.linalg.inv(weight * scatter + ridge * np.eye(6))
        gaps = [point - own.mean(0) if len(own) else None for own in others]
        expected = [np.inf if gap is None else gap @ precision @ gap / 2 for gap in gaps]
        assert found[row] == pytest.approx(expected, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("how", ["found", "given", "parted by a test split"])
def test_accuracy_confidence_and_false_alarms_hold_on_new_objects(how):
    (features, labels, owners), (unseen, truth, _) = shots(240, 5), shots(2000, 1, seed=2)
    columns = {"found": {}, "given": {"given": owners + 1}}.get(how, {"held_out": np.arange(len(labels)) % 5 == 0})
    if how == "given":  # too unlike to be found
        features, unseen = shots(240, 5, noise=1.5)[0], shots(2000, 1, seed=2, noise=1.5)[0]
    classifier, out_of_fold, _ = fitted(features, labels, **columns)
    shares, flags = map(np.array, zip(*map(classifier.judge, unseen), strict=True))
    real = (shares.argmax(1) == truth).mean()
    assert (out_of_fold.predicted == labels)[out_of_fold.scored].mean() == pytest.approx(real, abs=0.07)
    assert shares.max(1).mean() == pytest.approx(real, abs=0.07)
    assert flags.mean() == pytest.approx(FALSE_ALARMS, abs=0.03)
    flattered = fit(features.astype(np.float32), roster_of(labels), np.arange(len(labels)))[1]
    assert (flattered.predicted == labels).mean() > real + 0.15


@pytest.mark.parametrize("objects", [16, 240, 2400])
def test_shots_are_found_in_small_and_large_sets_and_single_images_stay_single(objects):
    features, labels, owners = shots(objects, 4)
    assert adjusted_rand_score(owners, find_groups(features, labels, 0 * labels)) > 0.95
    features, labels, owners = shots(objects, 1)
    assert (find_groups(features, labels, 0 * labels) == owners).all()


def test_the_kinds_within_a_class_are_not_taken_for_objects():
    features, labels, _ = shots(12, 30, noise=0.8)
    assert fitted(features, labels)[1].predicted.tolist() == labels.tolist()


def test_a_mislabelled_object_is_suspected_though_its_shots_agree():
    features, labels, owners = shots(200, 5)
    features += 1.0 * np.random.default_rng(5).normal(size=(4, 200))[labels]
    labels[owners == 0] = 1
    assert set(np.flatnonzero(fitted(features, labels)[1].label_error > 0.7)) == set(range(5))


def test_test_images_change_nothing_in_the_classifier_and_are_what_their_class_is_scored_on():
    features, labels, owners = shots(120, 3)
    tested = (owners >= 80) & (labels < 3)
    with_tests, out_of_fold, _ = fitted(features, labels, held_out=tested)
    without = fitted(features[~tested], labels[~tested])[0]
    for name, array in vars(without).items():
        assert getattr(with_tests, name) == pytest.approx(array, rel=1e-4, abs=1e-6)
    assert (out_of_fold.scored == (tested | (labels == 3))).all()


def test_fine_tuning_spares_whole_groups_and_only_those_are_scored():
    features, labels, owners = shots(100, 4)
    allowed = tunable(roster_of(labels), 4 * owners)
    assert np.bincount(labels[~allowed]).tolist() == [20] * 4
    assert not set(owners[allowed]) & set(owners[~allowed])
    assert (tunable(roster_of(labels, tuned_on=allowed), 4 * owners) == allowed).all()
    assert (fitted(features, labels, tuned_on=allowed)[1].scored == ~allowed).all()


@given(st.integers(1, 60), st.integers(0, 60), st.integers(1, 5))
def test_the_interval_is_wilsons_and_copies_do_not_narrow_it(right, wrong, copies):
    expected = binomtest(right, right + wrong).proportion_ci(method="wilson")
    outcomes, groups = np.repeat([True, False], [right * copies, wrong * copies]), np.arange(right + wrong)
    assert accuracy_interval(outcomes, groups.repeat(copies)) == pytest.approx(100 * np.array(expected), abs=0.01)


def test_precision_and_recall_are_scikit_learns():
    labels, predicted = np.random.default_rng(0).integers(3, size=(2, 50))
    entries = class_metrics("abc", labels, predicted, np.arange(50)).classes.values()
    precision, recall, *_ = precision_recall_fscore_support(labels, predicted)
    assert [(entry.precision, entry.recall) for entry in entries] == list(zip(precision, recall, strict=True))


def test_confidence_and_false_alarms_are_what_they_claim_on_new_images():
    (features, labels), (unseen, truth) = blobs([300] * 8), blobs([500] * 8, seed=2)
    classifier, _, _ = fitted(features, labels)
    shares, flags = map(np.array, zip(*map(classifier.judge, unseen), strict=True))
    for low, high in (0, 0.6), (0.6, 0.9), (0.9, 1):
        band = (shares.max(1) > low) & (shares.max(1) <= high)
        assert shares.max(1)[band].mean() == pytest.approx((shares.argmax(1) == truth)[band].mean(), abs=0.05)
    assert flags.mean() == pytest.approx(FALSE_ALARMS, abs=0.015)


def test_confidence_holds_among_many_alike_classes():
    (features, labels), (unseen, truth) = blobs([25] * 400, 16), blobs([10] * 400, 16, seed=2)
    random = np.random.default_rng(3)
    features, unseen = (each + 1.2 * random.normal(size=each.shape) for each in (features, unseen))
    classifier, _, _ = fitted(features, labels)
    shares = np.array([classifier.judge(row)[0] for row in unseen])
    assert shares.max(1).mean() == pytest.approx((shares.argmax(1) == truth).mean(), abs=0.025)


@pytest.mark.parametrize("sizes", [[1], [1, 1], [5], [1, 30], [2, 2, 2]])
def test_very_few_images_are_recognised_and_none_is_doubted_for_being_alone(sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    features = (16 * np.eye(8)[labels] + np.random.default_rng(0).normal(size=(len(labels), 8))).astype(np.float32)
    classifier, out_of_fold, _ = fitted(features, labels)
    assert [classifier.judge(row)[0].argmax() for row in features] == list(labels)
    assert not out_of_fold.label_error.any()
