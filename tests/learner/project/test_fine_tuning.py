"""--fine-tune in a project."""

import numpy as np
import pytest
import torch
from colours import picture
from safetensors.numpy import load_file

from amu.learner import Recognizer
from amu.learner.project import fine_tuning


def test_fine_tuning_repairs_what_the_check_finds_and_can_be_undone(project, training_wins):
    recognizer, files = Recognizer(project), set(project.glob("backbones/*"))
    (original,) = project.glob("backbones/*.safetensors")
    recognizer.teach({"red": [picture("blue", seed) for seed in range(50, 90)]})  # the new class will take these
    twin = {"twin": [picture("blue", seed) for seed in range(20, 40)]}
    metrics = recognizer.teach(twin, fine_tune=True, threshold=1)
    assert any(note.endswith("trained on again: 'red'") for note in metrics.notes)
    (tuned,) = set(project.glob("backbones/*.safetensors")) - files
    assert (load_file(tuned)["pos_embed"] != load_file(original)["pos_embed"]).any()
    assert recognizer.predict(picture("green", 50))[0].label == "green"
    assert (metrics.classes["twin"].taught, 0 < metrics.scored < 30) == (20, True)
    recognizer.undo()
    recognizer.rename("red", "rot")
    assert set(project.glob("backbones/*")) == files


def test_a_repair_starts_from_the_tuned_backbone_and_the_check_uses_the_discriminant(
    project, monkeypatch, training_wins
):
    starts, checks, imprint, fit = [], [], fine_tuning.imprinted, fine_tuning.fit_classifier

    def position(network):
        return network.backbone.module.pos_embed.detach().clone()

    monkeypatch.setattr(fine_tuning, "imprinted", lambda *a: starts.append(position(a[0].network)) or imprint(*a))
    monkeypatch.setattr(fine_tuning, "fit_classifier", lambda *a: checks.append(position(a[0])) or fit(*a))
    Recognizer(project).teach({"twin": [picture("red", seed) for seed in range(20, 60)]}, fine_tune=True, threshold=1)
    assert [torch.equal(start, checks[0]) for start in starts] == [False, True]


@pytest.mark.slow
def test_fine_tuning_keeps_only_what_wins(project, backbone, tmp_path):
    def marked(seed, colour):
        """A speck on a surface whose own colour varies."""
        random = np.random.default_rng([seed, *colour])
        pixels = (random.uniform(90, 160, 3) + random.normal(0, 3, (64, 64, 3))).astype(np.uint8)
        row, column = 16 * random.integers(4, size=2)
        pixels[row : row + 16, column : column + 16] = colour
        return pixels

    files, recognizer = set(project.glob("backbones/*")), Recognizer(project)
    metrics = recognizer.teach({"blue": [picture("blue", seed) for seed in range(15)]}, fine_tune=True)
    assert sum(note.startswith("Not kept") for note in metrics.notes) == 2
    assert (set(project.glob("backbones/*")), recognizer.history()[-1].tuned, metrics.scored) == (files, False, 45)

    colours = {"dark": (60, 60, 60), "rust": (90, 60, 60), "moss": (60, 90, 60)}
    specks, recognizer = {n: [marked(s, c) for s in range(40)] for n, c in colours.items()}, Recognizer(tmp_path / "p")
    before = recognizer.teach(specks, backbone=str(backbone), image_size=64)
    after = recognizer.teach(specks, fine_tune=True)
    assert any(note.startswith("Kept: adding features") for note in after.notes)
    assert (after.accuracy > before.accuracy + 10, after.scored) == (True, 120)
    unseen = {name: [marked(seed, colour) for seed in range(40, 80)] for name, colour in colours.items()}
    assert recognizer.evaluate(unseen).accuracy > before.accuracy + 10
