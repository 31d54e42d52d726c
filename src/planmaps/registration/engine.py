"""The stages of a registration, from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from planmaps.errors import PlanmapsError
from planmaps.progress import Progress, silent
from planmaps.registration.deformable import Field, Level, Schedule
from planmaps.registration.linear import QUARTER_TURNS, TILTS, Information, starts
from planmaps.registration.measures import mapped_difference, mutual_information
from planmaps.volume.grid import Grid
from planmaps.volume.raster import Raster, values_at

Kind = Literal["rigid", "affine", "deformable", "motion"]

_FINEST_MM = 2.0
_MOST_VOXELS = 3e6  # at the finest level; a larger volume is registered at a coarser one
_POINTS = (2500, 10_000, 40_000)  # at which mutual information is sampled, from the coarsest level to the finest
_NEWTON_STEPS = 20
# A symmetric object fits in many poses, so a stranger pose has to fit better. These multiply a pose's merit.
_FAVOUR_FOR_HEADER = 1.02
_FAVOUR_FOR_QUARTER_TURN = 0.9
_AFFINE = ("affine", "deformable")
_FORCES = {"deformable": mutual_information, "motion": mapped_difference}
# One for each level. Coarse images show little, and a supple field would slide along what they show.
_SCHEDULES = {
    "deformable": (
        Schedule(steps=8, stiffness=0.8, node_voxels=2.0, momentum=0.5, pooling_nodes=0.6, damping=0.7),
        Schedule(steps=12, stiffness=0.45, node_voxels=2.0, momentum=0.7, pooling_nodes=0.6, damping=0.7),
        Schedule(steps=3, stiffness=0.36, node_voxels=2.0, momentum=0.9, pooling_nodes=0.6, damping=0.7),
    ),
    "motion": (Schedule(4, 1.0, 2.5), Schedule(8, 0.7, 2.5), Schedule(8, 0.7, 2.5)),
}


@dataclass(frozen=True)
class Registration:
    """A map from points of the fixed image to points of the moving one: `field`'s shifts, then `linear`."""

    linear: np.ndarray
    """4 × 4, in LPS millimetres."""
    field: Field
    quality: float
    """The mean squared local correlation of the aligned images, from 0 to 1.

    A supple field makes even a wrong pose fit, so for `deformable` it is the geometric mean of before and after it.
    """

    @classmethod
    def identity(cls, grid: Grid) -> "Registration":
        """Return the registration of images that are known to share their coordinates."""
        return cls(np.eye(4), Field.zero(grid, 1e6), 1.0)

    @property
    def transform(self) -> sitk.Transform:
        """The transform for `sitk.Resample(moving, fixed, transform)`."""
        affine = sitk.AffineTransform(self.linear[:3, :3].ravel().tolist(), self.linear[:3, 3].tolist())
        if not self.field.shifts_mm.any():
            return affine
        nodes = self.field.nodes
        shifts = sitk.Compose([nodes.image(along) for along in self._shifts_lps_mm()])
        return sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(shifts)])

    def _shifts_lps_mm(self) -> np.ndarray:
        return np.tensordot(np.reshape(self.field.nodes.direction, (3, 3)), self.field.shifts_mm, 1)

    def displacement_mm(self, points_mm: ArrayLike) -> np.ndarray:
        """Return how far each of (..., 3) fixed points moves."""
        points_mm = np.asarray(points_mm, float)
        nodes = self.field.nodes
        indices = np.moveaxis(nodes.indices(points_mm), -1, 0)
        shifted = points_mm + np.stack([Raster(along, nodes).at(indices) for along in self._shifts_lps_mm()], axis=-1)
        return shifted @ self.linear[:3, :3].T + self.linear[:3, 3] - points_mm

    def indices(self, grid: Grid, moving: Grid) -> np.ndarray:
        """Return the (3, k, j, i) indices in `moving` of the voxels of a grid that has the fixed image's axes."""
        return self.field.indices(grid, self.linear, moving)

    def carried(self, moving: Raster, grid: Grid) -> np.ndarray:
        """Return a moving volume's trilinear values on a grid that has the fixed image's axes."""
        voxels = np.empty(grid.shape, np.float32)
        for slab, indices in self.field.indices_by_slab(grid, self.linear, moving.grid):
            voxels[slab] = moving.at(indices)
        return voxels

    def carried_within(self, volumes: Sequence[Raster], mask: Raster, backgrounds: Sequence[float]) -> list[np.ndarray]:
        """Return the same, rounded to int16, for volumes that share a grid. Beyond the mask each has its background."""
        results = [np.full(mask.grid.shape, background, np.int16) for background in backgrounds]
        for slab, indices in self.field.indices_by_slab(mask.grid, self.linear, volumes[0].grid):
            inside = mask.voxels[slab]
            chosen = np.array([along[inside] for along in indices])
            for result, values in zip(results, values_at(volumes, chosen), strict=True):
                result[slab][inside] = np.rint(values).astype(np.int16)
        return results


