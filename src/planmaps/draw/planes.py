"""A plane through patient space, and a volume's values on it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from planmaps.errors import PlanmapsError
from planmaps.io.grid import Grid
from planmaps.io.series import Series

# Rightwards and downwards on the page, in LPS, and the letters at the left and top edges.
_ANATOMICAL = {
    "axial": ((1, 0, 0), (0, 1, 0), "RA"),
    "coronal": ((1, 0, 0), (0, 0, -1), "RS"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "AS"),
}
_SLICES_AT_ONCE = 16


@dataclass(frozen=True)
class Plane:
    """A rectangle that covers a volume."""

    corner_mm: np.ndarray
    axes: np.ndarray
    """Rows: unit vectors rightwards and downwards."""
    extent_mm: np.ndarray
    letters: str

    @classmethod
    def through(cls, grid: Grid, name: str, at_mm: ArrayLike | None = None) -> "Plane":
        if name == "native":
            axes, letters = np.reshape(grid.direction, (3, 3)).T[:2], ""
        elif name in _ANATOMICAL:
            axes, letters = np.array(_ANATOMICAL[name][:2], dtype=float), _ANATOMICAL[name][2]
        else:
            raise PlanmapsError(f"The plane must be axial, coronal, sagittal or native, not {name!r}.")
        point_mm = grid.points_mm(np.array(grid.size) // 2) if at_mm is None else np.asarray(at_mm, dtype=float)
        outer_mm = grid.points_mm(np.array(list(np.ndindex(2, 2, 2))) * grid.size - 0.5)
        along_mm = (outer_mm - point_mm) @ axes.T
        return cls(point_mm + along_mm.min(axis=0) @ axes, axes, np.ptp(along_mm, axis=0), letters)

    def as_high_as(self, height_mm: float) -> "Plane":
        corner_mm = self.corner_mm - (height_mm - self.extent_mm[1]) / 2 * self.axes[1]
        return Plane(corner_mm, self.axes, np.array([self.extent_mm[0], height_mm]), self.letters)

    def locate_mm(self, point_mm: ArrayLike) -> np.ndarray:
        """How far right of the corner and below it a point is seen."""
        return (np.asarray(point_mm) - self.corner_mm) @ self.axes.T

    def pixel_centres_mm(self, pixel_mm: float) -> np.ndarray:
        """Positions as [row, column, 3]."""
        counts = np.maximum(np.rint(self.extent_mm / pixel_mm), 1)
        right, down = ((np.arange(n) + 0.5) * extent / n for n, extent in zip(counts, self.extent_mm, strict=True))
        return self.corner_mm + right[None, :, None] * self.axes[0] + down[:, None, None] * self.axes[1]


def sample(series: Series, points_mm: np.ndarray, *, nearest: bool = False) -> np.ndarray:
    """Values at (..., 3) positions, NaN outside the volume. Reads only the slices that they touch, a few at a time."""
    size = np.array(series.grid.size)
    indices = series.grid.indices(points_mm).reshape(-1, 3).round(4)
    inside = np.flatnonzero(np.all((indices >= -0.5) & (indices <= size - 0.5), axis=1))
    indices = np.clip(np.rint(indices[inside]) if nearest else indices[inside], 0, size - 1)
    values = np.full(points_mm.shape[:-1], np.nan, np.float32)
    blocks = indices[:, 2].astype(int) // _SLICES_AT_ONCE
    for block in np.unique(blocks):
        chosen = blocks == block
        local = indices[chosen]
        start, stop = int(local[:, 2].min()), int(np.ceil(local[:, 2].max())) + 1
        values.flat[inside[chosen]] = _trilinear(series.read(start, stop), (local - [0, 0, start]).T[::-1])
    return values


def _trilinear(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    below, above = indices.astype(int), np.ceil(indices).astype(int)
    sides = [
        [(low, 1 - (index - low)), (high, index - low)] if (high > low).any() else [(low, 1.0)]
        for index, low, high in zip(indices, below, above, strict=True)
    ]
    return np.asarray(sum(voxels[k, j, i] * (u * v * w) for k, u in sides[0] for j, v in sides[1] for i, w in sides[2]))
