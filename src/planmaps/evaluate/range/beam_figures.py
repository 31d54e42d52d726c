"""What one beam meets in a region: its WET, the difference from the reference's, and the flags on its way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from planmaps.evaluate.range.beam_path import as_met_by, cropped, field_box, irradiated, whole_box
from planmaps.evaluate.range.map_pair import TISSUE_RSP, MapPair
from planmaps.evaluate.range.stopping_map import StoppingMap, add_flagged
from planmaps.evaluate.range.wet import upstream_box, wet_slabs
from planmaps.io.maps import MapSink
from planmaps.io.rt.beams import Beam
from planmaps.parallel import one_ahead
from planmaps.volume.grid import Grid
from planmaps.volume.masks import Box, bounding_box
from planmaps.volume.quantities import Flag
from planmaps.volume.series import Series

SHALLOW_MM = 10.0
"""At less WET than this a difference in percent means little; it is 0 in the map and left out of the figures."""
NO_RANGE = -1.0
"""What a WET map holds behind tissue that was cut off."""

_MOST_KEPT_VOXELS = 2**25
"""For the 95th percentile. Of a larger box, evenly spread voxels are kept."""
_PIECE_VOXELS = 2**19
"""Figures and maps are made from so many voxels at a time, which stay in the processor's cache."""
_SHADOW_VOXELS = 0.1
"""A ray that runs this far through the target is on its way there."""


@dataclass
class _Spread:
    """Signed differences that come in a slab at a time."""

    keep_every: int
    count: int = 0
    total: float = 0.0
    extremes: list[float] = field(default_factory=list)
    sizes: list[np.ndarray] = field(default_factory=list)

    def add(self, differences: np.ndarray) -> None:
        if len(differences):
            self.count += len(differences)
            self.total += float(differences.sum(dtype=float))
            self.extremes += [float(differences.min()), float(differences.max())]
            self.sizes.append(np.abs(differences[:: self.keep_every]))

    def figures(self, unit: str) -> dict[str, float | None]:
        """The mean and the extremes are signed; the 95th percentile is of the magnitude."""
        names = [f"difference_{name}_{unit}" for name in ("mean", "p95", "min", "max")]
        if not self.count:
            return dict.fromkeys(names)
        p95 = float(np.percentile(np.concatenate(self.sizes), 95, overwrite_input=True))
        return dict(zip(names, (self.total / self.count, p95, min(self.extremes), max(self.extremes)), strict=True))


