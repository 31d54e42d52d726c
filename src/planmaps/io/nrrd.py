"""Raw NRRD, a slab at a time. SimpleITK doesn't stream this format."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from planmaps.io.grid import Grid


class NrrdWriter:
    """Writes the header at once, and slabs in any order from any thread."""

    def __init__(self, path: Path, grid: Grid, dtype: np.dtype | str, fields: Mapping[str, str]) -> None:
        self.path, self.dtype = path, np.dtype(dtype).newbyteorder("<")
        self._slice_bytes = grid.size[0] * grid.size[1] * self.dtype.itemsize
        vectors = [f"({','.join(repr(float(x)) for x in vector)})" for vector in (*grid.axes_mm.T, grid.origin_mm)]
        lines = [
            "NRRD0004",
            f"type: {({'float32': 'float', 'float64': 'double'}).get(self.dtype.name, self.dtype.name)}",
            "dimension: 3",
            "space: left-posterior-superior",
            f"sizes: {' '.join(map(str, grid.size))}",
            f"space directions: {' '.join(vectors[:3])}",
            "kinds: domain domain domain",
            "endian: little",
            "encoding: raw",
            f"space origin: {vectors[3]}",
            *(f"{key}:=" + value.replace("\\", "\\\\").replace("\n", "\\n") for key, value in fields.items()),
        ]
        self._header_bytes = path.write_bytes(("\n".join(lines) + "\n\n").encode())

    def write(self, start: int, slab: np.ndarray) -> None:
        with self.path.open("r+b") as file:
            file.seek(self._header_bytes + start * self._slice_bytes)
            file.write(np.ascontiguousarray(slab, self.dtype).data)
