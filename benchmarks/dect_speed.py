"""Applying a formula model, against reading and writing its volumes: python benchmarks/dect_speed.py [SLICES ...]"""

import shutil
import sys
import tempfile
from pathlib import Path

from harness import planmaps, print_table, run
from interface_inputs import write_repeated

import planmaps as engine
from planmaps.simulate.people import patient
from planmaps.simulate.phantoms import phantom
from planmaps.simulate.scanner import Scanner, simulate_scan

# The same two volumes in and the same four out, with nothing computed.
PLAIN = """
import sys, SimpleITK as sitk
folder = sys.argv[1]
low, high = (sitk.ReadImage(f"{folder}/{name}.nrrd") for name in ("low", "high"))
values = sitk.Cast(high, sitk.sitkFloat32)
for name in ("rsp", "density", "uncertainty"):
    sitk.WriteImage(values, f"{folder}/out/{name}.nrrd")
sitk.WriteImage(low, f"{folder}/out/flags.nrrd")
"""


def main(sizes):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scan = engine.DectScan(**simulate_scan(phantom("gammex-1472-body", spacing_mm=(2, 2, 6)), Scanner()))
        calibration = engine.Calibration.measure(scan, engine.find_inserts(scan, "gammex-1472"))
        for name in ("saito", "tissue"):
            engine.method("dect", name).fit(calibration).save(folder / name)
        channels = simulate_scan(patient("pelvis", seed=5, spacing_mm=(0.98, 0.98, 1), size=(512, 512, 16)), Scanner())
        inputs = ("--low", folder / "low.nrrd", "--high", folder / "high.nrrd")
        for slices in sizes:
            for name, series in channels.items():
                write_repeated(series, slices, folder / f"{name}.nrrd")
            runs = {}
            for name in ("plain", "saito", "tissue"):
                (folder / "out").mkdir()
                if name == "plain":
                    runs[name] = run(sys.executable, "-c", PLAIN, folder)
                else:
                    runs[name] = planmaps("dect", "map", *inputs, "--model", folder / name, "-o", folder / "out")
                shutil.rmtree(folder / "out")
            rows += [
                {"slices": slices, "command": name, "seconds": each.seconds}
                | {"x plain": each.seconds / runs["plain"].seconds, "peak GiB": each.peak_gib}
                for name, each in runs.items()
            ]
    print_table("Whole commands on a simulated pelvis of 512 x 512 pixels; plain = SimpleITK reading and writing", rows)


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [30, 129, 1286])
