"""`amu serve`, as a real process on loopback."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from colours import picture, write

from amu.learner import Recognizer
from amu.learner.serving.app import LARGEST_BODY

TOKEN = "0123456789abcdef"


@pytest.fixture
def photos(tmp_path):
    folder = write(write(tmp_path / "photos", "red", [50], "."), "blue", [50], ".")
    return {colour: (folder / f"{colour}-50.png").read_bytes() for colour in ("red", "blue")}


def test_it_answers_as_predict_does_counts_and_loads_no_torch(amu, serve, project, photos):
    client, expected = serve(project), json.loads(amu("predict", project, "photos", "--json", "--device=cpu")[1])
    files = [("any name", (f"photos/{colour}-50.png", photos[colour])) for colour in ("blue", "red")]
    assert client.post("/predict", files=files).json() == expected
    assert client.post("/predict", content=photos["red"]).json() == [expected[1] | {"path": "image"}]
    assert len(client.post("/predict?top=1", content=photos["red"]).json()[0]["top"]) == 1
    assert client.get("/health").json() == {"status": "ok", "model": expected[0]["model"], "stale": False}

    mixed = client.post("/predict", files=[("a", ("a.txt", b"text")), files[1]])
    assert (mixed.status_code, [bool(each["error"]) for each in mixed.json()]) == (200, [True, False])
    for request in {"content": b"text"}, {"content": b""}, {"files": {"only": (None, "a field")}}:
        assert client.post("/predict", **request).status_code == 400
    assert client.post("/predict", content=(bytes(LARGEST_BODY // 4) for _ in range(5))).status_code == 413
    counted = client.get("/metrics").text
    assert ("amu_unreadable_total 2.0" in counted, 'amu_predictions_total{label="red"}' in counted) == (True, True)
    assert not any("libtorch" in each.path for each in client.process.memory_maps())

    for headers in {"Origin": "https://other.example"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "other.example"}:
        assert client.post("/predict", content=photos["red"], headers=headers).status_code == 403
    assert client.post("/review/cards").status_code == 401
    assert client.post("/review/teach", content=bytes(2_000_000)).status_code == 413
    key = {"Authorization": f"Bearer {client.review.partition('#')[2]}"}
    assert client.post("/review/picture", json={"file": "../photos/red-50.png"}, headers=key).status_code == 400


def test_it_takes_up_teaches_and_outlasts_a_half_copied_model(serve, project, backbone, photos, tmp_path):
    client, recognizer = serve(project), Recognizer(project)

    def answer(colour="blue"):
        (found,) = client.post("/predict", content=photos[colour]).raise_for_status().json()
        return found["label"], found["model"]

    with ThreadPoolExecutor(4) as threads:
        teach = threads.submit(recognizer.teach, {"blue": [picture("blue", seed) for seed in range(9)]})
        while not teach.done():
            assert {label for label, _ in threads.map(answer, ["red"] * 3)} == {"red"}
    assert answer() == (last := ("blue", recognizer.saved_model().version))

    other = Recognizer(tmp_path / "other")
    images = {name: [picture(colour, seed) for seed in range(5)] for name, colour in [("r", "red"), ("b", "blue")]}
    other.teach(images, backbone=str(backbone), image_size=48)
    for file in [tmp_path / "other/model.safetensors", *sorted(tmp_path.glob("other/backbones/*"))]:
        (copy := project / file.relative_to(tmp_path / "other")).write_bytes(file.read_bytes()[:-1000])
        assert (answer(), client.get("/health").json()["stale"]) == (last, True)
        shutil.copyfile(file, copy)
    assert (answer(), client.get("/health").json()["stale"]) == (("b", other.saved_model().version), False)
    project.rename(tmp_path / "away")
    assert answer()[0] == "b"
    other.forget(["r", "b"])
    (tmp_path / "other").rename(project)
    assert client.post("/predict", content=photos["red"]).status_code == 503


def test_a_token_is_needed_beyond_loopback_and_then_checked(amu, serve, project, photos, monkeypatch):
    monkeypatch.delenv("AMU_TOKEN", raising=False)
    status, _, error = amu("serve", project, "--host=0.0.0.0")
    assert (status, "AMU_TOKEN" in error) == (2, True)
    client = serve(project, env=os.environ | {"AMU_TOKEN": TOKEN})
    for given, expected in ("", 401), (f"Bearer {TOKEN}0", 401), (f"Bearer {TOKEN}", 200):
        headers = {"Authorization": given, "Host": "factory.example"}
        assert client.post("/predict", content=photos["red"], headers=headers).status_code == expected
        assert client.get("/metrics", headers=headers).status_code == expected
        assert client.post("/review/cards", headers=headers).status_code == 401
    assert client.get("/health").status_code == 200
    assert "Address already in use" in amu("serve", project, "--port", client.base_url.port)[2]


@pytest.mark.slow
def test_a_runs_model_is_converted_in_another_process(serve, reference, data, tmp_path):
    run = shutil.copytree(reference, tmp_path / "run", ignore=shutil.ignore_patterns("*.onnx"))
    client, file = serve(run), data / "test/a/0.png"
    assert client.post("/predict", content=file.read_bytes()).json()[0]["top"] == Recognizer(run).predict(file)[0].top
    assert not any("libtorch" in each.path for each in client.process.memory_maps())
    assert (client.review, client.get("/review").status_code) == (None, 404)
