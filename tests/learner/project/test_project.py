"""Projects, through the commands and from Python."""

import csv
import ctypes
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import numpy as np
import pytest
import torch
from colours import COLOURS, picture, write
from helpers import AMU, every_byte
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from amu.learner import Recognizer
from amu.learner.inference.onnx_extractor import OnnxExtractor
from amu.learner.models.extractor import FeatureExtractor
from amu.learner.project import changes, fine_tuning, folder
from amu.memory import InputError, verify
from amu.memory.sources import Item


def counts(metrics):
    return {name: (entry.taught, entry.scored) for name, entry in metrics.classes.items()}


def test_teaching_in_parts_needs_no_earlier_folder_and_equals_teaching_at_once(amu, backbone, tmp_path, monkeypatch):
    options, looked, look = ["--backbone", backbone, "--image-size", 32], [], OnnxExtractor.__call__
    Recognizer("first").teach({"red": picture("red", 0)}, backbone=str(backbone), image_size=32)  # converts it
    monkeypatch.setattr(
        OnnxExtractor, "__call__", lambda self, pixels: looked.append(len(pixels)) or look(self, pixels)
    )
    for colour in COLOURS:
        write(tmp_path / "all", colour, range(10))
        status, said, _ = amu("teach", "parts", write(tmp_path / "one", colour, range(10)) / colour, *options)
        assert (status, f"{colour} new" in " ".join(said.split())) == (0, True)
        assert Recognizer("parts").status().classes[colour].taught == 10
        shutil.rmtree(tmp_path / "one")
        options = []
    assert sum(looked) == 40
    amu("teach", "whole", "all", "--backbone", backbone, "--image-size", 32)
    assert amu("predict", "parts", "all", "--json") == amu("predict", "whole", "all", "--json")
    said = amu("project", "evaluate", "parts", "all")[1]
    assert ("40 of 40 images are recognised" in said, "has learned from 40 of these" in said) == (True, True)


def test_a_wrong_label_is_shown_and_teaching_the_image_again_corrects_it(amu, project, tmp_path):
    write(write(tmp_path / "wrong", "red", range(20, 25), "Red"), "green", [99], "Red")
    said = amu("teach", project, "wrong")[1]
    assert "'Red' is taken to be the class 'red'" in said
    assert "probably mislabelled: 1." in said
    assert "Red/green-99.png" in (project / "report.html").read_text()
    said = amu("teach", project, "wrong/Red/green-99.png", "--label", "green")[1]
    assert ("Relabelled from 'red' to 'green': 1." in said, "mislabelled" in said) == (True, False)
    assert counts(Recognizer(project).status()) == {"green": (16, 16), "red": (20, 20)}


def test_a_class_that_gets_worse_is_named_with_its_rival_and_undo_restores_it(amu, project, tmp_path):
    before, probe = Recognizer(project).status(), picture("red", 77)
    predicted = Recognizer(project).predict(probe)
    metrics = Recognizer(project).teach({"=<b>": [picture("red", seed) for seed in range(20, 40)]})
    red = metrics.classes["red"]
    assert red.change == red.recognised - 15 == -red.taken_for["=<b>"] < 0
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


def test_every_image_is_learned_but_a_test_split_which_stays_held_out(project, tmp_path):
    recognizer, halves = Recognizer(project), listed(tmp_path, "split", lambda seed: ["train", "test"][seed % 2])
    assert counts(recognizer.teach(tmp_path / "blue"))["blue"] == (20, 20)
    metrics = recognizer.teach(halves)
    assert (counts(metrics)["blue"], metrics.held_out) == ((10, 10), 10)
    metrics = recognizer.teach(tmp_path / "blue")
    assert counts(metrics)["blue"] == (10, 10)
    assert metrics.notes[1].startswith("Not learned from, as they came in a test split earlier: 'blue/blue-1.png'")
    metrics = recognizer.forget(images=[tmp_path / f"blue/blue-{seed}.png" for seed in range(0, 20, 2)])
    assert list(metrics.classes) == ["green", "red"]
    assert counts(recognizer.teach({"blue": [picture("blue", 30)]}))["blue"] == (1, 10)


def test_given_groups_count_over_teaches_though_their_images_were_taught_without_them(project, tmp_path):
    recognizer, shots = Recognizer(project), listed(tmp_path, "group", lambda seed: f"bird {seed % 5}")
    recognizer.teach(tmp_path / "blue")
    assert counts(recognizer.teach(listed(tmp_path, "group", lambda seed: "one bird")))["blue"] == (20, 0)
    assert counts(recognizer.teach(listed(tmp_path, "group", lambda seed: f"bird {seed % 5}")))["blue"] == (20, 20)
    assert recognizer.evaluate(shots).groups == 5


def test_a_correction_is_always_learned_and_undoing_it_by_the_old_folder_is_named(project, tmp_path):
    recognizer = Recognizer(project)
    for seed in range(5):
        assert counts(recognizer.teach({"green": picture("red", seed)}))["green"][0] == 16 + seed
    notes = recognizer.teach(write(tmp_path, "red", range(15)) / "red").notes
    assert notes[1].endswith("'green' to 'red': 5. They are: " + ", ".join(f"'red/red-{n}.png'" for n in range(5)))


