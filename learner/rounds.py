"""How a task's training is cut into rounds, and what is drawn before each. All of it is fixed at the task's start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

import numpy as np

from .plan import Plan

LEAST_BATCHES_A_ROUND = 2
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
    plan: Plan, task: int, held: Mapping[str, int], read: Mapping[str, int], new_weight: float
) -> Rounds:
    """As many images as plain epochs would train on, but with more of old classes as far as fresh ones can be had.

    By class, `held` is the size of the working memory, and `read` the samples that earlier tasks drew.
    """
    settings, epochs = plan.settings, plan.settings.epochs_of(task)
    assert settings.batch_size
    wanted = sorted((name for name in held if 0 < held[name] < plan.sizes[name]), key=lambda name: read.get(name, 0))
    chosen = wanted[: settings.access_limit]
    budget = inf if settings.sample_budget is None else settings.sample_budget
    if not chosen or not budget:
        return Rounds(epochs, denied=wanted, repeated=float(any(held[name] < plan.sizes[name] for name in held)))

    new, memory = sum(plan.sizes[name] for name in plan.tasks[task]), sum(held.values())
    images = epochs * (new + memory)
    old_share = len(held) / (len(held) + new_weight * len(plan.tasks[task]))
    # However many old classes there are, each new image is trained on.
    most = min(old_share * images, images - new, REPLAYS_OF_A_DRAW * budget) / memory
    most = min(most, images / (LEAST_BATCHES_A_ROUND * settings.batch_size))
    count = max(epochs, int(most * len(chosen) / len(wanted)))

    slots = np.array([held[name] for name in chosen])
    samples = int(min(budget, count * slots.sum()))
    draws: list[dict[str, int]] = [{} for _ in range(count)]
    for name, total in zip(chosen, _divide(samples, slots[::-1])[::-1], strict=True):
        for draw, part in zip(draws, _divide(total, np.ones(count, np.int64))[::-1], strict=True):
            draw.update({name: part} if part else {})
    denied = [name for name in wanted if not any(name in draw for draw in draws)]
    whole = sum(held.values()) - sum(held[name] for name in wanted)  # these classes have no other images
    return Rounds(count, (images / count - memory) / new, draws, denied, 1 - samples / (count * (memory - whole)))


def _divide(amount: int, weights: np.ndarray) -> list[int]:
    return np.diff(amount * weights.cumsum() // weights.sum(), prepend=0).tolist()
