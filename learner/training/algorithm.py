"""Algorithm 1 of Adaptive Memory Update: one task. Runs and the fine-tuning of projects both call it."""

from typing import NamedTuple, Protocol

from ...evaluation import RecallCheck
from ..updates import Review, Update
from .exemplars import ByClass, Images


class Learner(Protocol):
    """A model, with access to a long-term memory."""

    def train(self, new: ByClass, replayed: ByClass) -> None:
        """Train on the new classes' images and on some exemplars of each old class (section 3.5)."""

    def check(self, held_out: ByClass) -> RecallCheck:
        """Each old class's recall on these exemplars."""

    def swap(self, forgotten: list[str], count: int, held_out: ByClass, check: RecallCheck) -> ByClass:
        """`count` new exemplars from the long-term memory, for as many of these classes as the quota allows."""

    def herd(self, name: str, images: Images, count: int) -> Images:
        """`count` exemplars of a new class (section 3.3)."""


class Outcome(NamedTuple):
    """`exemplars` is the working memory for the next task."""

    exemplars: ByClass
    checked: list[str]
    check: RecallCheck
    swapped: list[str]


def incremental_train(
    learner: Learner,
    policy: Update,
    new: ByClass,
    exemplars: ByClass,
    *,
    task: int,
    count: int,
    threshold: float,
    seed: int,
) -> Outcome:
    """Learn the classes of `new`, and update the working memory `exemplars` to at most `count` images a class.

    With the paper's `policy`, `RecallUpdate`, the split is in halves, and a class is forgotten below `threshold`.
    """
    replayed, held_out = policy.split(exemplars, seed)
    learner.train(new, replayed)

    # When to update (section 3.4).
    check = learner.check(held_out) if any(held_out.values()) else RecallCheck()
    forgotten = policy.choose(Review(task, list(exemplars), check, threshold, seed))

    # How to update.
    kept = {name: images[:count] for name, images in exemplars.items()}
    swapped = learner.swap(forgotten, count, held_out, check)
    herded = {name: learner.herd(name, images, count) for name, images in new.items()}
    return Outcome(kept | swapped | herded, list(held_out), check, list(swapped))
