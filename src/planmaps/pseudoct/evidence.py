"""How far to trust a fused pseudo-CT."""

from collections.abc import Sequence

import numpy as np

from planmaps.io.quantities import Flag
from planmaps.pseudoct.atlas import BRAIN
from planmaps.pseudoct.deform import DeformedAtlas, Patient, covered, covered_mean
from planmaps.pseudoct.patch import Votes
from planmaps.registration.raster import Raster, blurred

WATER_UNCERTAINTY_HU = 400.0
"""About the RMSD of water in a head (391 HU in Uh et al. 2014)."""
_SOFT_TISSUE_HU = 15.0
_BONE_VARIATION = 0.12  # of its HU, between people; MR doesn't show it
_MISREGISTRATION_MM = 1.5
_MISPLACED_PATCH = 0.2  # the mismatch of a patch that is misregistered by that much
_UNUSUAL_SIGNAL = 0.22  # of the brain's


def atlas_uncertainty(hu: np.ndarray, patient: Patient, atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    """From the RMS difference between `hu` and what the atlases hold at and around each voxel."""
    mean = covered_mean(atlases, lambda atlas: atlas.ct)
    square = covered_mean(atlases, lambda atlas: np.square(atlas.ct, dtype=np.float32))
    return _with_floor(_scatter(hu, mean, square, patient), hu, atlases)


def patch_uncertainty(hu: np.ndarray, patient: Patient, atlases: Sequence[DeformedAtlas], votes: Votes) -> np.ndarray:
    """From the spread of the votes, and from the votes nearby in so far as the patches match badly."""
    nearby = _scatter(hu, votes.hu, votes.hu**2, patient)
    misfit = np.minimum(votes.mismatch / _MISPLACED_PATCH, 1.5)
    return _with_floor(votes.spread_hu**2 / 2 + misfit**2 * nearby, hu, atlases)


def _scatter(hu: np.ndarray, mean: np.ndarray, square: np.ndarray, patient: Patient) -> np.ndarray:
    mean, square = (blurred(moment, patient.grid, _MISREGISTRATION_MM) for moment in (mean, square))
    return np.maximum(square - 2 * hu * mean + hu**2, 0)


def _with_floor(variance: np.ndarray, hu: np.ndarray, atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    uncertainty = np.sqrt(variance + _SOFT_TISSUE_HU**2 + (_BONE_VARIATION * np.maximum(hu, 0)) ** 2)
    return np.where(covered(atlases), uncertainty, np.float32(WATER_UNCERTAINTY_HU))


def flags_of(patient: Patient, atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    reached = covered(atlases)
    return ~reached * np.uint16(Flag.NO_COVERAGE) | (_unusual(patient, atlases) & reached) * np.uint16(
        Flag.UNUSUAL_ANATOMY
    )


def _unusual(patient: Patient, atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    """Where, over several millimetres, the MR is brighter than every atlas's or darker than every atlas's."""

    def smooth(signal: np.ndarray, unit: int) -> Raster:
        coarse = Raster(np.minimum(signal / np.float32(unit), 1.4), patient.grid).coarse(2.5)
        return Raster(blurred(coarse.voxels, coarse.grid, 2.0), coarse.grid)

    own = smooth(patient.mr, 1)
    brighter, darker = np.full((2, *own.grid.shape), np.inf, np.float32)
    for atlas in atlases:
        brightest = np.inf if atlas.weighting == patient.weighting else 0.6
        excess = np.minimum(own.voxels, brightest) - np.minimum(smooth(atlas.mr, BRAIN).voxels, brightest)
        absent = Raster(atlas.covered, patient.grid).on(own.grid).voxels < 0.5
        np.minimum(brighter, excess, out=brighter, where=~absent)
        np.minimum(darker, -excess, out=darker, where=~absent)
    distance = np.maximum(brighter, darker)
    odd = np.isfinite(distance) & (distance > _UNUSUAL_SIGNAL)
    return Raster(blurred(odd, own.grid, 3.0), own.grid).on(patient.grid).voxels > 0.55
