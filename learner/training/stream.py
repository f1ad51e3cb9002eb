"""A working memory that is refreshed during training, from draws that are made and decoded a round ahead."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from ...memory import TaskMemory
from .exemplars import ByClass, Decode
from .rounds import Rounds


class Stream:
    """Without draws, the working memory stays as it is."""

    def __init__(
        self,
        exemplars: ByClass,
        rounds: Rounds,
        memory: TaskMemory | None = None,
        read: Mapping[str, int] | None = None,
        decode: Decode | None = None,
    ) -> None:
        self.exemplars, self.rounds = exemplars, rounds
        self.drawn: Counter[str] = Counter()
        self.waited = 0.0
        self._memory, self._read, self._decode = memory, Counter(read), decode

    def each_round(self, admit: Callable[[ByClass], ByClass]) -> Iterator[ByClass]:
        """The working memory of each round. After a draw, it passes through `admit`."""
        if not self.rounds.draws:
            yield from [self.exemplars] * self.rounds.count
            return
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._refreshed, self.rounds.draws[0])
            for following in [*self.rounds.draws[1:], {}]:
                started = time.perf_counter()
                refreshed = coming.result()
                self.waited += time.perf_counter() - started
                self.exemplars = admit(refreshed)
                coming = ahead.submit(self._refreshed, following)
                yield self.exemplars

    def read_in_all(self) -> Counter[str]:
        """Each class's samples that this task and earlier ones have drawn."""
        return self._read + self.drawn

    def _refreshed(self, counts: dict[str, int]) -> ByClass:
        """Fresh images push out those that have been held longest."""
        exemplars = dict(self.exemplars)
        if not (counts and self._memory and self._decode):
            return exemplars
        # Going on from where the last draw ended, a class shows all its images before any comes again.
        grant = self._memory.draw(counts, "stream", starts={n: self._read[n] + self.drawn[n] for n in counts})
        self.drawn.update(grant.counts)
        for name, samples in grant.samples.items():
            held = exemplars[name]
            fresh = self._decode(samples)
            exemplars[name] = fresh + held.without(fresh.ids)[: len(held) - len(fresh)]
        return exemplars
