"""DVHs against the tables of Eclipse and CERR, and against Plastimatch and dicompyler-core for speed.

python benchmarks/dvh.py [PYTHON_WITH_DICOMPYLER]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import planmaps, print_table, real_data, run

from planmaps.evaluate.dvh import dose_volume_histograms

sys.path.append(str(Path(__file__).resolve().parents[1] / "Testing"))
from dvh_references import distance_gy, key, read_reference

DICOMPYLER = """
import sys, pydicom
pydicom.dicomio.read_file = pydicom.dcmread  # the name that it imports is gone from pydicom 3
from dicompylercore import dvhcalc
structures, dose = map(pydicom.dcmread, sys.argv[1:])
for roi in structures.StructureSetROISequence[:4]:
    dvhcalc.get_dvh(structures, dose, roi.ROINumber)
"""


def accuracy():
    folder = real_data("dose-gamma")
    table = dose_volume_histograms(folder / "EclipseEnt_Dose.nrrd", folder / "EclipseEnt_Structures.seg.vtm")
    eclipse, cerr = (read_reference(folder / f"EclipseEnt_DvhTable_{name}.csv") for name in ("Eclipse", "CERR"))
    rows = [
        {
            "structure": name,
            "cc": histogram.volume_cc,
            "ours-Eclipse": distance_gy(histogram.curve(), eclipse[key(name)]),
            "ours-CERR": distance_gy(histogram.curve(), cerr[key(name)]),
            "Eclipse-CERR": distance_gy(eclipse[key(name)], cerr[key(name)]),
        }
        for name, histogram in table.histograms.items()
    ]
    for name, summary in (("mean", np.mean), ("median", np.median)):
        rows.append(
            {"structure": name} | {column: summary([row[column] for row in rows[:16]]) for column in list(rows[0])[2:]}
        )
    print_table("Mean difference of Dx over all x, in Gy (real data)", rows, 3)


def speed(python):
    folder = real_data("proton-head/raystation-dose")
    with tempfile.TemporaryDirectory() as scratch:
        dose, structures = (shutil.copy(folder / name, scratch) for name in ("RD_plan.dcm", "RS.dcm"))
        seconds = {
            "planmaps": planmaps("dvh", dose, structures).seconds,
            "Plastimatch": run("plastimatch", "dvh", "--input", scratch, "--output-csv", f"{scratch}/dvh.csv").seconds,
        }
        if python:
            seconds["dicompyler-core"] = run(python, "-c", DICOMPYLER, structures, dose).seconds
    rows = [{"tool": tool, "s": value, "ratio": value / seconds["planmaps"]} for tool, value in seconds.items()]
    print_table("The RayStation dose and its structures, whole command", rows)


if __name__ == "__main__":
    accuracy()
    speed(sys.argv[1] if len(sys.argv) > 1 else None)
