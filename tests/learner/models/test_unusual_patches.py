import numpy as np
import pytest
import timm
import torch

from amu.learner.models.pretrained import Pretrained
from amu.learner.models.unusual_patches import POWER, RIDGE, UnusualPatches


def test_patches_are_weighted_by_a_power_of_their_mahalanobis_distance():
    maps = torch.randn(6, 5, 3, 4, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 6)[:, None, None]
    patches = maps.flatten(2).mT.double().numpy()
    centred = patches - patches.mean(1, keepdims=True)
    covariance = np.cov(centred.reshape(-1, 5).T)
    precision = np.linalg.inv(covariance + RIDGE * np.trace(covariance) / 5 * np.eye(5))
    expected = [
        np.average(own, 0, [(row @ precision @ row) ** POWER for row in rows])
        for own, rows in zip(patches, centred, strict=True)
    ]
    assert UnusualPatches.fitted(maps.split(4))(maps).numpy() == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("architecture", ["test_vit", "test_resnet", "test_convnext"])
def test_they_follow_a_backbones_own_features_and_are_saved_with_it(architecture, tmp_path):
    timm.models._hub.save_for_hf(timm.create_model(architecture), tmp_path, safe_serialization=True)
    plain, images = Pretrained.named(str(tmp_path), 64).eval(), torch.randn(3, 3, 64, 64)
    (tmp_path / "file").write_bytes((made := plain.with_patches([images])).to_bytes())
    loaded = Pretrained.load(tmp_path / "file").eval()
    assert (plain.can_add_patches, loaded.can_add_patches, loaded(images).shape) == (True, False, (3, loaded.width))
    torch.testing.assert_close(loaded(images), made(images))
    torch.testing.assert_close(loaded(images)[:, : plain.width], plain(images))
