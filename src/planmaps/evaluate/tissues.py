"""Finds the plain tissues that every patient has in a few axial planes of a CT, for checks of its values.

The limits are far wider than any healthy value, so that a scan which reads a few percent off still finds them.
"""

from collections.abc import Sequence

import numpy as np

from planmaps.volume.masks import (
    body_mask,
    bounding_box,
    connected_parts,
    filled_in_plane,
    grown_in_plane,
    shrunk_in_plane,
)

AIR = "air"
FAT = "fat"
SOFT_TISSUE = "soft tissue"
"""Muscle, liver, blood, urine and the other organs together."""
BRAIN = "brain"
PHANTOM_BODY = "phantom body"
"""The water-equivalent plastic of a calibration phantom."""

PIXEL_MM = 1.5
"""Planes need be no finer than this."""

_AIR_BELOW_HU = -900.0
_SOLID_ABOVE_HU = -400.0
_FAT_ABOVE_HU = -220.0
_FAT_BELOW_SOFT_HU = 45.0
"""Fat lies about 130 HU below the usual soft tissue of the same scan, and a child's watery fat half as far."""
_SOFT_HU = (-40.0, 120.0)
_SOFT_SPREAD_HU = 45.0
_BONE_ABOVE_HU = 200.0
_BRAIN_MM2 = (5000.0, 28000.0)
_LEAST_SOFT_SHARE_IN_SKULL = 0.9
_WIDEST_SKULL = 1.2
"""Width over depth. A skull is deeper than wide, and a child's rib cage of its size is much wider."""
_LEAST_PIXELS = 30
_INSERT_MM = (18.0, 42.0)
_FEWEST_INSERTS = 5
_ALIKE = 0.2
_LEAST_ELLIPSE_OVERLAP = 0.93


def plain_tissues(hu: np.ndarray, spacing_mm: Sequence[float]) -> dict[str, np.ndarray]:
    """Give a mask of each tissue that is found, clear of its edges.

    Args:
        hu: Axial planes [k, j, i], with NaN where there is no data.
        spacing_mm: The voxel size along i, j and k.

    Returns:
        Masks under `AIR` and either `PHANTOM_BODY`, or any of `FAT`, `SOFT_TISSUE` and `BRAIN`.
    """
    known = np.nan_to_num(hu, nan=_SOLID_ABOVE_HU)
    smooth = _mean_of_nine(known)  # so that a limit doesn't choose among the noise
    body = body_mask(known > _SOLID_ABOVE_HU, spacing_mm)
    soft = body & (smooth > _SOFT_HU[0]) & (smooth < _SOFT_HU[1])
    masks = {AIR: known < _AIR_BELOW_HU}
    if soft.any():
        usual_hu = float(np.median(smooth[soft]))
        soft &= np.abs(smooth - usual_hu) < _SOFT_SPREAD_HU
        if _is_phantom(body, soft, spacing_mm):
            masks[PHANTOM_BODY] = soft
        else:
            in_skull = _in_skull(known, soft, spacing_mm)
            masks[FAT] = body & (smooth > _FAT_ABOVE_HU) & (smooth < usual_hu - _FAT_BELOW_SOFT_HU)
            masks[SOFT_TISSUE] = soft & ~in_skull
            masks[BRAIN] = soft & in_skull
    clear = {name: shrunk_in_plane(mask) for name, mask in masks.items()}
    return {name: mask for name, mask in clear.items() if np.count_nonzero(mask) >= _LEAST_PIXELS}


def _mean_of_nine(hu: np.ndarray) -> np.ndarray:
    """Give the mean of each pixel and its neighbours in the plane, without the time that importing scipy takes."""
    padded = np.pad(hu, ((0, 0), (1, 1), (1, 1)), "edge")
    of_three = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return np.asarray((of_three[..., :-2] + of_three[..., 1:-1] + of_three[..., 2:]) / 9)


