"""Sets up .venv, and then runs the demo or the tests, on Linux, Windows or macOS.

python run.py
python run.py test [pytest's arguments]
"""

import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

DEBIAN_PACKAGES = (
    *("cmake", "make", "git"),
    *("libegl1", "libgl1", "libglib2.0-0", "libdbus-1-3", "libfontconfig1", "libxkbcommon0", "fonts-dejavu-core"),
    *("libegl-mesa0", "libgl1-mesa-dri"),
    *("dicom3tools", "plastimatch"),
)
"""What the tests need: build tools, Qt's libraries, VTK's, and the peers that check exported DICOM."""


def python(*arguments: str, **options: object) -> int:
    """Run the environment's Python in the checkout, and return its exit status."""
    return subprocess.call([PYTHON, *arguments], cwd=ROOT, **options)


def pip_install(*arguments: str, **options: object) -> bool:
    """Install into the environment, and return whether that worked.

    Python compiles a module when it first imports it. Compiling all that is installed would take minutes.
    """
    quickly = ("--quiet", "--disable-pip-version-check", "--no-compile")
    return python("-m", "pip", "install", *quickly, *arguments, **options) == 0


def install_torch_without_cuda() -> None:
    """On Linux the usual build brings gigabytes of CUDA, which is of no use without a GPU."""
    if sys.platform != "linux" or any(VENV.glob("lib/*/site-packages/torch")):
        return
    has_gpu = shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi"], capture_output=True).returncode == 0
    if not has_gpu and not pip_install("torch==2.13.0+cpu", stderr=subprocess.DEVNULL):
        pip_install("torch", "--index-url", "https://download.pytorch.org/whl/cpu")


def install_planmaps(extras: str) -> None:
    """Install the checkout with these extras, unless that was done for today's pyproject.toml."""
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    project = (ROOT / "pyproject.toml").read_bytes()
    installed = VENV / f"installed-{extras}"
    if not installed.exists() or installed.read_bytes() != project:
        print("Installing into .venv", flush=True)
        install_torch_without_cuda()
        if not pip_install("--editable", f".[{extras}]"):
            sys.exit("The installation failed. pip's report is above.")
        installed.write_bytes(project)
    python("-m", "compileall", "-q", "src")  # as a plain install does; it saves a tenth of a second a command


def install_debian_packages(packages: Sequence[str] = DEBIAN_PACKAGES) -> None:
    """Install those that are missing, on Debian and its relatives. Elsewhere the tests that need one are skipped."""
    if not shutil.which("apt-get"):
        return
    listing = subprocess.check_output(["dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n"], text=True)
    installed = {line.split()[0].removesuffix("t64") for line in listing.splitlines() if line.endswith(" installed")}
    missing = [package for package in packages if package not in installed]
    if missing:
        print("Installing", *missing, flush=True)
        apt_get = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        subprocess.run([*apt_get, "update"], check=True)
        install = [*apt_get, "install", "-y", "--no-install-recommends", *missing]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)


def main(words: Sequence[str]) -> int:
    """Do what the words ask for, and return the exit status."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("planmaps needs Python 3.11 or newer.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile numpy anew
    if words in ([], ["demo"]):
        install_planmaps("torch,excel")
        return python("-m", "planmaps", "demo", "demo", "--overwrite")
    if words[0] != "test":
        print(__doc__, file=sys.stderr)
        return 2
    install_planmaps("test")
    install_debian_packages()
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    in_parallel = ("-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", "--no-loadscope-reorder")
    return python("-m", "pytest", "-q", *in_parallel, *words[1:], env=one_thread)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
