"""A read has two steps: the memory permits it, and the bytes then come from whichever copy of the store is nearest."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .index import Split
from .records import Ids
from .samples import Grant, Samples


class Permit(NamedTuple):
    """The images that a request may have, by class. The quota left out `denied`."""

    split: Split
    ids: dict[str, Ids]
    denied: Sequence[str] = ()

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(ids) for name, ids in self.ids.items()}


class Reader:
    """The reads of a memory or of its client. Each takes the arguments of the method that permits it."""

    permit_class: Callable[..., Permit]
    permit_draw: Callable[..., Permit]
    permit_restore: Callable[..., Permit]
    permit_scoring: Callable[..., Permit]

    def read_class(self, run: str, name: str) -> Samples:
        """All training images of a class of the current task, uncharged."""
        return self._fetch(self.permit_class(run, name))

    def draw(
        self,
        run: str,
        task: int,
        counts: Mapping[str, int],
        purpose: str,
        index: int = 0,
        starts: Mapping[str, int] | None = None,
    ) -> Grant:
        """Random training images by class, as far as the quota allows."""
        permit = self.permit_draw(run, task, counts, purpose, index, starts)
        return Grant(permit.counts, self._fetch(permit), list(permit.denied))

    def restore(self, run: str, task: int) -> dict[str, Samples]:
        """The working memory that the last task ended with, uncharged."""
        permit = self.permit_restore(run, task)
        return self._fetch(permit).divide(permit.counts)

    def scoring_images(self, run: str, scoring_key: str, names: Sequence[str]) -> dict[str, Samples]:
        """Test images by class, or validation images if the run has them."""
        permit = self.permit_scoring(run, scoring_key, names)
        return self._fetch(permit).divide(permit.counts)

    def _fetch(self, permit: Permit) -> Samples:
        raise NotImplementedError
