"""Arrays with their geometry, and the two operations that registration spends its time on.

Filters are products with small matrices, one an axis: BLAS does that several times faster than a convolution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from planmaps.volume.grid import Grid

_CHUNK = 1 << 16  # points interpolated at once: their intermediates stay in the cache
_SLAB_VOXELS = 1 << 18
_BLOCK_ROWS = 24
_CORNERS = tuple(np.ndindex(2, 2, 2))


def gaussian_matrix(targets: np.ndarray, sources: int, sigma: float) -> np.ndarray:
    """Return a matrix in which each row averages `sources` samples around one of the continuous indices `targets`."""
    exponent = 0.5 * ((targets[:, None] - np.arange(sources)) / max(sigma, 0.05)) ** 2
    exponent -= exponent.min(axis=1, keepdims=True)
    weights = np.where(exponent < 9, np.exp(-exponent), 0)  # denormal numbers would slow the product tenfold
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def linear_matrix(targets: np.ndarray, sources: int) -> np.ndarray:
    """Return a matrix in which each row interpolates `sources` samples at one of the continuous indices `targets`."""
    return np.maximum(0, 1 - np.abs(np.clip(targets, 0, sources - 1)[:, None] - np.arange(sources))).astype(np.float32)


def separable(voxels: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Apply a matrix along each of the last three axes, [k, j, i]."""
    along_k, along_j, along_i = matrices
    lead = voxels.shape[:-3]
    slices, rows, columns = voxels.shape[-3:]
    planes = voxels.reshape(-1, rows, columns)
    filtered = np.empty((len(planes), len(along_j), len(along_i)), np.float32)
    step = max(1, _SLAB_VOXELS // (rows * columns))
    blocks_j = _blocks(along_j)
    blocks_i = _blocks(along_i)
    for start in range(0, len(planes), step):
        slab = planes[start : start + step].astype(np.float32, copy=False)
        lines = np.empty((len(slab), rows, len(along_i)), np.float32)
        for made, read, block in blocks_i:
            np.matmul(slab.reshape(-1, columns)[:, read], block.T, out=lines.reshape(-1, len(along_i))[:, made])
        for made, read, block in blocks_j:
            np.matmul(block, lines[:, read], out=filtered[start : start + step, made])
    result = np.empty((*lead, len(along_k), filtered[0].size), np.float32)
    for made, read, block in _blocks(along_k):
        np.matmul(block, filtered.reshape(*lead, slices, -1)[..., read, :], out=result[..., made, :])
    return result.reshape(*lead, *map(len, matrices))


def _blocks(matrix: np.ndarray) -> list[tuple[slice, slice, np.ndarray]]:
    """Rows, columns and values of blocks along the matrix's band. Skipping the zeros keeps the work linear."""
    if matrix.shape[1] <= 2 * _BLOCK_ROWS:
        return [(slice(None), slice(None), matrix)]
    blocks = []
    for start in range(0, len(matrix), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        used = np.asarray(matrix[rows].any(axis=0))
        columns = slice(used.argmax(), len(used) - used[::-1].argmax())
        blocks.append((rows, columns, matrix[rows, columns]))
    return blocks


def blurred(voxels: np.ndarray, grid: Grid, sigma_mm: float) -> np.ndarray:
    """Return a Gaussian average. It is renormalised at the faces, so nothing is assumed of what lies beyond."""
    axes = zip(grid.shape, grid.spacing_mm[::-1], strict=True)
    return separable(voxels, [gaussian_matrix(np.arange(n), n, sigma_mm / step_mm) for n, step_mm in axes])


def respaced(grid: Grid, spacing_mm: Sequence[float]) -> Grid:
    """Return the grid that fills the same box with voxels of about this size."""
    extent_mm = np.multiply(grid.size, grid.spacing_mm)
    # The nudge keeps a header's rounding from deciding a tie.
    size = np.maximum(np.rint(extent_mm / spacing_mm + 1e-3), np.minimum(grid.size, 2)).astype(int)
    origin_mm = grid.points_mm((np.divide(grid.size, size) - 1) / 2)
    return Grid(tuple(size.tolist()), tuple((extent_mm / size).tolist()), tuple(origin_mm.tolist()), grid.direction)


def index_map(source: Grid, target: Grid, linear: np.ndarray | None = None) -> np.ndarray:
    """Return the 3 × 4 matrix from indices of `target`, through a 4 × 4 map of points, to indices of `source`."""
    linear = np.eye(4) if linear is None else linear
    offset = source.indices(linear[:3, :3] @ target.origin_mm + linear[:3, 3])
    return np.column_stack([np.linalg.inv(source.axes_mm) @ linear[:3, :3] @ target.axes_mm, offset])


def positions(source: Grid, target: Grid) -> list[np.ndarray]:
    """Return where the planes of `target` lie in a grid with the same axes, as indices along k, j and i."""
    matrix = index_map(source, target)
    return [np.arange(target.size[axis]) * matrix[axis, axis] + matrix[axis, 3] for axis in (2, 1, 0)]


def regridded(voxels: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Return values on a grid with the same axes: averaged where it is coarser, and interpolated elsewhere."""
    if source.matches(target):
        return voxels.astype(np.float32, copy=False)
    ratios = np.divide(target.spacing_mm, source.spacing_mm)[::-1]
    return separable(
        voxels,
        [
            gaussian_matrix(at, n, 0.45 * np.sqrt(ratio**2 - 1)) if ratio > 1.44 else linear_matrix(at, n)
            for at, n, ratio in zip(positions(source, target), source.shape, ratios, strict=True)
        ],
    )


def within_grid(indices: np.ndarray, grid: Grid) -> np.ndarray:
    """Return which of the continuous (3, ...) indices fall in a voxel."""
    inside = np.ones(indices.shape[1:], bool)
    for along, n in zip(indices, grid.size, strict=True):
        inside &= (along >= -0.501) & (along <= n - 0.499)
    return inside


@dataclass(frozen=True)
class Raster:
    """Voxels [k, j, i] on a grid of at least two voxels a side."""

    voxels: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, image: "sitk.Image | Raster") -> "Raster":
        """Return a view of an image, which is valid while the image lives."""
        return image if isinstance(image, Raster) else cls(sitk.GetArrayViewFromImage(image), Grid.of(image))

    def on(self, grid: Grid) -> "Raster":
        """Return the volume on a grid with the same axes, as `regridded` gives it."""
        return Raster(regridded(self.voxels, self.grid, grid), grid)

    def coarse(self, spacing_mm: float) -> "Raster":
        """Return the volume averaged along each axis that is finer than `spacing_mm`."""
        return self.on(respaced(self.grid, np.maximum(self.grid.spacing_mm, spacing_mm).tolist()))

    def cropped(self, box: tuple[slice, ...]) -> "Raster":
        """Return a box of the volume, which is given as slices along k, j and i."""
        return Raster(np.ascontiguousarray(self.voxels[box]), self.grid.cropped(box))

    def at(self, indices: np.ndarray) -> np.ndarray:
        """Return trilinear values at (3, ...) continuous indices. Beyond a face, the face's values go on."""
        return values_at([self], indices)[0]

    def nearest(self, indices: np.ndarray) -> np.ndarray:
        """Return the values of the voxels nearest to (3, ...) continuous indices."""
        i, j, k = (
            np.clip(along + 0.5, 0, n - 1).astype(np.int32) for along, n in zip(indices, self.grid.size, strict=True)
        )
        return self.voxels.take((k * self.grid.size[1] + j) * self.grid.size[0] + i)

    def with_slopes(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values at (3, n) indices, and their (3, n) derivatives by index."""
        first, (along_i, along_j, along_k) = _cells(self.grid, indices)
        corners = _corners(self, first)
        face = _blend(corners, along_k)
        edge = _blend(face, along_j)
        slopes = [
            edge[1] - edge[0],
            _blend(face[2:] - face[:2], along_i)[0],
            _blend(_blend(corners[4:] - corners[:4], along_j), along_i)[0],
        ]
        return _blend(edge, along_i)[0], np.array(slopes)


def values_at(volumes: Sequence[Raster], indices: np.ndarray) -> np.ndarray:
    """Return what `Raster.at` gives for each of several volumes on one grid, as [volume, ...]."""
    flat = indices.reshape(3, -1)
    values = np.empty((len(volumes), flat.shape[1]), np.float32)
    for start in range(0, flat.shape[1], _CHUNK):
        chunk = slice(start, start + _CHUNK)
        first, fractions = _cells(volumes[0].grid, flat[:, chunk])
        for volume, its_values in zip(volumes, values, strict=True):
            corners = _corners(volume, first)
            for fraction in fractions[::-1]:
                corners = _blend(corners, fraction)
            its_values[chunk] = corners[0]
    return values.reshape(len(volumes), *indices.shape[1:])


def _cells(grid: Grid, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of the first of the eight voxels around each point, and its (3, n) position among them."""
    columns, rows, _ = grid.size
    last = np.array(grid.size, np.float32)[:, None] - 1
    fractions = np.clip(indices.astype(np.float32, copy=False), 0, last)
    lower = np.floor(fractions)
    np.minimum(lower, last - 1, out=lower)
    fractions -= lower
    i, j, k = lower.astype(np.int32)
    first = (k * rows + j).astype(np.intp)
    first *= columns
    first += i
    return first, fractions


def _corners(volume: Raster, first: np.ndarray) -> np.ndarray:
    """Return the (8, n) values of the cells that begin at these flat indices."""
    columns, rows, _ = volume.grid.size
    flat = volume.voxels.reshape(-1)
    corners = np.empty((8, len(first)), flat.dtype)
    for corner, (dk, dj, di) in zip(corners, _CORNERS, strict=True):
        flat[(dk * rows + dj) * columns + di :].take(first, out=corner, mode="clip")
    return corners.astype(np.float32, copy=False)


def nearest_onto(volume: Raster, grid: Grid) -> np.ndarray:
    """Return a new array of the nearest voxels on a grid with the same axes, as labels and flags need."""
    voxels = volume.voxels
    planes = positions(volume.grid, grid)
    for axis in (2, 1, 0):
        voxels = voxels.take(np.floor(planes[axis] + 0.501).astype(np.intp), axis, mode="clip")
    return voxels


def _blend(corners: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    half = len(corners) // 2
    blend = corners[half:] - corners[:half]
    blend *= fraction
    blend += corners[:half]
    return blend
