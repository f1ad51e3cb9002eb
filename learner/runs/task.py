"""One task of a run: Algorithm 1, between the last checkpoint and the next."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...evaluation import RecallCheck, TaskRecord
from ...evaluation.metrics import Labels
from ...memory import Memory, TaskMemory
from ...memory.errors import CannotResume
from ...memory.packed_pixels import AnyPixels
from ..host import release
from ..models.hardware import Hardware, within_memory
from ..models.inference_model import InferenceModel, class_mean
from ..models.network import Network
from ..objective import Objective
from ..randomness import derive_seed, seeded
from ..training.algorithm import Outcome, incremental_train
from ..training.data_parallel import ALONE, Worker
from ..training.exemplar_values import with_values
from ..training.exemplars import ByClass, Images, herd, join_values, stack
from ..training.fitting import fit_classifier
from ..training.loop import Pause, Trainer, Training
from ..training.repair import train_with_repair
from ..training.rounds import Rounds, streamed_rounds
from ..training.stream import Stream
from ..training.swapping import Swapper
from ..updates import RepairUpdate, StreamUpdate, Update
from .checkpoint import Checkpoint, History, snapshot
from .loop import Assignment

Check = Callable[[bytes, AnyPixels, Labels], RecallCheck]


class TaskLearner:
    """Lives for one task. Each starts from the last checkpoint, so a resumed run is an ordinary one.

    It is the algorithm's `Learner`, and keeps out of the algorithm all that a run adds: cached training, frozen
    backbones, the stream, and the record.
    """

    # Set as the task goes on.
    _network: Network
    _policy: Update
    _exemplars: ByClass
    _stream: Stream
    _training: Training
    _model: InferenceModel

    def __init__(
        self,
        assignment: Assignment,
        memory: Memory,
        check: Check,
        advance: Callable[[int], None],
        gpu_share: float = 1,
        worker: Worker = ALONE,
    ) -> None:
        """`check` makes the recall check on a snapshot. `advance` hears of each batch's size."""
        self._plan = plan = assignment.plan
        self._worker = worker
        self._task, self._key, self._check, self._advance = assignment.task, assignment.key, check, advance
        self._memory = TaskMemory(memory, plan.run, assignment.task)
        self._hardware = Hardware.claim(plan.settings.device, plan.threads, gpu_share)
        self._decode = partial(
            Images.decode, size=plan.image_size, framing=plan.framing, later=plan.decodes_late(self._task)
        )
        old_sizes = plan.sizes_after(self._task - 1)
        self._swapper = Swapper(plan.settings, old_sizes, plan.parts.strategy(), self._memory, self._decode)
        # Where neither the backbone nor the exemplars can change, nothing needs the old images' pixels.
        self._means_last = plan.settings.frozen and plan.settings.total_exemplars is None and not plan.compared
        self._previous, self._cached = (
            Checkpoint.from_bytes(content, plan.parts.backbone) if content else None
            for content in (assignment.previous, assignment.cached)
        )

    @within_memory()
    def learn(self) -> bytes:
        """The task's checkpoint."""
        plan, task, memory = self._plan, self._task, self._memory
        objective, new = self._begin()
        count = plan.exemplars_after(task)
        with seeded(self._seed("policy")):
            self._policy = plan.parts.update()
            algorithm: Callable[..., Outcome] = train_with_repair if plan.repairs(task) else incremental_train
            outcome = algorithm(
                self,
                self._policy,
                new,
                self._exemplars,
                task=task,
                count=count,
                threshold=plan.settings.threshold,
                seed=self._seed("split"),
            )
        exemplars = outcome.exemplars
        if self._stream.drawn:
            exemplars = exemplars | {name: images[:count] for name, images in self._stream.exemplars.items()}
        if not plan.settings.frozen:
            with seeded(self._seed("values")):
                exemplars = with_values(exemplars, objective, self._model)

        memory.keep({name: images.ids for name, images in exemplars.items()})
        return self._checkpoint(new, exemplars, outcome).to_bytes()

    @within_memory()
    def assist(self) -> None:
        """What a data-parallel worker other than the first does: it trains along. Its draws repeat the first's, for
        which the memory charges nothing."""
        _, new = self._begin()
        with seeded(self._seed("policy")):
            self._policy = policy = self._plan.parts.update()
            replayed, _ = policy.split(self._exemplars, self._seed("split"))
            pause = None
            if isinstance(policy, RepairUpdate) and self._plan.repairs(self._task):
                pause = Pause(policy.check_after, dict)  # the first worker sends the exemplars
            self.train(new, replayed, pause)

    def train(self, new: ByClass, replayed: ByClass, pause: Pause | None = None) -> None:
        plan, network, previous = self._plan, self._network, self._previous
        self._stream = self._stream_of({name: replayed.get(name, kept[:0]) for name, kept in self._exemplars.items()})
        if cached := self._cached:
            record = cached.record
            self._advance(record.train_images)
            losses = record.losses or [record.train_loss]
            self._training = Training(record.train_images, record.train_seconds, losses, cached.state, cached.moments)
        elif plan.settings.frozen:
            earlier = previous.moments if previous else None
            self._training = fit_classifier(network, new, earlier, self._hardware, self._advance)
        else:
            budget = plan.exemplars_after(self._task - 1) if self._task else 0
            trainer = Trainer(
                plan.settings,
                self._task,
                plan.parts.objective,
                self._hardware,
                self._advance,
                budget,
                plan.revision,
                self._worker,
            )
            self._training = trainer.train(network, new, self._stream, previous.state if previous else {}, pause)
        self._model = InferenceModel(network, self._hardware)

    def check(self, held_out: ByClass) -> RecallCheck:
        return self._check(snapshot(self._network), *stack(held_out, self._exemplars))

    def swap(self, forgotten: list[str], count: int, held_out: ByClass, check: RecallCheck) -> ByClass:
        if not forgotten:
            return {}
        return self._swapper.swap(InferenceModel(self._network, self._hardware), forgotten, count, held_out, check)

    def herd(self, name: str, images: Images, count: int) -> Images:
        """Herding's choices don't depend on how many follow, so a cached checkpoint with enough has made these."""
        if self._cached:
            ids = self._cached.exemplars[self._plan.classes.index(name)]
            if len(ids) >= min(count, len(images)):
                return images[np.searchsorted(images.ids, ids[:count])]
        return images[herd(self._model.features(images.pixels), count)]

    def _begin(self) -> tuple[Objective, ByClass]:
        """Take up the last task's network and working memory. Returns the method and the new classes' images."""
        plan = self._plan
        self._memory.begin()
        with seeded(self._seed("values")):
            objective = plan.parts.objective()
        start, head = self._cached or self._previous, plan.settings.head or objective.head
        self._network = start.network if start else Network(plan.parts.backbone, self._seed("backbone"), head)
        new = {name: self._decode(self._memory.read_class(name)) for name in plan.tasks[self._task]}
        self._exemplars = self._restore()
        return objective, new

    def _seed(self, purpose: str) -> int:
        return derive_seed(self._plan.settings.seed, self._task, purpose)

    def _restore(self) -> ByClass:
        """The working memory that the last task ended with."""
        plan, previous, stored = self._plan, self._previous, self._memory.restore()
        if not previous:
            return {}
        # A run that goes on from another takes over those exemplars that its own store has.
        takes_over = self._task == plan.inherited
        exemplars, start = {}, 0
        for name, ids in zip(plan.classes, previous.exemplars, strict=False):
            rows = np.flatnonzero(np.isin(ids, stored[name].ids)) if takes_over else np.arange(len(ids))
            if name not in stored or not np.array_equal(ids[rows], stored[name].ids):
                raise CannotResume("the last checkpoint's exemplars are not those in the ledger: give them up")
            samples = stored[name]
            images = Images.unseen(samples) if self._means_last else self._decode(samples)
            if previous.values is not None:
                images = replace(images, values=previous.values.numpy()[start + rows])
            exemplars[name], start = images, start + len(ids)
        return exemplars

    def _stream_of(self, replayed: ByClass) -> Stream:
        plan, task = self._plan, self._task
        if not plan.streams(task):
            return Stream(replayed, Rounds(plan.settings.epochs_of(task)))
        assert isinstance(self._policy, StreamUpdate) and self._previous
        if (counts := self._previous.history.read) is None:
            read = self._memory.read_before()
        else:
            read = Counter(dict(zip(replayed, counts.tolist(), strict=True)))
        held = {name: len(images) for name, images in replayed.items()}
        rounds = streamed_rounds(plan.settings, task, plan.sizes_after(task), held, read, self._policy.new_weight)
        return Stream(replayed, rounds, self._memory, read, self._decode)

    def _checkpoint(self, new: ByClass, exemplars: ByClass, outcome: Outcome) -> Checkpoint:
        values, features = join_values([images.values for images in exemplars.values()]), None
        if self._plan.compared:
            pixels, _ = stack(exemplars, exemplars)
            features = self._model.features(pixels, self._plan.settings.averages_flips).cpu()
        return Checkpoint(
            network=self._network,
            means=self._means(exemplars, new),
            exemplars=[images.ids for images in exemplars.values()],
            record=self._record(outcome),
            values=torch.from_numpy(values) if values.size else None,
            features=features,
            state=self._training.state,
            moments=self._training.moments,
            history=self._history(new),
        )

    def _means(self, exemplars: ByClass, new: ByClass) -> Tensor:
        """A class without exemplars keeps the mean that it last had."""
        kept = [images.ids for images in exemplars.values()]
        if self._cached and all(map(len, kept)) and all(map(np.array_equal, self._cached.exemplars, kept)):
            return self._cached.means
        means = dict(zip(exemplars, self._previous.means if self._previous else [], strict=False))
        anew = {n: images or new[n] for n, images in exemplars.items() if n in new or (images and not self._means_last)}
        pixels = (images.pixels for images in anew.values())
        features = self._model.features_of_each(pixels, self._plan.settings.averages_flips)
        means |= {name: class_mean(part) for name, part in zip(anew, features, strict=True)}
        return torch.stack([means[name].cpu() for name in exemplars])

    def _history(self, new: ByClass) -> History:
        learned = [torch.from_numpy(images.ids) for images in new.values()]
        if previous := self._previous:
            earlier = previous.history.learned_ids  # of release 0.1's training images, only the exemplars are known
            learned.insert(0, torch.from_numpy(np.concatenate(previous.exemplars)) if earlier is None else earlier)
        read = None
        if self._plan.streams(self._task):
            totals = self._stream.read_in_all()
            read = torch.tensor([totals[name] for name in self._plan.classes_after(self._task)])
        return History(torch.cat(learned), torch.tensor(self._memory.memory.tones()), read)

    def _record(self, outcome: Outcome) -> TaskRecord:
        stream, training, recall = self._stream, self._training, outcome.check.recall
        return TaskRecord(
            new_classes=self._plan.tasks[self._task],
            check_recall=recall,
            unchecked=[name for name in outcome.checked if name not in recall],
            swapped=[*stream.drawn, *outcome.swapped],
            denied=stream.rounds.denied + self._swapper.denied,
            samples_read=stream.drawn.total() + self._swapper.samples_read,
            train_images=training.images,
            train_seconds=training.seconds,
            wait_seconds=stream.waited,
            train_loss=training.losses[-1],
            losses=training.losses,
            device=self._hardware.device.type,
            precision=self._hardware.precision,
            threads=self._plan.threads,
            version=release(),
            training=self._key,
            shared=self._cached is not None,
        )
