"""The actors. Each wraps a plain class, and loads torch only in its own process."""

import gc
import importlib
import os
import socket
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import ray

from ..evaluation import RecallCheck, Score
from ..evaluation.categories import History, Trial, follow_protocol
from ..evaluation.metrics import Floats, Labels
from ..learner.host import release
from ..learner.inference.predictor import Extractor
from ..learner.models.feature_table import FeatureTable, shared_tables
from ..learner.runs.loop import Assignment
from ..learner.runs.plan import Plan
from ..memory import ClassIndex, InputError, Memory, Samples, Store
from ..memory.allocator import collect_seldom, keep_freed_memory
from ..memory.copies import Parcel, parcel_of
from ..memory.decoding import Pixels
from ..memory.index import Split
from ..memory.ledger import Spent
from ..memory.packed_pixels import AnyPixels, PackedPixels
from ..memory.reading import Permit
from ..memory.records import Ids
from .calls import Remote
from .metrics import Metrics
from .private_ray import restore_home
from .remote_memory import RemoteMemory

if TYPE_CHECKING:
    from ..learner.runs.task import Check, TaskLearner

PROGRESS_SECONDS = 2.0
SILENT_SECONDS = 15.0  # after which a host counts as lost
SERVER_SPARE_BYTES = 64 << 20


class Actor:
    def gpus(self) -> list[str]:
        """The GPUs that Ray gave to this actor."""
        return [str(gpu) for gpu in ray.get_gpu_ids()]

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()


class HostReport(NamedTuple):
    actor: Any
    status: dict[str, Any]
    made_at: float

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.made_at < SILENT_SECONDS


class MemoryActor(Actor, Memory):
    def __init__(self, store: Path) -> None:
        restore_home()
        keep_freed_memory(SERVER_SPARE_BYTES)
        super().__init__(store)
        self._metrics = Metrics(store)
        self._trained: Counter[str] = Counter()
        self._hosts: dict[int, HostReport] = {}
        gc.freeze()  # a draw's thousands of views set off collections, which would walk all of Ray's modules

    def home(self) -> tuple[str, Path]:
        """The node that has the store's files, and their folder."""
        return self.node(), self._store.path

    def fetch(self, split: Split, ids: Mapping[str, Ids]) -> Samples:
        """Permitted images, for a client that has no nearer copy."""
        return self._store.fetch(split, ids)

    def index_of(self, shards: list[int], unless: list[int] | None) -> tuple[list[int], dict[str, ClassIndex]] | None:
        """For a host: the store's versions and these shards' classes. None if the versions are still `unless`."""
        if (versions := self._store.versions()) == unless:
            return None
        return versions, {name: index for name, index in self.classes().items() if Store.shard_number(name) in shards}

    def parcel(self, name: str, split: Split, ids: Ids) -> Parcel:
        return parcel_of(self._store, name, split, ids)

    def report_host(self, number: int, actor: Any, status: dict[str, Any]) -> None:
        self._hosts[number] = HostReport(actor, status, time.monotonic())

    def hosts_by_shard(self) -> dict[int, list[Any]]:
        found = defaultdict(list)
        for host in self._hosts.values():
            for shard in host.status["shards"] if host.is_recent else []:
                found[shard].append(host.actor)
        return dict(found)

    def stats(self) -> dict[str, Any]:
        hosts = [host.status | ({} if host.is_recent else {"state": "lost"}) for _, host in sorted(self._hosts.items())]
        return super().stats() | {"hosts": hosts}

    def add_progress(self, run: str, images: int) -> None:
        """Learners leave their counts of images here. To answer for its own, a learner would have to compute off its
        main thread, which is over a tenth slower; and any further actor takes a hundredth of a core even when idle."""
        self._trained[run] += images

    def take_progress(self, run: str) -> int:
        return self._trained.pop(run, 0)

    def close(self) -> None:
        """One client is done, and others go on."""

    def retire(self) -> None:
        """Free the store, and end without being restarted."""
        for host in self._hosts.values():
            ray.kill(host.actor)
        super().close()
        ray.actor.exit_actor()

    def _count_draw(self, run: str, before: Spent, after: Spent, seconds: float) -> None:
        super()._count_draw(run, before, after, seconds)
        self._metrics.count_draw(self._allowance(run).label, before, after, seconds)


class ComputingActor(Actor):
    """Serves any run that has its memory, so that a sweep's points can take turns on it."""

    def start(self, memory: Any, drivers_version: str, *tables: FeatureTable) -> None:
        """Apart from the constructor, whose errors reach the driver only as a dead actor."""
        restore_home()
        if (here := release()) != drivers_version:
            raise InputError(f"{socket.gethostname()} has AMU {here}: install {drivers_version} on every node")
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus())  # an actor without any would see them all
        self._memory = cast(Memory, RemoteMemory(memory))
        shared_tables.extend(tables)
        collect_seldom()
        importlib.import_module("..learner.runs.in_process", __package__)  # loads torch while the others do


