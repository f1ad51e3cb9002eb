"""The classifier on frozen features: linear discriminant analysis, from sums to which any images can be added.

The order in which classes arrive can't matter to it, so it forgets nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..evaluation.metrics import Labels

Floats = NDArray[np.floating]

# The covariance is drawn toward a sphere, as if by this many images for each feature, and by at least this share.
PRIOR_IMAGES, LEAST_SHRINKAGE = 1.0, 0.05


@dataclass(frozen=True)
class Moments:
    """Each class's count and sum of features, and the sum of all outer products."""

    counts: Floats
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, features: Floats, labels: Labels, classes: int) -> Self:
        features, sums = features.astype(np.float64), np.zeros((classes, features.shape[1]))
        np.add.at(sums, labels, features)
        return cls(np.bincount(labels, minlength=classes).astype(np.float64), sums, features.T @ features)

    def joined(self, part: "Moments") -> "Moments":
        return Moments(self.counts + part.counts, self.sums + part.sums, self.products + part.products)

    def without(self, part: "Moments") -> "Moments":
        return Moments(self.counts - part.counts, self.sums - part.sums, self.products - part.products)

    def followed_by(self, new: "Moments") -> "Moments":
        """With more classes."""
        return Moments(
            np.append(self.counts, new.counts), np.vstack([self.sums, new.sums]), self.products + new.products
        )

    @property
    def means(self) -> Floats:
        return self.sums / np.maximum(self.counts, 1)[:, None]

    def classifier(self) -> tuple[Floats, Floats, Floats]:
        """Weights and offsets that take all classes as equally likely, and the inverse covariance.

        A class without images never wins.
        """
        means, width = self.means, len(self.products)
        freedom = self.counts.sum() - np.count_nonzero(self.counts)
        covariance = (self.products - means.T @ self.sums) / max(freedom, 1)
        # Where every class has one image, the features' own size stands in for their variance.
        variance = max(np.trace(covariance), 1e-3 * np.trace(self.products) / max(self.counts.sum(), 1), 1e-12) / width
        shrinkage = max(PRIOR_IMAGES * width / (PRIOR_IMAGES * width + freedom), LEAST_SHRINKAGE)
        precision = np.linalg.inv((1 - shrinkage) * covariance + shrinkage * variance * np.eye(width))
        weights = means @ precision
        return weights, np.where(self.counts > 0, -(weights * means).sum(1) / 2, -np.inf), precision
