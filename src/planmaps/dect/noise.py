"""The noise of a scan, and a filter that removes it where the image is flat and leaves edges alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planmaps.dect.channels import Pair
from planmaps.dect.scan import DectScan

_SOFT_TISSUE_HU = (-250, 250)
_LAG_MM = 2.0  # reconstruction kernels correlate noise over less than this
_RADIUS_MM = 2.5


def noise_covariance(scan: DectScan, names: Sequence[str]) -> np.ndarray:
    """Between the channels `names`, from second differences in soft tissue, with those at edges rejected."""
    return _covariance([scan.sample[name] for name in names], scan.pair.hu(scan.sample)[1], scan.grid.spacing_mm)


def pair_noise_sd_hu(scan: DectScan, pair: Pair) -> float:
    """The noise of the difference low − high."""
    return Denoiser.of(scan, pair).difference_sd_hu


def _covariance(images: Sequence[np.ndarray], hu: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    soft = (hu > _SOFT_TISSUE_HU[0]) & (hu < _SOFT_TISSUE_HU[1])
    samples = []
    for axis, step_mm in ((2, spacing_mm[0]), (1, spacing_mm[1])):
        lag = max(1, round(_LAG_MM / step_mm))
        along = np.swapaxes(soft, axis, 2)
        k, j, i = np.nonzero(along[..., : -2 * lag] & along[..., lag:-lag] & along[..., 2 * lag :])
        lines = [np.swapaxes(image, axis, 2) for image in images]
        samples.append([(each[k, j, i] - 2 * each[k, j, i + lag] + each[k, j, i + 2 * lag]) for each in lines])
    differences = np.concatenate(samples, axis=1) / np.float32(np.sqrt(6))
    differences = differences[:, np.isfinite(differences).all(axis=0)]
    if differences.shape[1] < 50:
        return np.zeros((len(images), len(images)))
    robust_sd = 1.4826 * np.median(np.abs(differences), axis=1, keepdims=True)
    flat = differences[:, (np.abs(differences) <= 3.5 * robust_sd).all(axis=0)].astype(float)
    return flat @ flat.T / max(1, flat.shape[1])


def box_mean(values: np.ndarray, radii: Sequence[int]) -> np.ndarray:
    """The mean over a box in each slice, with radii along i and j. Sums of shifted sums beat a general filter."""
    values = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(radii[1],) * 2, (radii[0],) * 2], mode="edge")
    for axis, radius in ((-2, radii[1]), (-1, radii[0])):
        values = np.swapaxes(_window_sum(np.swapaxes(values, axis, 0), 2 * radius + 1), 0, axis)
    return values * np.float32(1 / ((2 * radii[0] + 1) * (2 * radii[1] + 1)))


def _window_sum(values: np.ndarray, width: int) -> np.ndarray:
    if width == 1:
        return values
    half = _window_sum(values, width // 2)
    total = half[: -(width // 2)] + half[width // 2 :]
    return total[:-1] + values[width - 1 :] if width % 2 else total


@dataclass(frozen=True)
class Denoiser:
    """Splits low and high into their quietest mix and their difference, which carries Zeff and most of the noise.

    Around each pixel, the difference is replaced by its straight-line fit on the mix (He's guided filter), and the mix
    loses only as much variance as noise accounts for (Lee's filter). Nothing moves by more than three noise SDs.
    """

    low_weight: float = 0.5
    mix_sd_hu: float = 0.0
    difference_sd_hu: float = 0.0

    @classmethod
    def of(cls, scan: DectScan, pair: Pair) -> "Denoiser":
        low, high = pair.hu(scan.sample)
        (low_low, low_high), (_, high_high) = _covariance([low, high], high, scan.grid.spacing_mm)
        difference = low_low + high_high - 2 * low_high
        if difference <= 0:
            return cls()
        weight = float(np.clip((high_high - low_high) / difference, 0, 1))
        mix = weight**2 * low_low + (1 - weight) ** 2 * high_high + 2 * weight * (1 - weight) * low_high
        return cls(weight, float(np.sqrt(max(mix, 0.01))), float(np.sqrt(difference)))

    def __call__(self, low: np.ndarray, high: np.ndarray, spacing_mm: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        if not self.difference_sd_hu:
            return low, high
        radii = [int(np.clip(round(_RADIUS_MM / step_mm), 2, 6)) for step_mm in spacing_mm[:2]]
        noise = self.mix_sd_hu**2
        difference = low - high
        mix = high + self.low_weight * difference
        mean_mix, mean_difference = box_mean(mix, radii), box_mean(difference, radii)
        variance = np.maximum(box_mean(mix * mix, radii) - mean_mix * mean_mix, noise)
        slope = (box_mean(mix * difference, radii) - mean_mix * mean_difference) / (variance + 3 * noise)
        detail = mix - mean_mix
        limit_hu = 3 * self.difference_sd_hu
        difference -= np.clip(difference - mean_difference - slope * detail, -limit_hu, limit_hu)
        mix -= np.clip(detail * noise / variance, -3 * self.mix_sd_hu, 3 * self.mix_sd_hu)
        high = mix - self.low_weight * difference
        return high + difference, high
