"""`--update repair`: Algorithm 1 with the check and the swaps moved into training, where they can still help."""

from typing import Protocol

from ...evaluation import RecallCheck
from ..updates import RepairUpdate, Review
from .algorithm import Learner, Outcome
from .exemplars import ByClass
from .loop import Pause


class PausingLearner(Learner, Protocol):
    def train(self, new: ByClass, replayed: ByClass, pause: Pause | None = None) -> None: ...


def train_with_repair(
    learner: PausingLearner,
    policy: RepairUpdate,
    new: ByClass,
    exemplars: ByClass,
    *,
    task: int,
    count: int,
    threshold: float,
    seed: int,
) -> Outcome:
    """Takes and returns what `incremental_train` does."""
    replayed, held_out = policy.split(exemplars, seed)
    check = RecallCheck()
    swapped: ByClass = {}

    def check_and_swap() -> ByClass:
        """Returns both halves of the exemplars, and the fresh draws."""
        nonlocal check, swapped
        if any(held_out.values()):
            check = learner.check(held_out)
        forgotten = policy.choose(Review(task, list(exemplars), check, threshold, seed))
        swapped = learner.swap(forgotten, count, held_out, check)
        return exemplars | {
            name: exemplars[name] + fresh.without(exemplars[name].ids) for name, fresh in swapped.items()
        }

    learner.train(new, replayed, Pause(policy.check_after, check_and_swap))

    kept = {name: images[:count] for name, images in exemplars.items()}
    herded = {name: learner.herd(name, images, count) for name, images in new.items()}
    return Outcome(kept | swapped | herded, list(held_out), check, list(swapped))
