"""Carrying atlases onto a patient.

An atlas's CT is registered to the network's pseudo-CT, whatever the sequences. A pair whose MR is like the patient's
is registered by MR and CT together: the MRs hold where the network errs, and the CTs tell bone from air and fluid.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from planmaps.errors import PlanmapsError
from planmaps.parallel import in_threads
from planmaps.progress import Progress
from planmaps.pseudoct.head.matching import LOSS_VOXEL_MM, lost_tissue, thin_slices, windowed
from planmaps.pseudoct.head.mr import FINEST_MM, HeadMR
from planmaps.pseudoct.head.regions import AIR_HU, Region
from planmaps.pseudoct.head.survey import grown
from planmaps.pseudoct.library.atlas import COVERED_BIT, STORED_BRAIN, Atlas
from planmaps.registration import Registration, register
from planmaps.volume.grid import Grid
from planmaps.volume.raster import Raster, nearest_onto, regridded, respaced, within_grid

LEAST_QUALITY = 0.4
_LEAST_QUALITY_WITH_MR = 0.55
"""Real MRs of like contrast reach 0.7. Below this, the atlas is registered by its CT alone."""
_LEAST_SHARE_OF_MEDIAN = 0.75
_BRIGHTEST = 1.1
"""Of the brain's signal. Brighter tissues vary with the sequence, and would outweigh the skull."""
_SIGNAL_BY_HU = ((AIR_HU, 0, 1100), (0.0, 0.75, 0.0))
"""Added to an MR, so that air and dense bone are far darker than any tissue. Chosen on drawn pairs and one real one."""
_COARSE_MM = 2.0
"""Registration looks no finer than this."""
_SAMPLED_MARGIN_MM = 3.0
_SCALES = (0.55, 1.8)
"""One head is never less or more than this times another, along any axis."""


@dataclass(frozen=True)
class FusionTarget:
    """A patient's head on the grid where atlases are fused: cropped, and no finer than they are.

    Attributes:
        mr: The signal, free of bias and with the brain at 1.
        hu: The network's pseudo-CT.
        uncertainty_hu: Its standard uncertainty.
        regions: The network's regions.
        grid: Where the voxels lie.
        weighting: That of the MR.
    """

    mr: np.ndarray
    hu: np.ndarray
    uncertainty_hu: np.ndarray
    regions: np.ndarray
    grid: Grid
    weighting: str

    @classmethod
    def of(cls, head: HeadMR, spacing_mm: float = FINEST_MM) -> "FusionTarget":
        """Crop a head, and average it along each axis that is finer than `spacing_mm`."""
        mr = head.cropped(head.voxels).coarse(spacing_mm)
        anatomy = head.anatomy
        hu, uncertainty_hu = (
            head.cropped(voxels).on(mr.grid).voxels for voxels in (anatomy.hu, anatomy.uncertainty_hu)
        )
        regions = nearest_onto(Raster(anatomy.regions, head.grid), mr.grid)
        return cls(mr.voxels, hu, uncertainty_hu, regions, mr.grid, head.weighting)

    @cached_property
    def mask(self) -> np.ndarray:
        """Everything inside the skin."""
        return self.regions != Region.OUTSIDE

    @cached_property
    def near_head(self) -> Raster:
        """Where atlases are sampled: the head with a margin, in slices that are thin even where the MR's are not."""
        thin = thin_slices(self.grid)
        margin_mm = max(_SAMPLED_MARGIN_MM, *thin.spacing_mm)
        return Raster(grown(nearest_onto(Raster(self.mask, self.grid), thin), thin, margin_mm), thin)

    @cached_property
    def coarse_hu(self) -> Raster:
        """What each atlas is held against, to find the tissue that it has lost."""
        return Raster(self.hu, self.grid).coarse(LOSS_VOXEL_MM)

    @cached_property
    def registered_image(self) -> Raster:
        """What atlases are registered to."""
        return windowed(Raster(self.hu, self.grid))

    @cached_property
    def registered_image_with_mr(self) -> Raster:
        """What pairs of the patient's weighting are registered to."""
        return with_bone_and_air(Raster(self.mr, self.grid), 1, Raster(self.hu, self.grid))


@dataclass(frozen=True)
class DeformedAtlas:
    """An atlas on the target's grid.

    Attributes:
        name: Its name in the library.
        quality: That of its registration, from 0 to 1.
        mr: int16 with the brain at `STORED_BRAIN`, or None unless it has an MR of the target's weighting.
        ct: int16 HU.
        covered: Where the CT can be believed.
        size: That of its head, relative to the patient's.
    """

    name: str
    quality: float
    mr: np.ndarray | None
    ct: np.ndarray
    covered: np.ndarray
    size: float

    @property
    def failed(self) -> bool:
        """Whether its registration failed outright."""
        return self.quality < LEAST_QUALITY


