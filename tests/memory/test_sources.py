"""CSV lists, dataset objects and the published datasets."""

import hashlib
import pickle
import tarfile
import threading
import unicodedata
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from helpers import contents, counts, stored_pixels, write_class
from torchvision import datasets, transforms

from amu.memory import InputError, Store, from_dataset, ingest, open_source


def rows(data):
    return [(str(path), path.parent.name, path.parts[-3]) for path in sorted(data.glob("*/*/*.png"))]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("image,label,split\n", "{0},{1},{2}\n"),
        ("\ufeffPhoto;by Ann;\r\n;;\r\nSplit;File name;Class\r\n", "{2};{0}; {1} \r\n;;\r\n"),
        ('sep=\t\n\t"Image_Path"\tLABEL\tnote\tsplit\n', '\t"{0}"\t{1}\t"a, b\nc"\t{2}\n'),
        ("image, label, split,,\n", "{0}, {1}, {2}\n{0}, {1}, {2}\n"),
    ],
)
def test_lists_as_spreadsheets_save_them_give_the_same_store(data, store, tmp_path, header, line):
    (tmp_path / "list.csv").write_bytes((header + "".join(line.format(*row) for row in rows(data)[::-1])).encode())
    assert ingest(tmp_path / "listed", open_source(tmp_path / "list.csv")).notes == []
    assert contents(tmp_path / "listed") == contents(store)


def test_paths_are_relative_to_the_list_and_missing_files_and_labels_are_named(tmp_path):
    write_class(tmp_path / unicodedata.normalize("NFD", "été 1"), 3, seed=0)
    (tmp_path / "list.csv").write_text("image,label\nété 1\\0.png,a\nété 1/1.png,a\nété 1/2.png,\ngone.png,a\n")
    report = ingest(tmp_path / "store", open_source(tmp_path / "list.csv"))
    assert (report.added, report.unreadable) == (2, {"gone.png": "No such file or directory"})
    assert "été 1/2.png" in report.notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a.png,cat\n", "no header row"),
        (b"image,colour\na.png,red\n", "no 'label' column"),
        (b"image,label,class\na.png,cat,1\n", "both a 'label' and a 'class'"),
        (b"image,label\na.png,cat, wild\n", "line 2: more cells"),
        (b'image,label\n\na.png,"cat\nb.png,dog\n', "line 3: a quote is not closed"),
        (b"image,label,split\na.png,cat,test\nb.png,cat,\n", "line 3: the split"),
        (b"image,label\na.png,caf\xe9\n", "not UTF-8"),
        (b"image,label\n", "no row"),
    ],
)
def test_an_unclear_list_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / "list.csv")


def test_a_group_stays_on_one_side_across_classes_ingests_and_validation(data, tmp_path):
    training = [
        (path, label, f"object {n % 10}") for n, (path, label, split) in enumerate(rows(data)) if split == "train"
    ]
    for listed in training[:10], training[::-1]:
        (tmp_path / "list.csv").write_text("image,label,group\n" + "".join(",".join(row) + "\n" for row in listed))
        ingest(tmp_path / "store", open_source(tmp_path / "list.csv"))
    assert counts(tmp_path / "store") == dict.fromkeys("abcdef", (16, 4))
    sides = {"trained": set(), "validated": set(), "tested": set()}
    with Store(tmp_path / "store") as store:
        for index in store.classes().values():
            for side, ids in zip(sides.values(), [*index.divide(0.25), index.test], strict=True):
                side |= {index.groups()[image] for image in ids.tolist()}
    assert [len(side) for side in sides.values()] == [6, 2, 2]
    assert len(set.union(*sides.values())) == 10


def test_no_class_loses_its_only_group_to_the_hold_out(data, tmp_path):
    listed = [f"{data}/train/a/{n}.png,a,{n}\n{data}/train/b/{n}.png,only {n},{n}\n" for n in range(5)]
    (tmp_path / "list.csv").write_text("image,label,group\n" + "".join(listed) + f"{data}/train/a/9.png,a,free\n")
    ingest(tmp_path / "store", open_source(tmp_path / "list.csv"))
    assert [train for name, (train, _) in counts(tmp_path / "store").items() if name != "a"] == [1] * 5


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray])
def test_a_dataset_gives_the_same_store_as_its_files(data, store, tmp_path, transform):
    train, test = (datasets.ImageFolder(data / split, transform) for split in ("train", "test"))
    ingest(tmp_path / "second", from_dataset(train, torch.utils.data.Subset(test, range(len(test))[::-1])))
    assert contents(tmp_path / "second") == contents(store)


def test_a_test_set_that_lacks_a_class_keeps_its_names(data, tmp_path):
    write_class(tmp_path / "test" / "f", 2, seed=9)
    ingest(tmp_path / "store", from_dataset(*map(datasets.ImageFolder, [data / "train", tmp_path / "test"])))
    assert counts(tmp_path / "store") == dict.fromkeys("abcde", (20, 0)) | {"f": (20, 2)}


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (transforms.RandomCrop(8), "random transforms"),
        (transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]), "normalisation"),
    ],
)
def test_a_dataset_with_training_transforms_is_refused(data, transform, cause):
    with pytest.raises(InputError, match=cause):
        from_dataset(datasets.ImageFolder(data / "train", transform))


def test_cifar_comes_through_torchvision(tmp_path, monkeypatch, request):
    """A small archive in the published layout stands in for the download."""
    images = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), np.uint8)
    files = {
        "train": {"data": images[:4].reshape(4, -1), "fine_labels": [0, 1, 1, 1]},
        "test": {"data": images[4:].reshape(2, -1), "fine_labels": [1, 0]},
        "meta": {"fine_label_names": ["apple", "bee"]},
    }
    archive = tmp_path / "published.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            (tmp_path / name).write_bytes(pickle.dumps(content))
            tar.add(tmp_path / name, f"cifar-100-python/{name}")
    md5 = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in tmp_path.iterdir()}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.shutdown)
    monkeypatch.setattr(datasets.CIFAR100, "url", f"http://127.0.0.1:{server.server_port}/{archive.name}")
    with pytest.raises(InputError, match="can't get CIFAR100"):  # its checksum is not the published one
        open_source("cifar100")

    monkeypatch.setattr(datasets.CIFAR100, "tgz_md5", md5[archive.name])
    monkeypatch.setitem(datasets.CIFAR100.meta, "md5", md5["meta"])
    for split in "train", "test":
        monkeypatch.setattr(datasets.CIFAR100, f"{split}_list", [[split, md5[split]]])
    ingest(tmp_path / "store", open_source("cifar100"))
    assert counts(tmp_path / "store") == {"apple": (1, 1), "bee": (3, 1)}
    assert (stored_pixels(tmp_path / "store", "apple", 32)[0] == images[0].transpose(1, 2, 0)).all()
