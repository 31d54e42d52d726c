"""The network's layers in numpy, so that a pseudo-CT needs nothing that Slicer doesn't bundle.

Features are [k, j, i, channel]. Each layer is a matrix product for a few rows at a time, which stay in the cache.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from planmaps.parallel import in_threads, threads
from planmaps.progress import Progress, silent

_VOXELS_AT_ONCE = 1024


class NumpyEngine:
    """Applies stored weights, which are matrices of [output, k, j, i, input] rows."""

    def __init__(self, weights: Mapping[str, np.ndarray], progress: Progress = silent) -> None:
        self._weights = weights
        self._progress = progress

    def stem(self, name: str, image: np.ndarray, width: int) -> np.ndarray:
        """See `Engine.stem`."""
        windows = sliding_window_view(np.pad(image, 1), (4, 4, 4))[::2, ::2, ::2]
        return self._per_voxel(name, windows)

    def mix(self, name: str, features: np.ndarray, width: int) -> np.ndarray:
        """See `Engine.mix`."""
        return self._per_voxel(name, features)

    def down(self, name: str, features: np.ndarray, width: int) -> np.ndarray:
        """See `Engine.down`."""
        slices, rows, columns, channels = features.shape
        cubes = features.reshape(slices // 2, 2, rows // 2, 2, columns // 2, 2 * channels)
        return self._per_voxel(name, cubes.transpose(0, 2, 4, 1, 3, 5))

    def up(self, name: str, features: np.ndarray, finer: np.ndarray) -> np.ndarray:
        """See `Engine.up`."""

        def add(k: int, voxels: np.ndarray) -> None:
            finer[2 * k : 2 * k + 2] += spread_over_cubes(voxels[None])

        self._by_slice(name, features, add)
        return finer

    def block(self, name: str, features: np.ndarray, hidden: int) -> np.ndarray:
        """See `Engine.block`."""
        slices, rows, columns, channels = features.shape
        # One product gives what a slice adds to the slice before it, to itself and to the slice after it.
        stored = self._weights[f"{name}.find"].reshape(hidden, 3, 9 * channels).transpose(2, 1, 0)
        kernels = np.ascontiguousarray(stored).reshape(9 * channels, 3 * hidden)
        mixer = np.ascontiguousarray(self._weights[f"{name}.mix"].T)
        band_rows = math.ceil(rows / (threads() * math.ceil(rows * columns / _VOXELS_AT_ONCE / threads())))
        # Each band is overwritten, so the rows that its neighbours read are set aside first.
        above = features[:, band_rows - 1 :: band_rows].copy()
        below = features[:, band_rows::band_rows].copy()

        def fill_band(number: int) -> None:
            band = features[:, number * band_rows : (number + 1) * band_rows]
            padded = np.zeros((band.shape[1] + 2, columns + 2, channels), np.float32)
            windows = sliding_window_view(padded, (3, 3), (0, 1)).transpose(0, 1, 3, 4, 2)
            bias = self._weights[f"{name}.find.bias"]

            def shares_of(k: int) -> np.ndarray:
                if k == slices:
                    return np.zeros((windows[..., 0, 0, 0].size, 3, hidden), np.float32)
                padded[1:-1, 1:-1] = band[k]
                if number > 0:
                    padded[0, 1:-1] = above[k, number - 1]
                if number < below.shape[1]:
                    padded[-1, 1:-1] = below[k, number]
                return (windows.reshape(-1, 9 * channels) @ kernels).reshape(-1, 3, hidden)

            before = shares_of(slices)
            here = shares_of(0)
            for k in range(slices):
                after = shares_of(k + 1)
                found = before[:, 0] + here[:, 1]
                found += after[:, 2]
                found += bias
                added = np.maximum(found, 0, out=found) @ mixer
                added += self._weights[f"{name}.mix.bias"]
                band[k] += added.reshape(-1, columns, channels)
                before = here
                here = after

        self._in_threads(fill_band, list(range(math.ceil(rows / band_rows))))
        return features

    def _per_voxel(self, name: str, inputs: np.ndarray) -> np.ndarray:
        """Apply a layer to [k, j, i, ...] inputs, whose further axes are flattened."""
        result = np.empty((*inputs.shape[:3], len(self._weights[name])), np.float32)
        self._by_slice(name, inputs, result.__setitem__)
        return result

    def _by_slice(self, name: str, inputs: np.ndarray, store: Callable[[int, np.ndarray], None]) -> None:
        """Do the same, and hand each slice's number and its [j, i, channel] outputs to `store`."""
        matrix = np.ascontiguousarray(self._weights[name].T)
        workers = threads()

        def fill_slices(first: int) -> None:
            for k in range(first, len(inputs), workers):
                voxels = inputs[k].reshape(-1, len(matrix)) @ matrix
                voxels += self._weights[f"{name}.bias"]
                store(k, voxels.reshape(*inputs.shape[1:3], -1))

        self._in_threads(fill_slices, list(range(workers)))

    def _in_threads(self, work: Callable[[int], None], items: list[int]) -> None:
        list(in_threads(work, items, lambda *_: self._progress(0, "Finding the anatomy"), ""))


def spread_over_cubes(features: np.ndarray) -> np.ndarray:
    """Turn [k, j, i, 8 × n] features into [2k, 2j, 2i, n]: each voxel's channels fill a cube of eight."""
    slices, rows, columns, channels = features.shape
    cubes = features.reshape(slices, rows, columns, 2, 2, channels // 4).transpose(0, 3, 1, 4, 2, 5)
    return cubes.reshape(2 * slices, 2 * rows, 2 * columns, channels // 8)
