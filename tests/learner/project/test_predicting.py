"""Predicting with a project, through the commands, from Python and as ONNX."""

import csv
import ctypes
import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import numpy as np
import pytest
import torch
from colours import COLOURS, picture, write
from helpers import AMU, taught_and_scored
from PIL import Image, ImageOps

from amu.learner import Recognizer
from amu.learner.models.extractor import FeatureExtractor
from amu.learner.project import folder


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


def test_threads_predict_while_two_teaches_run(project):
    recognizer = Recognizer(project)
    with ThreadPoolExecutor(3) as threads:
        lessons = [{colour: [picture(colour, seed) for seed in range(10)]} for colour in ("blue", "yellow")]
        teaches = [threads.submit(Recognizer(project).teach, labelled) for labelled in lessons]
        while not all(teach.done() for teach in teaches):
            assert recognizer.predict(picture("red", 50))[0].label == "red"
    assert sorted(len(teach.result().classes) for teach in teaches) == [3, 4]
    assert [found.label for found in recognizer.predict([picture(colour, 50) for colour in COLOURS])] == list(COLOURS)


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


@pytest.mark.parametrize("command", [["predict", "project", "x.png"], ["project", "export", "project", "x.onnx"]])
def test_a_missing_backbone_is_named(amu, project, command):
    (file,) = project.glob("backbones/*.safetensors")
    file.unlink()
    assert amu(*command) == (2, "", f"amu: {file} is missing: restore the model's folder from a copy\n")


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
    assert taught_and_scored(metrics) == {"red": (0, 1)}
