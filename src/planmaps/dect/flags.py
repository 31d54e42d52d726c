"""Which pairs of CT numbers are tissue, and what the others are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planmaps.dect.channels import MIN_ZEFF, Pair, air_value, as_hu
from planmaps.dect.noise import box_mean
from planmaps.dect.spectral import SpectralModel
from planmaps.dect.validation import SATURATED_HU
from planmaps.io.quantities import Flag
from planmaps.io.series import PADDING_HU
from planmaps.physics.materials import AIR, TISSUES, WATER

METAL_HU = 2200.0
"""In the high channel. Cortical bone reads under 1800."""
_STREAK_MM = 6.0
_LUNG_HU = -300.0
_TISSUE_LINE = [
    AIR,
    *(
        TISSUES[name]
        for name in ("lung inflated", "adipose tissue 2", "muscle skeletal 2", "spongiosa", "cortical bone")
    ),
    TISSUES["cortical bone"].at_density(6.0),
]


def fill_missing(channels: dict[str, np.ndarray], spectral: SpectralModel) -> np.ndarray | None:
    """Where a channel has no data, give it what tissue would read, judging by another channel; air if none has any.

    This is a single-energy estimate. Returns where it was made, or None for nowhere.
    """
    missing = {name: values < PADDING_HU for name, values in channels.items() if values.min() < PADDING_HU}
    if not missing:
        return None
    line = spectral.channels_of(_TISSUE_LINE)
    anywhere: np.ndarray = np.logical_or.reduce(list(missing.values()))
    for name, lacking in missing.items():
        channels[name][lacking] = air_value(name)
        for other in [key for key in channels if key not in (name, "zeff")]:
            known = lacking & ~missing[other] if other in missing else lacking
            channels[name][known] = np.interp(channels[other][known], line[other], line[name])
    return anywhere


@dataclass(frozen=True)
class TissueRegion:
    """Tissues and their mixtures fill a narrow triangle in the plane of the high image and the difference low − high.

    Above its side from fat to bone lies iodine; below its side from dense soft tissue to bone lie dense plastics.
    """

    pair: Pair
    above: tuple[float, float]
    below: tuple[float, float]
    """The two sides: the difference at 0 HU, and the slope."""
    densest_hu: float
    margin_hu: float

    @classmethod
    def of(
        cls, spectral: SpectralModel, pair: Pair, densest_hu: float | None, difference_sd_hu: float
    ) -> "TissueRegion":
        """`densest_hu` is the highest calibrated value of the high image; None for cortical bone's."""
        corners = [TISSUES["adipose tissue 3"], WATER.at_density(1.2), TISSUES["cortical bone"]]
        low, high = pair.hu(spectral.channels_of(corners))
        above, below = (np.polyfit(high[[i, 2]], (low - high)[[i, 2]], 1)[::-1].tolist() for i in (0, 1))
        margin_hu = 0.04 * (low[2] - high[2]) + 10 + 1.2 * difference_sd_hu  # 3.6 SD of a mean of nine
        return cls(pair, tuple(above), tuple(below), 1.15 * (densest_hu or float(high[2])) + 100, float(margin_hu))

    def flags(self, channels: dict[str, np.ndarray], spacing_mm: Sequence[float]) -> np.ndarray:
        """For one slice."""
        low, high = self.pair.hu(channels)
        flags = np.zeros(high.shape, np.uint16)
        self._flag_composition(low, high, flags)
        if high.max() > min(self.densest_hu, METAL_HU) or low.max() >= SATURATED_HU - 1:
            flags[high > self.densest_hu] |= np.uint16(Flag.OUTSIDE_CALIBRATION)
            metal = ((high > METAL_HU) | (np.abs(low - SATURATED_HU) <= 1)).astype(np.float32)
            radii = [max(1, round(_STREAK_MM / step_mm)) for step_mm in spacing_mm[:2]]
            flags[box_mean(metal, radii) > 0] = Flag.METAL
        if self.pair.low == "zeff":
            flags[channels["zeff"] < MIN_ZEFF] |= np.uint16(Flag.MISSING_ZEFF)
        return flags

    def is_metal(self, channels: dict[str, np.ndarray]) -> np.ndarray:
        return as_hu(self.pair.high, channels[self.pair.high]) > METAL_HU

    def _flag_composition(self, low: np.ndarray, high: np.ndarray, flags: np.ndarray) -> None:
        """Single pixels are outside by noise, and thin rims by partial volume, so a whole 3 x 3 patch must be."""
        level = np.maximum(high, 0)
        difference = low - high
        too_high = difference - 1.08 * self.above[1] * level > self.above[0] + self.margin_hu / 2
        too_low = difference + self.margin_hu / 2 < np.maximum(
            0.85 * self.below[1] * level + self.below[0], -self.above[0]
        )
        for outside, sign in ((too_high, 1), (too_low, -1)):
            j, i = np.nonzero(_eroded(outside))
            if not len(j):
                continue
            patch = (j[:, None] + np.repeat([0, 1, 2], 3), i[:, None] + np.tile([0, 1, 2], 3))
            mean_low, mean_high = low[patch].mean(axis=1), high[patch].mean(axis=1)
            kinds = self._too_high(mean_low, mean_high) if sign > 0 else self._too_low(mean_low, mean_high)
            found = kinds > 0
            flags[patch[0][found], patch[1][found]] |= kinds[found, None].astype(np.uint16)

    def _too_high(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        beyond_hu = low - high - 1.08 * self.above[1] * np.maximum(high, 0) - self.above[0]
        beyond_bone_in_air = low - high > self.above[1] * (high + 1000) / 2 + 2 * self.margin_hu
        return np.select(
            [high > -100, (high <= _LUNG_HU) & beyond_bone_in_air],
            [(beyond_hu > self.margin_hu) * int(Flag.CONTRAST), int(Flag.MOTION)],
        )

    def _too_low(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        side_hu = np.maximum(0.85 * self.below[1] * high + self.below[0], -self.above[0])
        beyond = low - high + self.margin_hu < side_hu
        impossible = low - high < -3 * (self.above[0] + self.margin_hu)  # not even pure carbon reads so
        return np.select([impossible, beyond], [int(Flag.MOTION), int(Flag.OUTSIDE_CALIBRATION)])


def _eroded(mask: np.ndarray) -> np.ndarray:
    """True at the first corner of each 3 x 3 patch that is wholly true."""
    rows = mask[:-2] & mask[1:-1] & mask[2:]
    return rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]
