"""Data sets as they are downloaded: each is read as it is meant, or refused with what to give instead."""

import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, counts, flags
from PIL import Image, ImageEnhance

from amu.learner import Recognizer
from amu.memory import InputError, Store, ingest, open_source

IDS = [("01", "a"), ("02", "b"), ("03", "a"), ("04", "b")]


def build(root, files):
    """Each path is an image, or with `=` a text. {a,b} stands for each of its parts, as in a shell."""
    for seed, entry in enumerate(sorted({path for pattern in files for path in expanded(pattern)})):
        name, _, text = entry.partition("=")
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        if text == "mask":
            Image.fromarray(np.tri(32, dtype=np.uint8) * 255).save(file)
        elif text:
            file.write_text(text)
        else:
            Image.fromarray(np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)).save(file)
    return root


def expanded(pattern):
    before, brace, rest = pattern.partition("{")
    choices, _, after = rest.partition("}")
    return [path for choice in choices.split(",") for path in expanded(before + choice + after)] if brace else [pattern]


def table(name, header, row):
    return f"{name}={header}\n" + "\n".join(row(image, label) for image, label in IDS)


def one_hot(name):
    return table(name, "filename, a, b", lambda image, label: f"{image}.png, {label == 'a':d}, {label == 'b':d}")


def splits(source):
    return {name: dict(Counter(item.split for item in items)) for name, items in source.classes.items()}


