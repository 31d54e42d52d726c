"""Writes `data/attenuation.csv` from xraydb, which Slicer doesn't bundle: `python -m planmaps.physics.make_tables`."""

import numpy as np

from planmaps.physics.elements import DATA, ELEMENTS

if __name__ == "__main__":
    import xraydb

    energies_kev = np.r_[10:100, 100:205:5].astype(float)
    columns = [energies_kev, *(xraydb.mu_elam(symbol, 1000 * energies_kev) for symbol in ELEMENTS)]
    header = ",".join(["energy_kev", *ELEMENTS])
    np.savetxt(DATA / "attenuation.csv", np.column_stack(columns), "%.5g", ",", header=header, comments="")
