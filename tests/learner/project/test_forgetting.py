"""Forgetting and undoing: what goes, and what must stay."""

import shutil

import pytest
from colours import picture, write
from helpers import every_byte, taught_and_scored
from PIL import Image
from safetensors.numpy import load_file

from amu.learner import Recognizer
from amu.learner.project import changes
from amu.memory import InputError, verify
from amu.memory.sources import Item


def test_forgetting_leaves_no_trace_in_any_file_and_cannot_be_undone(project, tmp_path):
    recognizer, secret = Recognizer(project), write(tmp_path / "more", "red", [99]) / "red" / "red-99.png"
    recognizer.teach(write(tmp_path / "more", "blue", range(10)))
    recognizer.rename("green", "lime")
    digest = Item("", None, str(secret)).read().digest
    kept = [load_file(file) for file in project.glob("features/*/*")]
    (features,) = (part["features"][part["ids"] == digest] for part in kept if digest in part["ids"])
    traces = [picture("red", 99).tobytes(), picture("green", 0).tobytes(), features.tobytes(), digest.to_bytes(8)]

    def found():
        files = [file.read_bytes() for file in project.rglob("*") if file.is_file()]
        return [any(trace in content for content in files) for trace in traces]

    assert all(found())
    with pytest.raises(InputError, match="no class 'grey', so nothing"):
        recognizer.forget(["lime", "grey"])
    assert set(recognizer.forget(["Lime"], [secret]).classes) == {"blue", "red"}
    assert not any(found())
    recognizer.undo()
    assert taught_and_scored(recognizer.undo()) == {"red": (15, 0)}
    assert not verify(project / "store").faults


def test_the_retry_of_an_interrupted_forget_completes_it(project, monkeypatch):
    recognizer = Recognizer(project)
    recognizer.rename("green", "lime")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(changes, "purge_removed", lambda *_: 1 / 0)
        recognizer.forget("lime")
    with pytest.raises(InputError, match="interrupted forget is now complete"):
        recognizer.forget("lime")
    assert verify(project / "store").images == 15


def test_forgetting_an_undone_class_keeps_the_images_that_another_has(project, training_wins):
    recognizer, files = Recognizer(project), set(project.glob("features/*/*"))
    recognizer.teach({"private": [picture("red", 0), picture("blue", 0), picture("blue", 1)]}, fine_tune=True)
    recognizer.undo()
    metrics = recognizer.forget("private")
    assert [note[:30] for note in metrics.notes] == [
        "Forgot 2 of the images. This c",
        "Kept, as they are now in 'red'",
        "The fine-tuned backbone has no",
    ]
    assert (taught_and_scored(metrics)["red"], files <= set(project.glob("features/*/*"))) == ((15, 15), True)


@pytest.mark.parametrize("command", [["project", "forget", "project"], ["memory", "forget", "project/store"]])
def test_forgetting_a_file_never_removes_its_namesake(amu, project, tmp_path, command):
    Recognizer(project).teach(write(tmp_path / "taught", "blue", range(3)))
    (tmp_path / "blue").mkdir()
    Image.fromarray(picture("yellow", 0)).save(tmp_path / "blue/blue-1.png")
    status, _, error = amu(*command, "--image", "blue/blue-1.png")
    assert (status, "Another image had that name" in error, verify(project / "store").images) == (2, True, 33)
    assert amu(*command, "--image", error.split()[-1], "blue/blue-2.png")[0] == 0
    assert verify(project / "store").images == 31


def test_a_users_files_in_the_project_are_kept(project, backbone):
    recognizer, (features,) = Recognizer(project), project.glob("features/*")
    shutil.copytree(backbone, project / "backbones/mine")
    notes = [project / name for name in ("features/note.txt", "rosters/old.msgpack", "backbones/best.safetensors")]
    for note in [*notes, features / "mine.safetensors"]:
        note.write_text("mine")
    recognizer.forget(images=[picture("red", 0)])
    for colour in "blue", "yellow":
        recognizer.teach({colour: picture(colour, 0)}, backbone=str(project / "backbones/mine"), image_size=48)
        recognizer.undo()
    assert [note.read_text() for note in [*notes, features / "mine.safetensors"]] == ["mine"] * 4
    assert (project / "backbones/mine/model.safetensors").is_file()


def test_undone_images_are_counted_and_go_once_nothing_can_restore_them(amu, project):
    recognizer, secret = Recognizer(project), picture("blue", 0)
    recognizer.teach({"private": secret})
    recognizer.undo()
    assert "until the next change: 1." in amu("project", "status", project)[1]
    assert secret.tobytes() in every_byte(project)
    assert recognizer.teach({"yellow": picture("yellow", 0)}).undone == 0
    assert (secret.tobytes() in every_byte(project), b"private" in every_byte(project)) == (False, False)


def test_the_users_own_path_is_stored_nowhere(project, tmp_path):
    home = write(write(tmp_path / "ann-smith", "blue", range(3)), "yellow", range(3))
    (home / "list.csv").write_text(f"image,label\n{home}/yellow/yellow-1.png,yellow\n")
    for images in home / "blue", {"yellow": home / "yellow/yellow-0.png"}, home / "list.csv", {"red": home / "yellow"}:
        Recognizer(project).teach(images)
    assert (b"ann-smith" in every_byte(project), b"blue/blue-2.png" in every_byte(project)) == (False, True)
