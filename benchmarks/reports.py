"""Times of the demo, the reports and a batch. All scans are simulated; the large one is the demo's chest, refined."""

import tempfile
from pathlib import Path

import SimpleITK as sitk
from harness import planmaps, print_table

from planmaps.io.tables import write_table

LARGE_SIZE = (512, 512, 200)
CASES = 8


def refined(source: Path, target: Path) -> None:
    image = sitk.ReadImage(source)
    sizes = zip(image.GetSpacing(), image.GetSize(), LARGE_SIZE, strict=True)
    spacing_mm = [step * (old - 1) / new for step, old, new in sizes]
    sitk.WriteImage(
        sitk.Resample(image, LARGE_SIZE, sitk.Transform(), sitk.sitkLinear, image.GetOrigin(), spacing_mm), target
    )


def main() -> None:
    rows = []

    def measure(name: str, *arguments: object) -> None:
        found = planmaps(*arguments)
        rows.append({"command": name, "seconds": found.seconds, "peak_gib": found.peak_gib})

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure("demo", "demo", folder)
        model, patient, later = folder / "scanner.model", folder / "inputs/patient", folder / "inputs/later-phantom"
        scan = ["--scan", later, "--inserts", later / "inserts.csv"]
        measure("report commissioning", "report", "commissioning", model, *scan, "-o", folder / "report")

        low, high, maps = folder / "low.nrrd", folder / "high.nrrd", folder / "large"
        refined(patient / "low.nrrd", low)
        refined(patient / "high.nrrd", high)
        planmaps("dect", "map", "--low", low, "--high", high, "--model", model, "-o", maps)
        page = ["report", "patient", maps, "--scan", high, "--hlut", folder / "hlut.csv", "--overwrite", "-o", maps]
        measure("report patient, 512 x 512 x 200", *page)
        measure("the same with one beam", *page, "--gantry", 90)

        case = {"folder": patient, "reference": patient / "reference.nrrd"}
        write_table(folder / "cases.csv", [{"case": f"case-{number}", **case} for number in range(CASES)])
        batch = ["batch", "dect", folder / "cases.csv", "--model", model]
        measure(f"batch of {CASES}, one worker", *batch, "--workers", 1, "-o", folder / "one")
        measure(f"batch of {CASES}, a worker a core", *batch, "-o", folder / "all")
        measure("resuming it, with nothing left", *batch, "-o", folder / "all")
    print_table("Whole commands", rows)


if __name__ == "__main__":
    main()
