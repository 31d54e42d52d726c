"""A training's state on disk, in the format of a model file: JSON and plain arrays, no pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from planmaps.errors import DamagedFileError, PlanmapsError
from planmaps.io.folders import PathText
from planmaps.io.modelfile import ModelFile

_HEADER = {"job": "checkpoint", "method": "cyclegan", "settings": {}}


class Checkpoint:
    """The state of one training. Its file is named after the data and settings, so trainings can share a folder.

    Args:
        folder: Where it is kept. With None, nothing is read or written.
        identity: All that the training's result depends on.
    """

    def __init__(self, folder: PathText | None, identity: ModelFile) -> None:
        self.path = None if folder is None else Path(folder) / f"cyclegan-{identity.digest()[:16]}.checkpoint"
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)  # a bad folder is refused now, not an hour in

    def read(self) -> ModelFile | None:
        """Return the stored state, or None if there is none yet."""
        if not (self.path and self.path.exists()):
            return None
        try:
            return ModelFile.read(self.path)
        except PlanmapsError as error:
            raise DamagedFileError(f"The checkpoint {self.path} can't be read. Delete it to start again.") from error

    def write(self, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Replace the stored state."""
        if self.path:
            ModelFile(_HEADER | manifest, arrays).write(self.path, overwrite=True)


def optimiser_arrays(optimiser: torch.optim.Optimizer) -> dict[str, np.ndarray]:
    """Return a copy of an optimiser's state as plain arrays."""
    states = optimiser.state_dict()["state"]
    return {
        f"adam.{number}.{key}": value.cpu().numpy().copy()
        for number, state in states.items()
        for key, value in state.items()
    }


def load_optimiser(optimiser: torch.optim.Optimizer, arrays: Mapping[str, np.ndarray]) -> None:
    """Restore the state that `optimiser_arrays` gave. Arrays under other names are ignored."""
    states: dict[int, dict[str, torch.Tensor]] = {}
    for name, array in arrays.items():
        if name.startswith("adam."):
            _, number, key = name.split(".")
            states.setdefault(int(number), {})[key] = torch.tensor(array)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
    # A fused optimiser walks through memory, so each moment must lie there as its weights do.
    for weights, state in optimiser.state.items():
        for key, value in state.items():
            if value.shape == weights.shape:
                state[key] = torch.empty_like(weights).copy_(value)