UNSPLIT = {"a": {None: 2}, "b": {None: 2}}
SPLIT = {"a": {"train": 2, "test": 1}, "b": {"train": 2, "test": 1}}
TRAIN, FLAT = "train/{a,b}/{1,2}.png", "{01,02,03,04}.png"
BY_ID = table("train.csv", "id,label", lambda image, label: f"{image},{label}")
LAYOUTS = {
    "wrappers": ([f"set/v2/{TRAIN}", "set/v2/test/{a,b}/1.png", "set/README=x"], SPLIT, "README"),
    "wrapper of classes": (["flowers/{a,b}/{1,2}.png", "flowers/LICENSE.txt=x"], UNSPLIT, "LICENSE"),
    "images beside metadata": (["images/{a,b}/{1,2}.png", "meta/train.txt=x", "parts/p.mat=x"], UNSPLIT, "'meta'"),
    "unlabelled test": (["train/{a,b}/images/{1,2}.png", "{test,val}/images/1.png"], UNSPLIT, "'test/images'"),
    "flat test": ([TRAIN, "test/1.png", "unlabelled/1.png"], UNSPLIT, "'test'"),
    "unknown test": ([TRAIN, "valid/{a,b}/1.png", "test/unknown/1.png"], SPLIT, "'test/unknown'"),
    "doubled splits": (["seg_train/seg_train/{a,b}/{1,2}.png", "seg_test/seg_test/{a,b}/1.png"], SPLIT, ""),
    "named splits": (["cars_train/{a,b}/{1,2}.png", "cars_test/{a,b}/1.png"], SPLIT, ""),
    "spelled splits": (["Training Set/{a,b}/{1,2}.png", "val2017/{a,b}/1.png"], SPLIT, ""),
    "splits inside classes": (["{a,b}/train/{1,2}.png", "{a,b}/test/1.png", "a/val/1.png"], SPLIT, "'a/val'"),
    "ids in a list": (
        [f"train/{FLAT}", f"test/{FLAT}", BY_ID, BY_ID.replace("train", "guess", 1)[:19]],
        UNSPLIT,
        "'test'",
    ),
    "parts and a list": (["images_part_1/{01,02}.png", "images_part_2/{03,04}.png", BY_ID], UNSPLIT, "train.csv"),
    "columns of 0 and 1": (
        [f"{{train,test}}/{FLAT}", one_hot("{train,test}/_classes.csv")],
        {name: {"train": 2, "test": 2} for name in "ab"},
        "'test/_classes.csv'",
    ),
    "masks by extension": (["{a,b}/Imgs/{1,2}.jpg", "{a,b}/Imgs/{1,2}.png=mask"], UNSPLIT, "as masks"),
    "masks by name": (["{a,b}/{1,2}.png", "{a,b}/{1,2}_mask.png=mask", "a/1_mask_1.png=mask"], UNSPLIT, "as masks"),
    "masks by folder": (["{a,b}/images/{1,2}.png", "{a,b}/masks/{1,2}.png=mask"], UNSPLIT, "as masks"),
    "masks in a tree": (["images/{a,b}/{1,2}.jpg", "segmentations/{a,b}/{1,2}.png=mask"], UNSPLIT, "as masks"),
    "a class called mask": (["{mask,no mask}/{1,2}.png"], {"mask": {None: 2}, "no mask": {None: 2}}, ""),
    "camel case": (["TrainImages/{a,b}/{1,2}.png", "testset/{a,b}/1.png"], SPLIT, ""),
    "a second test folder": ([TRAIN, "test/{A,B}/1.png", "test2/{a,b}/1.png"], SPLIT, "'test2'"),
    "a preview": (["set/{a,b}/{1,2}.png", "set/preview.png"], UNSPLIT, "The classes are the folders in 'set'"),
    "valid and invalid": (["{valid,invalid}/{1,2}.png"], {"invalid": {None: 2}, "valid": {None: 2}}, ""),
    "a list for each split": (
        [f"{{train,test}}/{FLAT}", BY_ID, BY_ID.replace("train", "test", 1)],
        {name: {"train": 2, "test": 2} for name in "ab"},
        "'test' are read from 'test.csv'",
    ),
    "splits by list": ([f"images/{FLAT}", "images/{5,6}.png", BY_ID, "test.csv=id,label\n5,a\n6,b"], SPLIT, "test.csv"),
    "guesses": ([f"{{train,test}}/{FLAT}", BY_ID, BY_ID.replace("train", "test_submission", 1)], UNSPLIT, "'test'"),
    "masks by prefix": (
        ["Mask Dataset/{a,b}/img_{1,2}.jpg", "Mask Dataset/{a,b}/mask_{1,2,3}.png=mask"],
        UNSPLIT,
        "as masks",
    ),
    "a flat class": (["a/{1,2}.png", "a_label/{1,2}.png=mask"], {"a": {None: 2}, "a_label": {None: 2}}, ""),
    "one class by year": (["a/{2023,2024}/1.png"], {"a": {None: 2}}, ""),
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_as_it_is_meant(tmp_path, layout, zipped):
    files, expected, named = LAYOUTS[layout]
    root = build(tmp_path / "data", files)
    source = open_source(shutil.make_archive(root, "zip", root) if zipped else root)
    assert splits(source) == expected
    assert named in " ".join(source.notes) if named else not source.notes
    assert ingest(tmp_path / "store", source).added == len(source)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([f"{{train,test}}/{FLAT}"], "train has no class folders with images, and no CSV list"),
        (["{a,b,test}/1.png"], "test is named like a split.*--exclude 'test'"),
        (["{test,val}/{a,b}/1.png"], "named like a split"),
        ([f"train/{FLAT}", BY_ID, BY_ID.replace("train", "other", 1)], "give one of .*other.csv.*train.csv"),
        ([f"data/{TRAIN}", "docs/1.png"], "data is a class or holds the classes"),
        (["images/{a,b}/1.png", "examples/1.png"], "images is a class or holds the classes"),
        (["{colour,grey}/{a,b,c}/1.png"], "colour is a class or holds the classes"),
        (["cam1/{01,02}.png", "cam2/{03,04}.png", BY_ID], "train.csv gives other labels than the folders"),
        ([f"{{train,test}}/{FLAT}", BY_ID.replace("train", "test", 1)], "no CSV list labels"),
        ([TRAIN, "test{1,2}/{a,b}/1.png"], "several folders for one split, 'test1', 'test2'"),
        ([FLAT, "labels.csv=image,a,b\n01.png,1,1"], "line 2.*'amu categories'"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_what_to_give(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        open_source(build(tmp_path, files))


@pytest.mark.parametrize(
    "listed",
    [
        BY_ID,
        table("l.csv", "image_id,label", lambda image, label: f"{image}.png,{label}"),
        table("l.csv", "id,image,species", lambda image, label: f"7,train/{image},{label}"),
        table("l.csv", "image,labels", lambda image, label: f'{image},"[""{label}""]"'),
        table("meta/l.csv", "image,label", lambda image, label: f"train/{image}.png,{label}"),
        one_hot("l.csv"),
        table("l.csv", "filepaths,target,data set", lambda image, label: f"{image},{label},train"),
        table("l.csv", "id,a,b,remark", lambda image, label: f"{image},{label == 'a'},{label == 'b'},blurred"),
    ],
)
def test_a_list_finds_its_images_and_never_the_test_folders(tmp_path, listed):
    build(tmp_path, [f"{{train,test}}/{FLAT}", listed])
    found = open_source(tmp_path / listed.partition("=")[0]).classes
    paths = {str(Path(item.path).relative_to(tmp_path)): name for name, items in found.items() for item in items}
    assert paths == {f"train/{image}.png": label for image, label in IDS}


def test_a_missing_row_is_not_found_among_the_test_images_whatever_the_working_directory(tmp_path, monkeypatch):
    build(tmp_path, ["train/{01,02,03}.png", f"test/{FLAT}", BY_ID.replace(",a", ".png,a").replace(",b", ".png,b")])
    monkeypatch.chdir(tmp_path / "test")
    report = ingest(tmp_path / "store", open_source("../train.csv"))
    origins = sorted(item.origin for places in report.origins.values() for item in places.values())
    assert (origins, list(report.unreadable)) == (["train/01.png", "train/02.png", "train/03.png"], ["04.png"])


def test_a_list_of_images_in_train_and_test_folders_keeps_that_split(tmp_path):
    rows = [f"{path},{path.split('/')[1]}" for path in [*expanded(TRAIN), *expanded("test/{a,b}/1.png")]]
    build(tmp_path, [TRAIN, "test/{a,b}/1.png", "\n".join(["l.csv=path,label", *rows])])
    assert splits(open_source(tmp_path / "l.csv")) == SPLIT


@pytest.mark.parametrize("cell", ['"[""a"", ""b""]"', "\"['a', 'b']\"", "a|b", '"a, b"', "a b"])
def test_several_labels_for_an_image_are_refused(tmp_path, cell):
    build(tmp_path, [FLAT, f"l.csv=image,labels\n01.png,a\n02.png,b\n03.png,{cell}\n04.png,b a"])
    with pytest.raises(InputError, match=r"line 4: the image has the labels 'a', 'b'.*amu categories"):
        open_source(tmp_path / "l.csv")


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'01' in train.csv could be 'left/01.png', 'right/01.png'"):
        open_source(build(tmp_path, [f"{{left,right}}/{FLAT}", BY_ID]) / "train.csv")


def test_links_that_lead_back_are_skipped_and_named(tmp_path):
    root = build(tmp_path / "data", ["{a,b}/{1,2}.png", "../beside/1.png"])
    for name, target in {"up": "..", "higher": "../..", "self": "self"}.items():
        (root / "a" / name).symlink_to(target)
    report = ingest(tmp_path / "store", open_source(root))
    assert (counts(tmp_path / "store"), list(report.unreadable)) == ({"a": (1, 1), "b": (1, 1)}, ["a/self"])
    assert "'a/higher', 'a/up'" in report.notes[0]


def test_a_zip_past_the_limits_is_refused_unread_and_a_damaged_one_is_explained(tmp_path):
    root = build(tmp_path / "data", ["{a,b}/{1,2}.png"])
    whole = Path(shutil.make_archive(root, "zip", root)).read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[:1000])
    with pytest.raises(InputError, match="not a whole zip"):
        open_source(tmp_path / "cut.zip")
    for claimed, cause in (2**30 + 1, "a file of over 1 GiB"), (2**30 - 1, "over 100 times its size"):
        with zipfile.ZipFile(tmp_path / "large.zip", "w") as archive:
            for name in "a/1.png", "b/1.png":
                archive.writestr(name, "")
                archive.getinfo(name).file_size = claimed
        with pytest.raises(InputError, match=cause):
            open_source(tmp_path / "large.zip")


def test_exclude_works_in_every_command(amu, backbone, tmp_path):
    build(tmp_path / "data", ["{a,b,Drafts}/{1,2,3}.png", "a/1_thumb.png"])
    options, run = ["--exclude", "drafts/", "--exclude", "*_thumb.*"], flags(tasks=1, in_process=True)
    assert "Left out by --exclude: 'Drafts', 'a/1_thumb.png'" in amu("memory", "ingest", "store", "data", *options)[1]
    assert amu("run", "data", "--out=run", *run, *options)[0] == amu("sweep", "data", "--out=sweep", *run, *options)[0]
    for store in "store", "run/run-store", "sweep/run-store":
        assert counts(tmp_path / store) == {"a": (2, 1), "b": (2, 1)}
    amu("teach", "project", "data", "--backbone", backbone, "--image-size", 32, *options)
    assert {name: entry.taught for name, entry in Recognizer("project").status().classes.items()} == {"a": 3, "b": 3}
    assert " of 6 images" in amu("project", "evaluate", "project", "data", *options)[1]
    assert "give --exclude to 'amu memory ingest'" in amu("run", "store", "--out=other", *options)[2]


def test_near_copies_stay_on_one_side_over_ingests_and_in_validation(tmp_path):
    def shoot(things, shots):
        for thing in things:
            scene = np.random.default_rng(thing).integers(180, size=(6, 6, 3), dtype=np.uint8)
            for shot in shots:
                image = Image.fromarray(scene).resize((130, 100)).crop((shot, 0, 124 + shot, 96))
                (folder := tmp_path / "data" / "ab"[thing % 2]).mkdir(parents=True, exist_ok=True)
                ImageEnhance.Brightness(image).enhance(0.8 + shot / 10).save(folder / f"{thing}-{shot}.jpg")
        ingest(tmp_path / "store", open_source(tmp_path / "data"))

    shoot(range(20), [0])
    shoot(range(40), range(4))
    sides = [set(), set(), set()]
    with Store(tmp_path / "store") as store:
        for name, index in store.classes().items():
            origins = store.shard(name).origins(name, "train") | store.shard(name).origins(name, "test")
            for side, ids in zip(sides, [*index.divide(0.25), index.test], strict=True):
                side |= {origins[image].split("-")[0] for image in ids.tolist()}
    assert ([len(side) for side in sides], len(set.union(*sides))) == ([24, 8, 8], 40)
    before = contents(tmp_path / "store")
    shoot([], [])
    assert contents(tmp_path / "store") == before
