import shutil
import unicodedata

import numpy as np
import pytest
from helpers import contents, counts, stored_pixels, write_class, write_data
from PIL import Image

from amu.memory import InputError, Store, from_dataset, ingest, open_source


def test_small_images_come_back_exactly(data, store):
    originals = {np.asarray(Image.open(path)).tobytes() for path in (data / "train" / "c").iterdir()}
    assert {image.tobytes() for image in stored_pixels(store, "c", 16)} == originals
    assert counts(store) == dict.fromkeys("abcdef", (20, 5))


def test_the_same_files_again_add_nothing(data, store):
    before = contents(store)
    report = ingest(store, open_source(data))
    assert (report.added, report.already_stored, contents(store)) == (0, 150, before)


def test_digits_get_a_hold_out(tmp_path):
    report = ingest(tmp_path, open_source("digits"))
    assert list(counts(tmp_path)) == list("0123456789")
    assert (report.added, counts(tmp_path)["0"]) == (1797, (142, 36))
    assert "held out" in report.notes[0]


def test_no_image_changes_split_as_more_arrive_and_copies_stay_together(tmp_path):
    folder = tmp_path / "photos" / "cat"
    write_class(folder, 10, seed=0)
    ingest(tmp_path / "store", open_source(folder.parent))
    train, test = contents(tmp_path / "store")["cat"]
    assert (len(train), len(test)) == (8, 2)

    write_class(folder / "more", 15, seed=1)
    shutil.copytree(folder, tmp_path / "copies")
    shutil.move(tmp_path / "copies", folder)
    ingest(tmp_path / "store", open_source(folder.parent))
    more_train, more_test = contents(tmp_path / "store")["cat"]
    assert train < more_train and test < more_test
    with Store(tmp_path / "store") as store:
        index = store.classes()["cat"]
        sides = [
            {image.tobytes() for image in store.fetch(s, {"cat": index.ids(s)}).pixels(16)} for s in ("train", "test")
        ]
    assert (len(index), len(sides[0]), len(sides[1])) == (50, 20, 5)


def test_folders_as_people_keep_them_give_the_same_store(store, tmp_path):
    root = write_data(tmp_path / "untidy")
    (root / "train" / "a" / "day 1").mkdir()
    (root / "train" / "a" / "0.png").rename(root / "train" / "a" / "day 1" / "ÉTÉ 0.PNG")
    (root / "train" / "a" / "loop").symlink_to(".")
    for junk in ".DS_Store", "Thumbs.db", "._0.png":
        (root / "train" / "b" / junk).write_bytes(b"junk")
    write_class(root / "__MACOSX" / "train", 1, seed=0)
    (root / "train").rename(root / "Train")
    (root / "test").rename(root / "VAL")
    assert ingest(tmp_path / "second", open_source(root)).notes == [
        "Skipped, as it is a link back to a folder that holds it: 'Train/a/loop'"
    ]
    assert contents(tmp_path / "second") == contents(store)


def test_classes_may_be_called_train_or_have_accents(tmp_path):
    for seed, name in enumerate(["train", "toy train", unicodedata.normalize("NFD", "café")]):
        write_class(tmp_path / "photos" / name, 5, seed)
    ingest(tmp_path / "store", open_source(tmp_path / "photos"))
    assert counts(tmp_path / "store") == dict.fromkeys(["café", "toy train", "train"], (4, 1))


def save_rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(path, "JPEG", exif=exif)


def save_with_hidden_black(image, path):
    Image.merge("RGBA", [Image.new("L", image.size)] * 3 + [image.point(lambda value: 255 - value)]).save(path, "PNG")


@pytest.mark.parametrize(
    "save",
    [
        lambda image, path: image.save(path, "JPEG"),
        lambda image, path: image.convert("CMYK").save(path, "JPEG"),
        lambda image, path: image.convert("P").save(path, "GIF"),
        lambda image, path: image.save(path, "WEBP"),
        lambda image, path: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(path, "PNG"),
        save_rotated,
        save_with_hidden_black,
    ],
    ids=["grey", "cmyk", "palette", "webp", "16-bit", "rotated", "alpha"],
)
def test_a_photo_looks_the_same_however_it_was_saved(tmp_path, save):
    gradient = Image.linear_gradient("L").resize((900, 600))
    (tmp_path / "photos" / "sky").mkdir(parents=True)
    save(gradient, tmp_path / "photos" / "sky" / "photo.img")
    ingest(tmp_path / "store", open_source(tmp_path / "photos"))
    expected = np.broadcast_to((np.arange(32) * 8 + 4)[:, None, None], (32, 32, 3))
    assert np.abs(stored_pixels(tmp_path / "store", "sky", 32)[0] - expected).max() <= 6


