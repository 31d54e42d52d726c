"""A training's state on disk, in the format of a model file: JSON and plain arrays, no pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from planmaps.errors import PlanmapsError
from planmaps.io.modelfile import ModelFile
from planmaps.io.output import PathText

_HEADER = {"job": "checkpoint", "method": "cyclegan", "settings": {}}


class Checkpoint:
    """The file is named after the training's data and settings, so any number of trainings can share a folder."""

    def __init__(self, folder: PathText | None, identity: ModelFile) -> None:
        self.path = None if folder is None else Path(folder) / f"cyclegan-{identity.digest()[:16]}.checkpoint"
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)  # a bad folder is refused now, not an hour in

    def read(self) -> ModelFile | None:
        if not (self.path and self.path.exists()):
            return None
        try:
            return ModelFile.read(self.path)
        except PlanmapsError as error:
            raise PlanmapsError(f"The checkpoint {self.path} can't be read. Delete it to start again.") from error

    def write(self, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if self.path:
            ModelFile(_HEADER | manifest, arrays).write(self.path, overwrite=True)


def optimiser_arrays(optimiser: torch.optim.Optimizer) -> dict[str, np.ndarray]:
    states = optimiser.state_dict()["state"]
    return {f"adam.{n}.{key}": value.cpu().numpy() for n, state in states.items() for key, value in state.items()}


def load_optimiser(optimiser: torch.optim.Optimizer, arrays: Mapping[str, np.ndarray]) -> None:
    states: dict[int, dict[str, torch.Tensor]] = {}
    for name, array in arrays.items():
        if name.startswith("adam."):
            _, number, key = name.split(".")
            states.setdefault(int(number), {})[key] = torch.tensor(array)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
