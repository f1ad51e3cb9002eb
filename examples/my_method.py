"""A method of your own: replay that holds the features near the old model's.

amu sweep digits --out runs/mine --tasks 5 --method examples/my_method.py:Anchored --grid params.strength=0,5
"""

from dataclasses import dataclass

from torch.nn.functional import cosine_similarity, cross_entropy

from amu.learner.objective import Objective


@dataclass
class Anchored(Objective):
    strength: float = 5.0  # each field is a parameter

    update = "recall"  # with AMU's check and swaps, unless --update says otherwise

    def loss(self, step):
        loss = cross_entropy(step.logits, step.labels)
        if step.old_model:
            drift = 1 - cosine_similarity(step.features, step.old_model.embed(step.images))
            loss = loss + self.strength * drift.mean()
        return loss