class SentBackbone(NamedTuple):
    """A project's backbone for workers that can't see its folder. `files` refers to their content, by name."""

    name: str
    files: Any
    int8: bool
    device: str
    threads: int


class EvaluatorActor(ComputingActor):
    _extractor: tuple[str, Extractor] | None = None

    def check(self, plan: Plan, snapshot: bytes, images: AnyPixels, labels: Labels) -> RecallCheck:
        from ..learner.runs.evaluator import Evaluator

        return Evaluator(plan, self._memory).check(snapshot, images, labels)

    def score(self, plan: Plan, task: int, checkpoint: bytes, scoring_key: str) -> Score:
        from ..learner.runs.evaluator import Evaluator

        return Evaluator(plan, self._memory).score(task, checkpoint, scoring_key)

    def frozen_features(self, plan: Plan, images: Permit) -> FeatureTable:
        """Of some stored images, as the plan's frozen backbone gives them."""
        from ..learner.models.frozen_backbone import FrozenBackbone
        from ..learner.models.hardware import Hardware, within_memory

        hardware, samples = Hardware.claim(plan.settings.device, plan.threads), self._memory._fetch(images)
        pixels = PackedPixels.of(samples, plan.image_size, plan.framing, plan.threads)
        with within_memory():
            extractor = cast(FrozenBackbone, plan.parts.backbone()).extractor(hardware)
            mirrorings = (False, True) if plan.settings.averages_flips else (False,)
            return FeatureTable.joined([extractor.table(pixels, mirrored) for mirrored in mirrorings])

    def project_features(self, backbone: SentBackbone, pixels: Pixels) -> Floats:
        if self._extractor is None or self._extractor[0] != backbone.name:
            from ..learner.models.engine import Engine

            with tempfile.TemporaryDirectory() as folder:
                for name, content in ray.get(backbone.files).items():
                    Path(folder, name).write_bytes(content)
                engine = Engine(backbone.device, backbone.threads, False, lambda _: None)
                self._extractor = backbone.name, engine.extractor(Path(folder, backbone.name), backbone.int8)
        return self._extractor[1](pixels)

    def follow_protocol(self, learner: Any, trial: Trial, seed: int) -> History:
        restore_home()
        return follow_protocol(learner, trial, seed)


class LearnerActor(EvaluatorActor):
    """On a GPU it is its own evaluator."""

    _place = 0, 1  # its rank, and the number of data-parallel workers

    def open_meeting(self, count: int) -> tuple[str, int]:
        """In the first of `count` data-parallel workers. Returns where they meet."""
        from ..learner.training.data_parallel import open_meeting

        self._meeting = open_meeting(address := ray.util.get_node_ip_address(), count)
        return address, self._meeting.port

    def join(self, address: str, port: int, rank: int, count: int) -> None:
        from torch.distributed import TCPStore

        from ..learner.training.data_parallel import Worker, join

        self._place, meeting = (rank, count), TCPStore(address, port, count) if rank else self._meeting
        join(meeting, Worker(rank, count), ray.util.get_node_ip_address(), on_gpu=bool(self.gpus()))

    def assist(self, assignment: Assignment) -> None:
        """Train along with the first worker."""
        self._learner(assignment, partial(self.check, assignment.plan), lambda images: None).assist()

    def announcement(self, device: str) -> str:
        from ..learner.models.hardware import Hardware

        return Hardware.find(device).announcement()

    def learn(self, assignment: Assignment, evaluator: Any, memory: Any) -> bytes:
        unreported, reported_at = 0, time.monotonic()

        def count(images: int) -> None:
            nonlocal unreported, reported_at
            unreported += images
            if time.monotonic() - reported_at > PROGRESS_SECONDS:
                memory.add_progress.remote(assignment.plan.run, unreported)
                unreported, reported_at = 0, time.monotonic()

        check = partial(self.check if self.gpus() else Remote(evaluator).check, assignment.plan)
        checkpoint = self._learner(assignment, check, count).learn()
        Remote(memory).add_progress(assignment.plan.run, unreported)
        return checkpoint

    def _learner(self, assignment: Assignment, check: "Check", advance: Callable[[int], None]) -> "TaskLearner":
        from ..learner.runs.task import TaskLearner
        from ..learner.training.data_parallel import Worker

        gpu_share = ray.get_runtime_context().get_assigned_resources().get("GPU", 1)
        return TaskLearner(assignment, self._memory, check, advance, gpu_share, Worker(*self._place))
