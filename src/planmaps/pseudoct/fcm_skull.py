"""The skull on an MR: the dark shell around the brain, with any marrow between its two tables."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from planmaps.errors import PlanmapsError
from planmaps.pseudoct.fcm_clusters import Clusters
from planmaps.pseudoct.fcm_rays import REACH_MM, Rays, around, directions, offsets_mm
from planmaps.pseudoct.outline import CRANIUM_MM, grown, points_mm
from planmaps.registration.raster import Raster, blurred

_STEP_MM = 0.5
_STEPS_MM = np.arange(-2, 30, _STEP_MM)
"""Where a ray is sampled, from the brain's envelope."""
_LATEST_START_MM = 14.0
_THINNEST_SCALP_MM = 3.5
_SHOULDER_MM = 5.0
_BRIGHT_COST = 0.2
"""A layer of full darkness pays for four times its thickness of bright marrow."""
_MARROW_SIGNAL = 1.25
_USUAL_VAULT_MM = 8.0
_NO_SKIN_MM = 500.0


@dataclass(frozen=True)
class Skull:
    """Its two surfaces and the skin, as radii along `rays`, and what is known of the brain."""

    rays: Rays
    inner_mm: np.ndarray
    outer_mm: np.ndarray
    skin_mm: np.ndarray
    among_brain: np.ndarray
    """Coarse voxels with brain on most sides, such as the cisterns, which rays only graze."""
    frontal_pole_mm: np.ndarray
    occipital_pole_mm: np.ndarray


def find_skull(signal: Raster, body: Raster, clusters: Clusters, bright_fluid: bool) -> Skull:
    """`signal` is 1 in the brain. `body` is the share of head in voxels of about 2 mm, along the same axes."""
    heights_mm = offsets_mm(body.grid, (0, 0, 0))[2]
    deep = grown(body.voxels, body.grid, -22) & (heights_mm > heights_mm[body.voxels > 0.5].max() - 0.7 * CRANIUM_MM)
    core = _brain_core(signal, body, deep, bright_fluid)
    among_brain = blurred(core, body.grid, 10) > 0.4
    rays = Rays(points_mm(core, body.grid).mean(axis=0))
    wide, near = around(14, 31), around(5)
    # Close the fissures, then drop what leaks into the orbits and the neck.
    envelope_mm = rays.last_inside_mm(Raster(core, body.grid))[wide].max(axis=0)[wide].min(axis=0)
    envelope_mm = np.median(envelope_mm[wide], axis=0)[around(9)].mean(axis=0)
    skin_mm = np.median(_skin_mm(rays, signal, body, clusters)[near], axis=0)

    radii_mm = envelope_mm[:, None] + _STEPS_MM
    profiles = rays.profiles(signal, radii_mm)
    gain = np.where(radii_mm < skin_mm[:, None] - _THINNEST_SCALP_MM, _darkness(profiles, clusters) - _BRIGHT_COST, -1)
    start, end = _best_stretch(_with_neighbours(gain))
    if bright_fluid:
        start -= int(1 / _STEP_MM)  # its glare hides the first millimetre of bone
    else:
        fluid = float(np.percentile(signal.on(body.grid).voxels[deep & (among_brain | core)], 0.5))
        start = _start_on_t1(_with_neighbours(profiles), start, end, fluid)
    inner_mm, outer_mm = (radii_mm[:, 0] + (np.median(at[near], axis=0) + 0.5) * _STEP_MM for at in (start, end))
    outer_mm = np.minimum(_under_an_even_scalp(outer_mm, skin_mm), np.maximum(outer_mm, inner_mm + _USUAL_VAULT_MM))
    return Skull(rays, inner_mm, outer_mm, skin_mm, among_brain, *_poles_mm(rays, inner_mm))


def _with_neighbours(profiles: np.ndarray) -> np.ndarray:
    return sum(profiles[others] for others in around(5)) / len(around(5))


def _brain_core(signal: Raster, body: Raster, deep: np.ndarray, bright_fluid: bool) -> np.ndarray:
    """The brain without its outer 4 mm or so, which is enough to part it from scalp, orbits and neck."""
    like_brain = (signal.voxels > 0.6) & (bright_fluid | (signal.voxels < 1.5))
    pure = (Raster(like_brain, signal.grid).on(body.grid).voxels > 0.8) & grown(body.voxels, body.grid, -9)
    share = blurred(pure, body.grid, 3)
    # Wide, dark sulci leave less of the brain bright.
    level = np.clip(np.percentile(share[deep], 35), 0.5, 0.88) if deep.any() else np.inf
    parts, count = ndimage.label(share > level)
    sizes = np.bincount(parts[deep], minlength=count + 1)
    sizes[0] = 0
    if not sizes.any():
        raise PlanmapsError("No brain can be told from the scalp on this MR. Use an atlas library, or give labels.")
    # Both hemispheres count, even if nothing bright joins them.
    return (sizes > 0.3 * sizes.max())[parts]