def test_one_class_has_no_accuracy(amu, backbone, tmp_path):
    write(write(tmp_path, "red", range(5), "flat"), "blue", range(5), "flat")
    said = amu("teach", "one", "flat", "--backbone", backbone, "--image-size", 32)[1]
    assert "One class can't be told from anything" in said
    said += amu("project", "evaluate", "one", "flat")[1] + amu("predict", "one", "flat")[1]
    assert "100" not in said
    assert json.loads(amu("project", "status", "one", "--json")[1])["accuracy"] is None


def test_rename_and_merge(project):
    recognizer = Recognizer(project)
    recognizer.rename("\uff32ED", "Red")  # a full-width R
    assert recognizer.predict(picture("red", 50))[0].label == "Red"
    assert counts(recognizer.rename("green", "red")) == {"Red": (30, 0)}
    with pytest.raises(InputError, match="images of 'green' are now in 'Red'"):
        recognizer.forget(["green"])
    assert counts(recognizer.undo()) == {"Red": (15, 15), "green": (15, 15)}
    assert counts(recognizer.redo()) == {"Red": (30, 0)}


def test_a_large_photo_is_one_image_whether_it_comes_as_a_file_an_upload_or_opened(project, tmp_path):
    recognizer, file = Recognizer(project), tmp_path / "large.jpg"
    Image.fromarray(picture("blue", 0)).resize((1200, 900)).save(file)
    recognizer.teach({"one": Image.open(file)})
    assert (
        "Relabelled from 'one' to 'two': 1. They are: 'image 0'" in recognizer.teach({"two": file.read_bytes()}).notes
    )
    assert [found.label for found in recognizer.predict(io.BytesIO(file.read_bytes()))] == ["two"]
    assert counts(recognizer.forget(images=[file, picture("red", 0)])).keys() == {"green", "red"}
    assert counts(recognizer.status())["red"] == (14, 14)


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
    assert counts(recognizer.undo()) == {"red": (15, 0)}
    assert not verify(project / "store").faults


@pytest.mark.parametrize("step", [(changes, "add_images"), (changes, "fit"), (folder.ProjectFolder, "commit")])
def test_a_teach_that_fails_leaves_the_last_model(project, monkeypatch, step):
    recognizer, blue = Recognizer(project), {"blue": [picture("blue", seed) for seed in range(10)]}
    before = recognizer.predict(picture("blue", 50))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        recognizer.teach(blue)
    assert Recognizer(project).predict(picture("blue", 50)) == before
    assert counts(recognizer.teach(blue))["blue"] == (10, 10)


def test_threads_predict_while_two_teaches_run(project):
    recognizer = Recognizer(project)
    with ThreadPoolExecutor(3) as threads:
        lessons = [{colour: [picture(colour, seed) for seed in range(10)]} for colour in ("blue", "yellow")]
        teaches = [threads.submit(Recognizer(project).teach, labelled) for labelled in lessons]
        while not all(teach.done() for teach in teaches):
            assert recognizer.predict(picture("red", 50))[0].label == "red"
    assert sorted(len(teach.result().classes) for teach in teaches) == [3, 4]
    assert [found.label for found in recognizer.predict([picture(colour, 50) for colour in COLOURS])] == list(COLOURS)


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


