"""Projects, through the commands and from Python."""

import csv
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import numpy as np
import pytest
from helpers import AMU
from PIL import Image
from safetensors.numpy import load_file

from amu.learner import Recognizer
from amu.learner.extractor import Extractor
from amu.learner.project import changes, folder
from amu.memory import InputError, verify
from amu.memory.sources import Item

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "yellow": (200, 200, 40)}


def picture(colour, seed):
    random = np.random.default_rng([*COLOURS.get(colour, (0, 0, 0)), seed])
    centre = COLOURS.get(colour, colour) + random.normal(0, 12, 3)
    return (centre + random.normal(0, 20, (32, 40, 3))).clip(0, 255).astype(np.uint8)


def write(root, colour, seeds, name=None):
    (root / (name or colour)).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        Image.fromarray(picture(colour, seed)).save(root / (name or colour) / f"{colour}-{seed}.png")
    return root


def counts(standing):
    return {name: (entry.taught, entry.scored) for name, entry in standing.classes.items()}


@pytest.fixture(scope="module")
def taught(backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp("taught") / "project"
    images = {colour: [picture(colour, seed) for seed in range(15)] for colour in ("red", "green")}
    Recognizer(path).teach(images, backbone=str(backbone), image_size=32)
    return path


@pytest.fixture
def project(taught, tmp_path):
    """A copy, so every test also shows that a project can be moved."""
    return shutil.copytree(taught, tmp_path / "project")


def test_teaching_in_parts_needs_no_earlier_folder_and_equals_teaching_at_once(amu, backbone, tmp_path, monkeypatch):
    options, looked, look = ["--backbone", backbone, "--image-size", 32], [], Extractor.__call__
    monkeypatch.setattr(Extractor, "__call__", lambda self, pixels: looked.append(len(pixels)) or look(self, pixels))
    for colour in COLOURS:
        write(tmp_path / "all", colour, range(10))
        status, said, _ = amu("teach", "parts", write(tmp_path / "one", colour, range(10)) / colour, *options)
        assert (status, f"{colour} new 2 of 2 recognised; learned from 8" in " ".join(said.split())) == (0, True)
        shutil.rmtree(tmp_path / "one")
        options = []
    assert sum(looked) == 40
    amu("teach", "whole", "all", "--backbone", backbone, "--image-size", 32)
    assert amu("predict", "parts", "all", "--json") == amu("predict", "whole", "all", "--json")
    said = amu("project", "evaluate", "parts", "all")[1]
    assert ("40 of 40 images are recognised" in said, "has learned from 32 of these" in said) == (True, True)


def test_a_wrong_label_is_shown_and_teaching_the_image_again_corrects_it(amu, project, tmp_path):
    write(write(tmp_path / "wrong", "red", range(20, 25), "Red"), "green", [99], "Red")
    said = amu("teach", project, "wrong")[1]
    assert "'Red' is taken to be the class 'red'" in said
    assert "probably mislabelled: 1." in said
    assert "Red/green-99.png" in (project / "report.html").read_text()
    said = amu("teach", project, "wrong/Red/green-99.png", "--label", "green")[1]
    assert ("Relabelled from 'red' to 'green': 1." in said, "mislabelled" in said) == (True, False)
    assert {name: sum(pair) for name, pair in counts(Recognizer(project).status()).items()} == {"green": 16, "red": 20}


def test_a_class_that_gets_worse_is_named_with_its_rival_and_undo_restores_it(amu, project, tmp_path):
    before, probe = Recognizer(project).status(), picture("red", 77)
    predicted = Recognizer(project).predict(probe)
    standing = Recognizer(project).teach({"=<b>": [picture("red", seed) for seed in range(20, 40)]})
    red = standing.classes["red"]
    assert red.change == red.recognised - 3 == -red.taken_for["=<b>"] < 0
    assert "=&lt;b&gt;" in (project / "report.html").read_text()
    assert amu("project", "undo", project)[0] == 0
    assert (counts(Recognizer(project).status()), Recognizer(project).predict(probe)) == (counts(before), predicted)
    said = amu("teach", project, write(tmp_path / "again", "red", range(20, 40), "twin"))[1]
    assert f"'red' got worse: {-red.change} fewer recognised, and taken for 'twin'" in said


def listed(tmp_path, column, value):
    """A list of twenty blue images, with `value` of each one's number in a further column."""
    write(tmp_path, "blue", range(20))
    rows = [f"blue/blue-{seed}.png,blue,{value(seed)}" for seed in range(20)]
    (tmp_path / "list.csv").write_text("\n".join([f"image,label,{column}", *rows]))
    return tmp_path / "list.csv"


def blue_held_out(project, tmp_path):
    roster = folder.ProjectFolder(project).roster(Recognizer(project).history())
    digests = {seed: Item("", None, str(tmp_path / f"blue/blue-{seed}.png")).read().digest for seed in range(20)}
    return {seed for seed, digest in digests.items() if roster.entries[digest].held_out}


def test_an_undone_teach_has_no_say_in_the_hold_out(project, tmp_path):
    recognizer, halves = Recognizer(project), listed(tmp_path, "split", lambda seed: ["train", "test"][seed % 2])
    recognizer.teach(tmp_path / "blue")
    fifth = blue_held_out(project, tmp_path)
    assert recognizer.teach(halves).notes[1].startswith("Taught before, so they keep the split")
    assert (len(fifth), blue_held_out(project, tmp_path)) == (4, fifth)
    recognizer.undo()
    assert recognizer.teach(halves).notes == ["New images: 20, of which 10 are held out. Known already: 0."]
    assert blue_held_out(project, tmp_path) == set(range(1, 20, 2))
    recognizer.undo()
    recognizer.teach(tmp_path / "blue")
    assert blue_held_out(project, tmp_path) == fifth


def test_groups_stay_whole_over_teaches_though_their_images_were_stored_without_them(project, tmp_path):
    recognizer, shots = Recognizer(project), listed(tmp_path, "group", lambda seed: f"bird {seed % 5}")
    recognizer.teach(tmp_path / "blue")
    recognizer.undo()
    (tmp_path / "first.csv").write_text("\n".join(shots.read_text().splitlines()[:11]))
    recognizer.teach(tmp_path / "first.csv")
    recognizer.teach(shots)
    assert blue_held_out(project, tmp_path) in [set(range(bird, 20, 5)) for bird in range(5)]


def test_a_renamed_class_still_has_a_fifth_held_out(project):
    recognizer = Recognizer(project)
    recognizer.rename("red", "rot")
    assert counts(recognizer.teach({"rot": [picture("red", 20), picture("red", 21)]}))["rot"] == (14, 3)


def test_rename_and_merge(project):
    recognizer = Recognizer(project)
    recognizer.rename("\uff32ED", "Red")  # a full-width R
    assert recognizer.predict(picture("red", 50))[0].label == "Red"
    assert counts(recognizer.rename("green", "red")) == {"Red": (24, 6)}
    with pytest.raises(InputError, match="images of 'green' are now in 'Red'"):
        recognizer.forget(["green"])
    assert counts(recognizer.undo()) == {"Red": (12, 3), "green": (12, 3)}
    assert counts(recognizer.redo()) == {"Red": (24, 6)}


def test_a_large_photo_is_one_image_whether_it_comes_as_a_file_an_upload_or_opened(project, tmp_path):
    recognizer, file = Recognizer(project), tmp_path / "large.jpg"
    Image.fromarray(picture("blue", 0)).resize((1200, 900)).save(file)
    recognizer.teach({"one": Image.open(file)})
    assert "Relabelled from 'one' to 'two': 1." in recognizer.teach({"two": file.read_bytes()}).notes
    assert [found.label for found in recognizer.predict(io.BytesIO(file.read_bytes()))] == ["two"]
    assert counts(recognizer.forget(images=[file, picture("red", 0)])).keys() == {"green", "red"}
    assert sum(counts(recognizer.status())["red"]) == 14


def test_predictions_in_every_form_with_a_bad_file_among_them(amu, project, tmp_path):
    Recognizer(project).rename("red", "=red")
    photos = write(write(tmp_path, "red", [50], "photos"), "blue", [50], "photos") / "photos"
    (photos / "broken.jpg").write_bytes(b"no image")
    (photos / "notes.txt").write_text("no image, and not meant as one")
    status, printed, error = amu("predict", project, photos, "--json")
    blue, broken, red = json.loads(printed)
    assert (status, error.count("\n"), broken["label"]) == (2, 1, None)
    assert (red["label"], red["unfamiliar"], blue["unfamiliar"], red["confidence"] > 0.8) == ("=red", False, True, True)
    rows = list(csv.DictReader(io.StringIO(amu("predict", project, photos, "--csv")[1])))
    assert (rows[2]["label"], float(rows[2]["confidence"])) == ("'=red", red["confidence"])
    assert "unlike anything taught" in amu("predict", project, photos)[1].splitlines()[0]


def test_a_prediction_is_the_same_in_any_form_and_any_company(project, tmp_path):
    recognizer, pixels = Recognizer(project), picture("green", 50)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    alone = recognizer.predict(pixels)[0].top
    company = [picture("red", seed) for seed in range(70)]
    found = recognizer.predict([Image.fromarray(pixels), *company, tmp_path / "turned.png", pixels / 255])
    assert [found[position].top for position in (0, -2, -1)] == [alone] * 3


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
    assert counts(recognizer.undo()) == {"red": (12, 3)}
    assert not verify(project / "store").faults


@pytest.mark.parametrize("step", [(changes, "take_in"), (changes, "fit"), (folder.ProjectFolder, "commit")])
def test_a_teach_that_fails_leaves_the_last_model(project, monkeypatch, step):
    recognizer, blue = Recognizer(project), {"blue": [picture("blue", seed) for seed in range(10)]}
    before = recognizer.predict(picture("blue", 50))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        recognizer.teach(blue)
    assert Recognizer(project).predict(picture("blue", 50)) == before
    assert counts(recognizer.teach(blue))["blue"] == (8, 2)


def test_threads_predict_while_two_teaches_run(project):
    recognizer = Recognizer(project)
    with ThreadPoolExecutor(3) as threads:
        lessons = [{colour: [picture(colour, seed) for seed in range(10)]} for colour in ("blue", "yellow")]
        teaches = [threads.submit(Recognizer(project).teach, lesson) for lesson in lessons]
        while not all(teach.done() for teach in teaches):
            assert recognizer.predict(picture("red", 50))[0].label == "red"
    assert sorted(len(teach.result().classes) for teach in teaches) == [3, 4]
    assert [found.label for found in recognizer.predict([picture(colour, 50) for colour in COLOURS])] == list(COLOURS)


def test_fine_tuning_repairs_what_the_check_finds_and_can_be_undone(project):
    recognizer, (original,) = Recognizer(project), list(project.glob("backbones/*"))
    twin = {"twin": [picture("red", seed) for seed in range(20, 40)]}
    standing = recognizer.teach(twin, fine_tune=True, threshold=1)
    assert standing.notes[-1].endswith("trained on again: 'red'")
    (tuned,) = set(project.glob("backbones/*")) - {original}
    assert (load_file(tuned)["pos_embed"] != load_file(original)["pos_embed"]).any()
    assert recognizer.predict(picture("green", 50))[0].label == "green"
    recognizer.undo()
    recognizer.rename("red", "rot")
    assert list(project.glob("backbones/*")) == [original]


def test_the_onnx_file_predicts_the_same(amu, project):
    import onnxruntime

    assert amu("project", "export", project, "model.onnx") == (0, "Wrote model.onnx.\n", "")
    images = np.stack([picture(colour, 50)[:, :32] for colour in COLOURS] + [picture((120, 120, 40), 0)[:, :32]])
    session = onnxruntime.InferenceSession("model.onnx")
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    expected = Recognizer(project, float32=True).predict(images)
    for shares, unfamiliar, prediction in zip(*session.run(None, {"images": images}), expected, strict=True):
        assert dict(zip(labels, shares, strict=True)) == pytest.approx(prediction.top, abs=1e-4)
        assert unfamiliar == prediction.unfamiliar


def test_status_and_renaming_load_neither_torch_nor_ray(project):
    program = "import sys; from amu.cli.main import main; main(); assert not {'torch', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program, "project", "rename", project, "red", "rot"], check=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "nowhere", "x.png"], "not a project"),
        (["predict", "project"], "give some images"),
        (["teach", "project", "missing"], "does not exist"),
        (["teach", "photos", "digits"], "neither a project nor empty"),
        (["teach", "project", "photos", "--image-size", 64], "give --backbone too"),
        (["teach", "project", "photos", "--backbone", "photos"], "config.json"),
        (["teach", "project", "photos", "--epochs", 3], "only with --fine-tune"),
        (["teach", "project", "photos/blue"], "if it is one class, give --label"),
        (["project", "rename", "project", "pink", "rose"], "no class 'pink'"),
        (["project", "export", "project", "project/model.safetensors"], "ends in .onnx"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(amu, project, tmp_path, arguments, cause):
    write(tmp_path / "photos", "blue", [0])
    write(tmp_path / "photos" / "blue", "blue", [1], "edited")
    before = (project / "model.safetensors").read_bytes()
    status, _, error = amu(*arguments)
    assert (status, cause in error, error.count("\n")) == (2, True, 1)
    assert (project / "model.safetensors").read_bytes() == before


def test_an_opened_image_is_taken_as_it_stands(project, tmp_path):
    recognizer, upload = Recognizer(project), io.BytesIO()
    red, green = (Image.fromarray(picture(colour, 50)) for colour in ("red", "green"))
    red.save(tmp_path / "pages.tif", save_all=True, append_images=[green])
    (pages := Image.open(tmp_path / "pages.tif")).seek(1)
    assert recognizer.predict(pages)[0].label == "green"
    red.save(tmp_path / "red.png")
    assert recognizer.predict(Image.open(tmp_path / "red.png"))[0].path == str(tmp_path / "red.png")
    red.resize((1200, 900)).save(upload, "JPEG")
    recognizer.teach({"red": upload.getvalue()})
    assert recognizer.teach({"red": Image.open(upload)}).notes[-1] == "Nothing has changed."


def test_a_predicted_path_names_its_file_however_it_is_spelled(amu, project, tmp_path):
    (tmp_path / "photos").mkdir()
    files = [tmp_path / "photos" / name for name in ("he\u0301ron.png", "h\udce9ron.png")]
    for file in files:
        Image.fromarray(picture("red", 50)).save(file)
    assert [each["path"] for each in json.loads(amu("predict", project, *files, "--json")[1])] == [*map(str, files)]
    assert amu("predict", project, "photos", "--csv")[1].count(",red,") == 2


def test_saved_output_has_no_progress_bar_and_a_closed_pipe_is_no_error(amu, project, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert json.loads(amu("predict", project, write(tmp_path, "red", [50]) / "red", "--json")[1])[0]["label"] == "red"
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = subprocess.Popen([AMU, "project", "status", project, "--json"], stdout=PIPE, stderr=PIPE)
    command.stdout.close()
    assert (command.stderr.read(), command.wait()) == (b"", 1)


def test_the_retry_of_an_interrupted_forget_completes_it(project, monkeypatch):
    recognizer = Recognizer(project)
    recognizer.rename("green", "lime")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(changes, "take_off_disk", lambda *_: 1 / 0)
        recognizer.forget("lime")
    with pytest.raises(InputError, match="interrupted forget is now complete"):
        recognizer.forget("lime")
    assert verify(project / "store").images == 15


def test_forgetting_an_undone_class_keeps_the_images_that_another_has(project):
    recognizer, files = Recognizer(project), set(project.glob("features/*/*"))
    recognizer.teach({"private": [picture("red", 0), picture("blue", 0), picture("blue", 1)]}, fine_tune=True)
    recognizer.undo()
    standing = recognizer.forget("private")
    assert [note[:30] for note in standing.notes] == [
        "Forgot 2 of the images. This c",
        "Kept, as they are now in 'red'",
        "The fine-tuned backbone has no",
    ]
    assert (counts(standing)["red"], files <= set(project.glob("features/*/*"))) == ((12, 3), True)


@pytest.mark.parametrize("command", [["predict", "project", "x.png"], ["project", "export", "project", "x.onnx"]])
def test_a_missing_backbone_is_named(amu, project, command):
    (file,) = project.glob("backbones/*")
    file.unlink()
    assert amu(*command) == (2, "", f"amu: {file} is missing: restore the project from a copy\n")
