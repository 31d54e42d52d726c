"""How far to trust a fused pseudo-CT."""

from collections.abc import Sequence

import numpy as np

from planmaps.io.quantities import Flag
from planmaps.pseudoct.deform import DeformedAtlas, Patient, covered_mean
from planmaps.registration.raster import blurred

WATER_UNCERTAINTY_HU = 400.0
"""About the RMSD of water in a head (391 HU in Uh et al. 2014)."""
_NOISE_HU = 15.0
_MISREGISTRATION_MM = 1.5


def covered(atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    return np.logical_or.reduce([atlas.covered for atlas in atlases])


def uncertainty_of(hu: np.ndarray, patient: Patient, atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    """The RMS difference between `hu` and what the atlases hold at and around each voxel."""
    mean, square = (
        blurred(
            covered_mean(atlases, lambda atlas, n=n: atlas.ct.astype(np.float32) ** n),
            patient.grid,
            _MISREGISTRATION_MM,
        )
        for n in (1, 2)
    )
    spread = np.sqrt(np.maximum(square - 2 * hu * mean + hu**2, 0) + _NOISE_HU**2)
    return np.where(covered(atlases), spread, np.float32(WATER_UNCERTAINTY_HU))


def flags_of(hu: np.ndarray, patient: Patient, atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    return ~covered(atlases) * np.uint16(Flag.NO_COVERAGE)
