"""Teaching a project, through the commands and from Python."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from colours import COLOURS, picture, write
from helpers import taught_and_scored
from PIL import Image

from amu.learner import Recognizer
from amu.learner.inference.onnx_extractor import OnnxExtractor
from amu.learner.project import changes, folder
from amu.memory import InputError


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
    assert taught_and_scored(Recognizer(project).status()) == {"green": (16, 16), "red": (20, 20)}


def test_a_class_that_gets_worse_is_named_with_its_rival_and_undo_restores_it(amu, project, tmp_path):
    before, probe = Recognizer(project).status(), picture("red", 77)
    predicted = Recognizer(project).predict(probe)
    metrics = Recognizer(project).teach({"=<b>": [picture("red", seed) for seed in range(20, 40)]})
    red = metrics.classes["red"]
    assert red.change == red.recognised - 15 == -red.taken_for["=<b>"] < 0
    assert "=&lt;b&gt;" in (project / "report.html").read_text()
    assert amu("project", "undo", project)[0] == 0
    assert (taught_and_scored(Recognizer(project).status()), Recognizer(project).predict(probe)) == (
        taught_and_scored(before),
        predicted,
    )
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
    assert taught_and_scored(recognizer.teach(tmp_path / "blue"))["blue"] == (20, 20)
    metrics = recognizer.teach(halves)
    assert (taught_and_scored(metrics)["blue"], metrics.held_out) == ((10, 10), 10)
    metrics = recognizer.teach(tmp_path / "blue")
    assert taught_and_scored(metrics)["blue"] == (10, 10)
    assert metrics.notes[1].startswith("Not learned from, as they came in a test split earlier: 'blue/blue-1.png'")
    metrics = recognizer.forget(images=[tmp_path / f"blue/blue-{seed}.png" for seed in range(0, 20, 2)])
    assert list(metrics.classes) == ["green", "red"]
    assert taught_and_scored(recognizer.teach({"blue": [picture("blue", 30)]}))["blue"] == (1, 10)


def test_given_groups_count_over_teaches_though_their_images_were_taught_without_them(project, tmp_path):
    recognizer, shots = Recognizer(project), listed(tmp_path, "group", lambda seed: f"bird {seed % 5}")
    recognizer.teach(tmp_path / "blue")
    assert taught_and_scored(recognizer.teach(listed(tmp_path, "group", lambda seed: "one bird")))["blue"] == (20, 0)
    assert taught_and_scored(recognizer.teach(listed(tmp_path, "group", lambda seed: f"bird {seed % 5}")))["blue"] == (
        20,
        20,
    )
    assert recognizer.evaluate(shots).groups == 5


def test_a_correction_is_always_learned_and_undoing_it_by_the_old_folder_is_named(project, tmp_path):
    recognizer = Recognizer(project)
    for seed in range(5):
        assert taught_and_scored(recognizer.teach({"green": picture("red", seed)}))["green"][0] == 16 + seed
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
    assert taught_and_scored(recognizer.rename("green", "red")) == {"Red": (30, 0)}
    with pytest.raises(InputError, match="images of 'green' are now in 'Red'"):
        recognizer.forget(["green"])
    assert taught_and_scored(recognizer.undo()) == {"Red": (15, 15), "green": (15, 15)}
    assert taught_and_scored(recognizer.redo()) == {"Red": (30, 0)}


def test_a_large_photo_is_one_image_whether_it_comes_as_a_file_an_upload_or_opened(project, tmp_path):
    recognizer, file = Recognizer(project), tmp_path / "large.jpg"
    Image.fromarray(picture("blue", 0)).resize((1200, 900)).save(file)
    recognizer.teach({"one": Image.open(file)})
    assert (
        "Relabelled from 'one' to 'two': 1. They are: 'image 0'" in recognizer.teach({"two": file.read_bytes()}).notes
    )
    assert [found.label for found in recognizer.predict(io.BytesIO(file.read_bytes()))] == ["two"]
    assert taught_and_scored(recognizer.forget(images=[file, picture("red", 0)])).keys() == {"green", "red"}
    assert taught_and_scored(recognizer.status())["red"] == (14, 14)


@pytest.mark.parametrize("step", [(changes, "add_images"), (changes, "fit"), (folder.ProjectFolder, "commit")])
def test_a_teach_that_fails_leaves_the_last_model(project, monkeypatch, step):
    recognizer, blue = Recognizer(project), {"blue": [picture("blue", seed) for seed in range(10)]}
    before = recognizer.predict(picture("blue", 50))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        recognizer.teach(blue)
    assert Recognizer(project).predict(picture("blue", 50)) == before
    assert taught_and_scored(recognizer.teach(blue))["blue"] == (10, 10)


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


def test_predictions_saved_in_another_folder_can_be_taught(amu, project, tmp_path):
    Recognizer(project).rename("red", "=red")
    write(write(tmp_path, "red", [50, 51], "photos"), "green", [50], "photos")
    (tmp_path / "out/today").mkdir(parents=True)
    (tmp_path / "out/today/p.csv").write_text(amu("predict", project, "photos", "--csv")[1])
    assert amu("teach", project, "out/today/p.csv")[0] == 0
    assert taught_and_scored(Recognizer(project).status()) == {"=red": (17, 17), "green": (16, 16)}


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
