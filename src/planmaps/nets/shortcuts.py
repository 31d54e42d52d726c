"""Quick stand-ins for a trained voxel network. They need no torch, and say of each voxel how far off they may be."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
"""From (voxels, features) to (voxels, 2)."""

_TABLE_SHAPE = (512, 256)


@dataclass(frozen=True)
class Table:
    """For two features: the network's outputs on a grid, interpolated bilinearly."""

    box: np.ndarray
    """The first and the last node."""
    values: np.ndarray
    """Both outputs as one complex number, which halves the look-ups."""
    doubts: np.ndarray

    @classmethod
    def of(cls, network: Function, box: np.ndarray) -> "Table":
        from scipy.ndimage import maximum_filter

        axes = [np.linspace(low, high, count) for (low, high), count in zip(box.T, _TABLE_SHAPE, strict=True)]
        outputs = network(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2))
        values = outputs.view(np.complex64).reshape(_TABLE_SHAPE)
        # A smooth bend leaves an error of an eighth of the second difference, and a kink up to four times that.
        bends = sum(np.abs(np.diff(np.pad(values, pad, "edge"), 2, axis)) for axis, pad in enumerate(_PADS))
        return cls(box, values, maximum_filter(bends / 8, 2, origin=-1))

    def __call__(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outputs and doubts, for (features, voxels) inside the box."""
        last, stride = np.array(self.values.shape, np.float32)[:, None] - 1, self.values.shape[1]
        position = (features - self.box[0, :, None]) * (last / (self.box[1] - self.box[0])[:, None])
        cell = np.floor(position).clip(0, last - 1)
        down, across = position - cell
        index, values = (cell[0] * stride + cell[1]).astype(np.intp), self.values.ravel()
        a, b, c, d = (values[offset:].take(index) for offset in (0, 1, stride, stride + 1))
        a += across * (b - a)
        a += down * (c + across * (d - c) - a)
        return np.stack([a.real, a.imag]), self.doubts.take(index)


_PADS = (((1, 1), (0, 0)), ((0, 0), (1, 1)))


@dataclass(frozen=True)
class Twins:
    """For more features: two small networks distilled from the large one. Their mean answers; their gap is the doubt.

    Each layer is (2, outputs, inputs + 1), with the bias in the last column.
    """

    box: np.ndarray
    first: np.ndarray
    second: np.ndarray
    third: np.ndarray

    def __call__(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = np.empty((2, 2, features.shape[1]), np.float32)
        for start in range(0, features.shape[1], 512):
            chunk = features[:, start : start + 512]
            for layer in (self.first, self.second):
                chunk = layer[..., :-1] @ chunk
                chunk += layer[..., -1:]
                np.maximum(chunk, 0, out=chunk)
            outputs[..., start : start + 512] = self.third[..., :-1] @ chunk
        outputs += self.third[..., -1:]
        return (outputs[0] + outputs[1]) / 2, np.abs(outputs[0] - outputs[1]).max(axis=0)
