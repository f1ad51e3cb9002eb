"""Frozen features, spread over the workers: once for all points of a sweep, and for a teach."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import ray

from ..evaluation.metrics import Floats
from ..learner.inference.predictor import Extractor
from ..learner.inference.saved_model import with_derived_files
from ..learner.models.feature_table import FeatureTable
from ..learner.models.onnx_files import graphs_of
from ..learner.progress import Observer
from ..learner.runs.plan import Plan
from ..memory import ClassIndex
from ..memory.decoding import Pixels
from ..memory.index import SPLITS
from ..memory.reading import Permit
from .actors import SentBackbone
from .calls import Remote
from .capacity import await_nodes, nodes_with
from .joining import joined
from .pool import Pool
from .resources import ResourceRequest

IMAGES_PER_CALL = 256
PHOTOS_PER_WORKER = 64  # that a teach decodes at a time


def tables_for(plans: Sequence[Plan], memory: Any, request: ResourceRequest, observer: Observer) -> list[Any]:
    """References to the features that the frozen ones among these plans need. Empty unless that saves time."""
    frozen = [plan for plan in plans if plan.settings.frozen and not plan.inherited]
    kinds = {(p.settings.backbone, p.image_size, p.framing, p.settings.averages_flips): p for p in frozen}
    slots = request.slots(nodes_with({}))
    if not kinds or slots < 2 or not (request.on_cluster or len(frozen) > 1):
        return []
    parts = list(_in_parts(Remote(memory).classes()))
    with closing(Pool(memory, replace(request, runs=min(slots, len(parts)), workers=1), observer.notice)) as pool:
        tables = [ray.put(_table(plan, parts, pool, observer)) for plan in kinds.values()]
        observer.notice(f"Computed the images' features once, on {pool.learners} workers.")
    return tables


def _table(plan: Plan, parts: list[Permit], pool: Pool, observer: Observer) -> FeatureTable:
    sizes, found = [sum(part.counts.values()) for part in parts], []
    observer.begin("Computing features", sum(sizes))
    computed = pool.map(lambda learner, part: learner.frozen_features(plan, part), parts, "computing features")
    for size, table in zip(sizes, computed, strict=True):
        found.append(table)
        observer.advance(size)
    return FeatureTable.joined(found)


def _in_parts(classes: Mapping[str, ClassIndex]) -> Iterator[Permit]:
    for name, index in classes.items():
        for split in SPLITS:
            ids = index.ids(split)
            yield from (
                Permit(split, {name: ids[at : at + IMAGES_PER_CALL]}) for at in range(0, len(ids), IMAGES_PER_CALL)
            )


@contextmanager
def cluster_extractors(
    project: Path, address: str, device: str, threads: int | None, tell: Callable[[str], None]
) -> Iterator[Callable[[Path, bool], Extractor]]:
    """For a `Recognizer`'s `extractors`. The workers start when they are first needed, with `threads` cores each."""
    with joined(project, address), ExitStack() as started:
        request = ResourceRequest(threads or 1, device, on_cluster=True)

        @cache
        def pool() -> Pool:
            slots = request.slots(await_nodes(request.demand(nodes_with({})), tell))
            return started.enter_context(closing(Pool(None, replace(request, runs=max(1, slots)), tell)))

        yield lambda file, int8: _SpreadExtractor(file, int8, request, pool())


class _SpreadExtractor:
    def __init__(self, file: Path, int8: bool, request: ResourceRequest, pool: Pool) -> None:
        graphs_of(file)  # or each worker would make them
        files = {each.name: each.read_bytes() for each in with_derived_files(file)}
        self._backbone = SentBackbone(file.name, ray.put(files), int8, request.device, request.threads)
        self._pool, self.batch_size = pool, PHOTOS_PER_WORKER * pool.learners
        self.place = f"the cluster's {pool.learners} workers" if pool.learners > 1 else "the cluster"

    def __call__(self, pixels: Pixels) -> Floats:
        parts = np.array_split(pixels, min(len(pixels), 2 * self._pool.learners))
        found = self._pool.map(
            lambda learner, part: learner.project_features(self._backbone, part), parts, "computing features"
        )
        return np.concatenate(list(found))
