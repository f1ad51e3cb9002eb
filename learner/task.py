"""One task of Adaptive Memory Update."""

from collections.abc import Callable
from importlib.metadata import version

import torch

from ..evaluation import RecallCheck, TaskRecord
from ..evaluation.metrics import Labels
from ..memory import InputError, Memory, TaskMemory
from ..memory.records import Pixels
from .checkpoint import Checkpoint, snapshot
from .exemplars import ByClass, Images, herd, split_in_half, stack
from .hardware import Hardware
from .network import Frozen, Network, class_mean
from .plan import Plan
from .randomness import derive_seed
from .training import train

Check = Callable[[bytes, Pixels, Labels], RecallCheck]


class Learner:
    """Keeps nothing between tasks: each starts from the last checkpoint, so a resumed run is an ordinary one."""

    def __init__(self, plan: Plan, memory: Memory, check: Check) -> None:
        self._plan, self._settings, self._memory, self._check = plan, plan.settings, memory, check
        self._hardware = Hardware.claim(plan.settings.device, plan.threads)

    def learn(self, task: int, previous: bytes | None, advance: Callable[[int], None]) -> bytes:
        """The checkpoint after `task`, from the one before it. `advance` hears of each batch's size."""
        memory = TaskMemory(self._memory, self._plan.run, task)
        memory.begin()
        network, exemplars = self._restore(previous, memory)
        new = {name: Images.decode(memory.read_class(name), self._plan.image_size) for name in self._plan.tasks[task]}

        exemplars, record = self._incremental_train(network, new, exemplars, memory, advance)

        memory.keep({name: images.ids for name, images in exemplars.items()})
        model = Frozen(network, self._hardware)
        means = [class_mean(model.features(images.pixels, self._plan.flip_average)) for images in exemplars.values()]
        return Checkpoint(network, torch.stack(means), [images.ids for images in exemplars.values()]).to_bytes(record)

    def _incremental_train(
        self, network: Network, new: ByClass, exemplars: ByClass, memory: TaskMemory, advance: Callable[[int], None]
    ) -> tuple[ByClass, TaskRecord]:
        """The paper's Algorithm 1. Trains `network` in place, and returns the new exemplars."""
        settings, task = self._settings, memory.task

        replayed = exemplars
        held_out: ByClass = {}
        if settings.update == "recall":
            replayed, held_out = split_in_half(exemplars, derive_seed(settings.seed, task, "split"))

        training = train(network, new, replayed, task, settings, self._hardware, advance)

        check = RecallCheck()
        if any(held_out.values()):
            check = self._check(snapshot(network), *stack(held_out, exemplars))
        grant = memory.draw(dict.fromkeys(check.forgotten(settings.threshold), settings.exemplars), "swap")
        swapped = {name: Images.decode(samples, self._plan.image_size) for name, samples in grant.samples.items()}

        model = Frozen(network, self._hardware)
        herded = {name: images[herd(model.features(images.pixels), settings.exemplars)] for name, images in new.items()}

        return exemplars | swapped | herded, TaskRecord(
            new_classes=list(new),
            check_recall=check.recall,
            unchecked=[name for name in held_out if name not in check.recall],
            swapped=list(swapped),
            denied=grant.denied,
            samples_read=sum(map(len, swapped.values())),
            train_images=training.images,
            train_seconds=training.seconds,
            train_loss=training.loss,
            device=self._hardware.device.type,
            precision=str(self._hardware.dtype).removeprefix("torch."),
            threads=self._plan.threads,
            version=version("amu-continual"),
        )

    def _restore(self, previous: bytes | None, memory: TaskMemory) -> tuple[Network, ByClass]:
        if previous is None:
            return Network(self._plan.backbone, derive_seed(self._settings.seed, 0, "backbone")), {}
        checkpoint = Checkpoint.from_bytes(previous, self._plan.backbone)
        exemplars = {name: Images.decode(kept, self._plan.image_size) for name, kept in memory.restore().items()}
        if [kept.ids.tolist() for kept in exemplars.values()] != [ids.tolist() for ids in checkpoint.exemplars]:
            raise InputError("the last checkpoint's exemplars are not those in the ledger: start over with --fresh")
        return checkpoint.network, exemplars
