"""Training a project's backbone, on the loop and with the recall check of a run."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...evaluation import check_recall
from ...memory.records import Ids
from ..models.discriminant import Floats
from ..models.engine import Engine
from ..models.network import Frozen, Network, class_mean
from ..models.pretrained import Pretrained
from ..progress import Observer
from ..runs.plan import Plan
from ..settings import Settings
from ..training.exemplars import ByClass, Images, herd, split_in_half, stack
from ..training.loop import train
from ..training.rounds import Rounds
from ..training.stream import Stream
from .labelled import Lesson

MOST_EXEMPLARS = 2000  # in all, so that a teach stays quick in a large project
MOST_NEW_IMAGES = 6000  # they are all in memory


def fine_tune(
    backbone: Pretrained,
    lesson: Lesson,
    allowed: NDArray[np.bool_],
    earlier_features: Floats,
    load: Callable[[Ids], Images],
    settings: Settings,
    engine: Engine,
    observer: Observer,
) -> list[str]:
    """Trains `backbone` in place on the roster's `allowed` images. Returns the classes that were repaired."""
    roster, random = lesson.roster, np.random.default_rng(settings.seed)
    ids = {name: roster.ids[(roster.labels == n) & allowed] for n, name in enumerate(roster.classes)}
    old = [name for name in ids if name not in lesson.classes]
    count = max(2, min(settings.exemplars, MOST_EXEMPLARS // len(ids)))

    def by_class(wanted: dict[str, Ids]) -> dict[str, Tensor]:
        return {name: torch.from_numpy(earlier_features[roster.ids.searchsorted(of)]) for name, of in wanted.items()}

    features = by_class({name: ids[name] for name in old})

    def drawn(name: str, most: int) -> Images:
        return load(random.permutation(ids[name])[:most])

    def learn(new: ByClass, exemplars: ByClass) -> Network:
        network, tasks = Network(lambda: backbone), [list(names) for names in (exemplars, new) if names]
        if exemplars:
            means = torch.stack([class_mean(features[name]) for name in exemplars])
            network.set_classifier(means, torch.zeros(len(exemplars)))
        epochs, plan = settings.epochs_of(len(tasks) - 1), Plan(settings, tasks, engine.threads)
        observer.begin("Fine-tuning", epochs * sum(map(len, (new | exemplars).values())))
        train(network, new, Stream(exemplars, Rounds(epochs)), len(tasks) - 1, plan, engine.hardware, observer.advance)
        return network

    new = {name: drawn(name, max(count, MOST_NEW_IMAGES // len(lesson.classes))) for name in ids if name not in old}
    herded = {name: load(ids[name][herd(features[name], count)]) for name in old}
    replayed, held_out = split_in_half(herded, settings.seed)
    model = Frozen(learn(new, replayed), engine.hardware)
    if not any(held_out.values()):
        return []
    forgotten = check_recall(model.predict, *stack(held_out, old), old).forgotten(settings.threshold)
    if forgotten:  # a project has no next task to wait for
        features |= by_class({name: images.ids[:count] for name, images in new.items()})
        others = {name: images[:count] for name, images in (replayed | new).items() if name not in forgotten}
        learn({name: drawn(name, 2 * count) for name in forgotten}, others)
    return forgotten
