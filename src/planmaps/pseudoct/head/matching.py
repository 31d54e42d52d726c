"""Holding a CT, or another pseudo-CT, against the network's pseudo-CT of a head."""

import numpy as np

from planmaps.pseudoct.head.regions import AIR_BORDER_HU, AIR_HU
from planmaps.registration import Registration
from planmaps.volume.grid import Grid
from planmaps.volume.masks import filled_in_plane
from planmaps.volume.raster import Raster, blurred, nearest_onto, regridded, respaced

LOSS_VOXEL_MM = 3.0
"""The voxels in which lost tissue is sought."""
_BONE_CEILING_HU = 1100.0
"""Denser bone counts no more than this when heads are matched: its density differs between people."""
_COMPARED_MM = 2.0
_LEAST_SHARED_CM3 = 100.0
_SKULL_SCALES_MM = (1.5, 6.0)
_SURE_TISSUE_HU = -150.0
_SURE_AIR_HU = -800.0
_THINNEST_LOSS_MM = 3.5
"""The standard deviation of the blur that a loss of tissue must outlast. Outlines differ by less."""


def windowed(hu: Raster) -> Raster:
    """Return a CT as registration sees it: air at 0, soft tissue near a half, and dense bone at 1."""
    voxels = np.clip(hu.voxels, AIR_HU, _BONE_CEILING_HU).astype(np.float32, copy=False)
    return Raster((voxels - AIR_HU) * np.float32(1 / (_BONE_CEILING_HU - AIR_HU)), hu.grid)


def thin_slices(grid: Grid) -> Grid:
    """Return a grid with its slices split if they are thick."""
    return respaced(grid, np.minimum(grid.spacing_mm, max(2.0, 1.3 * min(grid.spacing_mm))).tolist())


def carried_hu(hu: Raster, registration: Registration, grid: Grid) -> np.ndarray:
    """Return a CT on a grid with the fixed image's axes. A thick slice holds the mean of what lies in it."""
    thin = thin_slices(grid)
    return regridded(registration.carried(hu, thin), thin, grid)


def agreement(hu: Raster, other_hu: np.ndarray, where: np.ndarray) -> float:
    """Return the correlation of two CTs on one grid, at the scale of the skull's thickness, from 0 to 1."""
    if np.count_nonzero(where) * hu.grid.voxel_cm3 < _LEAST_SHARED_CM3:
        return 0.0
    region = Raster(where, hu.grid).coarse(_COMPARED_MM)
    details = []
    for voxels in (hu.voxels, other_hu):
        image = windowed(Raster(voxels, hu.grid)).on(region.grid).voxels
        sharp, smooth = (blurred(image, region.grid, scale_mm) for scale_mm in _SKULL_SCALES_MM)
        details.append((sharp - smooth)[region.voxels > 0.5].astype(float))
    first, second = details
    return float(max(0, first @ second / np.sqrt((first @ first) * (second @ second) + 1e-9)))


def lost_tissue(expected_hu: Raster, ct_hu: Raster) -> np.ndarray:
    """Return where a CT with the same axes has open air in place of a thick part of the head, with a margin.

    That is a face that was removed or a nose that was cut off. It must not be learned as air.
    """
    expected = expected_hu.coarse(LOSS_VOXEL_MM)
    grid = expected.grid
    found_hu = ct_hu.on(grid).voxels
    missing = (found_hu < _SURE_AIR_HU) & (expected.voxels > _SURE_TISSUE_HU)
    thick = blurred(missing, grid, _THINNEST_LOSS_MM) > 0.5
    if thick.any():  # only then is it worth the time to tell open air from enclosed air
        open_air = ~filled_in_plane(found_hu > AIR_BORDER_HU, grid)
        thick = blurred(missing & open_air, grid, _THINNEST_LOSS_MM) > 0.5
    if not thick.any():
        return np.zeros(ct_hu.grid.shape, bool)
    near_loss = nearest_onto(Raster(blurred(thick, grid, 6.0) > 0.01, grid), ct_hu.grid)
    return near_loss & (ct_hu.voxels < _SURE_TISSUE_HU)
