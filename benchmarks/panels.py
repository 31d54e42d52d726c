"""What a panel and the Logic cost beyond the command, on a small and a large volume of each job.

The panel's time runs from the click to the nodes in the scene. The allowance is 25 % of the command's plus 2 s.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "Testing"))

from slicer_host.application import Host  # isort: skip

import numpy as np
from harness import planmaps, print_table, timed
from slicer_host.user import User

from planmaps.io.volumes import open_series, write_series
from planmaps.simulate.heads import simulate_head
from planmaps.simulate.people import patient
from planmaps.simulate.scanner import simulate_scan
from planmaps.studies.examples import dect_example, pct_example


def write_large_scan(folder: Path, slices: int) -> None:
    """512 x 512 voxels a slice: a short simulated chest, repeated along the couch."""
    for name, series in simulate_scan(
        patient("thorax", seed=2, spacing_mm=(0.9, 0.9, 1.0), size=(512, 512, 24))
    ).items():
        voxels, grid = series.read(0, 24), replace(series.grid, size=(512, 512, slices))
        repeated = replace(series, grid=grid, read=lambda start, stop, v=voxels: v[np.arange(start, stop) % 24])
        write_series(repeated, folder / f"{name}.nrrd")


def measure(user: User, case: str, inputs: Path, choose, command: list, button: str, call) -> dict:
    with tempfile.TemporaryDirectory() as output:
        command_s = planmaps(*command, "-o", output).seconds
    seconds = {}
    for door, work in (("panel", lambda: user.click(button)), ("Logic", call)):
        user.click("load", inputs)
        choose()
        seconds[f"{door} s"] = timed(work)[0]
        size = " x ".join(map(str, user.host.shown().GetImageData().GetDimensions()))
        user.host.reset()
    return {"case": case, "voxels": size, "command s": command_s, **seconds, "allowed s": 1.25 * command_s + 2}


def dect(host: Host, scratch: Path, slices: int) -> list[dict]:
    user, files = User(host, host.open_widget(host.modules["DECTStoppingPower"])), dect_example(scratch / "dect")
    write_large_scan(scratch / "large", slices)
    rows, panel = [], user.panel
    for method in ("tissue", "saito"):
        model, phantom = scratch / f"{method}.model", files["body_phantom_inserts"]
        planmaps("dect", "fit", phantom.parent, "--inserts", phantom, "--method", method, "-o", model)
        for folder in (files["patient_low"].parent, scratch / "large"):
            rows.append(
                measure(
                    user,
                    f"dect map, {method}",
                    folder,
                    lambda model=model: user.click("apply.model.open", model),
                    ["dect", "map", "--low", folder / "low.nrrd", "--high", folder / "high.nrrd", "--model", model],
                    "apply.run",
                    lambda: user.logic.apply(panel["apply.model"], low=panel["apply.low"], high=panel["apply.high"]),
                )
            )
    host.close_widget(user.widget)
    return rows


def pseudo_ct(host: Host, scratch: Path) -> list[dict]:
    user, files = User(host, host.open_widget(host.modules["PseudoCTFromMRI"])), pct_example(scratch / "pct")
    write_series(open_series(simulate_head(0, 1.0).t1), scratch / "fine" / "mr.nrrd")
    return [
        measure(
            user,
            "pct make, 3 atlases",
            folder,
            lambda: user.set({"library": files["library"]}),
            ["pct", "make", "--mr", folder / "mr.nrrd", "--library", files["library"]],
            "make.run",
            lambda: user.logic.make(user.panel["make.mr"], library=files["library"]),
        )
        for folder in (files["mr"].parent, scratch / "fine")
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=683, help="of the large dual-energy scan")
    parser.add_argument("--job", choices=("dect", "pct"), help="only this one")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        host = Host(Path(folder))
        table = [] if args.job == "pct" else dect(host, Path(folder), args.slices)
        table += [] if args.job == "dect" else pseudo_ct(host, Path(folder))
    print_table("Simulated scans", table, 1)
