"""Applying a model: slabs of a scan go through its estimators to the four maps."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from planmaps.dect import guards
from planmaps.dect.axial import slice_axis, swapped
from planmaps.dect.channels import Pair, as_hu
from planmaps.dect.estimator import Estimate
from planmaps.dect.flags import TissueRegion, fill_missing
from planmaps.dect.noise import noise_covariance, pair_noise_sd_hu
from planmaps.dect.provenance import provenance
from planmaps.dect.scan import DectScan
from planmaps.dect.size import SizeRange, is_cut_off, water_equivalent_diameter_mm
from planmaps.dect.spectral import SpectralModel
from planmaps.dect.validation import Bias
from planmaps.io.maps import Maps, Output, map_sink
from planmaps.io.output import PathText
from planmaps.io.quantities import Flag
from planmaps.jobs import threads
from planmaps.physics.materials import AIR, TISSUES, Material
from planmaps.progress import Progress

if TYPE_CHECKING:
    from planmaps.dect.model import DectModel

QUANTITIES = {"rsp": "rsp", "density": "density", "uncertainty": "rsp-uncertainty", "flags": "flags"}
AIR_BELOW_HU = -970.0
_SLAB_VOXELS = 2**20
_FLAGGED_UNCERTAINTY = {Flag.METAL: 0.3, Flag.MOTION: 0.2, Flag.OUTSIDE_CALIBRATION: 0.05} | dict.fromkeys(
    (Flag.CONTRAST, Flag.OUTSIDE_FIELD, Flag.BODY_SIZE, Flag.MISSING_ZEFF), 0.02
)
"""Added in quadrature, in units of RSP. They are judgements of scale, not measurements."""


def map_scan(
    model: "DectModel", scan: DectScan, output: Output | PathText | None, progress: Progress, metal: Material | None
) -> Maps:
    mapper = _Mapper(model, scan, metal)
    axis, flagged = slice_axis(scan.output_grid), Counter[int]()
    with map_sink(scan.output_grid, QUANTITIES, output) as sink:
        held: dict[int, dict[str, np.ndarray]] = {}

        def run(span: tuple[int, int]) -> Counter[int]:
            maps, counts = mapper.slab(*span)
            if axis == 2:
                for name, values in maps.items():
                    sink.write(name, span[0], values)
            else:
                held[span[0]] = maps
            return counts

        spans = mapper.spans()
        with closing(_in_threads(run, spans, 1 if mapper.estimators[0].threads_itself else threads())) as results:
            for done, counts in enumerate(results, 1):
                flagged += counts
                progress(done / len(spans), "Mapping")
        for name in QUANTITIES if held else ():
            sink.write(name, 0, swapped(np.concatenate([held[start][name] for start, _ in spans]), axis))
        sink.provenance.update(provenance(model, scan, mapper.evidence(), flagged, metal))
    return sink.maps


def _in_threads(work: Any, items: list[Any], count: int) -> Iterator[Any]:
    """Results in order. Closing it drops the items that haven't begun and waits for the rest."""
    pool = ThreadPoolExecutor(count)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


