"""What the voxel networks are fed: the channels on one linear scale, with their noise filtered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from planmaps.dect.channels import BONE_EXCESS, MIN_ZEFF, Channels, Pair, as_hu, excess_of, vmi_kev
from planmaps.dect.noise import box_mean, noise_covariance
from planmaps.dect.scan import DectScan

THINNEST = 0.1
"""What attenuates less than this, relative to water, is air or foam."""
_MAX_RADIUS_VOXELS = 6
_FLAT = 1.6
"""A window whose variance is at most this many times the noise's is flat."""
_NOISIEST_SLICE = 3.0
"""Relative to the scan's noise SD. A slice that varies more than this shows anatomy."""


def in_paper_order(names: Iterable[str]) -> tuple[str, ...]:
    """Zeff, electron density, the mono-energetic images by energy, high, low."""
    places = {"zeff": 0, "rho_e": 1, "high": 1000, "low": 1001}
    return tuple(sorted(names, key=lambda name: vmi_kev(name) or places[name]))


def level_channel(names: Sequence[str]) -> str:
    """The channel that is closest to density."""
    return "rho_e" if "rho_e" in names else Pair.among(names).high


def linear_inputs(channels: Channels, names: Sequence[str]) -> np.ndarray:
    """The channels stacked, as attenuation relative to water. Zeff becomes the photoelectric absorption beyond
    water's, which is 0 where the vendor gives no Zeff and, like the others, mixes by volume."""
    inputs = np.empty((len(names), *channels[names[0]].shape), np.float32)
    for row, name in zip(inputs, names, strict=True):
        row[...] = channels[name] if name in ("rho_e", "zeff") else 0.001 * channels[name] + 1
    if "zeff" in names:
        zeff, level = inputs[names.index("zeff")], inputs[names.index(level_channel(names))]
        zeff[...] = excess_of(np.maximum(zeff, MIN_ZEFF)) * level * (zeff >= MIN_ZEFF) / BONE_EXCESS
    return inputs


def window_radii(radius_mm: float, spacing_mm: Sequence[float]) -> list[int]:
    """Along i, j and k. Slices that are thicker than the radius are filtered each alone."""
    least = (1, 1, 0) if radius_mm else (0, 0, 0)
    return np.clip(np.floor(radius_mm / np.array(spacing_mm) + 0.1), least, _MAX_RADIUS_VOXELS).astype(int).tolist()


@dataclass(frozen=True)
class NoiseFilter:
    """Lee's filter in three dimensions, with one blend for all channels, so that their ratios stay those of tissue.

    A voxel becomes its window's mean where the window varies no more than noise does, and stays as it is at edges.
    """

    radii: Sequence[int] = (0, 0, 0)
    guide: Sequence[float] = ()
    """Weights of the channels in the image that shows where the edges are."""
    noise_sd: float = 0.0

    @classmethod
    def of(cls, scan: DectScan, names: Sequence[str], radius_mm: float) -> "NoiseFilter":
        others = [name for name in names if name != "zeff"]
        scale = np.array([(as_hu(name, np.ones(1)) - as_hu(name, np.zeros(1)))[0] for name in others]) / 1000
        noise_sd = float(np.sqrt(scale @ noise_covariance(scan, others) @ scale)) / len(others)
        guide = [(name in others) / len(others) for name in names]
        return cls(window_radii(radius_mm, scan.grid.spacing_mm), guide, noise_sd) if radius_mm and noise_sd else cls()

    def __call__(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """Each slice of (channels, k, j, i), filtered."""
        if not self.noise_sd:
            yield from inputs.swapaxes(0, 1)
            return
        guide = np.einsum("c,c...->...", np.array(self.guide, np.float32), inputs)
        level, square = self._means(guide), self._means((guide - 1) ** 2)
        for k, (mean, mean_square, *means) in enumerate(zip(level, square, *map(self._means, inputs), strict=True)):
            variance = np.maximum(mean_square - (mean - 1) ** 2, 1e-9)
            in_body = variance[::3, ::3][mean[::3, ::3] > THINNEST]
            noise = min(np.quantile(in_body, 0.4) if in_body.size else 0, (_NOISIEST_SLICE * self.noise_sd) ** 2)
            share = np.minimum(np.float32(_FLAT * noise) / variance, 1)
            yield np.stack([raw + share * (smooth - raw) for raw, smooth in zip(inputs[:, k], means, strict=True)])

    def _means(self, volume: np.ndarray) -> Iterator[np.ndarray]:
        """A running sum over the slices keeps the work on each in the processor's cache."""
        reach = self.radii[2]
        total = volume[:reach].sum(axis=0)
        for k in range(len(volume)):
            if k + reach < len(volume):
                total += volume[k + reach]
            yield box_mean(total, self.radii) * np.float32(1 / len(volume[max(0, k - reach) : k + reach + 1]))
            if k >= reach:
                total -= volume[k - reach]
