"""Replace forgotten classes' exemplars from the long-term memory (the paper's section 3.4, "How to Update")."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from torch.nn import functional

from ...evaluation import RecallCheck
from ...memory import InputError, TaskMemory
from ...memory.errors import name_some
from ...memory.packed_pixels import join_pixels
from ..models.inference_model import InferenceModel, top_class
from ..randomness import derive_seed
from ..settings import Settings
from ..strategies import Candidates, Strategy, select
from .exemplars import ByClass, Decode, Images


@dataclass
class Swapper:
    """`sizes` has each old class's number of training images, in the order taught. Without a `strategy`, a swap is the
    memory's random draw. `denied` and `samples_read` say what the swaps came to."""

    settings: Settings
    sizes: Mapping[str, int]
    strategy: Strategy | None
    memory: TaskMemory
    decode: Decode
    denied: list[str] = field(default_factory=list)
    samples_read: int = 0

    def swap(
        self, model: InferenceModel, names: list[str], count: int, held_out: ByClass, check: RecallCheck
    ) -> ByClass:
        """New exemplars for those of the classes that the quota reaches."""
        if strange := set(names) - set(self.sizes):
            raise InputError(f"the update policy chose {name_some(strange)}, and only old classes can be swapped")
        counts = {name: count for name in names if 0 < count < self.sizes[name]}  # others are held whole
        # A strategy reads each class whole, so one at a time.
        requests = [{name: self.sizes[name]} for name in counts] if self.strategy else [counts]
        swapped = {}
        for request in requests:
            grant = self.memory.draw(request)
            self.denied += grant.denied
            self.samples_read += len(grant.images)
            for name, samples in grant.samples.items():
                images = self.decode(samples)
                if self.strategy:
                    missed = held_out.get(name, images)[np.array(check.missed.get(name, []), np.int64)]
                    images = images[select(self.strategy, self._candidates(model, name, images, missed, count))]
                swapped[name] = images
        return swapped

    def _candidates(self, model: InferenceModel, name: str, images: Images, missed: Images, count: int) -> Candidates:
        features = model.features(join_pixels([images.pixels, missed.pixels]))
        wrong = top_class(features[: len(images)], model.logits) != list(self.sizes).index(name)
        of_images, of_missed = np.split(functional.normalize(features).cpu().numpy(), [len(images)])
        seed = derive_seed(self.settings.seed, self.memory.task, f"select {name}")
        return Candidates(of_images, wrong, of_missed, count, seed)
