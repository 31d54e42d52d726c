"""Rigid and affine alignment by mutual information on sampled points.

Mutual information is a mean log-likelihood ratio, so the outer product of the points' gradients stands in for its
Hessian (Berndt, Hall, Hall and Hausman 1974). A level then takes about ten steps.

Transforms come in stacks, [pose, 4, 4]. One pose's arrays are so small that threads would only wait for each other.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, permutations, product

import numpy as np

from planmaps.registration.measures import BINS, histogram_rows, log_ratios, slopes_of
from planmaps.volume.raster import Raster, within_grid

_SHAPE_STIFFNESS = 1.0  # nats for a unit of squared shear or stretch; it decides only what a thin slab leaves open
_GAIN_AFTER_SUCCESS = 1.6
_GAIN_AFTER_FAILURE = 1 / 3
_LEAST_OVERLAP_KEPT = 0.7  # by one step; information is easily gained by sliding the images apart
_POSES_AT_ONCE = 32
_TILT_RAD = np.radians(25)

_AXES = np.eye(3)
_TURNS = np.array([np.cross(_AXES, axis) for axis in _AXES])
_STRAINS = np.array([(np.outer(a, b) + np.outer(b, a)) / 2 for a, b in combinations_with_replacement(_AXES, 2)])
_GENERATORS = np.concatenate([_TURNS, _STRAINS])

TILTS = [_AXES] + [
    _AXES + np.sin(angle) * turn + (1 - np.cos(angle)) * turn @ turn
    for turn in _TURNS
    for angle in (-_TILT_RAD, _TILT_RAD)
]
"""The poses in which people lie."""
_SIGNED_PERMUTATIONS = [
    _AXES[list(order)] * signs for order, signs in product(permutations(range(3)), product((1, -1), repeat=3))
]
QUARTER_TURNS = [
    matrix for matrix in _SIGNED_PERMUTATIONS if np.linalg.det(matrix) > 0 and not np.array_equal(matrix, _AXES)
]
"""The poses that a header gives when a converter has lost the orientation."""


class Information:
    """The information that two images, scaled 0 to 1, share under 4 × 4 transforms from fixed to moving points."""

    def __init__(self, fixed: Raster, moving: Raster, mask: np.ndarray | None, points: int) -> None:
        self.moving = moving
        self.step_mm = min(fixed.grid.spacing_mm)
        indices = _sample_points(fixed, mask, points)
        points_mm = fixed.grid.points_mm(indices.T)
        self.centre_mm = points_mm.mean(axis=0)
        self._offsets_mm = np.ascontiguousarray((points_mm - self.centre_mm).T, np.float32)
        self._rows = histogram_rows(fixed.at(indices))
        self._to_index = np.linalg.inv(moving.grid.axes_mm)

    def _evaluate(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pose's mutual information, its share of points in the moving image, and their (3, n) pulls per mm."""
        matrices, indices = self._in_moving(poses)
        inside = within_grid(indices, self.moving.grid)
        values, slopes = self.moving.with_slopes(indices.reshape(3, -1))
        information, cells, log_ratio = self._information(values.reshape(inside.shape), inside)
        pulls = _transposed(matrices) @ slopes.reshape(indices.shape).swapaxes(0, 1)
        pulls *= (slopes_of(log_ratio).take(cells) * inside)[:, None]
        return information, inside.mean(axis=1), pulls

    def _in_moving(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices from fixed mm to the moving image's indices, and the points' indices there as (3, pose, n)."""
        matrices = (self._to_index @ poses[:, :3, :3]).astype(np.float32)
        centres_mm = poses[:, :3, :3] @ self.centre_mm + poses[:, :3, 3] - self.moving.grid.origin_mm
        centres = (self._to_index @ centres_mm.T).astype(np.float32)
        return matrices, matrices.swapaxes(0, 1) @ self._offsets_mm + centres[..., None]

    def _information(self, values: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pose's mutual information, each point's flat cell in the joint histograms, and their log ratios."""
        position = np.clip(values, 0, 0.9999) * (BINS - 1)
        column = np.floor(position)
        cells = column.astype(np.intp) + self._rows + BINS**2 * np.arange(len(values))[:, None]
        upper = (position - column) * inside
        length = len(values) * BINS**2
        counts = np.bincount(cells.ravel(), (inside - upper).ravel(), length)
        counts[1:] += np.bincount(cells.ravel(), upper.ravel(), length)[:-1]
        counts = counts.reshape(-1, BINS, BINS)
        _, log_ratio = log_ratios(counts)
        information = np.sum(counts * log_ratio, axis=(1, 2)) / np.maximum(inside.sum(axis=1), 1)
        return information, cells, log_ratio

    def merits(self, poses: np.ndarray) -> np.ndarray:
        """Return scores for choosing among distant transforms, whose overlaps differ."""
        merits = []
        for first in range(0, len(poses), _POSES_AT_ONCE):
            _, indices = self._in_moving(poses[first : first + _POSES_AT_ONCE])
            inside = within_grid(indices, self.moving.grid)
            information, _, _ = self._information(self.moving.at(indices), inside)
            merits.append(information * np.sqrt(inside.mean(axis=1)))
        return np.concatenate(merits)

    def maximise(self, poses: np.ndarray, affine: bool, steps: int) -> np.ndarray:
        """Improve each transform by at most `steps` Newton steps, rigid or affine, whose length adapts."""
        generators = _GENERATORS if affine else _TURNS
        reach_mm = float(np.abs(self._offsets_mm).mean()) * 2
        poses = poses.copy()
        information, overlap, pulls = self._evaluate(poses)
        scores = information - _shape_costs(poses)
        newton = self._newton_steps(poses, pulls, overlap, generators)
        gains = np.full(len(poses), 2.0)
        for _ in range(steps):
            lengths_mm = np.linalg.norm(newton[:, :3], axis=1) + reach_mm * np.linalg.norm(newton[:, 3:], axis=1)
            gains = np.minimum(gains, 2 * self.step_mm / np.maximum(lengths_mm, 1e-9))
            moving = np.flatnonzero(gains * lengths_mm >= 0.01 * self.step_mm)
            if len(moving) == 0:
                break
            trials = poses[moving] @ self._about_centre(gains[moving, None] * newton[moving], generators)
            information, trial_overlap, pulls = self._evaluate(trials)
            trial_scores = information - _shape_costs(trials)
            better = (trial_scores > scores[moving]) & (trial_overlap > _LEAST_OVERLAP_KEPT * overlap[moving])
            gains[moving] *= np.where(better, _GAIN_AFTER_SUCCESS, _GAIN_AFTER_FAILURE)
            if better.any():
                improved = moving[better]
                poses[improved] = trials[better]
                scores[improved] = trial_scores[better]
                overlap[improved] = trial_overlap[better]
                newton[improved] = self._newton_steps(trials[better], pulls[better], trial_overlap[better], generators)
        return poses

    def _newton_steps(
        self, poses: np.ndarray, pulls: np.ndarray, overlap: np.ndarray, generators: np.ndarray
    ) -> np.ndarray:
        """Each pose's step, as a shift in mm and an amount of each generator."""
        moments = (pulls[:, :, None] * self._offsets_mm).reshape(len(poses), 9, -1)
        scores = np.concatenate([pulls, generators.reshape(-1, 9).astype(np.float32) @ moments], axis=1, dtype=float)
        counts = scores.shape[2] * np.maximum(overlap, 1e-3)[:, None, None]
        gradients = scores.sum(axis=2, keepdims=True) / counts
        hessians = scores @ _transposed(scores) / counts
        distortions = _DISTORTIONS[: len(generators)]
        gradients[:, 3:, 0] -= 2 * _SHAPE_STIFFNESS * _distortions(poses) @ distortions.T
        hessians[:, 3:, 3:] += 2 * _SHAPE_STIFFNESS * distortions @ distortions.T
        damping = (1e-3 * hessians + 1e-9) * np.eye(hessians.shape[1])
        return np.linalg.solve(hessians + damping, gradients)[..., 0]

    def _about_centre(self, steps: np.ndarray, generators: np.ndarray) -> np.ndarray:
        halves = np.tensordot(steps[:, 3:], generators, 1) / 2
        matrices = np.linalg.solve(_AXES - halves, _AXES + halves)  # Cayley's formula keeps a rotation exact
        return _transforms(matrices, self.centre_mm, self.centre_mm + steps[:, :3])


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(1, 2)


def _transforms(matrices: np.ndarray, source_mm: np.ndarray, target_mm: np.ndarray) -> np.ndarray:
    poses = np.tile(np.eye(4), (len(matrices), 1, 1))
    poses[:, :3, :3] = matrices
    poses[:, :3, 3] = target_mm - matrices @ source_mm
    return poses


def _traces(matrices: np.ndarray) -> np.ndarray:
    return np.trace(matrices, axis1=1, axis2=2)[:, None, None]


def _deviators(matrices: np.ndarray) -> np.ndarray:
    return (matrices - _traces(matrices) / 3 * _AXES).reshape(-1, 9)


_DISTORTIONS = _deviators((_GENERATORS + _transposed(_GENERATORS)) / 2)


def _distortions(poses: np.ndarray) -> np.ndarray:
    """The strain of each pose that is neither a rotation nor a change of size."""
    squared = _transposed(poses[:, :3, :3]) @ poses[:, :3, :3]
    return _deviators(squared * 1.5 / _traces(squared))


def _shape_costs(poses: np.ndarray) -> np.ndarray:
    return _SHAPE_STIFFNESS * np.sum(_distortions(poses) ** 2, axis=1)


def _sample_points(fixed: Raster, mask: np.ndarray | None, count: int) -> np.ndarray:
    """(3, count) random indices in the body and, more densely, at edges. They avoid the grid, which would attract."""
    edges = np.sqrt(sum(slope**2 for slope in np.gradient(fixed.voxels, *fixed.grid.spacing_mm[::-1])))
    body = fixed.voxels >= fixed.voxels.mean()
    chance = (edges + edges[body].mean() * body + 1e-9) * (1 if mask is None else mask)
    total = np.cumsum(chance, dtype=float)
    random = np.random.default_rng(0)
    chosen = np.searchsorted(total, (np.arange(count) + random.random(count)) / count * total[-1])
    indices = np.array(np.unravel_index(chosen, chance.shape)[::-1]) + random.uniform(-0.5, 0.5, (3, count))
    return np.clip(indices, 0, np.array(fixed.grid.size)[:, None] - 1)


def _body_mm(image: Raster) -> np.ndarray:
    return image.grid.points_mm(np.argwhere(image.voxels >= image.voxels.mean())[:, ::-1])


def starts(fixed: Raster, moving: Raster, rotations: Sequence[np.ndarray], step_mm: float) -> np.ndarray:
    """Return rigid guesses: the fixed body's centre at each height of the moving one, turned in each of these ways.

    Centres of mass alone fail where one scan is a slab, or the other goes on to the shoulders.
    """
    from_mm = _body_mm(fixed).mean(axis=0)
    body_mm = _body_mm(moving)
    heights_mm = body_mm[:, 2]
    guesses = []
    for level_mm in np.linspace(heights_mm.min(), heights_mm.max(), int(np.ptp(heights_mm) / step_mm) + 3)[1:-1]:
        near = np.exp(-0.5 * ((heights_mm - level_mm) / 30) ** 2) + 1e-9
        to_mm = np.append(np.average(body_mm[:, :2], axis=0, weights=near), level_mm)
        guesses.append(_transforms(np.array(rotations), from_mm, to_mm))
    return np.concatenate(guesses)
