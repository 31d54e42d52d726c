"""The network's layers in torch, for training. Features are [sample, channel, k, j, i]."""

from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

_QUIET_START = 0.3
"""A block's and an output's first weights are this share of the usual size, so that no normalisation is needed."""


class TorchEngine:
    """Holds the weights as matrices of [output, k, j, i, input] rows. A layer that it lacks is made on first use."""

    def __init__(self, weights: Mapping[str, np.ndarray] | None = None, seed: int = 0) -> None:
        self.parameters = {
            name: torch.nn.Parameter(torch.tensor(array, dtype=torch.float32))
            for name, array in (weights or {}).items()
        }
        self._generator = torch.Generator().manual_seed(seed)

    def weights(self) -> dict[str, np.ndarray]:
        """Return a copy of the weights as plain arrays."""
        return {name: parameter.detach().numpy().copy() for name, parameter in self.parameters.items()}

    def stem(self, name: str, image: torch.Tensor, width: int) -> torch.Tensor:
        """See `Engine.stem`."""
        return functional.conv3d(image, *self._layer(name, image, width, 4), stride=2, padding=1)

    def block(self, name: str, features: torch.Tensor, hidden: int) -> torch.Tensor:
        """See `Engine.block`."""
        found = functional.conv3d(features, *self._layer(f"{name}.find", features, hidden, 3), padding=1).relu_()
        return features + self.mix(f"{name}.mix", found, features.shape[1])

    def mix(self, name: str, features: torch.Tensor, width: int) -> torch.Tensor:
        """See `Engine.mix`."""
        return functional.conv3d(features, *self._layer(name, features, width, 1, _QUIET_START))

    def down(self, name: str, features: torch.Tensor, width: int) -> torch.Tensor:
        """See `Engine.down`."""
        return functional.conv3d(features, *self._layer(name, features, width, 2), stride=2)

    def up(self, name: str, features: torch.Tensor, finer: torch.Tensor) -> torch.Tensor:
        """See `Engine.up`."""
        width = finer.shape[1]
        samples, _, slices, rows, columns = features.shape
        spread = self.mix(name, features, 8 * width).permute(0, 2, 3, 4, 1)
        cubes = spread.reshape(samples, slices, rows, columns, 2, 2, 2, width).permute(0, 1, 4, 2, 5, 3, 6, 7)
        return cubes.reshape(samples, 2 * slices, 2 * rows, 2 * columns, width).permute(0, 4, 1, 2, 3) + finer

    def _layer(
        self, name: str, features: torch.Tensor, width: int, side: int, gain: float = 1.0
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a layer's kernels and biases, in the precision of the features."""
        channels = features.shape[1]
        if name not in self.parameters:
            inputs = side**3 * channels
            start = torch.randn(width, inputs, generator=self._generator) * gain / inputs**0.5
            self.parameters[name] = torch.nn.Parameter(start)
            self.parameters[f"{name}.bias"] = torch.nn.Parameter(torch.zeros(width))
        kernels = self.parameters[name].to(features.dtype).view(width, side, side, side, channels)
        return kernels.permute(0, 4, 1, 2, 3), self.parameters[f"{name}.bias"].to(features.dtype)
