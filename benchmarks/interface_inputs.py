"""Simulated inputs in several sizes for `interfaces.py`. "tenfold" has ten times the voxels of "usual"."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import planmaps
from planmaps.io.volumes import write_series
from planmaps.simulate.heads.head import simulate_head
from planmaps.simulate.people import patient
from planmaps.simulate.phantoms import phantom
from planmaps.simulate.scanner import simulate_scan
from planmaps.volume.grid import Grid

SIZES = {"small": (10, 2.5, 5.0), "usual": (100, 1.3, 2.5), "tenfold": (1000, 0.603, 1.16)}
SIZES["long"] = (1286, *SIZES["tenfold"][1:])
"""Slices of 512 x 512, the voxel of a head in mm, and that of a dose."""
PHANTOM = "gammex-1472"


def write_repeated(series, slices, path):
    """The slices of a series, back and forth until there are enough."""
    count = series.grid.size[2]
    voxels, order = series.read(0, count), np.resize(np.r_[0:count, count - 1 : -1 : -1], slices)
    grid = replace(series.grid, size=(*series.grid.size[:2], slices))
    write_series(replace(series, grid=grid, read=lambda start, stop: voxels[order[start:stop]]), path, overwrite=True)


@cache
def _chest():
    body = patient("thorax", seed=31, spacing_mm=(0.9, 0.9, 1.0), size=(512, 512, 20))
    return simulate_scan(body) | {"reference": body.rsp()}


@cache
def _phantom():
    return simulate_scan(phantom(f"{PHANTOM}-body", spacing_mm=(0.9, 0.9, 1.0), size=(512, 512, 10)))


@cache
def model(scratch, method):
    """Mapping costs the same however long a network was trained."""
    scan = planmaps.DectScan(**_phantom())
    calibration = planmaps.Calibration.measure(scan, planmaps.find_inserts(scan, PHANTOM))
    settings = {"steps": 20} if method == "cyclegan" else {}
    planmaps.method("dect", method, **settings).fit(calibration).save(scratch / f"{method}.model")
    return scratch / f"{method}.model"


@cache
def library(scratch):
    atlases = planmaps.AtlasLibrary(scratch / "library")
    for seed in (31, 32, 33):
        head = simulate_head(seed, 1.5)
        atlases.add(head.t1, head.ct, str(seed), aligned=True)
    return scratch / "library"


@cache
def _head(spacing_mm):
    return simulate_head(30, spacing_mm)


@cache
def fine_head(scratch, seed):
    """The folder of a person's MR and CT in voxels of 1 mm."""
    head = simulate_head(seed, 1.0)
    (folder := scratch / f"head-{seed}").mkdir()
    sitk.WriteImage(head.t1, folder / "mr.nrrd")
    sitk.WriteImage(head.ct, folder / "ct.nrrd")
    return folder


@dataclass
class Inputs:
    """Each property is a folder, made when it is first asked for."""

    scratch: Path
    size: str

    def _folder(self, name):
        (folder := self.scratch / self.size / name).mkdir(parents=True)
        return folder

    def _repeated(self, name, volumes):
        folder = self._folder(name)
        for key, series in volumes.items():
            write_repeated(series, SIZES[self.size][0], folder / f"{key}.nrrd")
        return folder

    @cached_property
    def phantom(self):
        return self._repeated("phantom", _phantom())

    @cached_property
    def chest(self):
        return self._repeated("chest", {name: _chest()[name] for name in ("low", "high")})

    @cached_property
    def maps(self):
        folder = self.scratch / self.size / "maps"
        scan = planmaps.DectScan(low=self.chest / "low.nrrd", high=self.chest / "high.nrrd")
        planmaps.load_model(model(self.scratch, "tissue")).apply(scan, folder)
        return folder

    @cached_property
    def reference(self):
        """The file of the chest's true RSP."""
        return self._repeated("truth", {"reference": _chest()["reference"]}) / "reference.nrrd"

    @cached_property
    def dicom(self):
        """Two slices that give an export its study and frame of reference."""
        from dicom_writer import write_dicom

        write_dicom(folder := self._folder("dicom"), _chest()["high"].image()[:, :, :2])
        return folder

    @cached_property
    def head(self):
        """The finest is interpolated from the usual one."""
        folder, spacing_mm = self._folder("head"), SIZES[self.size][1]
        head = _head(max(spacing_mm, SIZES["usual"][1]))
        for name, image in (("mr", head.t1), ("ct", head.ct)):
            size = [int((n - 1) * image.GetSpacing()[0] / spacing_mm) + 1 for n in image.GetSize()]
            frame = image.GetOrigin(), [spacing_mm] * 3, image.GetDirection()
            sitk.WriteImage(
                sitk.Resample(image, size, sitk.Transform(), sitk.sitkLinear, *frame), folder / f"{name}.nrrd"
            )
        return folder

    @cached_property
    def doses(self):
        """A round field, the same shifted by 2 mm and 2 % hotter, and eight shells as structures."""
        folder, spacing_mm = self._folder("doses"), SIZES[self.size][2]
        axis_mm = np.arange(-125, 125, spacing_mm, dtype=np.float32)
        grid = Grid((len(axis_mm),) * 3, (spacing_mm,) * 3, (-125.0,) * 3)
        z, y, x = np.meshgrid(axis_mm, axis_mm, axis_mm, indexing="ij", sparse=True)
        for name, shift_mm, top_gy in (("evaluated", 2, 61.2), ("reference", 0, 60)):
            radius_mm = np.sqrt((x - shift_mm) ** 2 + y**2 + z**2)
            sitk.WriteImage(grid.image(top_gy / (1 + np.exp((radius_mm - 55) / 8))), folder / f"{name}.nrrd")
        shells = np.where(radius_mm < 96, radius_mm // 12 + 1, 0).astype(np.uint8)
        sitk.WriteImage(grid.image(shells), folder / "structures.nrrd")
        return folder
