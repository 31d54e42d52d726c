"""planmaps demo"""

from argparse import Namespace
from pathlib import Path
from typing import Any

from planmaps.cli import common


def register(commands: Any) -> None:
    parser = common.add_command(commands, "demo", run, "run both jobs on built-in simulated scans, and write a report")
    parser.add_argument("folder", metavar="DIR", help="where the scans, maps and report.html go")
    parser.add_argument("--example", choices=("dect", "pct"), help="only write the simulated inputs of this job")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier demo")


def run(args: Namespace) -> None:
    if args.example:
        from planmaps.studies.examples import dect_example, pct_example

        write = dect_example if args.example == "dect" else pct_example
        files = {role: str(path) for role, path in write(args.folder, args.overwrite, common.progress(args)).items()}
        common.show(args, {"files": files}, "\n".join(f"{role}: {path}" for role, path in files.items()))
        return

    from planmaps.studies.demo import run_demo

    report, page = run_demo(args.folder, args.overwrite, common.progress(args)), Path(args.folder) / "report.html"
    (dect, table), (pct, water) = report.tables["dect"], report.tables["pct"]
    text = (
        "Against the truth of simulated scans:\n"
        f"  Stopping power  mean absolute error {dect['mape_percent']:.2f} % "
        f"(a single-energy table: {table['mape_percent']:.2f} %)\n"
        f"  Pseudo-CT       mean absolute error {pct['mae_hu']:.0f} HU (all water: {water['mae_hu']:.0f} HU)\n"
        f"Open {page} for the pictures, and for commands to try on these scans."
    )
    common.show(args, {"report": str(page), **report.summary()}, text)
