"""What each release stored must open, whole, in this one. formats/make.py writes the archives."""

import json
import tarfile
from pathlib import Path

import pytest
from helpers import outcome, write_class

from amu.learner import Recognizer
from amu.learner.runs.folder import RunFolder
from amu.memory import Store, verify


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").glob("*.tar.xz")), ids=lambda path: path.name)
def again(request, amu, tmp_path):
    """Repeats one of the release's commands on its files, and gives what it prints now and printed then."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())

    def again(name):
        if name not in expected["commands"]:
            pytest.skip("this archive is older than that command's test")
        status, printed, error = amu(*expected["commands"][name].split())
        assert (status, error) == (0, "")
        return printed, expected["printed"].get(name)

    return again


def test_a_store_is_whole_and_knows_its_images(again, tmp_path):
    verdict = verify(tmp_path / "store")
    assert (verdict.images, verdict.runs, verdict.faults) == (15, 3, [])
    assert "Added 0 images" in again("ingest")[0]
    with Store(tmp_path / "store") as store:
        assert store.tones() == (16, False)


@pytest.mark.slow
def test_a_run_is_scored_from_its_checkpoints_and_resumes(again, tmp_path):
    before, folder = outcome(tmp_path / "run"), RunFolder(tmp_path / "run")
    assert "already holds the run" in again("run")[0]
    folder.results.unlink()
    folder.checkpoint(2).unlink()
    assert "Resuming after task 2" in again("run")[0]
    after = outcome(folder.path)
    assert [task["state"] for task in after[:2]] == [task["state"] for task in before[:2]]
    assert after[2]["train_images"] == before[2]["train_images"]
    assert after[2]["train_loss"] == pytest.approx(before[2]["train_loss"], rel=0.03)
    assert after[2]["training"] == before[2]["training"] or after[2]["version"] != before[2]["version"]


def test_a_sweep_knows_its_points(again):
    assert "Points: 2, of which 2 are done" in again("sweep")[0]


@pytest.mark.parametrize("command", ["predict", "predict others"])
def test_a_project_predicts_as_it_did_and_can_be_changed(again, tmp_path, command):
    printed, expected = again(command)
    for now, then in zip(json.loads(printed), expected, strict=True):
        assert now["top"] == pytest.approx(then["top"], abs=1e-3)
    recognizer = Recognizer(tmp_path / "project")
    before = recognizer.status()
    assert recognizer.rename("a", "b").classes["b"].taught == 2 * before.classes["b"].taught
    assert recognizer.undo().scored == before.scored
    metrics = recognizer.teach(tmp_path / "images")
    assert (metrics.notes[0], metrics.classes["b"].taught) == ("New images: 0. Known already: 15.", 5)
    assert len(list(tmp_path.glob("project/features/*"))) == 1


@pytest.mark.parametrize(("command", "within"), [("predict categories", 1e-5), ("predict deep categories", 0.05)])
def test_a_category_model_answers_as_it_did(again, command, within):
    printed, expected = again(command)
    for now, then in zip(json.loads(printed), expected, strict=True):
        assert now["confidence"] == pytest.approx(then["confidence"], abs=within)


@pytest.mark.slow
def test_a_run_predicts_and_can_be_gone_on_from(again, amu, tmp_path):
    assert "repeat the run" in amu("predict", "run", "images")[2], "its backbone is the user's own code"
    again("run")
    status, printed, error = amu("predict", "run", "images", "--json")
    assert (status, len(json.loads(printed)), "not calibrated" in error) == (0, 15, True)
    write_class(tmp_path / "more" / "new", 5, 0)
    assert amu("memory", "ingest", "store", "more")[0] == 0
    assert amu("run", "store", "--out", "next", "--from", "run", "--in-process")[0] == 0
    assert [task["new_classes"] for task in outcome(tmp_path / "next")][3:] == [["new"]]