def _in_skull(hu: np.ndarray, soft: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Give what a closed ring of bone holds. Ribs or a pelvis close a larger one, or one with fat and gas in it."""
    skull = grown_in_plane(hu > _BONE_ABOVE_HU)
    enclosed = filled_in_plane(skull) & ~skull
    for plane, plane_soft in zip(enclosed, soft, strict=True):
        parts, count = connected_parts(plane)
        if count:
            plane &= parts == np.bincount(parts[plane]).argmax()
            area_mm2 = np.count_nonzero(plane) * spacing_mm[0] * spacing_mm[1]
            width_mm = plane.any(axis=0).sum() * spacing_mm[0]
            depth_mm = plane.any(axis=1).sum() * spacing_mm[1]
            has_skulls_shape = _BRAIN_MM2[0] < area_mm2 < _BRAIN_MM2[1] and width_mm <= _WIDEST_SKULL * depth_mm
            if plane_soft[plane].mean() < _LEAST_SOFT_SHARE_IN_SKULL or not has_skulls_shape:
                plane[...] = False
    return enclosed


def _is_phantom(body: np.ndarray, soft: np.ndarray, spacing_mm: Sequence[float]) -> bool:
    """Say whether a plane shows an ellipse with several round inserts of one size, as no part of a person does."""
    pixel_mm2 = spacing_mm[0] * spacing_mm[1]
    for plane, plane_soft in zip(body, soft, strict=True):
        others = grown_in_plane(shrunk_in_plane(plane & ~plane_soft))  # without the blurred skin
        parts, _ = connected_parts(others)
        part_diameters_mm = np.sqrt(4 / np.pi * np.bincount(parts[others]) * pixel_mm2)
        diameters_mm = []
        for number in np.flatnonzero((part_diameters_mm > _INSERT_MM[0]) & (part_diameters_mm < _INSERT_MM[1])):
            part = parts == number
            part = part[bounding_box(part)]
            diameter_mm = part_diameters_mm[number]
            is_square = abs(part.shape[0] * spacing_mm[1] - part.shape[1] * spacing_mm[0]) < _ALIKE * diameter_mm
            if is_square and _is_ellipse(part):
                diameters_mm.append(diameter_mm)
        if len(diameters_mm) >= _FEWEST_INSERTS and _is_ellipse(plane):
            alike = np.abs(np.array(diameters_mm) / np.median(diameters_mm) - 1) < _ALIKE
            if np.count_nonzero(alike) >= _FEWEST_INSERTS:
                return True
    return False


def _is_ellipse(mask: np.ndarray) -> bool:
    offsets = np.argwhere(mask).astype(float)
    offsets -= offsets.mean(axis=0)
    # A filled ellipse reaches to twice its standard deviation in every direction.
    radii = np.einsum("ni,ij,nj->n", offsets, np.linalg.pinv(np.cov(offsets.T)), offsets)
    return bool(np.mean(radii <= 4) >= _LEAST_ELLIPSE_OVERLAP)


def tissue_readings(
    channels_hu: dict[str, np.ndarray], plainest: str, spacing_mm: Sequence[float]
) -> dict[str, dict[str, float]]:
    """Give the mean CT number of each channel in each tissue that is found, but for air.

    Args:
        channels_hu: A few axial slices of each channel, with NaN where it has no data.
        plainest: The channel in which to find the tissues.
        spacing_mm: The voxel size along i, j and k.
    """
    steps = [max(1, round(PIXEL_MM / step_mm)) for step_mm in spacing_mm[:2]]
    coarse = {name: hu[:, :: steps[1], :: steps[0]] for name, hu in channels_hu.items()}
    measured = np.isfinite(list(coarse.values())).all(axis=0)
    coarse_mm = (steps[0] * spacing_mm[0], steps[1] * spacing_mm[1], spacing_mm[2])
    masks = plain_tissues(np.where(measured, coarse[plainest], np.nan), coarse_mm)
    return {
        tissue: {name: round(float(np.nanmean(hu[mask], dtype=float)), 2) for name, hu in coarse.items()}
        for tissue, mask in masks.items()
        if tissue != AIR
    }
