"""Fuzzy c-means of intensities (Bezdek 1981).

Voxels of one value have the same memberships, so the iteration runs on the histogram and not on the voxels.
"""

from dataclasses import dataclass

import numpy as np

from planmaps.errors import PlanmapsError

_BINS = 8192
_MOST_ITERATIONS = 1000


@dataclass(frozen=True)
class Clusters:
    centres: np.ndarray
    """Ascending."""
    fuzziness: float

    @property
    def borders(self) -> np.ndarray:
        """The values at which the highest membership passes to the next cluster."""
        return (self.centres[1:] + self.centres[:-1]) / 2

    def labels(self, values: np.ndarray) -> np.ndarray:
        return sum(((values > border).view(np.uint8) for border in self.borders.tolist()), np.uint8(0))

    def memberships(self, values: np.ndarray) -> np.ndarray:
        """u_ik = 1 / Σ_j (d_ik / d_jk)^(2 / (m − 1)), as [cluster, ...]. A value on a centre belongs to it alone."""
        centres = self.centres.astype(np.result_type(values, np.float32))
        distances = np.abs(np.subtract.outer(centres, values))
        np.maximum(distances, 1e-12 * np.ptp(centres), out=distances)
        weights = np.divide(distances.min(axis=0), distances, out=distances)
        weights **= 2 / (self.fuzziness - 1)
        weights /= weights.sum(axis=0)
        return weights


def fuzzy_c_means(values: np.ndarray, count: int = 3, fuzziness: float = 2.0, tolerance: float = 1e-5) -> Clusters:
    """Start at quantiles, and stop when no centre moves by more than `tolerance` of the values' range."""
    values = values.ravel()
    span = float(values.max()) - float(values.min()) if values.size else 0.0
    bins = ((values - np.float32(values.min())) * np.float32((_BINS - 1) / span)).astype(np.intp) if span else []
    counts = np.bincount(bins)
    if np.count_nonzero(counts) < count:
        raise PlanmapsError(f"The image has fewer than {count} different values, so it has no {count} classes.")
    levels, counts = np.bincount(bins, values)[counts > 0] / counts[counts > 0], counts[counts > 0]
    # Quantiles of the tempered histogram, as a background that fills most of an image would take every start.
    share = np.cumsum(np.sqrt(counts))
    clusters = Clusters(np.interp((np.arange(count) + 0.5) / count * share[-1], share, levels), fuzziness)
    clusters.centres[:] += 1e-6 * span * np.arange(count)
    for _ in range(_MOST_ITERATIONS):
        weights = clusters.memberships(levels) ** fuzziness * counts
        previous, clusters = clusters, Clusters(np.sort(weights @ levels / weights.sum(axis=1)), fuzziness)
        if np.abs(clusters.centres - previous.centres).max() <= tolerance * span:
            break
    return clusters