class BeamFigures:
    """Traces one beam through the part of the maps that matters to it, and gathers its figures.

    Args:
        pair: The maps.
        beam: The beam.
        target: The voxels over which the figures are taken. Without them, those are all the tissue in reach.

    Attributes:
        region_voxels: The number of voxels in that region.
        known_voxels: Those of them whose rays cross nothing that was cut off.
        deepest_mm: The position of the known voxel with the largest WET.
        crossed_cm3: The volume of each flag in the region and on the way to it.
    """

    def __init__(self, pair: MapPair, beam: Beam, target: np.ndarray | None) -> None:
        self._pair = pair
        self._beam = beam
        self._target = target
        target_box = None if target is None else bounding_box(target)
        self._box = upstream_box(pair.grid, target_box, beam) if target_box else field_box(pair.grid, beam)
        keep_every = math.ceil(math.prod(part.stop - part.start for part in self._box) / _MOST_KEPT_VOXELS)
        self._differences = {"mm": _Spread(keep_every), "percent": _Spread(keep_every)}
        self._total_mm = 0.0
        self._largest_mm = -math.inf
        self._flagged_voxels = 0
        self.region_voxels = 0
        self.known_voxels = 0
        self.deepest_mm: np.ndarray | None = None
        self.crossed_cm3: dict[Flag, float] = {}

    def trace(self, sink: MapSink | None = None, number: int = 1) -> None:
        """Gather the figures and, given a sink, write the maps of the beam with this number."""
        whole = whole_box(self._pair.grid)
        # The figures always come from the beam's own box, so that they don't depend on whether maps are wanted.
        if sink is not None and self._box != whole:
            for slab in self._traced(whole):
                slab.write(sink, number)
            sink = None
        if any(part.start == part.stop for part in self._box):
            return
        # Each slab is written while the next is added to the figures.
        for slab in one_ahead(self._added()):
            if sink is not None:
                slab.write(sink, number)
        if self._target is not None:
            self._add_flags_before(self._target)

    def row(self) -> dict[str, Any]:
        """Give the figures. A target has a mean and a largest WET only if all of it has a range."""
        cut_off_voxels = self.region_voxels - self.known_voxels
        stated = self.known_voxels > 0 and (self._target is None or not cut_off_voxels)
        row: dict[str, Any] = {
            "wet_mean_mm": self._total_mm / self.known_voxels if stated else None,
            "wet_max_mm": self._largest_mm if stated else None,
            "cut_off_percent": 100 * cut_off_voxels / self.region_voxels,
        }
        for unit, spread in self._differences.items() if self._pair.compared else ():
            row |= spread.figures(unit)
        crossed = (f"{flag.title} ({cm3:.3g} cm³)" for flag, cm3 in sorted(self.crossed_cm3.items()))
        return row | {
            "crosses_flags": "; ".join(crossed),
            "flagged_cc": self._flagged_voxels * self._pair.grid.voxel_cm3,
        }

    def _added(self) -> Iterator["_TracedSlab"]:
        """Yield each slab of the beam's box, once it is part of the figures."""
        for slab in self._traced(self._box):
            self._add(slab)
            yield slab

    def _wet_slabs(self, stopping: StoppingMap, box: Box) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the WET of one map. Its thread also finds where the scan cut tissue off, which reads all of it."""
        yield from wet_slabs(cropped(as_met_by(self._beam, stopping), box), self._beam)

    def _traced(self, box: Box) -> Iterator["_TracedSlab"]:
        grid = self._pair.grid.cropped(box)
        maps = [self._pair.stopping, self._pair.reference] if self._pair.compared else [self._pair.stopping]
        traced = [one_ahead(self._wet_slabs(each, box)) for each in maps]
        step = max(1, _PIECE_VOXELS // (grid.size[0] * grid.size[1]))
        for slabs in zip(*traced, strict=True):
            start, own_mm = slabs[0]
            for first in range(0, len(own_mm), step):
                pieces = [np.ascontiguousarray(wet_mm[first : first + step]) for _, wet_mm in slabs]
                yield _TracedSlab(grid, start + first, *pieces)

    def _add(self, slab: "_TracedSlab") -> None:
        start = slab.start
        stop = start + len(slab.wet_mm)
        grid = slab.grid.slab(start, stop)
        if self._target is None:
            in_reach = irradiated(grid, self._beam, slab.base_mm)
            region = in_reach & (cropped(self._pair.reference.rsp, self._box).read(start, stop) > TISSUE_RSP)
            if self._pair.stopping.flags is not None:
                self._add_flags(cropped(self._pair.stopping.flags, self._box).read(start, stop), in_reach)
        else:
            region = self._target[self._box][start:stop]
        known = region if slab.unknown is None else region & ~slab.unknown
        wet_mm = slab.wet_mm[known]
        self.region_voxels += int(np.count_nonzero(region))
        self.known_voxels += len(wet_mm)
        if not len(wet_mm):
            return
        self._total_mm += float(wet_mm.sum(dtype=float))
        deepest = int(wet_mm.argmax())
        if wet_mm[deepest] > self._largest_mm:
            self._largest_mm = float(wet_mm[deepest])
            self.deepest_mm = grid.points_mm(_nth_true(known, deepest)[::-1])
        if slab.reference_mm is not None:
            self._differences["mm"].add(slab.difference_mm[known])
            self._differences["percent"].add(slab.difference_percent[known & slab.deep])

    def _add_flags_before(self, target: np.ndarray) -> None:
        """Count the flags in the target and in its shadow in the beam run backwards."""
        if self._pair.stopping.flags is None:
            return
        flags = cropped(self._pair.stopping.flags, self._box)
        if not any(bits.any() for _, bits in flags.slabs()):
            return
        inside = Series.from_array("the target", flags.grid, target[self._box])
        for start, shadow_mm in wet_slabs(inside, self._beam.reversed()):
            stop = start + len(shadow_mm)
            on_the_way = inside.read(start, stop) | (shadow_mm > _SHADOW_VOXELS * min(flags.grid.spacing_mm))
            self._add_flags(flags.read(start, stop), on_the_way)

    def _add_flags(self, bits: np.ndarray, on_the_way: np.ndarray) -> None:
        """What was cut off is told by the share of the region that has no range, so it is left out here."""
        crossed = bits[on_the_way & (bits != 0)]
        crossed = crossed[(crossed & Flag.NO_DATA.value) == 0]
        self._flagged_voxels += len(crossed)
        add_flagged(self.crossed_cm3, crossed, self._pair.grid)


def _nth_true(mask: np.ndarray, n: int) -> tuple[int, ...]:
    """Give the index [k, j, i] of `mask[mask][n]`, without listing the indices of a whole slab."""
    before = np.cumsum([0, *map(np.count_nonzero, mask)])
    k = int(np.searchsorted(before, n, side="right")) - 1
    return (k, *np.argwhere(mask[k])[n - before[k]].tolist())


@dataclass(frozen=True, eq=False)
class _TracedSlab:
    """The WET of some slices of a grid, from `start` on."""

    grid: Grid
    start: int
    wet_mm: np.ndarray
    reference_mm: np.ndarray | None = None

    @cached_property
    def unknown(self) -> np.ndarray | None:
        """The voxels that lack a WET in either map, or None if none does."""
        either = self.wet_mm if self.reference_mm is None else self.difference_mm
        unknown = np.isnan(either)
        return unknown if unknown.any() else None

    @cached_property
    def difference_mm(self) -> np.ndarray:
        return np.asarray(self.wet_mm - self.base_mm)

    @cached_property
    def deep(self) -> np.ndarray:
        return self.base_mm >= SHALLOW_MM

    @cached_property
    def difference_percent(self) -> np.ndarray:
        percent = 100 * self.difference_mm
        percent /= np.maximum(self.base_mm, SHALLOW_MM)
        percent[~self.deep] = 0
        return percent

    @property
    def base_mm(self) -> np.ndarray:
        """The reference's WET or, without one, the map's own."""
        return self.wet_mm if self.reference_mm is None else self.reference_mm

    def write(self, sink: MapSink, number: int) -> None:
        sink.write(f"wet-{number}", self.start, self._filled(self.wet_mm, NO_RANGE))
        if self.reference_mm is not None:
            sink.write(f"wet-difference-{number}", self.start, self._filled(self.difference_mm, 0.0))
            sink.write(f"wet-difference-percent-{number}", self.start, self._filled(self.difference_percent, 0.0))

    def _filled(self, values: np.ndarray, fill: float) -> np.ndarray:
        return values if self.unknown is None else np.where(np.isnan(values), np.float32(fill), values)
