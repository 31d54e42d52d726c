import functools
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

if find_spec("pyRadPlan"):  # once PySide6 is loaded, its import hook breaks the import of pydantic
    import planmaps.evaluate.dose.pyradplan  # noqa: F401

from slicer_host.application import Host
from slicer_host.user import User

from planmaps import optional
from planmaps.cli.main import main
from planmaps.progress import silent
from planmaps.studies import examples
from planmaps.worker import answer_request
from planmaps_slicer.logic import task, worker


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("slicer"))


@pytest.fixture
def host(application, tmp_path_factory, monkeypatch):
    """An empty scene. The test fails if VTK logs an error, or if a job leaves a file behind."""
    application.temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(application.temporary))
    monkeypatch.setattr("slicer.app.temporaryPath", str(application.temporary))
    logged = len(application.vtk_messages.GetOutput())
    yield application
    errors = application.vtk_messages.GetOutput()[logged:]
    application.reset()
    assert "ERROR" not in errors, errors
    assert not list(application.temporary.glob("planmaps-*"))


class _InProcess(worker.Worker):
    def _start(self):
        (self._folder / "worker.log").touch()
        answer_request(self._folder, silent)
        return SimpleNamespace(returncode=0, wait=lambda seconds: 0)


def _simulated_once(simulate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    files = functools.cache(lambda: simulate(folder))

    def copy(target, *_):
        places = {role: Path(target, file.relative_to(folder)) for role, file in files().items()}
        shutil.copytree(folder, target, dirs_exist_ok=True)
        return places

    return copy


@pytest.fixture(scope="session")
def example_writers(tmp_path_factory):
    return {
        name: _simulated_once(getattr(examples, name), tmp_path_factory) for name in ("dect_example", "pct_example")
    }


@pytest.fixture
def quick(monkeypatch, example_writers):
    """Jobs run in this process, and examples are made once. Tests without it start real workers."""
    monkeypatch.setattr(task, "Worker", _InProcess)
    for name, write in example_writers.items():
        monkeypatch.setattr(examples, name, write)


@pytest.fixture
def without(monkeypatch):
    """The names of packages that seem to be missing."""
    missing, find = set(), optional.find_spec
    monkeypatch.setattr(optional, "find_spec", lambda name: None if name in missing else find(name))
    return missing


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
def dect_files(tmp_path_factory, example_writers):
    folder = tmp_path_factory.mktemp("dect")
    files = example_writers["dect_example"](folder) | {"model": folder / "saito.model"}
    scan = [
        f"--{key}={files[f'{size}_{key}']}"
        for size in ("phantom", "body_phantom")
        for key in ("low", "high", "inserts")
    ]
    assert main([*map(str, ["dect", "fit", *scan, "--method", "saito", "-o", files["model"]])]) == 0
    return files


@pytest.fixture(scope="session")
def pct_files(tmp_path_factory, example_writers):
    return example_writers["pct_example"](tmp_path_factory.mktemp("pct"))
