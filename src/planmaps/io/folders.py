"""The files of an exported folder."""

import os
from pathlib import Path
from typing import IO

from planmaps.errors import PlanmapsError
from planmaps.io.limits import MAX_FILES
from planmaps.io.output import STAGE_PREFIX


def files_below(path: Path) -> list[Path]:
    """Regular files, in order of name. Links are followed once; unfinished outputs and macOS's shadows are left."""
    if not path.exists():
        raise PlanmapsError(f"{path} does not exist.")
    if path.name.upper() == "DICOMDIR" and path.is_file():  # a disc's index stands for the disc
        path = path.parent
    if not path.is_dir():
        return [path] if path.is_file() else []
    files: list[Path] = []
    pending, seen = [path], set()
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((STAGE_PREFIX, "._"))]
        files += [folder / entry.name for entry in entries if entry.is_file()]
        pending += [folder / entry.name for entry in entries if entry.is_dir()]
        if len(files) + len(seen) > MAX_FILES:
            raise PlanmapsError(f"{path} holds more than {MAX_FILES:,} files. Give the folder of one patient.")
    return sorted(files, key=str)


def is_dicom(file: IO[bytes]) -> bool:
    """By the standard's marker or, in old files without one, by a first attribute from group 2 or 8."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")
