import contextlib
import hashlib
import json
import locale
import os
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from planmaps.cli.main import main
from planmaps.pseudoct.head.anatomy import Anatomy, find_anatomy
from planmaps.pseudoct.network.inference import shipped_weights

SHARED = Path(__file__).resolve().parents[2] / "shared"
if not find_spec("slicer"):  # Slicer's MRML library exists neither for Intel Macs nor in the environment under Wine
    collect_ignore = ["panels"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")


@pytest.fixture(scope="session")
def shared():
    """Other people's files, read in place: `shared("data/tables/pstar.csv")`."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"../shared/{relative} is absent")
        return SHARED / relative

    return find


@pytest.fixture
def symlinks(tmp_path_factory):
    """Skips the test where links can't be made. Windows asks for a privilege, and Wine only pretends."""
    link = tmp_path_factory.mktemp("symlinks") / "link"
    with contextlib.suppress(OSError):
        link.symlink_to(link.parent)
    if not link.exists():
        pytest.skip("symbolic links can't be made here")


@pytest.fixture
def cli(capfd):
    """Runs the command in this process. `cli(...)` must succeed; `cli.refuses(...)` returns the one message.

    `cli(..., status=3)` is for a batch with a failed case.
    """

    def call(args):
        capfd.readouterr()
        status = main([str(arg) for arg in args])
        return status, *capfd.readouterr()

    def run(*args, status=0):
        found, out, err = call(args)
        assert found == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in args else None)

    def refuses(*args):
        status, out, err = call(args)
        assert (status, out) == (2, "")
        assert err.startswith("planmaps: ")
        return err

    run.refuses = refuses
    return run


@pytest.fixture(scope="session")
def job_files(tmp_path_factory):
    """The inputs of `job_cases`. Leave them as they are."""
    from job_cases import write_inputs

    return write_inputs(tmp_path_factory.mktemp("job-inputs"))


@pytest.fixture(scope="session", autouse=True)
def remembered_anatomy(tmp_path_factory):
    """Runs the shipped head network once for each MR, as it takes seconds and always finds the same.

    The workers of one run of pytest share what it found. A process that a test starts runs the network itself.
    """
    own_folder = tmp_path_factory.getbasetemp()
    folder = own_folder.parent if "PYTEST_XDIST_WORKER" in os.environ else own_folder

    def find_once(signal, weights, progress):
        if weights is not shipped_weights():
            return find_anatomy(signal, weights, progress)
        grid = signal.grid
        geometry = np.round([*grid.size, *grid.spacing_mm, *grid.origin_mm, *grid.direction], 4)
        name = f"anatomy-{hashlib.sha256(geometry.tobytes() + signal.voxels.tobytes()).hexdigest()[:32]}.npz"
        if not (folder / name).exists():
            np.savez(own_folder / "anatomy.npz", **vars(find_anatomy(signal, weights, progress)))
            (own_folder / "anatomy.npz").replace(folder / name)
        with np.load(folder / name) as arrays:
            return Anatomy(**arrays)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("planmaps.pseudoct.head.mr.find_anatomy", find_once)
        yield


STARTING_LOCALE = locale.setlocale(locale.LC_CTYPE)


@pytest.fixture(autouse=True)
def starting_locale():
    """A compiled library can change the process's locale, and with it the encoding of later tests' files."""
    locale.setlocale(locale.LC_CTYPE, STARTING_LOCALE)
