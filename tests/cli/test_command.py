import json
import subprocess
import sys

import pytest
from helpers import flags, outcome, write_data

from amu.learner.runs.class_order import read_class_order
from amu.memory import InputError


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run nowhere --out out", "nowhere does not exist"),
        ("run empty --out out", "no class folders"),
        ("run DATA --out out --tasks 10", "10 tasks need at least as many classes, and the data has 6"),
        ("run DATA/train/a/0.png --out out", "is one image"),
        ("run DATA/train --out out --exclude [b-f]", "has one class, 'a', which can't be told"),
        ("run DATA --out DATA/out", "would be read as a class"),
        ("run DATA --out typo.toml", "is a file"),
        ("run DATA --out typo.toml/out --tasks 2", "Not a directory"),
        ("run DATA", "--out"),
        ("run DATA --out out --threshold 70", "--threshold can't be"),
        ("run DATA --out out --access-limit some", "--access-limit"),
        ("run DATA --out out --recipe slow", "--recipe"),
        ("run DATA --out out --treshold 0.5", "--treshold"),
        ("run DATA --out out --config typo.toml", "no setting --treshold"),
        ("run DATA --out out --config nowhere.toml", "can't read nowhere.toml"),
        ("run DATA --out out --tasks 2 --class-order typo.toml", "line 1: the data has no class"),
        ("report empty", "no results.json"),
        ("memory ingest store nowhere", "nowhere does not exist"),
        ("memory ingest store typo.toml", "no header row"),
        ("memory stats empty", "not a store"),
        ("memory verify nowhere", "not a store"),
        ("memory serve empty", "not a store"),
        ("memory stop empty", "no server on this machine"),
        ("memory forget empty", "say what to forget"),
        ("memory stats empty --address head", "HOST:PORT"),
        ("run DATA --out out --address auto --in-process", "can't go with --address"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(amu, data, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "typo.toml").write_text("treshold = 0.5")
    status, _, error = amu(*(word.replace("DATA", str(data)) for word in arguments.split()))
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
    assert not (tmp_path / "out" / "run.json").exists()


def test_an_unreadable_image_is_named_and_the_rest_are_learned(amu, reference, tmp_path):
    root = write_data(tmp_path / "photos")
    (root / "train" / "a" / "[red]broken.jpg").write_bytes(b"\xff\xd8\xff")
    status, printed, _ = amu("run", root, "--out", "out", "--in-process", *flags())
    assert status == 0
    assert "train/a/[red]broken.jpg" in printed
    assert outcome(tmp_path / "out") == outcome(reference)


def test_flags_override_the_config_file(amu, data, tmp_path):
    (tmp_path / "run.toml").write_text('\ufeffRecipe = "Fast"\naccess-limit = 3\nsample_budget = 7\nthreshold = 0.2\n')
    assert amu("memory", "ingest", "store", data)[0] == 0
    options = ["--config", "run.toml", "--in-process", "--access-limit", "none", *flags(threshold=0.7)]
    assert amu("run", "store", "--out", "out", *options)[0] == 0
    settings = json.loads((tmp_path / "out" / "results.json").read_text())["settings"]
    assert (settings["access_limit"], settings["sample_budget"], settings["threshold"]) == (None, 7, 0.7)
    report = (tmp_path / "out" / "report.html").read_bytes()
    (tmp_path / "out" / "report.html").unlink()
    assert amu("report", "out")[0] == 0
    assert (tmp_path / "out" / "report.html").read_bytes() == report


@pytest.mark.slow
def test_the_demo_shows_that_the_memory_helps(amu, tmp_path):
    status, printed, _ = amu("demo", "--in-process")
    with_memory, without = (outcome(tmp_path / "runs" / folder) for folder in ("demo", "demo/without-memory"))
    last = [tasks[-1]["accuracy"]["cnn"] for tasks in (without, with_memory)]
    assert (status, last[1] > last[0] + 3) == (0, True)
    assert "{:.1f}% {:.1f}%".format(*last) in " ".join(printed.split())
    assert sum(task["samples_read"] for task in without) == 0
    assert amu("demo")[1].splitlines()[-10:] == printed.splitlines()[-10:]


@pytest.mark.slow
def test_a_run_names_the_forgotten_classes_that_it_swaps(amu, data):
    assert "forgotten, swapped" in amu("run", data, "--out=out", "--in-process", *flags())[1]


@pytest.mark.parametrize(
    "text",
    [
        "dog\nsea lion\ncat",
        "\ufeffDog \r\n\r\nSEA LION\r\ncat\r\n",
        '# order\ndog, "sea lion", cat',
        "dog;\nsea lion;\ncat;",
    ],
)
def test_class_orders_as_people_type_them(tmp_path, text):
    (tmp_path / "order").write_bytes(text.encode())
    assert read_class_order(tmp_path / "order", ["cat", "dog", "sea lion"]) == ["dog", "sea lion", "cat"]


@pytest.mark.parametrize(
    ("text", "cause"), [("cat", "lacks 'Cat'"), ("cat,cat,Cat", "more than once"), ("CAT", "no class")]
)
def test_an_ambiguous_class_order_is_refused(tmp_path, text, cause):
    (tmp_path / "order").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_class_order(tmp_path / "order", ["cat", "Cat"])


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [("--help", "torch"), ("--help", "pydantic"), ("run --help", "torch"), ("run DATA --out out --in-process", "ray")],
)
def test_heavy_libraries_load_only_where_needed(data, tmp_path, arguments, absent):
    program = f"import sys, amu.cli.main; amu.cli.main.main(); assert {absent!r} not in sys.modules"
    words = [word.replace("DATA", str(data)) for word in arguments.split()] + (flags() if "DATA" in arguments else [])
    assert subprocess.run([sys.executable, "-c", program, *words], cwd=tmp_path).returncode == 0
