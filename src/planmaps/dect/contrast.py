"""Iodine in blood, at concentrations at which it reads just like bone with fatty marrow.

No pair of CT numbers tells those two apart, but their places do: marrow lies within bone, and a vessel doesn't.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planmaps.dect.denoise.sample import NoiseSample
from planmaps.dect.methods.spectral import SpectralModel
from planmaps.dect.scan.channels import ChannelPair, Channels
from planmaps.physics.materials import TISSUES, blood_with_iodine
from planmaps.volume.masks import grown_in_plane, shrunk_in_plane

_LEAST_MG_ML = 1.6
"""Between the 2.5 mg/ml that must be found, and the 1 mg/ml that the thyroid holds by nature."""
_LEAST_EXCESS_SD = 2.5
_MOST_OFFSET_HU = 20.0
"""So much of the excess of the patient's plain tissue is put down to drift and body size, and taken off."""
_UNENHANCED_RANGE_HU = (-10.0, 70.0)
"""What blood and organs read once their iodine is taken away."""
_BONE_ABOVE_HU = 85.0
"""What still reads more than this is bone."""
_UNENHANCED_ERROR = 0.25
"""The fitted spectra give iodine's own attenuation to within this share."""
_AIRY_HU = -300.0
_PIXEL_MM = 1.7
"""The search looks at pixels about this far apart. It finds vessels from three times that width."""
_PARTIAL_VOLUME_MM = 3.5
_WIDEST_BONE_MM = 50.0
"""What has bone on both sides, no farther apart than a lumbar vertebra is wide, is taken for marrow."""
_RIM_MM = 6.0


@dataclass(frozen=True)
class IodineSearch:
    """Finds tissue that reads as blood with iodine does, and that bone doesn't explain.

    Attributes:
        pair: The two channels.
        soft_line: The slope and the offset of the difference low − high over the high image, from fat to blood.
        high_per_excess: What iodine adds to the high image for each HU by which it lifts the difference off that line.
        least_excess_hu: The smallest such lift that counts.
    """

    pair: ChannelPair
    soft_line: tuple[float, float]
    high_per_excess: float
    least_excess_hu: float

    @classmethod
    def of(cls, spectral: SpectralModel, pair: ChannelPair, sample: NoiseSample, noise_hu: float) -> "IodineSearch":
        """Set the search up for a scanner, a scan's plain tissue, and the noise that is left in low − high."""
        materials = [TISSUES["adipose tissue 2"], TISSUES["blood whole"], blood_with_iodine(_LEAST_MG_ML)]
        fat, blood, enhanced = range(len(materials))
        low, high = pair.hu(spectral.channels_of(materials))
        slope, offset_hu = np.polyfit(high[[fat, blood]], (low - high)[[fat, blood]], 1).tolist()
        excess_hu = float(low[enhanced] - (1 + slope) * high[enhanced] - offset_hu)
        plain_low, plain_high = pair.hu({name: sample.flat_values(name) for name in pair.names})
        if len(plain_low):
            own_offset_hu = float(np.median(plain_low - (1 + slope) * plain_high))
            offset_hu += float(np.clip(own_offset_hu - offset_hu, -_MOST_OFFSET_HU, _MOST_OFFSET_HU))
        high_per_excess = float(high[enhanced] - high[blood]) / excess_hu
        return cls(pair, (slope, offset_hu), high_per_excess, max(excess_hu, _LEAST_EXCESS_SD * noise_hu))

    def find(self, channels: Channels, own: slice, spacing_mm: Sequence[float]) -> np.ndarray | None:
        """Return where the `own` slices of channels [k, j, i] hold iodine, or None if they hold none.

        The other slices are their neighbours, whose bone may reach into them.
        """
        stride = max(1, round(_PIXEL_MM / spacing_mm[0]))
        pixel_mm = stride * spacing_mm[0]
        low, high = self.pair.hu({name: channels[name][:, ::stride, ::stride].copy() for name in self.pair.names})
        like_iodine, like_bone = self._classes(low, high)
        cores = shrunk_in_plane(like_iodine[own])  # Lone pixels and thin lines are no vessels.
        if not cores.any():
            return None
        near_steps = round(_PARTIAL_VOLUME_MM / pixel_mm)
        near_bone = grown_in_plane(like_bone, near_steps)
        within_bone = _between(near_bone[own], max(1, round(_WIDEST_BONE_MM / pixel_mm)))
        mixed = _with_neighbours(like_bone | (high < _AIRY_HU))[own]  # bone and air together read like iodine too
        found = cores & ~within_bone & ~grown_in_plane(mixed, near_steps)
        if not found.any():
            return None
        for _ in range(round(_RIM_MM / pixel_mm)):
            found = grown_in_plane(found) & like_iodine[own]
        _, rows, columns = channels[self.pair.high].shape
        found = found.repeat(stride, axis=1)[:, :rows].repeat(stride, axis=2)[..., :columns]
        return np.asarray(found & self._classes(*self.pair.hu({n: channels[n][own] for n in self.pair.names}))[0])

    def _classes(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what reads like enhanced blood, and what holds as much of a heavy element but is too dense for it."""
        slope, offset_hu = self.soft_line
        excess_hu = high * -(1 + slope)
        excess_hu += low
        raised = excess_hu > self.least_excess_hu + offset_hu
        places = np.flatnonzero(raised)
        raised_hu = high.ravel()[places]
        iodine_hu = self.high_per_excess * (excess_hu.ravel()[places] - offset_hu)
        least_hu, most_hu = _UNENHANCED_RANGE_HU
        lightest_hu = raised_hu - (1 + _UNENHANCED_ERROR) * iodine_hu
        densest_hu = raised_hu - (1 - _UNENHANCED_ERROR) * iodine_hu
        like_iodine, like_bone = np.zeros((2, raised.size), bool)
        like_iodine[places] = (lightest_hu < most_hu) & (densest_hu > least_hu)
        like_bone[places] = lightest_hu > _BONE_ABOVE_HU
        return like_iodine.reshape(raised.shape), like_bone.reshape(raised.shape)


def _with_neighbours(mask: np.ndarray) -> np.ndarray:
    """Return what is true in a slice, or in the one above or below it."""
    grown = mask.copy()
    grown[1:] |= mask[:-1]
    grown[:-1] |= mask[1:]
    return grown


def _between(mask: np.ndarray, widest_pixels: int) -> np.ndarray:
    """Return a mask with its gaps along rows and along columns closed, up to this width."""
    along_columns = _closed_along_rows(mask.swapaxes(1, 2), widest_pixels).swapaxes(1, 2)
    return _closed_along_rows(mask, widest_pixels) | along_columns


def _closed_along_rows(mask: np.ndarray, widest_pixels: int) -> np.ndarray:
    """Smear the mask to the right and take as much back, in shifts that double."""
    closed = np.pad(mask, ((0, 0), (0, 0), (0, widest_pixels)))
    shifts = np.diff([*(2 ** np.arange(int(widest_pixels).bit_length())), widest_pixels + 1]).tolist()
    for shift in shifts:
        closed[..., shift:] |= closed[..., :-shift].copy()
    for shift in shifts:
        closed[..., :-shift] &= closed[..., shift:].copy()
    return closed[..., :-widest_pixels]
