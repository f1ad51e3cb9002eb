"""cLVQ and its baselines, as estimators."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

from amu.evaluation.categories import accuracies
from amu.learner.categories import LEARNERS, CategoryLearner, CategoryLVQ, IncrementalSVM, MarginLVQ, Perceptron
from amu.learner.categories.as_classifier import classify
from amu.learner.categories.kernels import adapt, confidence
from amu.memory import InputError

each_learner = pytest.mark.parametrize("kind", LEARNERS.values(), ids=list(LEARNERS))


def planted(seed, objects=24):
    """Features 3 and 7 mark two categories, which occur in all four combinations. The rest is sparse noise."""
    random, owners = np.random.default_rng(seed), np.repeat(np.arange(objects), 10)
    views = random.uniform(0.5, 1, (len(owners), 40)) * (random.random((len(owners), 40)) < 0.15)
    labels = np.stack([owners % 2 == 0, owners % 4 < 2], 1)
    views[:, [3, 7]] = labels * random.uniform(2, 3, labels.shape)
    return views.astype(np.float32), np.where(labels, 1, -1), owners


def floats(values):
    return np.array(values, np.float32)


def test_the_winner_and_its_update_on_a_worked_case():
    nodes, signs = floats([[0, 0, 9], [4, 1, 9], [1, 1, 0]]), np.array([1, -1, 0], np.int8)
    views, features, weights = floats([[1, 1, 0]]), np.array([0, 1]), floats([0.5, 1, 7])
    # d+ = 0.5 * 1 + 1 * 1, and d- = 0.5 * 9. The third node has no label, and the third feature is not selected.
    assert confidence(views.T.copy(), nodes, signs, features, weights) == pytest.approx([(4.5 - 1.5) / (4.5 + 1.5)])
    for target, age, moved in (1, 0, 0.1), (-1, 0, -0.1), (1, 2, 0.1 * np.exp(-2)), (0, 0, 0):
        after, wins = nodes.copy(), np.array([age, 0, 0])
        adapt(views, np.array([target], np.int8), np.array([0]), after, signs, wins, features, weights, 0.1)
        assert after == pytest.approx(floats([[moved, moved, 9], *nodes[1:]]))
        assert wins.tolist() == [age + abs(target), 0, 0]


def test_scores_count_each_view_once_and_a_category_starts_from_its_best_feature():
    model = CategoryLVQ().partial_fit([[1, 2, 0], [1, 5, 0], [0, 3, 0]], [[1], [1], [1]])
    features, _, nodes, signs = model.explain("0")
    assert (features.tolist(), nodes.tolist(), signs.tolist()) == ([1], [[5]], [1])
    model.partial_fit([[1, 0, 0], [0, 1, 4], [1, 1, 1]], [[-1], [-1], [0]])
    assert model.feature_scores()[0].tolist() == pytest.approx([2 / 3, 3 / 4, 0])


def test_planted_features_are_selected_and_little_else():
    model = CategoryLVQ().fit(*planted(0), categories=["red", "car"])
    assert [model.explain(name).features[0] for name in ("red", "car")] == [3, 7]
    assert model.selected_features <= 4 and model.stored_vectors <= 8


@each_learner
def test_it_learns_and_neither_unknown_labels_nor_sparse_input_change_anything(kind):
    (views, labels, owners), (test_views, test_labels, _) = planted(0), planted(1)
    model = kind().fit(views, labels, owners)
    assert (model.predict(test_views) == test_labels).mean() > 0.95
    # Each object gets a view of which nothing is known, and there is a category of which nothing is.
    more = np.vstack([views, planted(2)[0][::10]]), np.pad(labels, ((0, 24), (0, 1))), np.append(owners, range(24))
    other = clone(model).fit(csr_array(more[0]), *more[1:])
    assert other.decision_function(test_views)[:, :2] == pytest.approx(model.decision_function(test_views), abs=1e-5)
    assert (other.predict(test_views)[:, 2] == -1).all()


@each_learner
def test_a_saved_learner_carries_on_as_if_never_stopped_and_takes_new_categories(kind, tmp_path):
    views, labels, owners = planted(0)
    model = kind(seed=3).fit(views[:80], labels[:80, :1], owners[:80], ["red"])
    model.save(tmp_path / "model")
    scores = []
    for learner in model, CategoryLearner.load(tmp_path / "model"):
        for owner in range(8, 24):
            learner.partial_fit(views[owners == owner], labels[owners == owner, ::-1], ["car", "red"])
        scores.append(learner.decision_function(views))
    assert (scores[0] == scores[1]).all() and model.categories_ == ["red", "car"]
    assert (model.predict(views) == labels).mean() > 0.95


def test_labels_of_only_0_and_1_mean_no_and_yes_and_the_first_convention_stays():
    views, labels, owners = planted(0)
    binary, ternary = CategoryLVQ().fit(views, (labels + 1) // 2, owners), CategoryLVQ().fit(views, labels, owners)
    assert (2 * binary.predict(views) - 1 == ternary.predict(views)).all()
    with pytest.raises(InputError, match="both 0 and -1"):
        binary.partial_fit(views[:1], [[0, -1]])
    assert ternary.partial_fit(views[:1], [[1, 0]]).window_targets_[-1].tolist() == [1, 0]


@pytest.mark.parametrize(("features", "corrected"), [(3, 10), (20, 10), (200, 1)])
def test_interactively_every_correction_takes_at_once(features, corrected):
    for seed in range(5):
        random, model = np.random.default_rng(seed), MarginLVQ(interactive=True)
        views = random.random((5, 10, features)) * (random.random((5, 10, features)) < 0.5) + np.eye(features)[
            0
        ] * random.random((5, 10, 1))
        for number, shown in enumerate(views):
            model.partial_fit(shown, np.full(10, (-1) ** number), keys=range(10 * number, 10 * number + 10))
        for number in 4, 0:  # one still in the window, and one long gone from it
            again = views[number, :corrected] * (1 + 2e-7)
            model.partial_fit(again, np.full(corrected, -1), keys=range(10 * number, 10 * number + corrected))
            assert (model.predict(again) == -1).all()


def test_interactively_an_early_no_is_kept_and_a_feature_of_negatives_counts():
    model = MarginLVQ(interactive=True).partial_fit([[1, 1, 0]], [-1], ["ball"])
    for _ in range(3):
        model.partial_fit([[0, 0, 1]], [1], ["red"])
    model.partial_fit([[1, 0, 0]], [1], ["ball"]).partial_fit([[1, 1, 0]], [-1], ["ball"])
    assert model.predict([[1, 0, 0], [1, 1, 0]])[:, 0].tolist() == [1, -1]


def test_the_svm_takes_back_its_only_positive():
    model = IncrementalSVM().fit([[1, 0], [0, 1]], [1, -1])
    assert model.partial_fit([[1, 0]], [-1]).predict([[1, 0]]).tolist() == [[-1]]


@pytest.mark.parametrize("C", [None, 0.5])
def test_the_svm_finds_scikit_learns_hyperplane(C):
    random = np.random.default_rng(0)
    labels = np.repeat([1, -1], 30)
    views = random.normal(size=(60, 5)) + (1 if C else 2.5) * labels[:, None] * [1, 0.5, 0, 0, 0]
    # A squared soft margin is a hard one with 1 / C added to the kernel's diagonal.
    reference = SVC(kernel="precomputed", C=1e6).fit(views @ views.T + np.eye(60) / (C or np.inf), labels)
    expected = np.append(reference.dual_coef_[0] @ views[reference.support_], reference.intercept_)
    (found,) = IncrementalSVM(C=C, steps=50_000).fit(views, labels).weights_
    assert found @ expected / np.linalg.norm(found) / np.linalg.norm(expected) > 0.995


def test_a_perceptrons_first_step_is_the_gradient_of_its_squared_error():
    model = Perceptron(rate=2, passes=1).partial_fit([[1, 3]], [[1]])
    assert model.weights_[0].tolist() == pytest.approx(2 * (1 - 0.5) * 0.25 * np.array([1, 3, 1]))


def test_balanced_accuracy_is_scikit_learns_on_the_known_labels():
    random = np.random.default_rng(0)
    labels, yes = random.choice([1, -1, -1, np.nan], (50, 1)), random.random((50, 1)) < 0.5
    known = ~np.isnan(labels)
    assert accuracies(yes, labels)[0] == pytest.approx([100 * balanced_accuracy_score(labels[known] > 0, yes[known])])


def test_a_class_that_cannot_be_told_apart_does_not_win_every_image():
    # The third class is a copy of the first two, so no negative node gains it anything.
    exemplars = np.tile(np.repeat(np.eye(2, dtype=np.float32), 5, axis=0), (2, 1))
    assert classify("clvq", exemplars, [5, 5, 10], exemplars[[0, 5]] * 0.9, seed=0).tolist() == [0, 1]


def test_a_corrected_label_leaves_the_feature_scores():
    views, model = [[1, 2, 0], [1, 0, 3]], CategoryLVQ()
    for labels in [[1], [1]], [[1], [1]], [[1], [-1]]:
        model.partial_fit(views, labels)
    assert (model.positive_counts_.tolist(), model.negative_counts_.tolist()) == ([[1, 1, 0]], [[1, 0, 1]])


def test_what_was_saved_with_a_model_survives_loading_and_saving(tmp_path):
    CategoryLVQ().fit(*planted(0)).save(tmp_path / "model", {"features": "parts"})
    CategoryLVQ.load(tmp_path / "model").save(tmp_path / "model")
    assert CategoryLVQ.load(tmp_path / "model").extras == {"features": "parts"}


def test_the_svm_refuses_more_views_than_it_has_room_for():
    with pytest.raises(InputError, match="20,000 views at once"):
        IncrementalSVM().fit(np.arange(20_002)[:, None], np.arange(20_002) % 2)