def register(
    fixed: sitk.Image | Raster,
    moving: sitk.Image | Raster,
    kind: Kind = "deformable",
    *,
    mask: sitk.Image | Raster | None = None,
    progress: Progress = silent,
) -> Registration:
    """Align two volumes of any contrast, pose and field of view.

    Args:
        fixed: The volume that stays.
        moving: The volume that is brought onto it.
        kind: `rigid`, `affine`, `deformable` (affine and then a field, for two people) or `motion` (rigid and then a
            stiffer field, for one person scanned twice with a similar contrast).
        mask: On the fixed grid, limits the comparison to where it is not 0.
        progress: Hears of each stage, and may cancel.

    Example:
        >>> found = register(mr, ct, "rigid")
        >>> aligned = sitk.Resample(ct, mr, found.transform)
    """
    images = Raster.of(fixed), Raster.of(moving)
    if any(min(image.grid.size) < 2 for image in images):
        raise PlanmapsError("Registration needs volumes of at least two slices.")
    extent_mm = np.multiply(images[0].grid.size, images[0].grid.spacing_mm)
    finest_mm = max(_FINEST_MM, float(extent_mm.prod() / _MOST_VOXELS) ** (1 / 3))
    fixed_levels, moving_levels = (_pyramid(image, finest_mm) for image in images)
    masks = [None if mask is None else Raster.of(mask).on(level.grid).voxels > 0.5 for level in fixed_levels]
    levels = list(zip(fixed_levels, moving_levels, masks, strict=True))

    progress(0.1, "Aligning")
    affine = kind in _AFFINE
    poses = _coarse_alignment(*levels[0], kind)[None]
    poses = Information(*levels[1], _POINTS[1]).maximise(poses, affine, _NEWTON_STEPS)
    if kind != "deformable":
        poses = Information(*levels[2], _POINTS[2]).maximise(poses, affine, _NEWTON_STEPS)
    linear = poses[0]

    no_field = Registration.identity(images[0].grid).field
    field = no_field
    if kind in _SCHEDULES:
        for done, level, schedule in zip((0.3, 0.4, 0.55), levels, _SCHEDULES[kind], strict=True):
            progress(done, "Deforming")
            field = Level(*level, linear).improved(field, _FORCES[kind], schedule)
    middle = Level(*levels[1], linear)
    quality = middle.quality(field)
    if kind == "deformable":
        quality = (quality * middle.quality(no_field)) ** 0.5
    return Registration(linear, field, quality)


def _pyramid(image: Raster, finest_mm: float) -> list[Raster]:
    """Three levels, the coarsest first, scaled so that all but the extreme values lie between 0 and 1."""
    fine = image.coarse(finest_mm)
    low, high = np.percentile(fine.voxels.ravel()[::7], [0.5, 99.8]).tolist()
    if not high - low > 1e-5 * abs(high):
        raise PlanmapsError("A blank image can't be registered.")
    fine = Raster(np.clip((fine.voxels - low) / (high - low), 0, 1), fine.grid)
    return [fine.coarse(4 * finest_mm), fine.coarse(2 * finest_mm), fine]


def _coarse_alignment(fixed: Raster, moving: Raster, mask: np.ndarray | None, kind: Kind) -> np.ndarray:
    """The best that the scanner's own coordinates and the likeliest guesses lead to."""
    information = Information(fixed, moving, mask, _POINTS[0])

    def likeliest(rotations: list[np.ndarray], step_mm: float, count: int) -> np.ndarray:
        poses = starts(fixed, moving, rotations, step_mm)
        return poses[np.argsort(information.merits(poses), kind="stable")[-count:]]

    guesses = [(_FAVOUR_FOR_HEADER, np.eye(4)), *((1.0, guess) for guess in likeliest(TILTS, 15, 4))]
    if kind != "motion":
        guesses += [(_FAVOUR_FOR_QUARTER_TURN, guess) for guess in likeliest(QUARTER_TURNS, 35, 3)]
    favours, poses = map(np.array, zip(*guesses, strict=True))
    poses = information.maximise(poses, False, 15)
    if kind in _AFFINE:
        # Every pose gets its chance: between a child and an adult, the best rigid fit may be upside down.
        poses = information.maximise(poses, True, 15)
    return poses[np.argmax(favours * information.merits(poses))]
