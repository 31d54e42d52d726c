"""Making an atlas of one person's MR and CT: all the work that doesn't depend on a later patient."""

from dataclasses import dataclass

import numpy as np

from planmaps.errors import MismatchError
from planmaps.io.volumes import Volume, open_series
from planmaps.notices import Notice
from planmaps.progress import Progress, within
from planmaps.pseudoct.head.matching import agreement, carried_hu, lost_tissue
from planmaps.pseudoct.head.mr import FINEST_MM, HeadMR, HeadScans
from planmaps.pseudoct.head.regions import AIR_HU, Region
from planmaps.pseudoct.head.survey import grown
from planmaps.pseudoct.library.atlas import COVERED_BIT, HEAD_BIT, STORED_BRAIN, Atlas
from planmaps.pseudoct.library.ct import describe_atlas, hounsfield
from planmaps.registration import Registration, register
from planmaps.remedies import option_name
from planmaps.volume.belonging import OTHER_ANATOMY, OVERRULED, UNCHECKED, Relation, check_together
from planmaps.volume.grid import Grid
from planmaps.volume.raster import Raster, blurred, nearest_onto, respaced, within_grid

MIRRORED = "atlas.mirrored"

LEAST_AGREEMENT = 0.6
"""Of the CT with the network's pseudo-CT. The real pairs at hand reach 0.8, and two people's scans under 0.55."""
_MIRROR_MARGIN = 0.015
"""By how much the CT's mirror image must agree better before the pair is refused."""
_HISTOGRAM_HU = (AIR_HU, -150, 100, 1500)
_HISTOGRAM_LEVELS = (0.0, 0.3, 0.6, 1.0)
"""With `_HISTOGRAM_HU`, gives fat and muscle bins of their own in the mutual information."""
_SCALP_MM = 6.0
_BRIGHTEST_STORED = 30


@dataclass(frozen=True)
class _Target:
    """The MR and the network's view of it, on the atlas's grid."""

    signal: Raster
    hu: Raster
    mask: np.ndarray
    imaged: np.ndarray
    """The head without what was blanked from the MR."""

    def aligned(self, hu: Raster, progress: Progress) -> Registration:
        coarse = hu.coarse(2.0)
        levels = np.interp(coarse.voxels, _HISTOGRAM_HU, _HISTOGRAM_LEVELS).astype(np.float32)
        near = Raster(grown(self.imaged, self.hu.grid, 6), self.hu.grid)
        return register(self.signal, Raster(levels, coarse.grid), "rigid", mask=near, progress=progress)

    def agreement_with(self, hu: Raster, alignment: Registration) -> float:
        own = self.hu.coarse(2.0)
        scanned = within_grid(alignment.indices(own.grid, hu.grid), hu.grid)
        moved_hu = carried_hu(hu.coarse(2.0), alignment, own.grid)
        lost = lost_tissue(own, Raster(moved_hu, own.grid))
        shared = scanned & nearest_onto(Raster(self.imaged, self.hu.grid), own.grid) & ~lost
        return agreement(own, moved_hu, shared)


