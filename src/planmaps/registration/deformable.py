"""A smooth displacement field that makes two images more alike, and never folds.

Each step is one of Fisher scoring for the shift around every node, as in Lucas and Kanade's optical flow. Then the
field is smoothed, as in the demons algorithm.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from planmaps.registration.measures import Force, local_correlation
from planmaps.volume.grid import Grid
from planmaps.volume.raster import (
    Raster,
    blurred,
    gaussian_matrix,
    index_map,
    linear_matrix,
    positions,
    separable,
    within_grid,
)

LEAST_JACOBIAN = 0.1
_SLAB_VOXELS = 1 << 18
_FIRST_SMOOTHING_NODES = 0.7
_SMOOTHING_GROWTH = 1.15
_PAIRS = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]


@dataclass(frozen=True)
class Field:
    """Shifts (3, k, j, i) in mm along the axes of a grid of nodes, linear between the nodes."""

    shifts_mm: np.ndarray
    nodes: Grid

    @classmethod
    def zero(cls, grid: Grid, spacing_mm: float) -> "Field":
        """Return a field that moves nothing, with nodes from face to face of `grid`."""
        extent_mm = np.multiply(grid.size, grid.spacing_mm)
        cells = np.ceil(extent_mm / np.maximum(grid.spacing_mm, spacing_mm) * 0.9999).astype(int)
        size = tuple((cells + 1).tolist())
        corner_mm = tuple(grid.points_mm([-0.5] * 3).tolist())
        nodes = Grid(size, tuple((extent_mm / cells).tolist()), corner_mm, grid.direction)
        return cls(np.zeros((3, *nodes.shape), np.float32), nodes)

    def _spreading(self, grid: Grid) -> list[np.ndarray]:
        planes = zip(positions(self.nodes, grid), self.nodes.shape, strict=True)
        return [linear_matrix(at, n) for at, n in planes]

    def _spread(self, values: np.ndarray, grid: Grid) -> np.ndarray:
        return separable(values, self._spreading(grid))

    def refined(self, grid: Grid, spacing_mm: float) -> "Field":
        """Return the same shifts on nodes of another spacing."""
        nodes = Field.zero(grid, spacing_mm).nodes
        return Field(self._spread(self.shifts_mm, nodes), nodes)

    def indices(self, grid: Grid, linear: np.ndarray, moving: Grid) -> np.ndarray:
        """Return where the voxels of `grid`, which has the nodes' axes, land in `moving`: shifted, then `linear`."""
        return self._spread(self._node_indices(linear, moving), grid)

    def indices_by_slab(self, grid: Grid, linear: np.ndarray, moving: Grid) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the same for a few slices at a time, which stay in the processor's cache."""
        at_nodes = self._node_indices(linear, moving)
        along_k, *in_plane = self._spreading(grid)
        count = max(1, _SLAB_VOXELS // (grid.size[0] * grid.size[1]))
        for start in range(0, grid.size[2], count):
            slab = slice(start, start + count)
            used = along_k[slab].any(axis=0)
            yield slab, separable(at_nodes[:, used], [along_k[slab][:, used], *in_plane])

    def _node_indices(self, linear: np.ndarray, moving: Grid) -> np.ndarray:
        matrix = index_map(moving, self.nodes, linear).astype(np.float32)
        return np.tensordot(matrix[:, :3], self._places(), 1) + matrix[:, 3, None, None, None]

    def _places(self) -> np.ndarray:
        spacing_mm = np.array(self.nodes.spacing_mm, np.float32)[:, None, None, None]
        return np.indices(self.nodes.shape, np.float32)[::-1] + self.shifts_mm / spacing_mm

    def jacobians(self) -> np.ndarray:
        """Return the least ratio of volumes among the eight corners of each cell."""
        places = self._places()
        along_k, along_j, along_i = (np.diff(places, axis=axis) for axis in (1, 2, 3))
        least = np.full(np.subtract(self.nodes.shape, 1), np.inf, np.float32)
        for k, j, i in product((slice(None, -1), slice(1, None)), repeat=3):
            # The corner's three edges, and their triple product.
            a = along_i[:, k, j]
            b = along_j[:, k, :, i]
            c = along_k[:, :, j, i]
            volume = sum(a[n] * (b[n - 2] * c[n - 1] - b[n - 1] * c[n - 2]) for n in range(3))
            np.minimum(least, volume, out=least)
        return least

    def unfolded(self) -> "Field":
        """Smooth the field around each cell that is nearly flat or inside out, ever more widely, until none is."""
        field = self
        sigma_mm = _FIRST_SMOOTHING_NODES * min(self.nodes.spacing_mm)
        folded = field.jacobians() < LEAST_JACOBIAN
        while folded.any():
            touched = np.pad(folded, (0, 1)) | np.pad(folded, (1, 0))
            near = blurred(touched, self.nodes, sigma_mm)
            share = np.minimum(8 * near / near.max(), 1)
            smooth = blurred(field.shifts_mm, self.nodes, sigma_mm)
            field = Field(field.shifts_mm + share * (smooth - field.shifts_mm), self.nodes)
            folded = field.jacobians() < LEAST_JACOBIAN
            sigma_mm *= _SMOOTHING_GROWTH
        return field


@dataclass(frozen=True)
class Schedule:
    """How a field is found at one resolution."""

    steps: int
    stiffness: float
    """The width, in nodes, by which the whole field is smoothed after each step."""
    node_voxels: float
    """The distance between the field's nodes."""
    momentum: float = 0.0
    """The share of each step by which the next one starts further on, as in Nesterov's method."""
    pooling_nodes: float = 0.8
    """The standard deviation of the window in which a node listens to the images."""
    damping: float = 0.2
    """Holds a node still where the images are flat. With too little, nodes beside an edge overshoot."""


class Level:
    """The two images at one resolution."""

    def __init__(self, fixed: Raster, moving: Raster, mask: np.ndarray | None, linear: np.ndarray) -> None:
        self.fixed = fixed
        self.moving = moving
        self.mask = mask
        self.linear = linear
        self.grid = fixed.grid
        self.voxel_mm = min(fixed.grid.spacing_mm)

    def _warped(self, field: Field) -> tuple[np.ndarray, np.ndarray]:
        """The moving image on the fixed grid, and where it counts."""
        warped = np.empty(self.grid.shape, np.float32)
        inside = np.empty(self.grid.shape, bool)
        for slab, indices in field.indices_by_slab(self.grid, self.linear, self.moving.grid):
            warped[slab] = self.moving.at(indices)
            inside[slab] = within_grid(indices, self.moving.grid)
        return warped, inside if self.mask is None else inside & self.mask

    def quality(self, field: Field) -> float:
        """Return the images' local correlation under a field."""
        return local_correlation(self.fixed.voxels, *self._warped(field), self.grid)

    def improved(self, field: Field, force: Force, schedule: Schedule) -> Field:
        """Take a schedule's steps."""
        node_mm = schedule.node_voxels * self.voxel_mm
        field = field.refined(self.grid, node_mm)
        planes = zip(positions(self.grid, field.nodes), self.grid.shape, self.grid.spacing_mm[::-1], strict=True)
        window_mm = schedule.pooling_nodes * node_mm
        pooling = [gaussian_matrix(at, n, window_mm / step_mm) for at, n, step_mm in planes]
        ahead = field
        for _ in range(schedule.steps):
            stepped_mm = ahead.shifts_mm + self._step_mm(ahead, force, pooling, schedule.damping)
            shifts_mm = blurred(stepped_mm, field.nodes, schedule.stiffness * node_mm)
            ahead = Field(shifts_mm + schedule.momentum * (shifts_mm - field.shifts_mm), field.nodes)
            field = Field(shifts_mm, field.nodes)
        return field.unfolded()

    def _step_mm(self, field: Field, force: Force, pooling: list[np.ndarray], damping: float) -> np.ndarray:
        warped, counts = self._warped(field)
        score, weight = force(self.fixed.voxels, warped, counts)
        gradient = np.gradient(warped, *np.divide(self.grid.spacing_mm[::-1], self.voxel_mm).tolist())[::-1]
        weighted = [along * weight for along in gradient]
        buffer = np.empty_like(warped)  # one array serves all nine, as fresh memory costs more than the arithmetic
        x, y, z = (separable(np.multiply(along, score, buffer), pooling) for along in gradient)
        xx, yy, zz, xy, xz, yz = (separable(np.multiply(weighted[a], gradient[b], buffer), pooling) for a, b in _PAIRS)
        for diagonal in (xx, yy, zz):
            diagonal += damping
        # Each node's symmetric 3 × 3 system is solved by its cofactors, which is far faster than a general solver.
        cofactor_xx = yy * zz - yz * yz
        cofactor_xy = xz * yz - xy * zz
        cofactor_xz = xy * yz - xz * yy
        cofactor_yy = xx * zz - xz * xz
        cofactor_yz = xy * xz - xx * yz
        cofactor_zz = xx * yy - xy * xy
        step = np.array(
            [
                cofactor_xx * x + cofactor_xy * y + cofactor_xz * z,
                cofactor_xy * x + cofactor_yy * y + cofactor_yz * z,
                cofactor_xz * x + cofactor_yz * y + cofactor_zz * z,
            ]
        )
        step /= xx * cofactor_xx + xy * cofactor_xy + xz * cofactor_xz
        # No node moves by more than a voxel at once.
        return step * (self.voxel_mm / np.maximum(np.linalg.norm(step, axis=0), 1))