def test_the_onnx_file_predicts_the_same_from_files_of_any_size(amu, project, tmp_path):
    import onnxruntime

    assert amu("project", "export", project, "model.onnx") == (0, "Wrote model.onnx.\n", "")
    session = onnxruntime.InferenceSession("model.onnx")
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for seed, size in enumerate([(32, 32), (300, 203), (263, 786), (2600, 1800)]):
        Image.fromarray(picture((120, 120, 40), seed)).resize(size).save(file := tmp_path / "photo.jpg")
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))
        shares, unfamiliar = session.run(None, {"images": np.stack([pixels, pixels])})
        (prediction,) = Recognizer(project, float32=True).predict(file)
        assert dict(zip(labels, shares[1], strict=True)) == pytest.approx(prediction.top, abs=1e-4)
        assert unfamiliar[1] == prediction.unfamiliar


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
        (["teach", "project", "photos/blue/blue-0.png"], "give --label"),
        (["teach", "project", "red"], "if 'red' is one class, or if its folders 'adult', 'young' are classes"),
        (["teach", "project", "more"], "give the folder 'crane' itself"),
        (["teach", "project", "heron"], "for one class, give --label 'heron'; for several, teach each"),
        (["teach", "project", "photos", "--exclude", "draft"], "matches nothing"),
        (["project", "rename", "project", "pink", "rose"], "no class 'pink'"),
        (["project", "export", "project", "project/model.safetensors"], "ends in .onnx"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(amu, project, tmp_path, arguments, cause):
    write(tmp_path / "photos", "blue", [0])
    write(tmp_path / "photos" / "blue", "blue", [1], "edited")
    for seed, name in enumerate(
        ["red/adult", "red/young", "heron/2023", "heron/2024", "more/crane/lake", "more/crane/sea"]
    ):
        write(tmp_path, "red", [seed], name)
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
    assert (counts(metrics)["red"], files <= set(project.glob("features/*/*"))) == ((15, 15), True)


@pytest.mark.parametrize("command", [["predict", "project", "x.png"], ["project", "export", "project", "x.onnx"]])
def test_a_missing_backbone_is_named(amu, project, command):
    (file,) = project.glob("backbones/*.safetensors")
    file.unlink()
    assert amu(*command) == (2, "", f"amu: {file} is missing: restore the model's folder from a copy\n")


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


def test_predictions_saved_in_another_folder_can_be_taught(amu, project, tmp_path):
    Recognizer(project).rename("red", "=red")
    write(write(tmp_path, "red", [50, 51], "photos"), "green", [50], "photos")
    (tmp_path / "out/today").mkdir(parents=True)
    (tmp_path / "out/today/p.csv").write_text(amu("predict", project, "photos", "--csv")[1])
    assert amu("teach", project, "out/today/p.csv")[0] == 0
    assert counts(Recognizer(project).status()) == {"=red": (17, 17), "green": (16, 16)}


def test_an_interrupted_first_teach_resumes(backbone, tmp_path, monkeypatch):
    Recognizer(tmp_path / "first").teach(
        {"red": picture("red", 0)}, backbone=str(backbone), image_size=32
    )  # converts it
    looked, look = [], OnnxExtractor.__call__

    def stop_at_the_second(self, pixels):
        looked.append(len(pixels))
        if len(looked) == 2:
            raise KeyboardInterrupt
        return look(self, pixels)

    monkeypatch.setattr(OnnxExtractor, "__call__", stop_at_the_second)
    images = {colour: [picture(colour, seed) for seed in range(50)] for colour in ("red", "green")}
    with pytest.raises(KeyboardInterrupt):
        Recognizer(tmp_path / "project").teach(images, backbone=str(backbone), image_size=32)
    Recognizer(tmp_path / "project").teach(images, backbone=str(backbone), image_size=32)
    assert looked[0] + sum(looked[2:]) == 100


def test_the_library_leaves_the_processs_settings_alone(project, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL.__getitem__", _refuse_mallopt(ctypes.CDLL.__getitem__))
    during, look = [], FeatureExtractor.features
    monkeypatch.setattr(
        FeatureExtractor, "features", lambda *given: during.append(torch.get_num_threads()) or look(*given)
    )

    def state(_=None):
        return torch.get_num_threads(), torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark

    before = state()
    recognizer = Recognizer(project, threads=before[0] + 1, float32=True)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(recognizer.predict, [picture("red", 50)] * 9))
    recognizer.teach({"blue": picture("blue", 0)}, fine_tune=True)
    with ThreadPoolExecutor(1) as later:
        assert (state(), later.submit(state).result(), set(during)) == (before, before, {before[0] + 1})


def _refuse_mallopt(find):
    return lambda library, name: pytest.fail("the allocator was changed") if name == "mallopt" else find(library, name)


def test_a_call_gets_one_whole_model_though_a_forget_replaces_it_meanwhile(project, monkeypatch):
    read = folder.ProjectFolder.dataset

    def forget_first(self, versions):
        monkeypatch.undo()
        Recognizer(project).forget("green")
        return read(self, versions)

    Recognizer(project).teach({"blue": [picture("blue", seed) for seed in range(5)]})
    monkeypatch.setattr(folder.ProjectFolder, "dataset", forget_first)
    metrics = Recognizer(project).evaluate({colour: picture(colour, 50) for colour in ("red", "green")})
    assert counts(metrics) == {"red": (0, 1)}


def test_escape_codes_in_a_label_are_printed_as_text(amu, project, tmp_path):
    said = amu("teach", project, write(tmp_path, "blue", range(3)) / "blue", "--label", "\x1b[2Jblue")[1]
    for command in ["project", "status", project], ["predict", project, "blue"], ["memory", "stats", project / "store"]:
        said += amu(*command)[1]
    assert ("\x1b" in said, said.count("\\x1b[2Jblue") >= 6) == (False, True)


def test_a_project_keeps_its_framing_until_it_is_given_another(backbone, tmp_path):
    def marked(colour, seed):
        """Only the far end has the colour."""
        return np.hstack([picture(colour, seed), *[picture((90, 90, 90), seed)] * 2])

    recognizer, images = Recognizer(tmp_path), {c: [marked(c, seed) for seed in range(8)] for c in ("red", "blue")}
    assert recognizer.teach(images, backbone=str(backbone), image_size=32, framing="crop").accuracy <= 50
    assert recognizer.teach({"red": marked("red", 9)}).accuracy < 70
    assert recognizer.teach(images, framing="whole").accuracy == 100
    assert recognizer.predict(marked("blue", 20))[0].label == "blue"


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