def paired(
    mr: HeadScans,
    ct: Volume,
    name: str,
    scanner: str | None,
    aligned: bool,
    progress: Progress,
    accept_mismatch: bool = False,
) -> Atlas:
    """Align a CT rigidly to the same person's MR, and strip couch, mask and holder.

    Args:
        mr: The MR.
        ct: The CT.
        name: The atlas's name.
        scanner: The CT scanner and voltage, if the files don't say.
        aligned: The two share their coordinates already, so they are only checked.
        progress: Hears of each step, and may cancel.
        accept_mismatch: Keep a pair whose headers name two patients, or whose CT seems to be mirrored.

    Raises:
        MismatchError: They don't show the same head, or one is the other's mirror image.
    """
    head = HeadMR.open(mr, within(progress, 0, 0.3))
    series = open_series(ct, "ct")
    hu = hounsfield(series)
    found = check_together(
        head.series, series, Relation.SAME_PATIENT, what="The MR and the CT", accept_mismatch=accept_mismatch
    )
    notices = [notice for notice in found if notice.code != UNCHECKED]  # their anatomy is compared below
    signal = head.cropped(head.voxels).coarse(FINEST_MM)
    grid = signal.grid
    regions = nearest_onto(Raster(head.anatomy.regions, head.grid), grid)
    mask = regions != Region.OUTSIDE
    target = _Target(signal, head.cropped(head.anatomy.hu).on(grid), mask, mask & (regions != Region.REMOVED))

    alignment = Registration.identity(grid) if aligned else target.aligned(hu, within(progress, 0.3, 0.5))
    quality = target.agreement_with(hu, alignment)
    mirror_image = Raster(np.ascontiguousarray(hu.voxels[:, :, ::-1]), hu.grid)
    mirrored_quality = target.agreement_with(mirror_image, target.aligned(mirror_image, within(progress, 0.5, 0.7)))
    names = f"{series.name} can't be aligned with {head.series.name}"
    if mirrored_quality > max(quality + _MIRROR_MARGIN, LEAST_AGREEMENT) and (quality > LEAST_AGREEMENT or not aligned):
        finding = f"the CT's mirror image agrees with the MR by {mirrored_quality:.2f}, and the CT by {quality:.2f}"
        if not accept_mismatch:
            raise MismatchError(
                f"{names}: {finding}. One of them has left and right exchanged. Export it again or, if you know that "
                f"both are right, use {option_name('accept_mismatch')}.",
                code=MIRRORED,
            )
        notices.append(
            Notice(OVERRULED, f"The pair was kept at the user's request, although {finding}.", mismatch=MIRRORED)
        )
    if quality < LEAST_AGREEMENT:
        raise MismatchError(
            f"{names}: the CT's bone and air agree with the MR's by {quality:.2f}, and {LEAST_AGREEMENT} is the least "
            "for a true pair. Check that both show the same person's head, the right way round.",
            code=OTHER_ANATOMY,
        )

    progress(0.7, "Removing couch and mask")
    fine = _as_fine_as(grid, series.grid)
    moved = Raster(alignment.carried(hu, fine), fine)
    seen = moved.on(grid)
    scanned = within_grid(alignment.indices(grid, hu.grid), hu.grid)
    lost = scanned & lost_tissue(target.hu, seen)
    covered = scanned & ~lost & (regions != Region.REMOVED)
    kept = Raster(blurred(mask, grid, 1.5), grid).on(fine).voxels > 0.1
    volumes = {
        "mr": Raster(np.rint(np.minimum(signal.voxels, _BRIGHTEST_STORED) * STORED_BRAIN).astype(np.int16), grid),
        "regions": Raster((HEAD_BIT * mask + COVERED_BIT * covered).astype(np.uint8), grid),
        "ct": Raster(np.rint(np.where(kept, moved.voxels, AIR_HU)).astype(np.int16), fine),
    }

    top_mm = grid.points_mm(np.argwhere(mask & covered)[::17, ::-1])[:, 2].max()
    misses_vertex = "top" in head.cut_sides or top_mm < head.survey.body_mm[:, 2].max() - _SCALP_MM
    lost_cm3 = np.count_nonzero(lost & mask) * grid.voxel_cm3
    record = describe_atlas(series, scanner, seen, mask, mask & covered, misses_vertex=misses_vertex, lost_cm3=lost_cm3)
    record |= {
        "weighting": head.weighting,
        "child": head.series.acquisition.child,
        "brain_signal": head.brain_signal,
        "quality": round(quality, 3),
        "source_sha256": head.digest(),
        "mr_to_ct": alignment.linear.round(6).tolist(),
        "warnings": [*record["warnings"], *notices],
    }
    return Atlas(name, record, volumes.copy)


def _as_fine_as(grid: Grid, ct: Grid) -> Grid:
    """Return `grid` with its thick slices split, so that a thin-slice CT keeps its sharp bone."""
    nearest = np.abs(np.reshape(grid.direction, (3, 3)).T @ np.reshape(ct.direction, (3, 3))).argmax(axis=1)
    parts = np.maximum(np.rint(grid.spacing_mm / np.maximum(np.take(ct.spacing_mm, nearest), 1.25) + 1e-3), 1)
    return respaced(grid, (grid.spacing_mm / parts).tolist())
