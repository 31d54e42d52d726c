"""How alike two images are. Both are scaled from 0 to 1."""

from collections.abc import Callable

import numpy as np

from planmaps.volume.grid import Grid
from planmaps.volume.raster import blurred, gaussian_matrix

BINS = 32
_PARZEN = gaussian_matrix(np.arange(BINS), BINS, 1.0).astype(float)
_FLAT = 0.03**2  # a local variance below this is noise

Force = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the fixed values, the warped ones and where they count: each voxel's score and Fisher information, which are
the first and (minus) the second derivative of the log-likelihood by the warped value."""


def histogram_rows(fixed: np.ndarray) -> np.ndarray:
    """Return where each fixed value's row starts in the flat joint histogram."""
    return np.rint(np.clip(fixed, 0, 1) * (BINS - 1)).astype(np.intp) * BINS


def log_ratios(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return p(f, m) of joint histograms [..., f, m], and log p(f, m) / p(f) p(m), whose mean is the information."""
    joint = _PARZEN @ counts @ _PARZEN.T + 0.02
    joint /= joint.sum(axis=(-2, -1), keepdims=True)
    return joint, np.log(joint / (joint.sum(axis=-1, keepdims=True) * joint.sum(axis=-2, keepdims=True)))


def slopes_of(log_ratio: np.ndarray) -> np.ndarray:
    """Return the derivative of a log ratio by the moving value, from each bin to the next."""
    return (np.diff(log_ratio, append=log_ratio[..., -1:]) * (BINS - 1)).astype(np.float32)


def mutual_information(fixed: np.ndarray, warped: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the force for any two contrasts."""
    rows = histogram_rows(fixed)
    position = np.clip(warped * (BINS - 1), 0, BINS - 1.001)
    histogram = np.bincount((rows + (position + 0.5).astype(np.intp))[counts], minlength=BINS**2)
    joint, log_ratio = log_ratios(histogram.reshape(BINS, BINS))
    slopes = slopes_of(log_ratio)
    fisher = (np.sum(joint * slopes**2, axis=1) / joint.sum(axis=1)).astype(np.float32).repeat(BINS)
    return slopes.take(rows + position.astype(np.intp)) * counts, fisher.take(rows) * counts


def mapped_difference(fixed: np.ndarray, warped: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the force where one image is a rising function of the other, as CT at two energies is.

    Unlike that of mutual information, it vanishes where the images are aligned.
    """
    bins = histogram_rows(warped[counts]) // BINS
    voxels = np.bincount(bins, minlength=BINS)
    if np.count_nonzero(voxels) < 2:
        return np.zeros_like(fixed), np.zeros_like(fixed)
    sources, targets = (np.bincount(bins, v[counts], BINS)[voxels > 0] / voxels[voxels > 0] for v in (warped, fixed))
    levels = np.linspace(0, 1, 2048)
    offsets = np.interp(levels, sources, targets - sources).astype(np.float32)
    residual = fixed - warped - offsets.take((warped * (len(levels) - 1)).astype(np.intp))
    weight = counts / (np.float32(_FLAT) + residual**2 / 4)
    return residual * weight, weight


def local_correlation(fixed: np.ndarray, warped: np.ndarray, counts: np.ndarray, grid: Grid) -> float:
    """Return the mean squared correlation in small windows where `fixed` has structure. It suits any contrasts."""
    products = np.array([fixed, warped, fixed * fixed, warped * warped, fixed * warped])
    f, w, ff, ww, fw = blurred(products, grid, 2 * min(grid.spacing_mm))
    variance = np.maximum(ff - f * f, 0)
    weights = np.sqrt(variance) * counts
    squared = (fw - f * w) ** 2 / ((variance + _FLAT) * (ww - w * w + _FLAT))
    return float(np.sum(weights * squared) / max(weights.sum(), 1e-9))