def _skin_mm(rays: Rays, signal: Raster, body: Raster, clusters: Clusters) -> np.ndarray:
    """Sideways it is the last bright tissue, as an outline that touches the image's edge may hold air."""
    outline_mm = rays.last_inside_mm(body)
    tissue = Raster(signal.voxels > clusters.centres[1], signal.grid).on(body.grid).voxels * body.voxels
    bright_mm = rays.last_inside_mm(Raster(blurred(tissue, body.grid, 1) > 0.3, body.grid))
    skin_mm = np.where(np.abs(directions()[:, 2]) < 0.6, bright_mm, outline_mm)
    into_neck = (outline_mm >= REACH_MM - 1) & (directions()[:, 2] < -0.4)
    return np.where(into_neck | (skin_mm >= REACH_MM - 1), _NO_SKIN_MM, skin_mm)


def _darkness(profiles: np.ndarray, clusters: Clusters) -> np.ndarray:
    """0 to 1: near the darkest cluster, or in a trough, which is all that a table thinner than a voxel leaves."""
    dark, middle, _ = clusters.centres.tolist()
    size = int(_SHOULDER_MM / _STEP_MM) + 1
    before, after = (ndimage.maximum_filter1d(profiles, size, origin=side * (size // 2)) for side in (1, -1))
    of_shoulders = profiles / np.clip(np.minimum(before, after), 0.1, 1.3)
    return np.clip(np.maximum(1 - (profiles - dark) / (1.1 * (middle - dark)), 2 - 2.5 * of_shoulders), 0, 1)


def _start_on_t1(profiles: np.ndarray, start: np.ndarray, end: np.ndarray, fluid: float) -> np.ndarray:
    """Fluid under the skull is dark too: skip up to 3 mm of it. But marrow, brighter than any brain, is skull."""
    steps = np.arange(len(_STEPS_MM))
    latest = np.clip(end - 6 / _STEP_MM, start, start + 3 / _STEP_MM)
    darker = np.cumsum(np.clip(1.1 * fluid - profiles, -0.1, 0.1), axis=1)
    start = np.argmin(np.where((steps >= start[:, None]) & (steps <= latest[:, None]), darker, np.inf), axis=1)
    marrow = (profiles > _MARROW_SIGNAL) & (_STEPS_MM > 2) & (directions()[:, 2:] > 0.1)
    return np.where(marrow.any(axis=1), np.minimum(start, np.argmax(marrow, axis=1) - int(2 / _STEP_MM)), start)


def _under_an_even_scalp(outer_mm: np.ndarray, skin_mm: np.ndarray) -> np.ndarray:
    """Thick slices blur the outer table away at the top, where the scalp has no muscle and an even thickness."""
    up = directions()[:, 2]
    scalp_mm = skin_mm - outer_mm
    sharp = (up > 0.1) & (up < 0.7) & (scalp_mm < 25)
    if not sharp.any():
        return outer_mm
    thickest_mm = np.percentile(scalp_mm[sharp], 40) + np.interp(up, [0.2, 0.6], [10, 1.5])
    return np.where((up > 0.2) & (scalp_mm < 25), np.maximum(outer_mm, skin_mm - thickest_mm), outer_mm)


def _best_stretch(gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along each ray, the steps between which `gain` adds up to the most."""
    total = np.cumsum(gain, axis=1)
    starts = np.where(_STEPS_MM <= _LATEST_START_MM, total, np.inf)
    end = np.argmax(total - np.minimum.accumulate(starts, axis=1), axis=1)
    return np.argmin(np.where(np.arange(len(_STEPS_MM)) <= end[:, None], starts, np.inf), axis=1), end


def _poles_mm(rays: Rays, inner_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The front and the back of the brain, 4 mm under its surface."""
    inside_mm = rays.centre_mm + (np.median(inner_mm[around(9)], axis=0)[:, None] - 4) * directions()
    inside_mm = inside_mm[np.abs(directions()[:, 2]) < 0.5]
    front, back = np.percentile(inside_mm[:, 1], [4, 96])
    return inside_mm[inside_mm[:, 1] <= front].mean(axis=0), inside_mm[inside_mm[:, 1] >= back].mean(axis=0)
