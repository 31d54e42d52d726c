"""Outputs appear whole or not at all, and replace nothing unasked."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from planmaps.errors import PlanmapsError

PathText = str | PathLike[str]


def refuse_existing(paths: Iterable[PathText], overwrite: bool = False) -> None:
    """Call this before long work too, so that the refusal doesn't come at its end."""
    for path in map(Path, paths):
        if path.exists() and not overwrite:
            raise PlanmapsError(f"{path} already exists. Choose another output, or ask to overwrite (--overwrite).")


@contextmanager
def _staging(near: Path) -> Iterator[Path]:
    """A hidden folder on the file system of `near`, gone afterwards."""
    near = near.absolute()
    stage = next(path for path in (near, *near.parents) if path.is_dir()) / f".partial-{uuid.uuid4().hex[:12]}"
    stage.mkdir()
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def new_file(path: PathText, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to; it becomes `path` if the block ends well."""
    target = Path(path)
    if target.is_dir():
        raise PlanmapsError(f"{target} is a folder; give the name of a file.")
    refuse_existing([target], overwrite)
    with _staging(target.parent) as stage:
        yield stage / target.name
        refuse_existing([target], overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
        (stage / target.name).replace(target)


@contextmanager
def new_folder(path: PathText, overwrite: bool = False) -> Iterator[Path]:
    """Yield a folder to fill; what it holds moves to `path` if the block ends well. Other files there stay."""
    target = Path(path)
    if target.exists() and not target.is_dir():
        raise PlanmapsError(f"{target} is a file; give the name of a folder.")
    with _staging(target) as stage:
        yield stage
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            stage.rename(target)
            return
        moves = {file: target / file.relative_to(stage) for file in stage.rglob("*") if file.is_file()}
        refuse_existing(moves.values(), overwrite)
        for file, destination in moves.items():
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.replace(destination)
