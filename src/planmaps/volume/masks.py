"""The box around a mask, and the body's outline. Masks are boolean arrays [k, j, i]."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from planmaps.volume.grid import Grid

Box = tuple[slice, ...]

THINNEST_BODY_PART_MM = 6.0
"""Couch shells and thermoplastic masks are 2 to 5 mm thick."""
_SMALLEST_PART_SHARE = 0.25
"""Of the largest part in a slice. A second leg is larger than this; a couch rail or a marker is smaller."""


def bounding_box(inside: np.ndarray, margin: int | Sequence[int] = 0) -> Box | None:
    """Return the slices around all that is true in an array, or None if nothing is.

    Args:
        inside: A mask with any number of axes.
        margin: Voxels to add on each side, for all axes or for each axis of the array. The box ends with the array.
    """
    box = []
    remaining = inside
    for length, extra in zip(inside.shape, np.broadcast_to(margin, inside.ndim).tolist(), strict=True):
        used = np.flatnonzero(remaining.any(axis=tuple(range(1, remaining.ndim))))
        if not len(used):
            return None
        box.append(slice(max(int(used[0]) - extra, 0), min(int(used[-1]) + 1 + extra, length)))
        remaining = np.asarray(remaining.any(axis=0))
    return tuple(box)


def connected_parts(plane: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a slice's pixels numbered by the part that they belong to, from 1, and the number of parts.

    Pixels are joined by their sides. scipy's `label` does the same, but importing it takes longer than a short job.
    """
    labelling = sitk.ConnectedComponentImageFilter()
    labelling.SetNumberOfWorkUnits(1)  # threads cost more than a slice does
    parts = labelling.Execute(sitk.GetImageFromArray(plane.view(np.uint8)))
    return sitk.GetArrayFromImage(parts).astype(np.intp), labelling.GetObjectCount()


def body_mask(solid: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Return the body, with its cavities and without couch, mask and markers.

    In each slice, what is thinner than about 6 mm goes. Then every part under a quarter of the largest goes, and holes
    are filled. Slices don't affect each other, so a slab gives the same mask as the whole volume.

    Args:
        solid: The voxels that aren't air, in axial slices.
        spacing_mm: The voxel size along i, j and k.
    """
    body = thick_parts(solid, spacing_mm)
    for plane in body:
        parts, count = connected_parts(plane)
        if count > 1:
            areas = np.bincount(parts[plane])
            plane &= (areas >= _SMALLEST_PART_SHARE * areas.max())[parts]
    return filled_in_plane(body)


def thick_parts(solid: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Return a mask without what is thinner, within its slice, than any part of a body."""
    steps = int(np.ceil(THINNEST_BODY_PART_MM / 2 / min(spacing_mm[:2])))
    cores = shrunk_in_plane(solid, steps)
    return grown_in_plane(cores, steps)


def filled_in_plane(mask: np.ndarray, grid: Grid | None = None) -> np.ndarray:
    """Return a mask with the holes of each slice filled. With a grid, the slices are its most nearly axial planes."""
    filled = mask.copy()
    for plane in np.moveaxis(filled, grid.axial_array_axis if grid else 0, 0):
        if plane.any():
            gaps, count = connected_parts(~plane)
            enclosed = np.ones(count + 1, bool)
            enclosed[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = False
            plane |= enclosed[gaps]
    return filled


def grown_in_plane(mask: np.ndarray, steps: int = 1) -> np.ndarray:
    """Return a mask dilated `steps` times by a cross along its last two axes. It is many times faster than scipy."""
    for _ in range(steps):
        before = mask
        mask = before.copy()
        mask[..., 1:, :] |= before[..., :-1, :]
        mask[..., :-1, :] |= before[..., 1:, :]
        mask[..., 1:] |= before[..., :-1]
        mask[..., :-1] |= before[..., 1:]
    return mask


def shrunk_in_plane(mask: np.ndarray, steps: int = 1) -> np.ndarray:
    """Return a mask without `steps` pixels of its rim in each slice. The edge of the image doesn't count as a rim."""
    return ~grown_in_plane(~mask, steps)


def reaching_in(marked: np.ndarray) -> np.ndarray:
    """Return the marked pixels that an unbroken run of marked ones joins to either end of their row."""
    from_left = np.logical_and.accumulate(marked, axis=-1)
    from_right = np.logical_and.accumulate(marked[..., ::-1], axis=-1)[..., ::-1]
    return np.asarray(from_left | from_right)
