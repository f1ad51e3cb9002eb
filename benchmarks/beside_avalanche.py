"""AMU beside Avalanche, with Adam.

    pip install ".[benchmark]"
    python benchmarks/beside_avalanche.py speed CIFAR100_FOLDER
    python benchmarks/beside_avalanche.py {icarl,der++,er-ace} CIFAR100_FOLDER

`speed` times iCaRL's epochs on ResNet-32 in the second of two ten-class tasks, so it includes augmentation, the old
model's forward pass, the loss and the optimiser. The others have both tools learn the same four tasks of five
classes, with the same learning rate at each step and no weight decay, and give the average incremental accuracy:
by NME for iCaRL, and by a linear classifier for the rest. The tools take turns, each in a new process.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from amu.cluster import run
from amu.learner.host import allowed_cores
from amu.learner.runs.class_order import divide_into_tasks
from amu.learner.settings import Settings
from amu.memory import Store, ingest, open_source

CLASSES = 20
SHORT = {"tasks": 4, "epochs": 4, "weight_decay": 0, "backbone": "convnet", "image_size": 16, "batch_size": 64}
SHORT |= {"exemplars": 20, "head": "linear"}
PROTOCOLS: dict[str, dict[str, Any]] = {
    "speed": {"tasks": 2, "epochs": 2, "image_size": 32},
    "icarl": {"tasks": 4, "epochs": 6, "method": "icarl", "weight_decay": 0, "image_size": 32},
    "der++": SHORT | {"method": "der++"},
    "er-ace": SHORT | {"method": "er-ace"},
}


class Measured(NamedTuple):
    speed: float
    accuracy: float


def amu(store: Path, settings: Settings) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        results = run(store, out, settings)
    accuracy = results.average_accuracy["cnn" if settings.head else "nme"]
    return Measured(results.tasks[-1].train_images / results.tasks[-1].train_seconds, accuracy)


def avalanche(store: Path, settings: Settings) -> Measured:
    import torch
    from avalanche.benchmarks import nc_benchmark
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.models import make_icarl_net
    from avalanche.models.icarl_resnet import initialize_icarl_net
    from avalanche.training import DER, ER_ACE, ICaRL
    from avalanche.training.plugins import EvaluationPlugin, SupervisedPlugin
    from PIL import Image
    from torchvision import transforms

    from amu.learner.models.backbones import convnet

    side = settings.image_size

    class InMemory(torch.utils.data.Dataset):
        """Serves images as torchvision's CIFAR100 does, numbered in the order that AMU teaches them."""

        def __init__(self, split: Any) -> None:
            with Store(store) as opened:
                order = [name for task in divide_into_tasks(opened.classes(), settings) for name in task]
                ids = {name: opened.classes()[name].ids(split) for name in order}
                self.pixels = opened.fetch(split, ids).pixels(side)
            self.targets = [label for label, name in enumerate(order) for _ in ids[name]]

        def __len__(self) -> int:
            return len(self.targets)

        def __getitem__(self, position: int) -> tuple[Image.Image, int]:
            return Image.fromarray(self.pixels[position]), self.targets[position]

    class ScheduleAndStopwatch(SupervisedPlugin):
        def before_training_exp(self, strategy: ICaRL, **_: object) -> None:
            self.steps, self.images, self.started = 0, 0, time.perf_counter()

        def before_training_iteration(self, strategy: ICaRL, **_: object) -> None:
            left = 1 - self.steps / (settings.epochs * len(strategy.dataloader))
            for group in strategy.optimizer.param_groups:
                group["lr"] = settings.learning_rate * min(1, left / (1 - settings.hold))

        def after_training_iteration(self, strategy: ICaRL, **_: object) -> None:
            self.steps, self.images = self.steps + 1, self.images + len(strategy.mb_y)
            self.seconds = time.perf_counter() - self.started

    torch.set_num_threads(settings.threads)
    torch.manual_seed(settings.seed)
    augment = transforms.Compose([transforms.RandomCrop(side, padding=side // 8), transforms.RandomHorizontalFlip()])
    as_input = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.47, 0.25)])
    scenario = nc_benchmark(
        InMemory("train"),
        InMemory("test"),
        settings.tasks,
        task_labels=False,
        shuffle=False,
        train_transform=transforms.Compose([augment, as_input]),
        eval_transform=as_input,
    )
    stopwatch = ScheduleAndStopwatch()
    common = {
        "train_mb_size": settings.batch_size,
        "eval_mb_size": settings.batch_size,
        "train_epochs": settings.epochs,
        "device": settings.device,
        "plugins": [stopwatch],
        "evaluator": EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    }
    if settings.head:
        network, first = torch.nn.Sequential(convnet(), torch.nn.Linear(256, CLASSES)), scenario.train_stream[0].dataset
        network[0].fit_fixed_layers(torch.stack([first[at][0] for at in range(len(first))]))
        optimizer, total = torch.optim.Adam(network.parameters(), settings.learning_rate), settings.exemplars * CLASSES
        kind = DER if settings.method == "der++" else ER_ACE
        strategy = kind(
            model=network, optimizer=optimizer, mem_size=total, batch_size_mem=settings.batch_size, **common
        )
        strategy.storage_policy = type(strategy.storage_policy)(total, adaptive_size=False, total_num_classes=CLASSES)
    else:
        network = make_icarl_net(CLASSES).apply(initialize_icarl_net)
        strategy = ICaRL(
            feature_extractor=network.feature_extractor,
            classifier=network.classifier,
            optimizer=torch.optim.Adam(network.parameters(), settings.learning_rate),
            memory_size=settings.exemplars,
            fixed_memory=False,
            buffer_transform=augment,
            **common,
        )
    accuracies, loaders = [], min(settings.threads, 8) if settings.device == "cuda" else 0
    for task, experience in enumerate(scenario.train_stream):
        strategy.train(experience, num_workers=loaders, persistent_workers=bool(loaders))
        (accuracy,) = strategy.eval(scenario.test_stream[: task + 1]).values()
        accuracies.append(100 * accuracy)
    return Measured(stopwatch.images / stopwatch.seconds, fmean(accuracies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("protocol", choices=PROTOCOLS)
    parser.add_argument("data", help="CIFAR-100 as class folders")
    parser.add_argument("--rounds", type=int, default=3, help="each has another seed")
    parser.add_argument("--threads", type=int, default=allowed_cores())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--epochs", type=int, help="in place of the protocol's")
    options = parser.parse_args()

    source = open_source(options.data)
    source.classes = dict(list(source.classes.items())[:CLASSES])
    given = {"recipe": "paper", "threads": options.threads, "device": options.device, "in_process": True}
    given |= PROTOCOLS[options.protocol] | ({"epochs": options.epochs} if options.epochs else {})
    found: dict[Any, list[Measured]] = {avalanche: [], amu: []}
    with (
        tempfile.TemporaryDirectory() as store,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes,
    ):
        ingest(store, source)
        for seed in range(options.rounds):
            settings = Settings.checked(given | {"seed": seed}).with_recipe()
            for tool, measured in found.items():
                measured.append(processes.submit(tool, Path(store), settings).result())
                print("{:<10} {:7.0f} images a second {:6.2f}%".format(tool.__name__, *measured[-1]), flush=True)
    measure = "speed" if options.protocol == "speed" else "accuracy"
    theirs, ours = ([getattr(each, measure) for each in measured] for measured in found.values())
    if options.protocol == "speed":
        print(f"Medians: Avalanche {median(theirs):.0f}, AMU {median(ours):.0f}")
        print(f"Ratio: {median(ours) / median(theirs):.2f}")
    else:
        print(f"Means: Avalanche {fmean(theirs):.2f}%, AMU {fmean(ours):.2f}%")


if __name__ == "__main__":
    main()