def deformed(target: FusionTarget, atlas: Atlas) -> DeformedAtlas:
    """Register one atlas to the target, and resample it."""
    volumes = replace(atlas).volumes  # a copy, so that a large library is never in memory at once
    same_weighting = atlas.record["weighting"] == target.weighting
    found = None
    if same_weighting:
        found = register(target.registered_image_with_mr, with_bone_and_air(volumes["mr"], STORED_BRAIN, volumes["ct"]))
    if found is None or found.quality < _LEAST_QUALITY_WITH_MR:
        found = register(target.registered_image, windowed(volumes["ct"]))
    scales = np.linalg.svd(found.linear[:3, :3], compute_uv=False)
    quality = found.quality if _SCALES[0] < scales.min() and scales.max() < _SCALES[1] else 0.0

    hu, mr = _carried(volumes["ct"], volumes["mr"] if same_weighting else None, found, target)
    covered = _covered(volumes["regions"], found, target.grid) & ~lost_tissue(target.coarse_hu, Raster(hu, target.grid))
    return DeformedAtlas(atlas.name, quality, mr, hu, covered, float(np.cbrt(scales.prod())))


def _carried(
    ct: Raster, mr: Raster | None, found: Registration, target: FusionTarget
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return an atlas's CT and MR on the target's grid, as int16."""
    near = target.near_head

    def on_target(volumes: list[Raster], backgrounds: list[float]) -> list[np.ndarray]:
        moved = found.carried_within(volumes, near, backgrounds)
        if near.grid.matches(target.grid):
            return moved
        return [np.rint(regridded(one, near.grid, target.grid)).astype(np.int16) for one in moved]

    if mr is not None and mr.grid == ct.grid:
        hu, signal = on_target([ct, mr], [AIR_HU, 0])
        return hu, signal
    return on_target([ct], [AIR_HU])[0], None if mr is None else on_target([mr], [0])[0]


def with_bone_and_air(mr: Raster, brain_signal: float, hu: Raster) -> Raster:
    """Return one image that shows an MR's soft tissues, and the bone and air of a CT with the same axes."""
    signal = Raster(np.minimum(mr.voxels, mr.voxels.dtype.type(_BRIGHTEST * brain_signal)), mr.grid).coarse(_COARSE_MM)
    added = np.interp(hu.on(signal.grid).voxels, *_SIGNAL_BY_HU).astype(np.float32)
    return Raster(signal.voxels / np.float32(brain_signal) + added, signal.grid)


def _covered(regions: Raster, found: Registration, grid: Grid) -> np.ndarray:
    """Return where on a grid the registered atlas has a CT."""
    coarse = respaced(grid, np.maximum(grid.spacing_mm, _COARSE_MM).tolist())
    indices = found.indices(coarse, regions.grid)
    covered = (regions.nearest(indices) & COVERED_BIT > 0) & within_grid(indices, regions.grid)
    return nearest_onto(Raster(covered, coarse), grid)


def deform_all(
    target: FusionTarget,
    atlases: Sequence[Atlas],
    known: dict[str, DeformedAtlas],
    executor: Executor | None,
    progress: Progress,
) -> list[DeformedAtlas]:
    """Return each atlas on the target. `known` holds by name what was deformed onto it before, and gains the rest."""
    missing = [atlas for atlas in atlases if atlas.name not in known]
    for done in in_threads(partial(deformed, target), missing, progress, "Registering atlases", executor):
        known[done.name] = done
    return [known[atlas.name] for atlas in atlases]


def well_registered(atlases: Sequence[DeformedAtlas]) -> list[DeformedAtlas]:
    """Return those whose registration neither failed nor is far worse than the others'."""
    least = _LEAST_SHARE_OF_MEDIAN * float(np.median([atlas.quality for atlas in atlases]))
    return [atlas for atlas in atlases if not atlas.failed and atlas.quality >= least]


def at_least_one_registered(atlases: Sequence[DeformedAtlas]) -> list[DeformedAtlas]:
    """Return those that are `well_registered`, or refuse if there is none."""
    kept = well_registered(atlases)
    if not kept:
        best = max(atlases, key=lambda atlas: atlas.quality)
        raise PlanmapsError(
            f"No atlas could be registered to this MR: the best, {best.name}, has the quality {best.quality:.2f}, and "
            f"{LEAST_QUALITY} is the least. Check the atlases' pictures, or use the method network, which needs none."
        )
    return kept


def covered_by_any(atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    """Return where any of them has a CT."""
    return reduce(np.logical_or, (atlas.covered for atlas in atlases))


def covered_mean(atlases: Sequence[DeformedAtlas], values: Callable[[DeformedAtlas], np.ndarray]) -> np.ndarray:
    """Return the mean over the atlases that cover each voxel, and 0 where none does."""
    total, count = np.zeros((2, *atlases[0].ct.shape), np.float32)
    for atlas in atlases:
        total += values(atlas) * atlas.covered
        count += atlas.covered
    return total / np.maximum(count, 1)


def mean_hu(atlases: Sequence[DeformedAtlas]) -> np.ndarray:
    """Return the mean of the CTs that cover each voxel, and water where none does."""
    return covered_mean(atlases, lambda atlas: atlas.ct)
