"""Training a project's backbone, on the loop and with the recall check of a run."""

from collections.abc import Callable

import numpy as np
import torch

from ...evaluation import check_recall
from ...memory.records import Ids
from ..discriminant import Floats
from ..exemplars import ByClass, Images, herd, split_in_half, stack
from ..network import Frozen, Network, class_mean
from ..plan import Plan
from ..pretrained import Pretrained
from ..progress import Observer
from ..rounds import Rounds
from ..settings import Settings
from ..stream import Stream
from ..training import train
from .backbone import Engine
from .lessons import Lesson

MOST_EXEMPLARS = 2000  # in all, so that a teach stays quick in a large project
MOST_NEW_IMAGES = 6000  # they are all in memory


def fine_tune(
    backbone: Pretrained,
    lesson: Lesson,
    features: Floats,
    load: Callable[[Ids], Images],
    settings: Settings,
    engine: Engine,
    observer: Observer,
) -> list[str]:
    """Trains `backbone` in place, given the `features` that it has now. Returns the classes that had to be repaired."""
    roster, random = lesson.roster, np.random.default_rng(settings.seed)
    rows = {name: np.flatnonzero((roster.labels == n) & ~roster.held_out) for n, name in enumerate(roster.classes)}
    means = {name: class_mean(torch.from_numpy(features[rows[name]])) for name in rows}
    old = [name for name in rows if name not in lesson.classes]
    count = max(2, min(settings.exemplars, MOST_EXEMPLARS // len(rows)))

    def drawn(name: str, most: int) -> Images:
        return load(roster.ids[random.permutation(rows[name])[:most]])

    def learn(new: ByClass, exemplars: ByClass) -> Network:
        network, tasks = Network(lambda: backbone), [list(names) for names in (exemplars, new) if names]
        if exemplars:
            network.set_classifier(torch.stack([means[name] for name in exemplars]), torch.zeros(len(exemplars)))
        epochs, plan = settings.epochs_of(len(tasks) - 1), Plan("", settings, tasks, engine.threads, {}, [])
        observer.begin("Fine-tuning", epochs * sum(map(len, (new | exemplars).values())))
        train(network, new, Stream(exemplars, Rounds(epochs)), len(tasks) - 1, plan, engine.hardware, observer.advance)
        return network

    new = {name: drawn(name, max(count, MOST_NEW_IMAGES // len(lesson.classes))) for name in rows if name not in old}
    herded = {name: load(roster.ids[rows[name][herd(torch.from_numpy(features[rows[name]]), count)]]) for name in old}
    replayed, held_out = split_in_half(herded, settings.seed)
    model = Frozen(learn(new, replayed), engine.hardware)
    if not any(held_out.values()):
        return []
    forgotten = check_recall(model.predict, *stack(held_out, old), old).forgotten(settings.threshold)
    if forgotten:  # a project has no next task to wait for
        others = {name: images[:count] for name, images in (replayed | new).items() if name not in forgotten}
        learn({name: drawn(name, 2 * count) for name in forgotten}, others)
    return forgotten
