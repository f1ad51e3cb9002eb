"""Replace forgotten classes' exemplars from the long-term memory (the paper's section 3.4, "How to Update")."""

from dataclasses import dataclass, field

import numpy as np
from torch.nn import functional

from ...evaluation import RecallCheck
from ...memory import InputError, TaskMemory
from ...memory.errors import name_some
from ..models.network import Frozen, top_class
from ..randomness import derive_seed
from ..runs.plan import Plan
from ..strategies import Candidates, Strategy, select
from .exemplars import ByClass, Images


@dataclass
class Swap:
    exemplars: ByClass = field(default_factory=dict)
    denied: list[str] = field(default_factory=list)
    samples_read: int = 0


@dataclass(frozen=True)
class Swapper:
    plan: Plan
    memory: TaskMemory
    model: Frozen

    def swap(self, names: list[str], count: int, held_out: ByClass, check: RecallCheck) -> Swap:
        if strange := set(names) - set(self.plan.classes_after(self.memory.task - 1)):
            raise InputError(f"the update policy chose {name_some(strange)}, and only old classes can be swapped")
        swap, strategy = Swap(), self.plan.parts.strategy()
        counts = {name: count for name in names if 0 < count < self.plan.sizes[name]}  # others are held whole
        # A strategy reads each class whole, so one at a time.
        for request in [{name: self.plan.sizes[name]} for name in counts] if strategy else [counts]:
            grant = self.memory.draw(request)
            swap.denied += grant.denied
            swap.samples_read += len(grant.images)
            for name, samples in grant.samples.items():
                images = Images.decode(samples, self.plan.image_size, self.plan.framing)
                if strategy:
                    missed = held_out.get(name, images)[np.array(check.missed.get(name, []), np.int64)]
                    images = self._select(strategy, name, images, missed, count)
                swap.exemplars[name] = images
        return swap

    def _select(self, strategy: Strategy, name: str, images: Images, missed: Images, count: int) -> Images:
        features = self.model.features(np.concatenate([images.pixels, missed.pixels]))
        wrong = top_class(features[: len(images)], self.model.logits) != self.plan.classes.index(name)
        of_images, of_missed = np.split(functional.normalize(features).cpu().numpy(), [len(images)])
        seed = derive_seed(self.plan.settings.seed, self.memory.task, f"select {name}")
        return images[select(strategy, Candidates(of_images, wrong, of_missed, count, seed))]
