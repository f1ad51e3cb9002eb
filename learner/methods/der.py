"""DER++ (Buzzega et al. 2020): exemplars are trained toward their labels, and toward the logits that they once had."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from ..models.inference_model import InferenceModel
from ..objective import Objective, Step


@dataclass
class DarkReplay(Objective):
    """`alpha` weighs the kept logits, and `beta` the exemplars' labels."""

    alpha: NonNegativeFloat = 0.1
    beta: NonNegativeFloat = 0.5

    head = "linear"
    cuda_graph = True

    def exemplar_values(self, model: InferenceModel, images: Tensor, labels: Tensor) -> Tensor:
        return model(images)

    def loss(self, step: Step) -> Tensor:
        new, old = slice(step.new), slice(step.new, None)
        loss = functional.cross_entropy(step.logits[new], step.labels[new]) if step.new else step.logits.new_zeros(())
        if step.new < len(step.labels):
            loss = loss + self.alpha * functional.mse_loss(step.logits[old], _targets(step.values[old], step.logits))
            loss = loss + self.beta * functional.cross_entropy(step.logits[old], step.labels[old])
        return loss


def _targets(kept: Tensor, logits: Tensor) -> Tensor:
    """The paper's network has outputs for classes yet to come, which training keeps lowest. So they are here."""
    kept = functional.pad(kept, (0, logits.shape[1] - kept.shape[1]), value=float("nan"))
    lowest = kept.nan_to_num(float("inf")).amin(1, keepdim=True)
    return lowest.where(kept.isnan(), kept)
