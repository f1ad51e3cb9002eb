"""Images a second of AMU's training loop beside a plain PyTorch DataLoader loop, on ResNet-32. No Ray, and no data.

    python benchmarks/training_speed.py [--device cuda] [--batch-size 128]

Both train a first task on random 32 px images with crops, flips, cross-entropy and Adam, after an epoch to warm up.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchvision import transforms

from amu.learner.host import allowed_cores
from amu.learner.methods.replay import Replay
from amu.learner.models.backbones import resnet32
from amu.learner.models.hardware import Hardware
from amu.learner.models.network import Network
from amu.learner.settings import Settings
from amu.learner.training.exemplars import Images
from amu.learner.training.loop import Trainer
from amu.learner.training.rounds import Rounds
from amu.learner.training.stream import Stream

CLASSES = 10
Epoch = Callable[[], object]


class Plain(torch.utils.data.Dataset):
    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        steps = transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()
        self.prepare = transforms.Compose([*steps, transforms.Normalize(0.47, 0.25)])

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, position: int) -> tuple[torch.Tensor, int]:
        return self.prepare(Image.fromarray(self.pixels[position])), position % CLASSES


def plain(pixels: np.ndarray, size: int, hardware: Hardware) -> Epoch:
    workers = min(allowed_cores(), 8) if hardware.device.type == "cuda" else 0  # on a CPU they would take its cores
    spread = {"num_workers": workers, "pin_memory": bool(workers), "persistent_workers": bool(workers)}
    loader = torch.utils.data.DataLoader(Plain(pixels), size, shuffle=True, **spread)  # type: ignore[arg-type]
    network = torch.nn.Sequential(resnet32(), torch.nn.Linear(64, CLASSES)).to(hardware.device)
    optimizer = torch.optim.Adam(network.parameters())

    def epoch() -> float:
        for images, labels in loader:
            loss = functional.cross_entropy(network(images.to(hardware.device)), labels.to(hardware.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def amu(pixels: np.ndarray, size: int, hardware: Hardware) -> Epoch:
    settings = Settings(recipe="paper", method="replay", epochs=1, batch_size=size).with_recipe()
    new = {str(n): Images.of(np.arange(len(pixels))[n::CLASSES], pixels[n::CLASSES]) for n in range(CLASSES)}
    trainer = Trainer(settings, 0, Replay, hardware, lambda _: None)
    return lambda: trainer.train(Network(resnet32), new, Stream({}, Rounds(1)), {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--images", type=int, help="in an epoch; by default 3,840 on a CPU and 51,200 on a GPU")
    options = parser.parse_args()
    hardware = Hardware.claim(options.device, allowed_cores())
    count = options.images or {"cpu": 3840, "cuda": 51_200}[hardware.device.type]
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    epochs = {loop.__name__: loop(pixels, options.batch_size, hardware) for loop in (plain, amu)}
    rates: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(4):
        for name, epoch in epochs.items():
            started = time.perf_counter()
            epoch()  # ends by reading a loss, and so waits for the device
            rates[name].append(count / (time.perf_counter() - started))
    theirs, ours = (median(measured[1:]) for measured in rates.values())
    print(f"On {hardware.device}: plain {theirs:,.0f}, AMU {ours:,.0f} images a second; ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
