"""Reading a 700-slice DICOM series, with all checks, against SimpleITK's series reader.

The series are made from real scans' slices and headers. Files come from the page cache; each time is the best of three.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from harness import print_table, real_data, timed

from planmaps import open_series

SLICES = 700
SOURCES = {"Siemens, implicit VR": "dect-gammex/head/140kVp/CT015.dcm", "Philips, explicit VR": "dect-vmi/050keV.dcm"}


def write_long_series(source: Path, folder: Path) -> None:
    dataset = pydicom.dcmread(source)
    for k in range(SLICES):
        dataset.SOPInstanceUID = pydicom.uid.generate_uid()
        dataset.InstanceNumber, dataset.ImagePositionPatient[2] = k + 1, f"{-0.6 * k:.1f}"
        dataset.save_as(folder / f"{k:04}.dcm")


def simpleitk(folder: Path) -> sitk.Image:
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


READERS = {
    "SimpleITK": simpleitk,
    "planmaps, one image": lambda folder: open_series(folder, "ct").image(),
    "planmaps, by slab": lambda folder: sum(len(slab) for _, slab in open_series(folder, "ct").slabs()),
}


def seconds(reader: Callable[[Path], object], folder: Path) -> tuple[float, float]:
    """Of the processor, and of the clock."""
    start = time.process_time()
    wall_s = timed(lambda: reader(folder))[0]
    return time.process_time() - start, wall_s


def compare(label: str, folder: Path) -> list[dict]:
    ours, theirs = open_series(folder, "ct").image(), simpleitk(folder)
    assert np.array_equal(sitk.GetArrayViewFromImage(ours), sitk.GetArrayViewFromImage(theirs))
    best_s = np.min([[seconds(reader, folder) for reader in READERS.values()] for _ in range(3)], axis=0)
    return [
        {
            "headers": label,
            "reader": name,
            "processor (s)": own[0],
            "wall (s)": own[1],
            "times as fast": best_s[0, 0] / own[0],
        }
        for name, own in zip(READERS, best_s, strict=True)
    ]


def main() -> None:
    rows = []
    for label, source in SOURCES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_long_series(real_data(source), Path(scratch))
            rows += compare(label, Path(scratch))
    print_table(f"Reading 512 x 512 x {SLICES} DICOM", rows)


if __name__ == "__main__":
    main()
