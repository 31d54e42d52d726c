import contextlib
import tempfile
from types import SimpleNamespace

import pytest
from slicer_host.application import Host
from slicer_host.user import User

from planmaps.cli.main import main
from planmaps.studies.examples import dect_example, pct_example
from planmaps_slicer.logic import task, worker


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("slicer"))
    host.modules = {name: host.load_module(name) for name in ("DECTStoppingPower", "PseudoCTFromMRI")}
    return host


@pytest.fixture
def host(application, tmp_path_factory, monkeypatch):
    """An empty scene. The test fails if VTK logs an error, or if a job leaves a file behind."""
    application.temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(application.temporary))
    logged = len(application.vtk_messages.GetOutput())
    yield application
    errors = application.vtk_messages.GetOutput()[logged:]
    application.reset()
    assert "ERROR" not in errors, errors
    assert not list(application.temporary.iterdir())


class _InProcess(worker.Worker):
    def __init__(self, arguments, folder):
        self._out, self._log = folder / "worker.json", folder / "worker.log"
        with (
            self._out.open("w", encoding="utf-8") as out,
            self._log.open("w", encoding="utf-8") as log,
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(log),
        ):
            status = main([*arguments, "--json", "--progress"])
        self._process = SimpleNamespace(returncode=status, wait=lambda seconds: status)


@pytest.fixture
def quick(monkeypatch):
    """Commands run in this process, which saves starting Python for each. Tests without it start real workers."""
    monkeypatch.setattr(task, "Worker", _InProcess)


def _user(host, name):
    widget = host.open_widget(host.modules[name])
    user = User(host, widget)
    yield user
    host.close_widget(widget)
    user.events()


@pytest.fixture
def dect(host):
    yield from _user(host, "DECTStoppingPower")


@pytest.fixture
def pct(host):
    yield from _user(host, "PseudoCTFromMRI")


@pytest.fixture(scope="session")
def dect_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dect")
    files = dect_example(folder) | {"model": folder / "saito.model"}
    scan = ["--low", files["phantom_low"], "--high", files["phantom_high"], "--inserts", files["phantom_inserts"]]
    assert main([*map(str, ["dect", "fit", *scan, "--method", "saito", "-o", files["model"]])]) == 0
    return files


@pytest.fixture(scope="session")
def pct_files(tmp_path_factory):
    return pct_example(tmp_path_factory.mktemp("pct"))
