"""iCaRL (Rebuffi et al. 2017), which differs from AMU's loss in distilling on exemplars too."""

from ..objective import Step
from .amu import Amu


class Icarl(Amu):
    cuda_graph = True

    def distilled(self, step: Step) -> int:
        return len(step.labels)
