"""A volume with its acquisition record, read a slab at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from planmaps.io.acquisition import HEADER_KEY, Acquisition
from planmaps.io.grid import Grid

PADDING_HU = -1100.0
"""CT values below this are padding, not measurements."""


@dataclass(frozen=True)
class Series:
    """A slab source. Get one from `open_series`."""

    name: str
    """How messages refer to it."""
    grid: Grid
    read: Callable[[int, int], np.ndarray]
    """Real values of slices `start` to `stop` as [k, j, i], of any numeric type. Thread-safe; don't write to them."""
    acquisition: Acquisition = field(default_factory=Acquisition)
    notes: tuple[str, ...] = ()
    """What reading had to do or assume, for the provenance record."""
    quantity: str | None = None
    """The key in `QUANTITIES` that the header names, if it is one of our maps."""

    def slab(self, start: int, stop: int) -> np.ndarray:
        """Slices `start` to `stop` as a new float32 array."""
        return np.array(self.read(start, stop), dtype=np.float32)

    def image(self) -> sitk.Image:
        """The whole volume, with the acquisition record in its metadata."""
        image = self.grid.image(self.read(0, self.grid.size[2]))
        image.SetMetaData(HEADER_KEY, self.acquisition.to_json())
        return image
