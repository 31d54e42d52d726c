"""Reading a 700-slice DICOM series, with all checks, against SimpleITK's series reader.

The series are made from real scans' slices and headers. Files come from the page cache; each time is the best of three.
"""

import tempfile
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


def best_of_three(work):
    runs = (timed(work) for _ in range(3))
    return min(runs, key=lambda run: run[0])


def compare(label: str, folder: Path) -> dict:
    theirs_s, theirs = best_of_three(lambda: simpleitk(folder))
    ours_s, ours = best_of_three(lambda: open_series(folder, "ct").image())
    assert np.array_equal(sitk.GetArrayViewFromImage(ours), sitk.GetArrayViewFromImage(theirs))
    slabs_s, _ = best_of_three(lambda: sum(len(slab) for _, slab in open_series(folder, "ct").slabs()))
    return {
        "headers": label,
        "SimpleITK (s)": theirs_s,
        "planmaps, one image (s)": ours_s,
        "ratio": theirs_s / ours_s,
        "planmaps, by slab (s)": slabs_s,
        "ratio by slab": theirs_s / slabs_s,
    }


def main() -> None:
    rows = []
    for label, source in SOURCES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_long_series(real_data(source), Path(scratch))
            rows.append(compare(label, Path(scratch)))
    print_table(f"Reading 512 x 512 x {SLICES} DICOM", rows)


if __name__ == "__main__":
    main()
