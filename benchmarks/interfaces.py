"""Each job through each interface: python benchmarks/interfaces.py [JOB ...] [--sizes small usual tenfold]

The command and Python go from files to files, the Logic and the panel from nodes to nodes. Python's time leaves out
the imports, the panel's the rendering. "Plain" is SimpleITK reading the job's volumes and writing one of their size
for each that the job writes.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "Testing"))

from slicer_host.application import Host  # isort: skip

import harness
import numpy as np
import slicer
from harness import print_table, timed
from interface_inputs import PHANTOM, SIZES, Inputs, library, model
from slicer_host.user import User

import planmaps
from planmaps.evaluate.compare import compare
from planmaps.studies.patient.page import patient_report

DECT, PCT = "DECTStoppingPower", "PseudoCTFromMRI"
PLAIN = """
import sys, SimpleITK as sitk
out, count, *files = sys.argv[1:]
first = sitk.Cast([sitk.ReadImage(file) for file in files][0], sitk.sitkFloat32)
for number in range(int(count)):
    sitk.WriteImage(first, f"{out}/{number}.nrrd")
"""


@dataclass
class Job:
    """`logic` and `panel` get the user and the nodes: one for each of `files`, or what `load` makes of them.

    `panel` makes the choices before the clicks.
    """

    module: str
    files: list[Path]
    written: int
    command: list
    python: Callable
    logic: Callable
    panel: Callable
    clicks: list
    load: Callable | None = None


def volumes(folder, *names):
    return [folder / f"{name}.nrrd" for name in names]


def read(user, files):
    return [user.host.read_volume(file) for file in files]


def mapped(inputs, user, _):
    """An RSP node that has its other maps and its source beside it, as a job leaves them."""
    low, high = read(user, volumes(inputs.chest, "low", "high"))
    return [user.logic.apply(model(inputs.scratch, "tissue"), low=low, high=high).rsp]


def segmented(user, files):
    dose = user.host.read_volume(files[0])
    labels = slicer.modules.volumes.logic().AddArchetypeVolume(str(files[1]), "labels", 1)
    segments = user.host.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(labels, segments)
    return dose, segments


def choosing(folds, *keys, **more):
    def choose(user, *nodes):
        user.unfold(*folds)
        user.set(dict(zip(keys, nodes, strict=True)) | more)

    return choose


def dect_fit(inputs, out):
    low, high = files = volumes(inputs.phantom, "low", "high")

    def python():
        scan = planmaps.DectScan(low=low, high=high)
        calibration = planmaps.Calibration.measure(scan, planmaps.find_inserts(scan, PHANTOM))
        planmaps.TissueModel().fit(calibration).save(out / "model")

    return Job(
        DECT,
        files,
        0,
        ["dect", "fit", "--low", low, "--high", high, "--phantom", PHANTOM, "-o", out / "model"],
        python,
        lambda user, low, high: user.logic.fit(phantom=PHANTOM, low=low, high=high),
        choosing(["calibrate"], "calibrate.low", "calibrate.high", **{"calibrate.phantom": "Gammex 1472"}),
        [["calibrate.find"], ["calibrate.fit"]],
    )


def dect_map(method, inputs, out):
    low, high = files = volumes(inputs.chest, "low", "high")
    file = model(inputs.scratch, method)
    return Job(
        DECT,
        files,
        3,
        ["dect", "map", "--low", low, "--high", high, "--model", file, "-o", out],
        lambda: planmaps.load_model(file).apply(planmaps.DectScan(low=low, high=high), out),
        lambda user, low, high: user.logic.apply(file, low=low, high=high),
        choosing([], "apply.low", "apply.high"),
        [["apply.model.open", file], ["apply.run"]],
    )


def pct_add(inputs, out):
    mr, ct = files = volumes(inputs.head, "mr", "ct")
    return Job(
        PCT,
        files,
        2,
        ["pct", "add", out, "--mr", mr, "--ct", ct, "--name", "a"],
        lambda: planmaps.AtlasLibrary(out).add(mr, ct, "a"),
        lambda user, mr, ct: user.logic.add_atlas(out, mr, ct, "a"),
        choosing(["atlases"], "add.mr", "add.ct", **{"library": out, "add.name": "a"}),
        [["add.run"]],
    )


def pct_make(method, inputs, out):
    mr, atlases = inputs.head / "mr.nrrd", library(inputs.scratch) if method == "patch" else None
    return Job(
        PCT,
        [mr],
        2,
        ["pct", "make", "--mr", mr, "--method", method, *(["--library", atlases] if atlases else []), "-o", out],
        lambda: planmaps.method("pct", method).fit(atlases and planmaps.AtlasLibrary(atlases)).apply(mr, out),
        lambda user, mr: user.logic.make(mr, library=atlases, method=method),
        choosing([], "make.mr", library=atlases or "", **{"make.method": f"{method}:"}),
        [["make.run"]],
    )


def compare_rsp(inputs, out):
    files = [inputs.maps / "rsp.nrrd", inputs.reference]
    return Job(
        DECT,
        files,
        2,
        ["compare", *files, "-o", out],
        lambda: compare(*files, maps=True).maps.save(out),
        lambda user, *nodes: user.logic.compare(*nodes),
        choosing(["evaluate"], "evaluate.map", "evaluate.reference", **{"evaluate.erosion": 0.0}),
        [["evaluate.run"]],
    )


def wet(inputs, out):
    rsp, reference = files = [inputs.maps / "rsp.nrrd", inputs.reference]
    return Job(
        DECT,
        files,
        3,
        ["range", "wet", rsp, "--reference", reference, "--gantry", 40, "-o", out],
        lambda: planmaps.beam_ranges(rsp, [planmaps.Beam.at_angles(40)], reference=reference, output=out),
        lambda user, *nodes: user.logic.beam_ranges(*nodes, gantry_deg=[40]),
        choosing(["clinic", "range"], "clinic.map", "range.reference", **{"range.gantry": "40"}),
        [["range.run"]],
    )


def gamma(inputs, out):
    files = volumes(inputs.doses, "reference", "evaluated")
    return Job(
        DECT,
        files,
        3,
        ["gamma", *files, "-o", out],
        lambda: planmaps.compare_doses(*files).save(out),
        lambda user, *nodes: user.logic.gamma(*nodes),
        choosing(["clinic", "dose"], "dose.reference", "dose.evaluated"),
        [["gamma.run"]],
    )


def dvh(inputs, out):
    files = volumes(inputs.doses, "reference", "structures")
    return Job(
        DECT,
        files,
        0,
        ["dvh", *files, "-o", out],
        lambda: planmaps.dose_volume_histograms(*files).save(out),
        lambda user, *nodes: user.logic.dvh(*nodes),
        choosing(["clinic", "dose"], "dose.reference", "clinic.structures"),
        [["dvh.run"]],
        segmented,
    )


def report(inputs, out):
    return Job(
        DECT,
        volumes(inputs.chest, "low", "high"),
        0,
        ["report", "patient", inputs.maps, "-o", out],
        lambda: patient_report(inputs.maps).save(out),
        lambda user, rsp: user.logic.patient_report(rsp, out),
        choosing(["clinic", "output"], "clinic.map"),
        [["report.run", out]],
        partial(mapped, inputs),
    )


def export(inputs, out):
    rsp = inputs.maps / "rsp.nrrd"
    return Job(
        DECT,
        [rsp],
        1,
        ["export", rsp, "--like", inputs.dicom, "-o", out],
        lambda: planmaps.export_series(rsp, like=inputs.dicom, output=out),
        lambda user, rsp: user.logic.export(rsp, out, like=inputs.dicom),
        choosing(["clinic", "output"], "clinic.map", **{"export.like.path": inputs.dicom}),
        [["export.run", out]],
        partial(mapped, inputs),
    )


JOBS = {
    "fit": dect_fit,
    **{name: partial(dect_map, name) for name in ("saito", "tissue", "prn-v2", "cyclegan")},
    "add": pct_add,
    **{name: partial(pct_make, name) for name in ("patch", "fcm")},
    **{"compare": compare_rsp, "range": wet, "gamma": gamma, "dvh": dvh, "report": report, "export": export},
}


def click_all(user, clicks):
    for click in clicks:
        user.click(*click)


def measure(host, job, out):
    def fresh(work):
        out.mkdir()
        result = work()
        shutil.rmtree(out)
        return result

    plain = fresh(lambda: harness.run(sys.executable, "-c", PLAIN, out, job.written, *job.files))
    command = fresh(lambda: harness.planmaps(*job.command))
    row = {"Mvoxels": np.prod(planmaps.open_series(job.files[0]).grid.size) / 1e6, "plain s": plain.seconds}
    row |= {"command s": command.seconds, "Python s": fresh(lambda: timed(job.python)[0])}
    for door in ("Logic", "panel"):
        user = User(host, host.open_widget(host.modules[job.module]))
        user.panel.add_to_database = lambda folder: None  # Slicer indexes an export later, in a thread of its own
        nodes = (job.load or read)(user, job.files)
        if door == "panel":
            job.panel(user, *nodes)
            work = partial(click_all, user, job.clicks)
        else:
            work = partial(job.logic, user, *nodes)
        row[f"{door} s"] = fresh(partial(timed, work))[0]
        host.close_widget(user.widget)
        host.reset()
    return row | {"command GiB": command.peak_gib}


def start_up(host):
    rows = [{"start of": "python -c pass", "s": harness.run(sys.executable, "-c", "pass").seconds}]
    rows.append({"start of": "planmaps --help", "s": harness.planmaps("--help").seconds})
    for name, module in host.modules.items():
        seconds, widget = timed(partial(host.open_widget, module))
        rows.append({"start of": name, "s": seconds})
        host.close_widget(widget)
    print_table("Start-up", rows)


def main(jobs, sizes):
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        host = Host(scratch := Path(folder))
        start_up(host)
        for size in sizes:
            inputs, out = Inputs(scratch, size), scratch / "out"
            for name in jobs:
                row = rows[name, size] = {"job": name, "size": size} | measure(host, JOBS[name](inputs, out), out)
                if size == "tenfold" and (usual := rows.get((name, "usual"))):
                    doors = [f"{door} s" for door in ("command", "Python", "Logic", "panel")]
                    row["worst x usual"] = max(row[door] / usual[door] for door in doors)
            print_table(f"Simulated inputs: {size}", [rows[name, size] for name in jobs], 1)
            shutil.rmtree(scratch / size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "usual", "tenfold"])
    args = parser.parse_args()
    main(args.jobs or list(JOBS), args.sizes)