def test_what_is_left_out_or_repeated_is_named(tmp_path):
    root = write_data(tmp_path / "photos", "ab")
    (root / "train" / "a" / "notes.txt").write_text("not an image")
    (root / "train" / "a" / "cut.png").write_bytes((root / "train" / "a" / "0.png").read_bytes()[:200])
    (root / "train" / "empty").mkdir()
    shutil.copy(root / "train" / "a" / "1.png", root / "test" / "b" / "twin.png")
    report = ingest(tmp_path / "store", open_source(root))
    assert set(report.unreadable) == {"train/a/notes.txt", "train/a/cut.png"}
    for name in "notes.txt", "cut.png", "train/empty", "train/a/1.png = test/b/twin.png":
        assert name in " ".join(report.notes)
    assert counts(tmp_path / "store") == {"a": (20, 5), "b": (20, 6)}


def test_a_shard_grows_past_its_first_map(tmp_path):
    write_class(tmp_path / "photos" / "big", 1200, seed=0, side=64)
    ingest(tmp_path / "store", open_source(tmp_path / "photos"))
    assert max(path.stat().st_size for path in tmp_path.glob("store/shards/*/data.mdb")) > 16 << 20
    assert len(stored_pixels(tmp_path / "store", "big", 64)) == 960


def test_a_folder_of_other_files_is_not_made_a_store(data, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="neither a store nor empty"):
        ingest(tmp_path, open_source(data))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_later_ingest_never_puts_a_held_out_image_into_training(data, tmp_path):
    ingest(tmp_path, open_source(data / "train"))
    notes = ingest(tmp_path, open_source(data)).notes
    assert sum("keeps the split and group" in note for note in notes) == 6 * 4
    assert counts(tmp_path) == dict.fromkeys("abcdef", (16, 9))


def test_an_image_that_arrives_under_a_second_label_is_reported(data, store, tmp_path):
    (tmp_path / "later" / "b").mkdir(parents=True)
    shutil.copy(data / "train" / "a" / "0.png", tmp_path / "later" / "b")
    assert "a stored train image of a" in ingest(store, open_source(tmp_path / "later")).notes[-1]


@pytest.mark.parametrize(("train", "other"), [("train", "bus"), ("cars_train", "extra/a")])
def test_a_train_folder_that_could_be_a_class_or_a_split_is_refused(tmp_path, train, other):
    for name in f"{train}/a", f"{train}/b", other:
        write_class(tmp_path / name, 2, seed=0)
    (tmp_path / train / "labels.txt").touch()
    with pytest.raises(InputError, match="a class or the training split"):
        open_source(tmp_path)


def test_many_skipped_files_are_counted_and_floats_are_not_stored_as_black(tmp_path):
    write_class(tmp_path / "photos" / "a", 1, seed=0)
    Image.fromarray(np.full((16, 16), 0.5, np.float32)).save(tmp_path / "photos" / "a" / "depth.tif")
    for number in range(100):
        (tmp_path / "photos" / "a" / f"{number}.xml").touch()
    report = ingest(tmp_path / "store", open_source(tmp_path / "photos"))
    assert (report.added, len(report.notes), report.notes[-1]) == (
        1,
        51,
        "Skipped in all: 100 .xml files, 1 .tif files",
    )


def test_classes_that_differ_only_in_letter_case_are_reported(store, tmp_path):
    write_class(tmp_path / "later" / "A", 5, seed=50)
    assert (
        "differ only in letter case, and are kept apart: 'A / a'"
        in ingest(store, open_source(tmp_path / "later")).notes[-1]
    )


def test_a_huge_photo_is_stored_small_and_without_a_warning(tmp_path, recwarn):
    (tmp_path / "photos" / "sky").mkdir(parents=True)
    Image.new("L", (12_000, 9_000), 200).save(tmp_path / "photos" / "sky" / "IMG.JPG")
    assert ingest(tmp_path / "store", open_source(tmp_path / "photos")).added == 1
    with Store(tmp_path / "store") as store:
        assert (store.classes()["sky"].side, len(recwarn)) == (256, 0)
    assert (stored_pixels(tmp_path / "store", "sky", 224) == 200).all()


def test_images_of_equal_area_but_another_shape_are_not_mistaken_for_squares(tmp_path):
    wide = np.zeros((8, 32, 3), np.uint8)
    wide[:, 10:22] = 255
    ingest(tmp_path, from_dataset([(wide, "a")]))
    row = stored_pixels(tmp_path, "a", 16)[0, 8, :, 0]
    assert (row[:4].max(), row[6:10].min(), row[12:].max()) == (0, 255, 0)
