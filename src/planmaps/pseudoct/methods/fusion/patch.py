"""Fusing the atlases with the network, each by its local reliability.

Every atlas offers a correction of the network's pseudo-CT: its difference from it, less what `likeness` explains by
blur and bone density. An offer counts the more, the smaller the corrections around it are, and the better the atlas's
MR matches the patient's where both have one weighting. The offers' mean and the network's value are then weighted by
their inverse variances. The constants were chosen on the two real pairs of the manual and on drawn heads, where halving
or doubling any of them moves the MAE by about 1 HU.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from planmaps.parallel import in_threads
from planmaps.progress import Progress
from planmaps.pseudoct.library.atlas import STORED_BRAIN
from planmaps.pseudoct.methods.fusion.deform import DeformedAtlas, FusionTarget
from planmaps.pseudoct.methods.fusion.likeness import Likeness, bone_excess_hu, patterns
from planmaps.volume.masks import Box
from planmaps.volume.raster import gaussian_matrix, separable

_PATCH_MM = 1.5
"""The standard deviation of the patch's Gaussian window."""
_LEAST_DIFFERENCE_HU = 60.0
"""Patches are compared in units of the network's uncertainty, which counts as no less than this."""
_SELECTIVITY = 4.0
"""An offer whose mean squared difference exceeds the best one's by 1 / this has 1 / e of its weight."""
_MR_DIFFERENCE = 0.2
"""Of the brain's signal. This difference between MRs counts as much as one uncertainty between CTs."""
_BRIGHTEST_MR = 2.0
_ATLAS_VARIANCE = 3.0
"""One atlas that fits well has this times the network's variance."""
_MISMATCH_VARIANCE = 2.0
"""What each unit of the best offer's mean squared difference adds to that."""
_DISSENT_HU = 60.0
_UNCOVERED = 1e4
_TILE = 40


def fuse_with_network(
    target: FusionTarget, atlases: Sequence[DeformedAtlas], progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Return the HU and their uncertainty on the target's grid. Where no atlas covers, the shape is the network's."""
    likeness = Likeness(target)
    amounts = [likeness.amounts(atlas) for atlas in atlases]
    bone_gain = likeness.scanner_gain(atlases)
    corners = product(*(range(0, count, _TILE) for count in target.grid.shape))
    tiles = [tuple(slice(start, start + _TILE) for start in corner) for corner in corners]
    tiles = [tile for tile in tiles if target.mask[tile].any()]
    hu = target.hu.copy()
    uncertainty_hu = target.uncertainty_hu.copy()
    fused = in_threads(partial(_fused_tile, target, atlases, amounts), tiles, progress, "Fusing")
    for tile, (tile_hu, tile_uncertainty_hu) in zip(tiles, fused, strict=True):
        hu[tile] = tile_hu + (bone_gain - 1) * bone_excess_hu(tile_hu)
        uncertainty_hu[tile] = tile_uncertainty_hu
    return hu, uncertainty_hu


def _fused_tile(
    target: FusionTarget, atlases: Sequence[DeformedAtlas], amounts: Sequence[np.ndarray], tile: Box
) -> tuple[np.ndarray, np.ndarray]:
    distances, offers_hu = _offers(target, atlases, amounts, tile)
    best = distances.min(axis=0)
    weights = np.exp(np.maximum((best - distances) * np.float32(_SELECTIVITY), -30))
    total = weights.sum(axis=0)
    atlases_heard = total**2 / np.square(weights).sum(axis=0)
    relative_variance = (_ATLAS_VARIANCE + _MISMATCH_VARIANCE * best) / atlases_heard
    atlas_share = (best < _UNCOVERED) / (1 + relative_variance)
    weights *= atlas_share / total

    # The network is one more offer, which corrects nothing.
    weights = np.concatenate([weights, [1 - atlas_share]])
    offers_hu = np.concatenate([offers_hu, [np.zeros_like(best)]])
    dissent_hu = np.abs(offers_hu - _weighted_mean(offers_hu, weights))
    spread = _weighted_mean(np.square(dissent_hu), weights)
    # A step towards the weighted median, so that air and bone don't average to soft tissue.
    correction_hu = _weighted_mean(offers_hu, weights / (dissent_hu + _DISSENT_HU))
    # Both sources err in the same places, so the atlases take nothing off the network's variance.
    return target.hu[tile] + correction_hu, np.sqrt(target.uncertainty_hu[tile] ** 2 + spread / 4)


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("n...,n...->...", weights, values) / weights.sum(axis=0)


def _offers(
    target: FusionTarget, atlases: Sequence[DeformedAtlas], amounts: Sequence[np.ndarray], tile: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Return each atlas's mean squared difference from the patient and its correction, both as [atlas, k, j, i]."""
    steps_mm = np.array(target.grid.spacing_mm[::-1])
    halo = np.ceil(2 * _PATCH_MM / steps_mm).astype(int)
    window = [
        gaussian_matrix(np.arange(count) + margin, count + 2 * margin, _PATCH_MM / step_mm)
        for count, margin, step_mm in zip(target.mask[tile].shape, halo, steps_mm, strict=True)
    ]
    without_halo = tuple(slice(margin, -margin) for margin in halo)

    wider_hu = _block(target.hu, tile, halo + 1)
    inner = (slice(1, -1),) * 3
    network_hu = wider_hu[inner]
    before_hu, after_hu = ([np.roll(wider_hu, step, axis)[inner] for axis in range(3)] for step in (1, -1))
    tile_patterns = patterns(network_hu, before_hu, after_hu)
    per_hu = 1 / np.maximum(_block(target.uncertainty_hu, tile, halo), _LEAST_DIFFERENCE_HU)
    signal = np.minimum(_block(target.mr, tile, halo), _BRIGHTEST_MR)
    distances = []
    offers_hu = []
    for atlas, its_amounts in zip(atlases, amounts, strict=True):
        correction_hu = _block(atlas.ct, tile, halo) - network_hu - np.tensordot(its_amounts, tile_patterns, 1)
        squares = np.square(correction_hu * per_hu)
        if atlas.mr is not None:
            atlas_signal = np.minimum(_block(atlas.mr, tile, halo) * np.float32(1 / STORED_BRAIN), _BRIGHTEST_MR)
            squares = (squares + np.square((atlas_signal - signal) / _MR_DIFFERENCE)) / 2
        distances.append(np.where(atlas.covered[tile], separable(squares, window), np.float32(_UNCOVERED)))
        offers_hu.append(correction_hu[without_halo])
    return np.array(distances), np.array(offers_hu)


def _block(voxels: np.ndarray, tile: Box, halo: np.ndarray) -> np.ndarray:
    """Return a tile with a margin, in which the volume's faces repeat."""
    box = []
    padding = []
    for part, margin, count in zip(tile, halo.tolist(), voxels.shape, strict=True):
        start = part.start - margin
        stop = min(part.stop, count) + margin
        box.append(slice(max(start, 0), stop))
        padding.append((max(-start, 0), max(stop - count, 0)))
    return np.pad(voxels[tuple(box)], padding, "edge") if any(map(any, padding)) else voxels[tuple(box)]
