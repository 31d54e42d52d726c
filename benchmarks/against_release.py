"""Each command beside that of another checkout: python benchmarks/against_release.py CHECKOUT [JOB ...] [--sizes ...]

The inputs are those of `interfaces.py`. Each side fits its own models, and makes its own maps and atlases. The two
take turns, and the least time of each is kept, since other programs can only add to it.
"""

import argparse
import compileall
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "Testing"))

import harness  # noqa: E402
from interface_inputs import PHANTOM, SIZES, Inputs, fine_head  # noqa: E402

ATLAS_SEEDS = range(1, 13)
PATIENT_SEED = 21


def channels(folder):
    return ["--low", folder / "low.nrrd", "--high", folder / "high.nrrd"]


@dataclass
class Side:
    """One checkout, with a folder for what it makes of the inputs."""

    source: Path
    folder: Path

    def run(self, *words):
        return harness.run("env", f"PYTHONPATH={self.source}", sys.executable, "-m", "planmaps", *words)

    def made(self, name, *words):
        """Return the output of a command, which runs only once."""
        if not (self.folder / name).exists():
            self.run(*words, "-o", self.folder / name)
        return self.folder / name

    def fit(self, inputs):
        return ["dect", "fit", *channels(inputs.phantom), "--phantom", PHANTOM]

    def map(self, inputs, method):
        settings = ["--set", "steps=20"] if method == "cyclegan" else []
        model = self.made(f"{method}.model", *self.fit(inputs), "--method", method, *settings)
        return ["dect", "map", *channels(inputs.chest), "--model", model]

    def twelve(self, inputs):
        """Twelve atlases onto a head, all of 1 mm voxels, whatever the size of the other inputs."""
        library = self.folder / "library"
        for seed in () if library.exists() else ATLAS_SEEDS:
            head = fine_head(inputs.scratch, seed)
            pair = ("--mr", head / "mr.nrrd", "--ct", head / "ct.nrrd")
            self.run("pct", "add", library, *pair, "--aligned", "--name", head.name)
        return ["pct", "make", "--mr", fine_head(inputs.scratch, PATIENT_SEED) / "mr.nrrd", "--library", library]

    def maps(self, inputs):
        return self.made(f"maps-{inputs.size}", *self.map(inputs, "saito"))


JOBS = {
    "fit": Side.fit,
    **{
        name: lambda side, inputs, name=name: side.map(inputs, name)
        for name in ("saito", "tissue", "prn-v2", "cyclegan")
    },
    "fcm": lambda side, inputs: ["pct", "make", "--mr", inputs.head / "mr.nrrd", "--method", "fcm"],
    "twelve": Side.twelve,
    "compare": lambda side, inputs: ["compare", side.maps(inputs) / "rsp.nrrd", inputs.reference],
    "range": lambda side, inputs: [
        *("range", "wet", side.maps(inputs) / "rsp.nrrd"),
        *("--reference", inputs.reference, "--gantry", 40),
    ],
    "gamma": lambda side, inputs: ["gamma", inputs.doses / "reference.nrrd", inputs.doses / "evaluated.nrrd"],
    "dvh": lambda side, inputs: ["dvh", inputs.doses / "reference.nrrd", inputs.doses / "structures.nrrd"],
    "report": lambda side, inputs: ["report", "patient", side.maps(inputs)],
    "export": lambda side, inputs: ["export", side.maps(inputs) / "rsp.nrrd", "--like", inputs.dicom],
}


def side_by_side(sides, words_of, out, repeats):
    runs = {name: [] for name in sides}
    for _ in range(repeats):
        for name, side in sides.items():
            out.mkdir()
            runs[name].append(side.run(*words_of(side)))
            shutil.rmtree(out)
    row = {}
    for unit, figure in (("CPU s", "processor_seconds"), ("s", "seconds"), ("GiB", "peak_gib")):
        row |= {f"{name} {unit}": min(getattr(run, figure) for run in runs[name]) for name in sides}
    return row | {"CPU ratio": row["this CPU s"] / row["other CPU s"]}


def main(other, jobs, sizes, repeats):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        out = scratch / "out"
        sides = {}
        for name, checkout in (("other", other), ("this", ROOT)):
            sides[name] = Side(shutil.copytree(checkout / "src", scratch / name / "src"), scratch / name)
            compileall.compile_dir(sides[name].source, quiet=1)
        harness.print_table("planmaps --help", [side_by_side(sides, lambda side: ["--help"], out, repeats)], 3)
        for size in sizes:
            inputs = Inputs(scratch, size)
            rows = []
            for job in jobs:

                def words_of(side, job=job, inputs=inputs):
                    return [*JOBS[job](side, inputs), "-o", out / "result"]

                rows.append({"job": job} | side_by_side(sides, words_of, out, repeats))
            harness.print_table(f"Simulated inputs: {size}", rows)
            shutil.rmtree(scratch / size, ignore_errors=True)  # the twelve atlases make no such folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "usual"])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    main(args.checkout, args.jobs or list(JOBS), args.sizes, args.repeats)
