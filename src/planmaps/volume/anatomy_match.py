"""Whether two volumes show the same anatomy in the same place, judged by a few coarse slices of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from planmaps.volume.grid import Grid
from planmaps.volume.masks import body_mask, filled_in_plane, grown_in_plane, shrunk_in_plane
from planmaps.volume.quantities import LARGEST_RELATIVE_VALUE
from planmaps.volume.resample import outside, resampled
from planmaps.volume.series import PADDING_HU, Series
from planmaps.volume.structure import Structure

_SLICES = 5
_PIXEL_MM = 2.0
_ANATOMICAL_QUANTITIES = (None, "rsp", "density", "electron-density", "pseudo-ct")
_TISSUE_HU = -500.0
_BONE_HU = 250.0
_MR_TISSUE_SHARES = (0.15, 0.05)
"""Of the 98th percentile: the signal above which there is surely tissue, and that below which there is surely none."""
_SAME_SCAN_MM = 2.0
"""Chosen on 14 real head MRs. Each lay within 1.4 mm of its own pseudo-CT, and 2 to 18 mm from another scan's."""
_SAME_PLACE_MM = 8.0
"""It leaves room for a change of posture or weight between two scans."""
_SAME_SCAN_BONE = 0.8
_SAME_PLACE_BONE = 0.5
_FEWEST_PIXELS = 100


@dataclass(frozen=True)
class AnatomyMatch:
    """How well two volumes agree.

    Attributes:
        skin_distance_mm: The area in which only one has body, divided by the length of the outline. It is infinite
            if they share no tissue.
        bone_overlap: The share of bone that has bone within two pixels in the other volume, for the volume in which
            that share is larger. It is None unless both show bone as a CT does.
    """

    skin_distance_mm: float
    bone_overlap: float | None

    @property
    def is_same_scan(self) -> bool:
        """Whether one can have been made from the other."""
        return self._is_within(_SAME_SCAN_MM, _SAME_SCAN_BONE)

    @property
    def is_same_place(self) -> bool:
        """Whether they can be two registered scans of one patient."""
        return self._is_within(_SAME_PLACE_MM, _SAME_PLACE_BONE)

    def _is_within(self, most_mm: float, least_overlap: float) -> bool:
        return self.skin_distance_mm <= most_mm and (self.bone_overlap is None or self.bone_overlap >= least_overlap)


@dataclass(frozen=True)
class _Anatomy:
    solid: np.ndarray
    perhaps_solid: np.ndarray
    """In an MR this includes faint signal, as far from a coil."""
    bone: np.ndarray | None
    """None for an MR."""


def match_anatomy(one: Series, other: Series) -> AnatomyMatch | None:
    """Compare two volumes where both have data. Return None if either shows no body against air."""
    if one.quantity not in _ANATOMICAL_QUANTITIES or other.quantity not in _ANATOMICAL_QUANTITIES:
        return None
    planes = _shared_planes(one, other.grid)
    if not planes:
        # One slice says too little of where the rest of its series lies.
        return None if min(one.grid.size[2], other.grid.size[2]) == 1 else AnatomyMatch(np.inf, None)
    values = _on_planes(one, planes)
    other_values = _on_planes(other, planes)
    known = (values >= PADDING_HU) & (other_values >= PADDING_HU)
    ours = _anatomy(one, values)
    theirs = _anatomy(other, other_values)
    if ours is None or theirs is None:
        return None
    spacing_mm = planes[0].spacing_mm
    body = body_mask(ours.solid, spacing_mm)
    other_body = body_mask(theirs.solid, spacing_mm)
    outlines = [grown_in_plane(mask) & ~mask & known for mask in (body, other_body)]
    outline_pixels = np.mean([np.count_nonzero(outline) for outline in outlines])
    if outline_pixels < _FEWEST_PIXELS or not body.any() or not other_body.any():
        return None
    # What either calls solid but not body, such as a couch that only one has joined to it, counts for neither.
    differing = (body & ~other_body & ~theirs.perhaps_solid) | (other_body & ~body & ~ours.perhaps_solid)
    distance_mm = np.count_nonzero(differing & known) / outline_pixels * float(np.mean(spacing_mm[:2]))
    if not (body & other_body).any():
        distance_mm = np.inf
    overlap = _bone_overlap(ours.bone, theirs.bone, known & (body | other_body))
    return AnatomyMatch(float(distance_mm), overlap)


