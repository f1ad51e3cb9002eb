"""Pictures as cameras and editors save them, and how they become a model's input."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image, ImageOps

from amu.learner import Recognizer
from amu.learner.project.inputs import items_of
from amu.memory import Store, from_dataset, ingest
from amu.memory.decoding import UNRECORDED_TONES, Preparation, square, upright
from amu.memory.records import identify

PIXELS = np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype=np.uint8)


def seen(image, size=24, **preparation):
    (item,) = items_of(image)
    return item.view(Preparation(size, **preparation)).pixels


def sixteen_bit_colour_png(values):
    """Pillow can't write one."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def sixteen_bit_colour_tiff(values, deflate):
    data = zlib.compress(values.astype("<u2").tobytes()) if deflate else values.astype("<u2").tobytes()
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 8, 277: 3}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in (tags | {279: len(data)}).items()]
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", 8) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_depth_in_a_sixteen_bit_file_or_array_gives_the_picture(tmp_path, bits):
    values = PIXELS.astype(np.uint16) << bits - 8
    for name in "grey.tif", "grey.png":
        Image.fromarray(values[:, :, 0]).save(tmp_path / name)
    for grey in tmp_path / "grey.tif", tmp_path / "grey.png", values[:, :, 0]:
        assert (seen(grey) == PIXELS[:, :, :1]).all()
    tiffs = [sixteen_bit_colour_tiff(values, deflate) for deflate in (False, True)]
    for colour in values, sixteen_bit_colour_png(values), *tiffs:
        assert (seen(colour) == PIXELS).all()
    assert (seen(tmp_path / "grey.png", tones=UNRECORDED_TONES) == values[:, :, :1] >> 8).all()


def test_sixteen_bit_images_that_differ_in_brightness_keep_the_difference(backbone, tmp_path):
    random, recognizer = np.random.default_rng(0), Recognizer(tmp_path)
    dark, bright = (list(random.integers(most, size=(9, 24, 24), dtype=np.uint16)) for most in (12_800, 51_200))
    metrics = recognizer.teach({"dark": dark[1:], "bright": bright[1:]}, backbone=str(backbone), image_size=32)
    assert (metrics.accuracy, [each.label for each in recognizer.predict([dark[0], bright[0]])]) == (
        100,
        ["dark", "bright"],
    )
    assert recognizer.teach({"dark": dark[1:]}).notes[-1] == "Nothing has changed."


@pytest.mark.parametrize(("colour", "on_it", "round_it"), [("white", 255, 0), ("black", 0, 255), ("gray", 128, 255)])
def test_a_shape_on_transparency_stays_visible(colour, on_it, round_it):
    icon, shape = Image.new("RGBA", (24, 24), colour), PIXELS[:, :, 0] > 128
    icon.putalpha(Image.fromarray(shape))
    assert (seen(icon) == np.where(shape, on_it, round_it)[:, :, None]).all()


def test_heic_is_read_the_right_way_up():
    """The file is Pillow's linear gradient, turned and marked as a phone does."""
    expected = (np.arange(32) * 8 + 4)[:, None, None]
    assert np.abs(seen(ROOT / "tests/pictures" / "turned-gradient.heic", 32) - expected).max() <= 6


def peak_megabytes_to_read(file):
    program = (
        "import re, sys; from amu.memory.sources import Item; print(Item('', None, sys.argv[1]).read().short_side, "
        "int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) >> 10)"
    )
    side, peak = map(int, subprocess.check_output([sys.executable, "-W", "ignore", "-c", program, file]).split())
    assert side == 256
    return peak


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_pictures_are_read_in_little_memory(tmp_path):
    Image.new("L", (16_320, 12_240), 200).save(tmp_path / "200.jpg")
    assert peak_megabytes_to_read(tmp_path / "200.jpg") < 150
    Image.new("RGBA", (10_000, 5_000), (9, 9, 9, 200)).save(tmp_path / "50.png", compress_level=1)
    assert peak_megabytes_to_read(tmp_path / "50.png") < 200 + 170  # its pixels once, and Python


def test_shrinking_band_by_band_changes_no_pixel(monkeypatch):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(500, 700, 4), dtype=np.uint8))
    at_once = upright(image).tobytes()
    monkeypatch.setattr("amu.memory.decoding.LARGEST_CONVERTED_AREA", 0)
    monkeypatch.setattr("amu.memory.decoding.BAND_AREA", 50_000)
    assert upright(image).tobytes() == at_once


def test_what_is_too_large_is_refused_with_the_reason(monkeypatch):
    header = sixteen_bit_colour_png(np.zeros((1, 1, 3)))
    size = b"IHDR" + struct.pack(">II", 20_000, 10_000) + header[24:29]
    (item,) = items_of(header[:12] + size + struct.pack(">I", zlib.crc32(size)) + header[33:])
    assert "other formats 178 million" in item.read()
    monkeypatch.setattr(ImageOps, "exif_transpose", lambda *_, **__: bytearray(1 << 60))
    assert items_of(PIXELS)[0].read() == "there is not enough memory to decode it"


@pytest.mark.parametrize("size", [(300, 203), (257, 1000), (2100, 1421), (999, 333)])
def test_an_images_id_is_that_of_the_released_stores(size):
    image = Image.fromarray(PIXELS).resize(size)
    released = ImageOps.cover(image, (256, 256)) if min(size) > 256 else image
    assert items_of(image)[0].read().digest == identify(released)


def test_no_part_of_an_image_is_lost_unless_a_crop_is_asked_for(tmp_path):
    strip = np.zeros((40, 200, 3), np.uint8)
    strip[:, :20] = 255
    ingest(tmp_path, from_dataset([(strip, "a")]))
    with Store(tmp_path) as store:
        samples = store.fetch("train", {"a": store.classes()["a"].train})
    for whole in seen(strip, 20), samples.pixels(20)[0]:
        assert (whole[:, 0].min() > 240, whole[:, 4:].max() < 10) == (True, True)
    assert (seen(strip, 20, framing="crop").max(), samples.pixels(20, framing="crop").max()) == (0, 0)


def test_the_onnx_graph_resizes_to_the_same_bytes():
    import onnxruntime

    from amu.learner.inference.onnx_resizing import resizing

    graph, random = resizing(Preparation(56)), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for shape in [(1, 1), (56, 56), (256, 257), *random.integers(20, 900, (20, 2))]:
        pixels = random.integers(256, size=(*shape, 3), dtype=np.uint8)
        expected = square(upright(Image.fromarray(pixels), portable=True), 56, "whole")
        assert (session.run(None, {"images": pixels[None]})[0][0] == expected).all()
