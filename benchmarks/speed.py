"""Every speed benchmark, one after the other: python benchmarks/speed.py [PART ...] [options]

Each times its peer or baseline in the same run. The peers need environments of their own, and are left out without
them. Use an idle machine, and allow two hours.
"""

import argparse
import subprocess
import sys
from pathlib import Path


def parts(peers=None, dicompyler=None, release=None):
    """Each part's script, with its arguments."""
    return {
        "reading": ["inputs.py"],
        "formulas": ["dect_speed.py"],
        "networks": ["networks.py", "speed"],
        "registration": ["pseudo_ct.py", "real", "fine", *(["--peers", peers] if peers else [])],
        "heads": ["pseudo_ct_real.py", "speed"],
        "fcm": ["fcm.py"],
        "compare": ["compare.py"],
        "gamma": ["gamma.py", *([peers] if peers else [])],
        "dvh": ["dvh.py", *([dicompyler] if dicompyler else [])],
        "range": ["wet.py"],
        "export": ["export.py"],
        "reports": ["reports.py"],
        "interfaces": ["interfaces.py"],
        "panels": ["panel_cost.py"],
        **({"release": ["against_release.py", release]} if release else {}),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts())} and release (default: all)")
    parser.add_argument("--peers", metavar="PYTHON", help="with antspyx, itk-elastix, pymedphys, numba and SimpleITK")
    parser.add_argument("--dicompyler", metavar="PYTHON", help="with dicompyler-core and pydicom 2")
    parser.add_argument("--release", metavar="CHECKOUT", help="another version of planmaps")
    args = parser.parse_args()
    scripts, failed = parts(args.peers, args.dicompyler, args.release), []
    if unknown := set(args.parts) - set(scripts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in args.parts or scripts:
        script, *arguments = scripts[name]
        print(f"\n=== {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
