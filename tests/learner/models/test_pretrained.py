"""The classifier on frozen features, and the `pretrained` recipe in runs."""

import shutil

import numpy as np
import pytest
import timm
import torch
from helpers import blobs, outcome, quick_run
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from scipy.stats import multivariate_normal

from amu.learner.models.cpu.fast_transformer import speed_up
from amu.learner.models.discriminant import LEAST_SHRINKAGE, PRIOR_IMAGES, Moments
from amu.learner.models.extractor import FeatureExtractor, PretrainedExtractor
from amu.learner.models.hardware import Hardware
from amu.learner.models.pretrained import Pretrained
from amu.learner.runs.folder import RunFolder
from amu.memory import InputError


@given(st.lists(st.integers(2, 40), min_size=2, max_size=6), st.integers(1, 5))
def test_the_discriminant_is_bayes_rule_for_gaussians_however_the_classes_arrive(sizes, first):
    features, labels = blobs(sizes)
    first, means = min(first, len(sizes) - 1), np.array([features[labels == n].mean(0) for n in range(len(sizes))])
    freedom = len(labels) - len(sizes)
    covariance = sum(np.outer(row, row) for row in features - means[labels]) / freedom
    share = max(6 * PRIOR_IMAGES / (6 * PRIOR_IMAGES + freedom), LEAST_SHRINKAGE)
    covariance = (1 - share) * covariance + share * np.diag(covariance).mean() * np.eye(6)
    expected = softmax(np.stack([multivariate_normal(mean, covariance).logpdf(features) for mean in means], 1), 1)

    early = labels < first
    later = Moments.of(features[~early], labels[~early] - first, len(sizes) - first)
    weights, offsets, _ = Moments.of(features[early], labels[early], first).followed_by(later).classifier()
    assert softmax(features @ weights.T + offsets, 1) == pytest.approx(expected, abs=1e-8)


def test_features_are_the_models_own_under_its_own_normalisation(backbone):
    pixels = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    model = timm.create_model(f"local-dir:{backbone}", pretrained=True, num_classes=0, img_size=32).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = model(((torch.from_numpy(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)).detach().numpy()
    found = PretrainedExtractor(Pretrained.named(str(backbone), 32), Hardware(torch.device("cpu"), torch.float32))(
        pixels
    )
    assert found == pytest.approx(16 * expected / np.linalg.norm(expected, axis=1, keepdims=True), abs=1e-4)


def test_a_frozen_run_looks_at_each_image_once_resumes_and_ends_as_one_task_would(
    data, backbone, tmp_path, monkeypatch
):
    looked, look = [], FeatureExtractor.features
    monkeypatch.setattr(
        FeatureExtractor, "features", lambda self, pixels, *how: looked.append(len(pixels)) or look(self, pixels, *how)
    )
    frozen = {"recipe": "pretrained", "backbone": str(backbone), "image_size": 48}
    results, folder = quick_run(data, tmp_path / "three", **frozen), RunFolder(tmp_path / "three")
    assert (sum(looked), sum(task.samples_read for task in results.tasks)) == (6 * 25, 0)
    assert results.tasks[-1].test_recall == quick_run(data, tmp_path / "one", **frozen, tasks=1).tasks[0].test_recall
    assert results.tasks[-1].accuracy["cnn"] > 40
    before = outcome(folder.path)
    folder.results.unlink()
    folder.checkpoint(2).unlink()
    quick_run(data, folder.path, **frozen)
    assert outcome(folder.path) == before

    tuned = quick_run(data, tmp_path / "tuned", **frozen, fine_tune=True)
    assert [task.train_images for task in tuned.tasks] == [80, 92, 104]
    assert set(tuned.tasks[1].check_recall) == set(tuned.tasks[0].new_classes)


def test_other_weights_in_the_same_folder_never_get_the_old_numbers(data, backbone, tmp_path):
    own = shutil.copytree(backbone, tmp_path / "own")
    frozen = {"recipe": "pretrained", "backbone": str(own), "image_size": 32, "tasks": 1}
    before = quick_run(data, tmp_path / "out", **frozen)
    save_file(
        {name: 2 * array for name, array in load_file(own / "model.safetensors").items()}, own / "model.safetensors"
    )
    with pytest.raises(InputError, match="own has changed"):
        quick_run(data, tmp_path / "out", **frozen)
    assert quick_run(data, tmp_path / "out", fresh=True, **frozen).tasks[0].state != before.tasks[0].state


def test_a_frozen_run_that_skips_old_pixels_has_the_means_of_one_that_reads_them(data, backbone, tmp_path):
    frozen = {"recipe": "pretrained", "backbone": str(backbone), "image_size": 32}
    quick_run(data, tmp_path / "skips", **frozen)
    quick_run(data, tmp_path / "reads", **frozen, compare="slp")
    assert [task["state"] for task in outcome(tmp_path / "skips")] == [t["state"] for t in outcome(tmp_path / "reads")]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("test_vit", {"init_values": 0.5, "reg_tokens": 2}),
        ("test_vit", {"global_pool": "avg", "qk_norm": True, "qkv_bias": False}),
        ("test_vit", {"global_pool": "map"}),
        ("test_vit", {"mlp_layer": timm.layers.SwiGLU}),
        ("eva02_tiny_patch14_224", {}),
    ],
)
def test_a_transformer_that_is_sped_up_computes_what_timm_does(architecture, arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, img_size=112, depth=2, num_classes=0, **arguments).eval()
    images = torch.randn(3, 3, 112, 112)
    with torch.no_grad():
        for parameter in model.parameters():  # fresh weights attend to every token alike
            parameter += 0.2 * torch.randn_like(parameter)
        expected = model(images)
        speed_up(model)
        torch.testing.assert_close(model(images), expected, atol=1e-4, rtol=1e-4)