def share_in_body(structures: Sequence[Structure], volume: Series) -> float | None:
    """Return the largest share that any structure has in the volume's body, or None if that can't be told."""
    if volume.quantity not in _ANATOMICAL_QUANTITIES:
        return None
    planes = _shared_planes(volume, volume.grid)
    anatomy = _anatomy(volume, _on_planes(volume, planes))
    if anatomy is None:
        return None
    body = body_mask(anatomy.solid, planes[0].spacing_mm)
    shares = []
    for structure in structures:
        inside = np.concatenate([structure.mask(plane) for plane in planes])
        if not inside.any():
            return None  # it lies between the planes, and may well be in the body
        shares.append(float(body[inside].mean()))
    return max(shares, default=None)


def _shared_planes(series: Series, other: Grid) -> list[Grid]:
    """Return coarse grids on a few of the slices of a volume that reach into another grid."""
    grid = series.grid
    reached = grid.indices(other.corners_mm())[:, 2]
    margin = other.spacing_mm[2] / grid.spacing_mm[2] / 2
    first = max(0, int(np.ceil(reached.min() - margin)))
    last = min(grid.size[2] - 1, int(np.floor(reached.max() + margin)))
    if last < first:
        return []
    indices = np.unique((first + (np.arange(_SLICES) + 0.5) * (last - first + 1) / _SLICES).astype(int))
    # Every so many pixels are taken or, across thick slices, each is taken several times.
    ratios = _PIXEL_MM / np.array(grid.spacing_mm[:2])
    steps = np.where(ratios > 0.6, np.rint(ratios), 1 / np.rint(1 / ratios).clip(1))
    size = (*np.ceil(grid.size[:2] / steps).astype(int).tolist(), 1)
    spacing_mm = (*(steps * grid.spacing_mm[:2]).tolist(), grid.spacing_mm[2])
    planes = [replace(grid.slab(k, k + 1), size=size, spacing_mm=spacing_mm) for k in indices.tolist()]
    beyond = [outside(other, plane) for plane in planes]
    return [plane for plane, read in zip(planes, beyond, strict=True) if read is None or not read(0, 1).all()]


def _on_planes(series: Series, planes: Sequence[Grid]) -> np.ndarray:
    """Return the nearest values on the planes, and NaN beyond the volume."""
    return np.concatenate([resampled(series, plane, nearest=True, fill=np.nan).slab(0, 1) for plane in planes])


def _anatomy(series: Series, values: np.ndarray) -> _Anatomy | None:
    """Tell tissue and bone from air, on whichever scale the values are."""
    measured = values[values >= PADDING_HU]
    if len(measured) < _FEWEST_PIXELS or series.acquisition.role == "zeff":
        return None
    lowest, highest = np.percentile(measured[:: max(1, len(measured) // 20_000)], [1, 98])
    is_mr = series.acquisition.role == "mr" or (lowest > _TISSUE_HU / 10 and highest > LARGEST_RELATIVE_VALUE)
    if is_mr:
        if lowest >= highest / 10:
            return None
        solid, perhaps_solid = (_closed(values > share * highest) for share in _MR_TISSUE_SHARES)
        return _Anatomy(solid, filled_in_plane(perhaps_solid), None)
    is_relative = lowest > -1 and highest <= LARGEST_RELATIVE_VALUE
    if is_relative and not (measured % 1).any():
        return None  # a label map
    # Bone rises about half as fast in RSP and density as in CT numbers.
    hu = np.where(values > 1, 2000, 1000) * (values - 1) if is_relative else values
    solid = hu > _TISSUE_HU
    return _Anatomy(solid, solid, hu > _BONE_HU) if (hu < _TISSUE_HU).any() and solid.any() else None


def _closed(mask: np.ndarray) -> np.ndarray:
    """Closing an MR's dark skull keeps its thin scalp from being taken for a mask."""
    return shrunk_in_plane(grown_in_plane(mask, 3), 3)


def _bone_overlap(one: np.ndarray | None, other: np.ndarray | None, counted: np.ndarray) -> float | None:
    if one is None or other is None:
        return None
    one = one & counted
    other = other & counted
    if min(np.count_nonzero(one), np.count_nonzero(other)) < _FEWEST_PIXELS:
        return None
    return max(float(grown_in_plane(other, 2)[one].mean()), float(grown_in_plane(one, 2)[other].mean()))
