"""The simulated scanner beside a real one: CT numbers of a Gammex 1472, and the noise in the PIDL paper's tables."""

import numpy as np
from harness import print_table, real_data, timed
from scipy.ndimage import binary_erosion

from planmaps.io.tables import read_table
from planmaps.simulate.people import atom, patient
from planmaps.simulate.phantoms import phantom
from planmaps.simulate.scanner import Scanner, simulate_scan

BEAMS = {
    "hu_70": ("70/140", "low"),
    "hu_80": ("80/140", "low"),
    "hu_140": ("80/140", "high"),
    "hu_twinbeam_low": ("twinbeam", "low"),
    "hu_twinbeam_high": ("twinbeam", "high"),
}
PAPER_VOXEL_MM = (0.977, 0.977, 0.5)


def core(body, series, name):
    return series.slab(0, body.grid.size[2])[binary_erosion(body.mask(name), np.ones((1, 3, 3)), iterations=3)]


def ct_numbers(**physics):
    measured, rows = read_table(real_data("tables/gammex1472_dect_hu.csv"), ["name"]), []
    for name, sheet in (("gammex-1472", "DualEne_Small"), ("gammex-1472-body", "DualEne_Large")):
        body = phantom(name, spacing_mm=(1.5, 1.5, 400))
        inserts = [row for row in measured if row.text("sheet") == sheet]
        for column, (spectra, channel) in BEAMS.items():
            series = simulate_scan(body, Scanner(spectra=spectra, noise=False, **physics))[channel]
            gaps = np.abs([core(body, series, row.text("name")).mean() - row.number(column) for row in inserts])
            worst = {"lung": gaps[:2], "soft tissue": gaps[2:6], "bone": gaps[6:]}
            rows.append({"phantom": name, "beam": column[3:]} | {key: float(gap.max()) for key, gap in worst.items()})
    print_table(f"Largest difference from the measured HU, {physics or 'by default'}", rows, 0)


def noise():
    tables = real_data("../papers/tables")
    printed = [row for path in tables.glob("pidl_table[34]*.csv") for row in read_table(path, ["phantom"])]
    scans = {
        "062M": [(phantom("cirs-062m", spacing_mm=PAPER_VOXEL_MM, size=(360, 300, 4)), 11.57)],
        "M701": [
            (atom("male", site, spacing_mm=PAPER_VOXEL_MM, size=(400, 300, 4)), dose_mgy)
            for site, dose_mgy in (("thorax", 6.99), ("head", 15.63))
        ],
    }
    rows = {}
    for name, bodies in scans.items():
        for body, dose_mgy in bodies:
            scan = simulate_scan(body, Scanner(spectra="twinbeam", dose_mgy=dose_mgy), vendor=True)
            for row in printed:
                tissue = row.text("material").replace("_adult", "").replace("_", " ")
                if row.text("phantom") == name and tissue in body.names and body.mask(tissue).any():
                    found = {"phantom": name, "material": tissue}
                    for key in ("rho_e", "zeff"):
                        found[f"{key} SD"] = float(core(body, scan[key], tissue).std())
                        found[f"{key} SD, paper"] = row.optional_number(f"{key}_measured_sd")
                    rows.setdefault((name, tissue), found)
    print_table("Noise at the paper's doses and voxel size", list(rows.values()), 3)


if __name__ == "__main__":
    ct_numbers(bone_correction=False, scatter=True)
    ct_numbers()
    noise()
    seconds, scan = timed(lambda: simulate_scan(patient("thorax")))
    print(f"\nA thorax of {scan['low'].grid.size} voxels takes {seconds:.2f} s.")