class _Mapper:
    """A model set up for one scan."""

    def __init__(self, model: "DectModel", scan: DectScan, metal: Material | None) -> None:
        guards.check_protocol(model.protocols, scan.sources)
        self.scan, self.spacing_mm = scan, scan.grid.spacing_mm
        self.estimators = [size.estimator.for_scan(scan) for size in model.sizes]
        self.names = self.estimators[0].channels
        self.pair = Pair.among(self.names)
        self.sizes = SizeRange(tuple(size.diameter_mm for size in model.sizes if size.diameter_mm))
        self.sizes.check(as_hu(self.pair.high, scan.sample[self.pair.high]), self.spacing_mm)
        self.spectra = [size.spectral or SpectralModel.nominal(self.names) for size in model.sizes]
        difference_sd_hu = pair_noise_sd_hu(scan, self.pair)
        self.regions = []
        for size, spectral in zip(model.sizes, self.spectra, strict=True):
            calibrated = np.array([row["mean"][self.pair.high] for row in size.inserts])
            densest_hu = float(as_hu(self.pair.high, calibrated).max()) if size.inserts else None
            self.regions.append(TissueRegion.of(spectral, self.pair, densest_hu, difference_sd_hu))
        self.bias, self.noise_rsp = Bias.of(model.validation), self._noise_rsp()
        self.air = model.method.rsp(AIR), AIR.density_g_cm3
        self.metal = None if metal is None else (model.method.rsp(metal), metal.density_g_cm3)
        self.diameters_mm = np.zeros(scan.grid.size[2])
        flags = np.arange(2 * max(Flag))
        self.flag_variance = sum((flags & flag > 0) * np.float32(sd**2) for flag, sd in _FLAGGED_UNCERTAINTY.items())

    def _noise_rsp(self) -> float:
        """What is left in RSP of the scan's noise, found by mapping muscle with that noise added."""
        estimator, covariance = self.estimators[0], noise_covariance(self.scan, self.names)
        shape = (2 * estimator.context_slices + 1, 64, 64)
        noise = np.random.default_rng(0).multivariate_normal(np.zeros(len(self.names)), covariance, shape)
        muscle = self.spectra[0].channels_of([TISSUES["muscle skeletal 2"]])
        channels = {name: (muscle[name] + noise[..., i]).astype(np.float32) for i, name in enumerate(self.names)}
        return float(estimator(channels, self.spacing_mm)[0][estimator.context_slices, 8:-8, 8:-8].std())

    def spans(self) -> list[tuple[int, int]]:
        columns, rows, slices = self.scan.grid.size
        step = max(self.estimators[0].slab_slices, _SLAB_VOXELS // (columns * rows))
        return [(start, min(start + step, slices)) for start in range(0, slices, step)]

    def evidence(self) -> dict[str, Any]:
        return {
            "channels_used": list(self.names),
            "uncertainty": {
                "coverage_factor": 1,
                "noise_rsp": self.noise_rsp,
                "bias_rsp": self.bias.absolute,
                "bias_percent": 100 * self.bias.relative,
            },
            "diameter_mm": {
                "calibrated": list(self.sizes.diameters_mm),
                "served": list(self.sizes.limits_mm) if self.sizes.diameters_mm else None,
                "slices": self.diameters_mm.round(1).tolist(),
            },
        }

    def slab(self, start: int, stop: int) -> tuple[dict[str, np.ndarray], Counter[int]]:
        """The four maps, and the number of voxels in the body with each value of the flags."""
        context = self.estimators[0].context_slices
        first, last = max(0, start - context), min(stop + context, self.scan.grid.size[2])
        own = slice(start - first, stop - first)
        channels = {name: self.scan.channels[name].slab(first, last) for name in self.names}
        missing = fill_missing(channels, self.spectra[-1])
        high = as_hu(self.pair.high, channels[self.pair.high])
        shape = high[own].shape
        maps = {
            "rsp": np.full(shape, self.air[0], np.float32),
            "density": np.full(shape, self.air[1], np.float32),
            "uncertainty": np.full(shape, self.air[0], np.float32),
            "flags": np.zeros(shape, np.uint16) if missing is None else missing[own] * np.uint16(Flag.OUTSIDE_FIELD),
        }
        solid, counts = high > AIR_BELOW_HU, Counter[int]()
        box = _box(solid.any(axis=0), self.estimators[0].margin_pixels)
        if box is None:
            return maps, counts
        cut_off = is_cut_off(high)
        channels = {name: values[box] for name, values in channels.items()}
        diameters_mm = water_equivalent_diameter_mm(high[box], self.spacing_mm)
        self.diameters_mm[start:stop] = diameters_mm[own]
        wrong_size, weights = self.sizes.is_outside(diameters_mm, cut_off), self.sizes.weights(diameters_mm)
        whole = self._estimate(channels, weights) if context or self.estimators[0].slab_slices > 1 else None
        for k in range(own.start, own.stop):  # a slice at a time stays in the processor's cache
            image = {name: np.ascontiguousarray(values[k : k + 1]) for name, values in channels.items()}
            rsp, density = (
                (each[k : k + 1] for each in whole) if whole else self._estimate(image, weights[:, k : k + 1])
            )
            region, plane = self.regions[int(weights[:, k].argmax())], {name: each[0] for name, each in image.items()}
            flags = region.flags(plane, self.spacing_mm) | np.uint16(Flag.BODY_SIZE if wrong_size[k] else 0)
            if self.metal:
                is_metal = region.is_metal(image)
                rsp[is_metal], density[is_metal] = self.metal
            views = {name: values[box][k - own.start] for name, values in maps.items()}
            counts += self._store(rsp[0], density[0], flags, solid[box][k], views)
        return maps, counts

    def _estimate(self, channels: dict[str, np.ndarray], weights: np.ndarray) -> Estimate:
        used = [i for i, weight in enumerate(weights) if weight.any()]
        estimates = [self.estimators[i](channels, self.spacing_mm) for i in used]
        if len(used) == 1:
            return estimates[0]
        rsp, density = np.einsum("ek,eqkji->qkji", weights[used], np.array(estimates))
        return rsp, density

    def _store(
        self, rsp: np.ndarray, density: np.ndarray, flags: np.ndarray, solid: np.ndarray, maps: dict[str, np.ndarray]
    ) -> Counter[int]:
        """Put one slice into `maps`, which hold air so far."""
        np.fmax(rsp, self.air[0], out=maps["rsp"], where=solid)
        np.fmax(density, self.air[1], out=maps["density"], where=solid)
        variance = np.square(self.bias.relative * maps["rsp"]) + (self.bias.absolute**2 + self.noise_rsp**2)
        flags[solid == 0] &= np.uint16(Flag.METAL | Flag.MOTION)
        maps["flags"] |= flags
        marked = np.nonzero(maps["flags"].astype(bool) & (solid | flags.astype(bool)))
        variance[marked] += self.flag_variance[maps["flags"][marked]]
        np.sqrt(variance, out=maps["uncertainty"], where=solid)
        maps["uncertainty"][marked] = np.sqrt(variance[marked])
        counts = np.bincount(maps["flags"][marked], minlength=1)
        counts[0] = np.count_nonzero(solid) - np.count_nonzero(solid[marked])
        return Counter({int(value): int(counts[value]) for value in np.flatnonzero(counts)})


def _box(solid: np.ndarray, margin: int) -> tuple[slice, slice, slice] | None:
    """The part of the slices that holds anything but air."""
    rows, columns = np.flatnonzero(solid.any(axis=1)), np.flatnonzero(solid.any(axis=0))
    if not len(rows):
        return None
    j, i = (slice(max(0, found[0] - margin), found[-1] + margin + 1) for found in (rows, columns))
    return slice(None), j, i
