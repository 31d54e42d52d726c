"""How alike two images are. Both are scaled from 0 to 1."""

import numpy as np

from planmaps.io.grid import Grid
from planmaps.registration.raster import blurred, gaussian_matrix

BINS = 32
_PARZEN = gaussian_matrix(np.arange(BINS), BINS, 1.0).astype(float)
_FLAT = 0.03**2  # a local variance below this is noise


def histogram_rows(fixed: np.ndarray) -> np.ndarray:
    """Where each fixed value's row starts in the flat joint histogram."""
    return np.rint(np.clip(fixed, 0, 1) * (BINS - 1)).astype(np.intp) * BINS


def log_ratios(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a flat joint histogram: p(f, m), and log p(f, m) / p(f) p(m), whose mean is the mutual information."""
    joint = _PARZEN @ counts.reshape(BINS, BINS) @ _PARZEN.T + 0.02
    joint /= joint.sum()
    return joint, np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))


def slopes_of(log_ratio: np.ndarray) -> np.ndarray:
    """Its derivative by the moving value, from each bin to the next."""
    return (np.diff(log_ratio, append=log_ratio[:, -1:]) * (BINS - 1)).astype(np.float32)


def local_correlation(fixed: np.ndarray, warped: np.ndarray, counts: np.ndarray, grid: Grid) -> float:
    """The mean squared correlation in small windows, where `fixed` has structure. It suits any two contrasts."""
    products = np.array([fixed, warped, fixed * fixed, warped * warped, fixed * warped])
    f, w, ff, ww, fw = blurred(products, grid, 2 * min(grid.spacing_mm))
    variance = np.maximum(ff - f * f, 0)
    weights = np.sqrt(variance) * counts
    squared = (fw - f * w) ** 2 / ((variance + _FLAT) * (ww - w * w + _FLAT))
    return float(np.sum(weights * squared) / max(weights.sum(), 1e-9))
