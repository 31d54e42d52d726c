"""Outputs appear whole or not at all, and replace nothing unasked."""

import errno
import os
import platform
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from planmaps.errors import PlanmapsError

PathText = str | PathLike[str]

STAGE_PREFIX = ".partial-"
PROVENANCE_FILE = "provenance.json"
"""A folder of maps is finished when, and only when, it has this file."""


def refuse_existing(paths: Iterable[PathText], overwrite: bool = False) -> None:
    """Call this before long work too, so that the refusal doesn't come at its end."""
    for path in map(Path, paths):
        if os.path.lexists(path) and not overwrite:
            raise PlanmapsError(f"{path} already exists. Choose another output, or ask to overwrite (--overwrite).")


def refuse_full_disk(near: PathText, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(_nearest_folder(Path(near))).free
    if needed_bytes > free_bytes:
        raise PlanmapsError(
            f"{near} needs {needed_bytes / 2**20:,.0f} MiB, and its disk has only {free_bytes / 2**20:,.0f} MiB of "
            "space left. Make room, or choose another output."
        )


@contextmanager
def new_file(path: PathText, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to; it becomes `path` if the block ends well."""
    target = Path(path)
    if target.is_dir() or str(path).endswith(("/", os.sep)):
        raise PlanmapsError(f"{path} is a folder; give the name of a file.")
    refuse_existing([target], overwrite)
    with _staging(target, target.parent) as stage:
        yield stage / target.name
        with (stage / target.name).open("r+b") as file:
            os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        refuse_existing([target], overwrite)
        (stage / target.name).replace(target)


@contextmanager
def new_folder(path: PathText, overwrite: bool = False, obsolete: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a folder to fill; what it holds moves to `path` if the block ends well.

    Other files there stay, save for the `obsolete` ones of the result that is replaced.
    """
    target = Path(path)
    if target.exists() and not target.is_dir():
        raise PlanmapsError(f"{target} is a file; give the name of a folder.")
    with _staging(target, target) as stage:
        yield stage
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            stage.rename(target)
            return
        files = sorted((file for file in stage.rglob("*") if file.is_file()), key=_marks_the_end)
        moves = {file: target / file.relative_to(stage) for file in files}
        refuse_existing(moves.values(), overwrite)
        if folders := [destination for destination in moves.values() if destination.is_dir()]:
            raise PlanmapsError(f"{folders[0]} is a folder, where a file of the result belongs. Choose another output.")
        replaced = [file for file in {*moves.values(), *obsolete} if file.is_file()]
        _swap(sorted(replaced, key=_marks_the_end, reverse=True), moves, target)


def _swap(replaced: list[Path], moves: dict[Path, Path], target: Path) -> None:
    """All old files step aside before any new one comes, so old and new are never seen together.

    A failure undoes every move. After a kill, the old files are in a folder `.partial-*-replaced`.
    """
    aside = target / f"{STAGE_PREFIX}{uuid.uuid4().hex[:12]}-replaced"
    steps = [*((file, aside / file.relative_to(target)) for file in replaced), *moves.items()]
    done = []
    try:
        for source, destination in steps:
            destination.parent.mkdir(parents=True, exist_ok=True)
            done.append((source, destination))
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(done):
            if not source.exists():
                destination.replace(source)
        shutil.rmtree(aside, ignore_errors=True)
        raise
    shutil.rmtree(aside, ignore_errors=True)


def _marks_the_end(file: Path) -> bool:
    return file.name == PROVENANCE_FILE


@contextmanager
def _staging(target: Path, near: Path) -> Iterator[Path]:
    """A hidden folder on the file system of `near`, gone afterwards, as are those that killed processes left there."""
    folder, host = _nearest_folder(near), f"{STAGE_PREFIX}{zlib.crc32(platform.node().encode()):08x}"
    for earlier in folder.glob(f"{host}-*-*"):
        if _has_ended(earlier.name.split("-")[2]):
            shutil.rmtree(earlier, ignore_errors=True)
    stage = folder / f"{host}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
    try:
        stage.mkdir()
        yield stage
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and str(stage) not in str(error.filename):
            raise
        raise PlanmapsError(f"{target} can't be written: {error.strerror}. Nothing was changed.") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _has_ended(pid: str) -> bool:
    if os.name != "posix" or not pid.isdecimal():  # on Windows, os.kill would end it
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _nearest_folder(path: Path) -> Path:
    path = path.absolute()
    nearest = next(one for one in (path, *path.parents) if one.exists())
    if not nearest.is_dir():
        raise PlanmapsError(f"{nearest} is a file, so nothing can be written below it. Choose another output.")
    return nearest
