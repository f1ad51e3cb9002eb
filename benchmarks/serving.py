"""`amu serve` beside a plain FastAPI and timm service, on the same cores as their clients.

    python benchmarks/serving.py PROJECT PHOTOS overhead beside load

PROJECT has the default backbone, and is copied. PHOTOS is a folder of JPEGs. `overhead` times single requests in turns
with the library, both on one core. `beside` times both services in turns, with one client and with eight. `load` has
32 clients for a minute, while classes are taught.
"""

import argparse
import http.client
import io
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from amu.learner import Recognizer

AMU = Path(sys.executable).with_name("amu")


def plain_app() -> Any:
    import timm
    import torch
    from fastapi import Body, FastAPI
    from PIL import Image

    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=24, img_size=224).eval()
    app, prepare = FastAPI(), timm.data.create_transform(224, crop_pct=1.0)

    @app.post("/predict")
    def predict(image: bytes = Body()) -> list[dict[str, int]]:
        with torch.inference_mode():
            return [{"label": int(model(prepare(Image.open(io.BytesIO(image)).convert("RGB"))[None]).argmax())}]

    return app


@contextmanager
def running(*command: object) -> Iterator[tuple[psutil.Process, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = psutil.Popen([*map(str, command), f"--port={port}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield process, port
    finally:
        process.terminate()
        process.wait()


def ask(connection: http.client.HTTPConnection, photo: bytes) -> dict[str, Any]:
    connection.request("POST", "/predict", photo, {"Content-Type": "image/jpeg"})
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"A request failed with status {response.status}")
    return json.load(response)[0]


def answers(port: int, photos: list[bytes], clients: int, seconds: float) -> tuple[list[dict[str, Any]], float]:
    """All the answers, and how many came in a second."""
    started, coming = time.perf_counter(), cycle(photos)

    def client(_: int) -> list[dict[str, Any]]:
        connection, found = http.client.HTTPConnection("127.0.0.1", port), []
        while time.perf_counter() - started < seconds:
            found.append(ask(connection, next(coming)))
        return found

    with ThreadPoolExecutor(clients) as threads:
        found = [each for part in threads.map(client, range(clients)) for each in part]
    return found, len(found) / (time.perf_counter() - started)


def overhead(project: Path, photos: list[bytes]) -> None:
    with running(AMU, "serve", project, "--threads=1") as (_, port):
        connection, recognizer, pairs = (
            http.client.HTTPConnection("127.0.0.1", port),
            Recognizer(project, threads=1),
            [],
        )
        recognizer.predict(photos[0])
        for photo in photos[:100]:
            started = time.perf_counter()
            recognizer.predict(photo)
            between = time.perf_counter()
            ask(connection, photo)
            pairs.append((between - started, time.perf_counter() - between))
    own, added = median(own for own, _ in pairs), median(served - own for own, served in pairs)
    print(f"A prediction takes {1000 * own:.1f} ms in the library, and the service adds {1000 * added:.1f} ms")


def beside(project: Path, photos: list[bytes]) -> None:
    uvicorn = [sys.executable, "-m", "uvicorn", "--factory", "--app-dir", Path(__file__).parent, "serving:plain_app"]
    with running(*uvicorn) as plain, running(AMU, "serve", project) as ours:
        for clients in 1, 8:
            turns = [[answers(port, photos, clients, 4)[1] for _, port in (plain, ours)] for _ in range(4)]
            theirs, own = (median(rates[1:]) for rates in zip(*turns, strict=True))  # the first turn warms up
            print(f"{clients} at once: plain {theirs:.1f}, AMU {own:.1f} a second. Ratio: {own / theirs:.2f}")
        print("Memory: plain {:.0f} MB, AMU {:.0f} MB".format(*(p.memory_info().rss / 1e6 for p, _ in (plain, ours))))


def load(project: Path, photos: list[bytes]) -> None:
    with running(AMU, "serve", project) as (process, port), ThreadPoolExecutor(1) as thread:
        asking, memory, recognizer = thread.submit(answers, port, photos, 32, 60), [], Recognizer(project)
        while not asking.done():
            time.sleep(5)
            recognizer.teach({f"class {len(memory)}": photos[3 * len(memory) : 3 * len(memory) + 3]})
            memory.append(round(process.memory_info().rss / 1e6))
        found, rate = asking.result()
    print(f"{len(found):,} answers, {rate:.1f} a second, from {len({each['model'] for each in found})} models")
    print("MB after each teach:", *memory)


def main() -> None:
    trials = {trial.__name__: trial for trial in (overhead, beside, load)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("trials", nargs="+", choices=trials)
    options = parser.parse_args()
    photos = [file.read_bytes() for file in sorted(options.photos.rglob("*.jpg"))]
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(options.project, Path(folder, "project"))
        for name in options.trials:
            trials[name](project, photos)


if __name__ == "__main__":
    main()
