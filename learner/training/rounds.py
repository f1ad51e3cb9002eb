"""How a task's training is cut into rounds, and what is drawn before each. All of it is fixed at the task's start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import inf

from ..settings import Settings

LEAST_BATCHES_A_ROUND = 2
LEAST_REPLAY = 0.75  # passes over the working memory in an epoch, whatever the quota
REPLAYS_OF_A_DRAW = 4  # how many exemplars may be trained on for each that the budget can replace


@dataclass(frozen=True)
class Rounds:
    """A round is one pass over the working memory, mixed with `new_share` of a pass over the new images.

    `repeated` is the share of the exemplars trained on that take the place of images which the quota keeps out.
    """

    count: int
    new_share: float = 1.0
    draws: list[dict[str, int]] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    repeated: float = 1.0


def streamed_rounds(
    settings: Settings,
    task: int,
    sizes: Mapping[str, int],
    held: Mapping[str, int],
    read: Mapping[str, int],
    new_weight: float,
) -> Rounds:
    """As many images as `--update recall` would train on, with more of old classes as far as fresh ones can be had.

    By class, `sizes` counts the training images of all classes so far. Of the old ones, `held` is the size of the
    working memory, and `read` the samples that earlier tasks drew.
    """
    epochs, new_classes = settings.epochs_of(task), sizes.keys() - held.keys()
    assert settings.batch_size
    new, memory = sum(sizes[name] for name in new_classes), sum(held.values())
    if not memory:
        return Rounds(epochs)
    wanted = sorted((name for name in held if 0 < held[name] < sizes[name]), key=lambda name: read.get(name, 0))
    chosen = wanted[: settings.access_limit]
    slots, budget = [held[name] for name in chosen], inf if settings.sample_budget is None else settings.sample_budget

    images = max(epochs * (new + memory / 2), new + memory)
    balanced = images * len(held) / (len(held) + new_weight * len(new_classes))
    fresh_enough = min(REPLAYS_OF_A_DRAW * budget, balanced * len(chosen) / len(wanted)) if wanted else balanced
    replayed = min(max(fresh_enough, LEAST_REPLAY * epochs * memory), images - new)  # every new image is trained on
    count = max(1, int(min(replayed / memory, max(epochs, images / (LEAST_BATCHES_A_ROUND * settings.batch_size)))))

    samples = int(min(budget, count * sum(slots)))
    draws: list[dict[str, int]] = [{} for _ in range(count if samples else 0)]
    for name, total in zip(chosen, _divide(samples, slots), strict=True):
        for draw, part in zip(draws, _divide(total, [1] * count), strict=False):
            if part:
                draw[name] = part
    denied = [name for name in wanted if not any(name in draw for draw in draws)]
    repeated = 1 - samples / (count * sum(held[name] for name in wanted)) if wanted else 0.0
    return Rounds(count, (images / count - memory) / new, draws, denied, repeated)


def _divide(amount: int, weights: list[int]) -> list[int]:
    """In proportion, with what is left over going to the earlier ones."""
    whole = sum(weights)
    return [end - start for start, end in pairwise([0, *(-(-amount * part // whole) for part in accumulate(weights))])]
