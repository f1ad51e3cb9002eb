"""Images trained a second: AMU beside Avalanche's iCaRL, on ResNet-32 with batches of 128.

    pip install ".[benchmark]"
    python benchmarks/training_speed.py CIFAR100_FOLDER

Each tool learns ten classes, then ten more. The second task's epochs are timed, so the figure includes
augmentation, the old model's forward pass, the loss and the optimiser. The tools take turns, each in a new process.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from amu.cluster import run
from amu.learner.plan import allowed_cores
from amu.learner.settings import Settings
from amu.memory import Store, ingest, open_source

CLASSES, TASKS, BATCH, EXEMPLARS, SIDE = 20, 2, 128, 50, 32


def amu_rate(store: Path, epochs: int, threads: int) -> float:
    given = {"recipe": "paper", "tasks": TASKS, "epochs": epochs, "batch_size": BATCH, "exemplars": EXEMPLARS}
    settings = Settings.checked(given | {"threads": threads, "device": "cpu", "in_process": True})
    with tempfile.TemporaryDirectory() as out:
        task = run(store, out, settings).tasks[-1]
    return task.train_images / task.train_seconds


def avalanche_rate(store: Path, epochs: int, threads: int) -> float:
    import torch
    from avalanche.benchmarks import nc_benchmark
    from avalanche.models import make_icarl_net
    from avalanche.training import ICaRL
    from avalanche.training.plugins import EvaluationPlugin, SupervisedPlugin
    from PIL import Image
    from torchvision import transforms

    class InMemory(torch.utils.data.Dataset):
        """Serves images as torchvision's CIFAR100 does."""

        def __init__(self) -> None:
            with Store(store) as opened:
                classes = [opened.fetch("train", {name: index.train}) for name, index in opened.classes().items()]
            self.pixels = [image for samples in classes for image in samples.pixels(SIDE)]
            self.targets = [label for label, samples in enumerate(classes) for _ in range(len(samples))]

        def __len__(self) -> int:
            return len(self.targets)

        def __getitem__(self, position: int) -> tuple[Image.Image, int]:
            return Image.fromarray(self.pixels[position]), self.targets[position]

    class Stopwatch(SupervisedPlugin):
        def before_training_exp(self, strategy: ICaRL, **_: object) -> None:
            self.images, self.started = 0, time.perf_counter()

        def after_training_iteration(self, strategy: ICaRL, **_: object) -> None:
            self.images += len(strategy.mb_y)
            self.seconds = time.perf_counter() - self.started

    torch.set_num_threads(threads)
    augment = transforms.Compose([transforms.RandomCrop(SIDE, padding=4), transforms.RandomHorizontalFlip()])
    as_input = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.47, 0.25)])
    data = InMemory()
    for_training = transforms.Compose([augment, as_input])
    scenario = nc_benchmark(
        data, data, TASKS, task_labels=False, seed=0, train_transform=for_training, eval_transform=as_input
    )
    network, stopwatch = make_icarl_net(CLASSES), Stopwatch()
    strategy = ICaRL(
        feature_extractor=network.feature_extractor,
        classifier=network.classifier,
        optimizer=torch.optim.Adam(network.parameters(), 0.001),
        memory_size=EXEMPLARS,
        fixed_memory=False,
        buffer_transform=augment,
        train_mb_size=BATCH,
        eval_mb_size=BATCH,
        train_epochs=epochs,
        plugins=[stopwatch],
        evaluator=EvaluationPlugin(),
    )
    for experience in scenario.train_stream:
        strategy.train(experience)
    return stopwatch.images / stopwatch.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="CIFAR-100 as class folders")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--threads", type=int, default=allowed_cores())
    options = parser.parse_args()

    source = open_source(options.data)
    source.classes = dict(list(source.classes.items())[:CLASSES])
    tools = {"Avalanche": avalanche_rate, "AMU": amu_rate}
    rates: dict[str, list[float]] = {name: [] for name in tools}
    with (
        tempfile.TemporaryDirectory() as store,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes,
    ):
        ingest(store, source)
        for _ in range(options.rounds):
            for name, measure in tools.items():
                rates[name].append(processes.submit(measure, Path(store), options.epochs, options.threads).result())
                print(f"{name:<10} {rates[name][-1]:7.0f} images a second", flush=True)
    theirs, ours = median(rates["Avalanche"]), median(rates["AMU"])
    print(f"Medians: Avalanche {theirs:.0f}, AMU {ours:.0f}, ratio {ours / theirs:.2f}")
    print(f"Avalanche needs {200_000 / theirs:.0f} s for 200,000 images")


if __name__ == "__main__":
    main()
