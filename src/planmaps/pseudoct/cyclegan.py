"""The cycle-GAN as a pseudo-CT method, for libraries of tens of pairs. It needs no registration to apply."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from planmaps.errors import PlanmapsError
from planmaps.io.grid import Grid
from planmaps.io.modelfile import ModelFile
from planmaps.io.quantities import Flag
from planmaps.nets.gan_design import Design
from planmaps.nets.gan_options import GanOptions, Recipe, Task, reweighted
from planmaps.nets.patches import Augmentation, Pair, Patch, digest_of, split_subjects, voxel_samples
from planmaps.nets.tiles import Shape
from planmaps.nets.voxel_map import VoxelMap
from planmaps.optional import require
from planmaps.options import option
from planmaps.progress import Progress, within
from planmaps.pseudoct.atlas import Atlas
from planmaps.pseudoct.library import AtlasLibrary
from planmaps.pseudoct.method import Estimate, Estimator, PseudoCTMethod
from planmaps.pseudoct.mr import HeadMR

if TYPE_CHECKING:
    from planmaps.nets.generator import TrainedGenerator

SMALL_RECIPE = Recipe(
    Design((8, 16, 32, 32), cubic=True, block_kernel=1),
    patch=(16, 32, 32),
    batch=4,
    steps=3000,
    learning_rate=4e-3,
    momentum=0.9,
    unit=0.5,
    warm_up=0.9,
)
_AUGMENTATION = Augmentation(turn_deg=15, tilt_deg=15, scaling=0.15, flips=(False, False, True), exact_share=0.3)
_REACH = 3.071
"""Both generators start from water, and their tanh reaches 3071 HU."""
_MR_DETAIL = 0.2
_BRIGHTEST = 4.0  # times the brain's signal
_DEPTH_MM = 25.0
_LEAST_UNCERTAINTY_HU = 10.0


@dataclass(frozen=True, kw_only=True)
class HeadCycleGAN(PseudoCTMethod, GanOptions):
    # A CT says little of the MR, so at their dual-energy weights these terms spoil a small network.
    cycle_weight: float = reweighted("cycle_weight", 0.2)
    adversarial_weight: float = reweighted("adversarial_weight", 0.05)
    gradient_weight: float = reweighted("gradient_weight", 0.1)
    voxel_mm: float = option(2.0, "The voxel size at which the network works, whatever the MR's.", low=0.8, high=6)

    def train(self, library: AtlasLibrary, progress: Progress) -> Estimator:
        require("torch", "The cycle-GAN")
        from planmaps.nets.gan_training import Training

        weightings = sorted({atlas.record["weighting"] for atlas in library})
        if len(weightings) > 1:
            raise PlanmapsError(
                f"A network needs MRs of one weighting, and the library has {' and '.join(weightings)}."
            )
        pairs = []
        for done, name in enumerate(library.names):
            progress(0.05 * done / len(library), "Reading the library")
            pairs.append(_pair(library[name], self.voxel_mm))
        training, held_out = split_subjects(pairs, self.seed)
        sampler = partial(_patch, training)
        x, y = voxel_samples(sampler, SMALL_RECIPE.patch, self.seed)
        starts = VoxelMap.constant(2, np.ones(1)), VoxelMap.constant(1, np.ones(2))
        task = Task(sampler, partial(_patch, held_out or training), *starts, _REACH, digest_of(pairs))
        recipe = self.recipe(SMALL_RECIPE)
        recipe = replace(recipe, design=replace(recipe.design, detail=_MR_DETAIL, correction=_REACH))
        weights, record = Training(task, recipe, self).run(within(progress, 0.05, 0.95))

        record |= {"weighting": weightings[0], "training_subjects": len(training), "validation_subjects": len(held_out)}
        network = _Network(weights, record, self.voxel_mm)
        # A network knows its own training heads too well to show its error; a voxel map can't learn them by heart.
        error_map, mae_hu = _errors(
            network.generator if held_out else _voxelwise(VoxelMap.fit(x, y)), held_out or training
        )
        weights |= {f"error.{name}": array for name, array in asdict(error_map).items()}
        record |= {"validation_mae_hu": mae_hu if held_out else None, "brightest": float(x[:, 0].max())}
        return _Network(weights, record, self.voxel_mm)

    def estimator(self, stored: ModelFile) -> Estimator:
        return _Network(stored.arrays, stored.manifest["fit"], self.voxel_mm)


class _Network:
    def __init__(self, arrays: dict[str, np.ndarray], record: dict[str, Any], voxel_mm: float) -> None:
        self._arrays, self._record, self._voxel_mm = arrays, record, voxel_mm

    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays

    def record(self) -> dict[str, Any]:
        return self._record

    @cached_property
    def generator(self) -> "TrainedGenerator":
        require("torch", "A cycle-GAN model")
        from planmaps.nets.generator import TrainedGenerator

        return TrainedGenerator(self._arrays)

    def __call__(self, head: HeadMR, progress: Progress) -> Estimate:
        if head.weighting != self._record["weighting"]:
            raise PlanmapsError(
                f"The network was trained on {self._record['weighting']} images, and this MR is {head.weighting}. "
                "Give an MR of the library's sequence."
            )
        grid, source = _source(head, self._voxel_mm)
        (made,) = self.generator(source, progress=progress)
        error = VoxelMap.stored_in(self._arrays, "error.")(_clues(made))[..., 0]
        hu, uncertainty = (_resampled(voxels, grid, head.grid) for voxels in (1000 * (made - 1), 1000 * error))
        unseen = _resampled(source[0], grid, head.grid) > 1.1 * self._record["brightest"]
        warnings = []
        if (count := self._record["training_subjects"]) < 10:
            warnings.append(
                f"The network learned from only {count} of the tens of heads that it needs. "
                "With so few, the atlas methods are usually more accurate."
            )
        flags = unseen * np.uint16(Flag.OUTSIDE_CALIBRATION)
        return Estimate(hu, np.maximum(uncertainty, _LEAST_UNCERTAINTY_HU), flags, warnings=warnings)


def _resampled(voxels: np.ndarray, source: Grid, target: Grid, extend: bool = True) -> np.ndarray:
    """Beyond the source's faces, their values go on, so that a cut through the head doesn't look like skin."""
    geometry = target.origin_mm, target.spacing_mm, target.direction
    image = source.image(voxels.astype(np.float32, copy=False))
    return sitk.GetArrayFromImage(
        sitk.Resample(image, target.size, sitk.Transform(), sitk.sitkLinear, *geometry, 0.0, sitk.sitkFloat32, extend)
    )


def _upright(head: HeadMR, voxels: np.ndarray, grid: Grid, extend: bool = True) -> np.ndarray:
    coarse = head.cropped(voxels).coarse(grid.spacing_mm[0])
    return _resampled(coarse.voxels, coarse.grid, grid, extend)


def _source(head: HeadMR, voxel_mm: float) -> tuple[Grid, np.ndarray]:
    """An axial grid around the head, and on it the MR and the depth below the skin, which tells skull from sinus."""
    from scipy.ndimage import distance_transform_edt

    corners_mm = head.cropped(head.mask).grid.corners_mm()
    size = np.ceil(np.ptp(corners_mm, axis=0) / voxel_mm - 1e-3).astype(int) + 1
    grid = Grid(tuple(size.tolist()), (voxel_mm,) * 3, tuple(corners_mm.min(axis=0).tolist()))
    mr = _upright(head, np.minimum(head.voxels, _BRIGHTEST) * head.mask, grid)
    depth_mm = distance_transform_edt(_upright(head, head.mask, grid) > 0.5, voxel_mm)
    return grid, np.array([mr, 2 * np.tanh(depth_mm / _DEPTH_MM)], np.float32)


def _pair(atlas: Atlas, voxel_mm: float) -> Pair:
    grid, source = _source(atlas.head, voxel_mm)
    known = _upright(atlas.head, atlas.covered, grid, extend=False) > 0.9
    target = np.where(known, 1 + _upright(atlas.head, atlas.ct, grid) / 1000, np.nan)
    return Pair(source, target[None], known & (source[1] > 0), grid.spacing_mm)


def _patch(pairs: Sequence[Pair], rng: np.random.Generator, shape: Shape) -> Patch:
    """With the changes of gain, contrast and noise that remain between MRs after their preparation."""
    source, target = pairs[rng.integers(len(pairs))].cut(rng, shape, _AUGMENTATION)
    mr = rng.lognormal(0, 0.06) * source[0] ** rng.lognormal(0, 0.1)
    mr += rng.uniform(0, 0.04) * rng.standard_normal(shape) * (source[1] > 0)
    return Patch(source, np.array([np.abs(mr), source[1]]), target)


def _clues(made: np.ndarray) -> np.ndarray:
    """[..., 2]: what a voxel's error is judged by: its value, and the spread of the values around it."""
    from scipy.ndimage import uniform_filter

    return np.stack([made, np.sqrt(np.abs(uniform_filter(made**2, 5) - uniform_filter(made, 5) ** 2))], axis=-1)


def _voxelwise(start: VoxelMap) -> Any:
    return lambda source: np.moveaxis(start(np.moveaxis(source, 0, -1)), -1, 0)


def _errors(generator: Any, pairs: Sequence[Pair]) -> tuple[VoxelMap, float]:
    """A map from `_clues` to the standard deviation that the absolute errors in these heads imply, and their MAE."""
    clues, misses = [], []
    for pair in pairs:
        (made,) = generator(pair.source)
        scored = np.isfinite(pair.target[0]) & (pair.source[1] > 0)
        clues.append(_clues(made)[scored][::7])
        misses.append(np.abs(made - pair.target[0])[scored][::7])
    miss = np.concatenate(misses)
    return VoxelMap.fit(np.concatenate(clues), np.sqrt(np.pi / 2) * miss[:, None]), float(1000 * miss.mean())
