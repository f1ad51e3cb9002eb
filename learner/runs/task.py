"""One task of Adaptive Memory Update."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...evaluation import RecallCheck, TaskRecord
from ...evaluation.metrics import Labels
from ...memory import Memory, TaskMemory
from ...memory.decoding import Pixels
from ...memory.errors import CannotResume
from .checkpoint import Checkpoint, snapshot
from ..models.discriminant import Moments
from ..training.exemplars import ByClass, Images, herd, stack
from ..models.hardware import Hardware
from ..host import release
from .loop import Assignment
from ..models.network import Frozen, Network, class_mean
from ..randomness import derive_seed, seeded
from ..training.rounds import Rounds, streamed_rounds
from ..training.stream import Stream
from ..training.swapping import Swapper
from ..training.loop import Training, fit_classifier, train
from ..updates import Review, StreamUpdate, Update

Check = Callable[[bytes, Pixels, Labels], RecallCheck]


@dataclass(frozen=True)
class Outcome:
    model: Frozen
    exemplars: ByClass
    moments: Moments | None
    record: TaskRecord


class Learner:
    """Lives for one task. Each starts from the last checkpoint, so a resumed run is an ordinary one."""

    def __init__(self, assignment: Assignment, memory: Memory, check: Check, advance: Callable[[int], None]) -> None:
        """`advance` hears of each batch's size."""
        self._plan = plan = assignment.plan
        self._task, self._key, self._check, self._advance = assignment.task, assignment.key, check, advance
        self._memory = TaskMemory(memory, plan.run, assignment.task)
        self._hardware = Hardware.claim(plan.settings.device, plan.threads)
        # Where neither the backbone nor the exemplars can change, nothing needs the old images' pixels.
        self._means_last = plan.settings.frozen and plan.settings.total_exemplars is None and not plan.compared
        self._previous, self._twin = (
            Checkpoint.from_bytes(content, plan.parts.backbone) if content else None
            for content in (assignment.previous, assignment.twin)
        )

    def learn(self) -> bytes:
        """The task's checkpoint."""
        plan, memory = self._plan, self._memory
        memory.begin()
        start = self._twin or self._previous
        network = (
            start.network if start else Network(plan.parts.backbone, derive_seed(plan.settings.seed, 0, "backbone"))
        )
        new = {
            name: Images.decode(memory.read_class(name), plan.image_size, plan.framing)
            for name in plan.tasks[self._task]
        }

        with seeded(derive_seed(plan.settings.seed, self._task, "policy")):
            outcome = self._incremental_train(network, new, self._restore())

        memory.keep({name: images.ids for name, images in outcome.exemplars.items()})
        means = self._means(outcome.model, outcome.exemplars, new)
        ids = [images.ids for images in outcome.exemplars.values()]
        features = None
        if plan.compared:
            pixels, _ = stack(outcome.exemplars, outcome.exemplars)
            features = outcome.model.features(pixels, plan.flip_average).cpu()
        return Checkpoint(network, means, ids, outcome.record, features, outcome.moments).to_bytes()

    def _incremental_train(self, network: Network, new: ByClass, exemplars: ByClass) -> Outcome:
        """The paper's Algorithm 1. Trains `network` in place."""
        plan, task, policy = self._plan, self._task, self._plan.parts.update()
        count = plan.exemplars_after(task)

        replayed, held_out = policy.split(exemplars, derive_seed(plan.settings.seed, task, "split"))

        stream = self._stream(policy, {name: replayed.get(name, kept[:0]) for name, kept in exemplars.items()})
        training = self._train(network, new, stream)
        model = Frozen(network, self._hardware)

        check = RecallCheck()
        if any(held_out.values()):
            torch.cuda.empty_cache()  # the check is another process's, on the same GPU
            check = self._check(snapshot(network), *stack(held_out, exemplars))
        forgotten = policy.choose(Review(task, list(exemplars), check, plan.settings.threshold))
        swap = Swapper(plan, self._memory, model).swap(forgotten, count, held_out, check)

        kept = {name: images[:count] for name, images in (stream.exemplars if stream.drawn else exemplars).items()}
        herded = {name: self._herd(model, name, images, count) for name, images in new.items()}

        return Outcome(
            model,
            kept | swap.exemplars | herded,
            training.moments,
            TaskRecord(
                new_classes=list(new),
                check_recall=check.recall,
                unchecked=[name for name in held_out if name not in check.recall],
                swapped=[*stream.drawn, *swap.exemplars],
                denied=stream.rounds.denied + swap.denied,
                samples_read=stream.drawn.total() + swap.samples_read,
                train_images=training.images,
                train_seconds=training.seconds,
                wait_seconds=stream.waited,
                train_loss=training.loss,
                device=self._hardware.device.type,
                precision=str(self._hardware.dtype).removeprefix("torch."),
                threads=plan.threads,
                version=release(),
                training=self._key,
                shared=self._twin is not None,
            ),
        )

    def _restore(self) -> ByClass:
        exemplars = {
            name: Images.unseen(kept)
            if self._means_last
            else Images.decode(kept, self._plan.image_size, self._plan.framing)
            for name, kept in self._memory.restore().items()
        }
        expected = self._previous.exemplars if self._previous else []
        if [kept.ids.tolist() for kept in exemplars.values()] != [ids.tolist() for ids in expected]:
            raise CannotResume("the last checkpoint's exemplars are not those in the ledger: give them up")
        return exemplars

    def _stream(self, policy: Update, replayed: ByClass) -> Stream:
        plan, task = self._plan, self._task
        rounds, read = Rounds(plan.settings.epochs_of(task)), Counter[str]()
        if plan.streams(task):
            assert isinstance(policy, StreamUpdate)
            read = self._memory.read_before()
            held = {name: len(images) for name, images in replayed.items()}
            rounds = streamed_rounds(plan, task, held, read, policy.new_weight)
        return Stream(replayed, rounds, self._memory, read, plan.framing)

    def _train(self, network: Network, new: ByClass, stream: Stream) -> Training:
        if self._twin:
            record = self._twin.record
            self._advance(record.train_images)
            return Training(record.train_images, record.train_seconds, record.train_loss, self._twin.moments)
        if self._plan.settings.frozen:
            earlier = self._previous.moments if self._previous else None
            return fit_classifier(network, new, earlier, self._hardware, self._advance)
        return train(network, new, stream, self._task, self._plan, self._hardware, self._advance)

    def _herd(self, model: Frozen, name: str, images: Images, count: int) -> Images:
        """Herding's choices don't depend on how many follow, so a twin that made enough has made these."""
        if self._twin and len(ids := self._twin.exemplars[self._plan.classes.index(name)]) >= min(count, len(images)):
            return images[np.searchsorted(images.ids, ids[:count])]
        return images[herd(model.features(images.pixels), count)]

    def _means(self, model: Frozen, exemplars: ByClass, new: ByClass) -> Tensor:
        """A class without exemplars keeps the mean that it last had."""
        kept = [images.ids for images in exemplars.values()]
        if self._twin and all(map(len, kept)) and all(map(np.array_equal, self._twin.exemplars, kept)):
            return self._twin.means
        means = dict(zip(exemplars, self._previous.means if self._previous else [], strict=False))
        anew = {n: images or new[n] for n, images in exemplars.items() if n in new or (images and not self._means_last)}
        features = model.features_of_each((images.pixels for images in anew.values()), self._plan.flip_average)
        means |= {name: class_mean(part) for name, part in zip(anew, features, strict=True)}
        return torch.stack([means[name].cpu() for name in exemplars])
