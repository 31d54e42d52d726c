"""Where the faces of a volume cut through the body, so that a ray which comes in there has lost some of its path."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from planmaps.io.rt.beams import Beam
from planmaps.volume.masks import THINNEST_BODY_PART_MM, filled_in_plane, grown_in_plane, shrunk_in_plane
from planmaps.volume.series import Series

Face = tuple[int, int]
"""An axis of an array [k, j, i], and 0 for its first plane or -1 for its last."""

_SOLID_RSP = 0.5
_ON_FACE_VOXELS = 1e-3


@dataclass(eq=False)
class CutFaces:
    """The body on each face of a stopping power map. A couch's shell or a mask is too thin to count.

    A face that holds one value throughout is the wall of a drawn tank or block, and no cut.

    Attributes:
        rsp: The map.
        ignored: The user vouches that nothing lies beyond the faces.
        walls: The faces that were asked for, and were taken as such walls.
    """

    rsp: Series
    ignored: bool = False
    walls: set[Face] = field(default_factory=set)
    _cuts: dict[Face, np.ndarray | None] = field(default_factory=dict)

    def entered_by(self, beam: Beam) -> dict[Face, np.ndarray]:
        """Give the cut on each face through which rays of the beam come in, as a mask of that face."""
        grid = self.rsp.grid
        centre_mm = grid.corners_mm().mean(axis=0)
        diagonal_mm = float(np.linalg.norm(np.multiply(grid.size, grid.spacing_mm)))
        if math.isinf(beam.source_distance_mm):
            drift = grid.indices(beam.upstream_mm(centre_mm, diagonal_mm)) - grid.indices(centre_mm)
            before = drift < -0.5
            after = drift > 0.5
        else:
            source = grid.indices(beam.source_mm)
            before = source < -0.5
            after = source > np.subtract(grid.size, 0.5)
        faces = [(2 - axis, 0) for axis in np.flatnonzero(before).tolist()]
        faces += [(2 - axis, -1) for axis in np.flatnonzero(after).tolist()]
        cuts = {face: self._cut(face) for face in faces}
        return {face: cut for face, cut in cuts.items() if cut is not None}

    def cut_sides(self) -> bool:
        """Say whether the body is cut on any face but the two ends of the scan, where a body always goes on."""
        across = [axis for axis in range(3) if axis != self.rsp.grid.axial_array_axis]
        return any(self._cut((axis, side)) is not None for axis in across for side in (0, -1))

    def cuts_at(self, point_mm: ArrayLike) -> bool:
        """Say whether a point on the surface of the volume lies in a cut."""
        shape = self.rsp.grid.shape
        index = self.rsp.grid.indices(point_mm)[::-1]
        voxel = np.clip(np.rint(index), 0, np.subtract(shape, 1)).astype(int)
        for axis, size in enumerate(shape):
            for side, position in ((0, -0.5), (-1, size - 0.5)):
                if abs(index[axis] - position) < _ON_FACE_VOXELS:
                    cut = self._cut((axis, side))
                    if cut is not None and cut[tuple(np.delete(voxel, axis))]:
                        return True
        return False

    def _cut(self, face: Face) -> np.ndarray | None:
        if face not in self._cuts:
            self._cuts[face] = None if self.ignored else self._find_cut(face)
        return self._cuts[face]

    def _planes_at(self, face: Face) -> range:
        """Give the planes at a face that are together as thick as the thinnest part of a body."""
        axis, side = face
        size = self.rsp.grid.shape[axis]
        depth = min(self.rsp.grid.voxels_in(THINNEST_BODY_PART_MM)[axis], size)
        return range(depth) if side == 0 else range(size - depth, size)

    @cached_property
    def _side_layers(self) -> dict[Face, np.ndarray]:
        """Those planes at the four faces that every slice touches, from one pass through the volume."""
        parts: dict[Face, list[np.ndarray]] = {(axis, side): [] for axis in (1, 2) for side in (0, -1)}
        for _, slab in self.rsp.slabs():
            for face, layers in parts.items():
                layers.append(slab.take(self._planes_at(face), face[0]))
        return {face: np.concatenate(layers) for face, layers in parts.items()}

    def _find_cut(self, face: Face) -> np.ndarray | None:
        axis, side = face
        grid = self.rsp.grid
        planes = self._planes_at(face)
        layers = self.rsp.read(planes.start, planes.stop) if axis == 0 else self._side_layers[face]
        outermost = layers.take(side, axis)
        solid = np.asarray((layers > _SOLID_RSP).all(axis=axis))
        if not solid.any():
            return None
        if np.ptp(outermost) == 0:
            self.walls.add(face)
            return None
        finest_mm = float(np.delete(grid.spacing_mm[::-1], axis).min())
        steps = math.ceil(THINNEST_BODY_PART_MM / 2 / finest_mm)
        thick = grown_in_plane(shrunk_in_plane(solid, steps), steps)
        return filled_in_plane(thick[None])[0] if thick.any() else None
