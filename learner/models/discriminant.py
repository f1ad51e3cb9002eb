"""The classifier on frozen features: linear discriminant analysis, from sums to which any images can be added.

The order in which classes arrive can't matter to it, so it forgets nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...evaluation.metrics import Floats, Labels

# The covariance is drawn toward a sphere, as if by this many images for each feature, and by at least this share.
PRIOR_IMAGES, LEAST_SHRINKAGE = 1.0, 0.05


def class_sums(features: Floats, labels: Labels, classes: int) -> Floats:
    """The sum of each class's rows, of shape (classes, width)."""
    from scipy.sparse import csr_array  # predicting has no need of it

    rows = np.arange(len(labels))
    return csr_array((np.ones(len(labels), features.dtype), (labels, rows)), (classes, len(labels))) @ features


@dataclass(frozen=True)
class Moments:
    """Each class's count and sum of features, and the sum of all outer products."""

    counts: Floats
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, features: Floats, labels: Labels, classes: int) -> Self:
        features, counts = features.astype(np.float64), np.bincount(labels, minlength=classes).astype(np.float64)
        return cls(counts, class_sums(features, labels, classes), features.T @ features)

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

    def shrinkage(self) -> tuple[float, float]:
        """The covariance is the first of these times the scatter within classes, plus the second on its diagonal."""
        width, freedom = len(self.products), self.counts.sum() - np.count_nonzero(self.counts)
        spread = (np.trace(self.products) - (self.means * self.sums).sum()) / max(freedom, 1)
        # Where every class has one image, the features' own size stands in for their variance.
        variance = max(spread, 1e-3 * np.trace(self.products) / max(self.counts.sum(), 1), 1e-12) / width
        share = max(PRIOR_IMAGES * width / (PRIOR_IMAGES * width + freedom), LEAST_SHRINKAGE)
        return (1 - share) / max(freedom, 1), share * variance

    def classifier(self, shrinkage: tuple[float, float] | None = None) -> tuple[Floats, Floats, Floats]:
        """Weights and offsets that take all classes as equally likely, and the inverse covariance.

        A class without images never wins.
        """
        means, (weight, ridge) = self.means, shrinkage or self.shrinkage()
        precision = np.linalg.inv(weight * (self.products - means.T @ self.sums) + ridge * np.eye(len(self.products)))
        weights = means @ precision
        return weights, np.where(self.counts > 0, -(weights * means).sum(1) / 2, -np.inf), precision
