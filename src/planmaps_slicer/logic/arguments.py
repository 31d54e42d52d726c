"""Python's arguments as the command's."""

import os
from pathlib import Path
from typing import Any

from planmaps.errors import PlanmapsError
from planmaps.methods import Method

PathText = str | os.PathLike[str]


def given_path(path: PathText | None) -> Path | None:
    return Path(path).expanduser().absolute() if path else None


def structure_name(name: str) -> str:
    """As the command is told it, where `=` separates a name from its file."""
    return name.replace("=", ":").strip()


def options(**values: Any) -> list[str]:
    """`--name=value` for each value that is given: once for each item of a list, and bare for True."""
    words = []
    for name, value in values.items():
        option = "--" + name.replace("_", "-")
        items = value if isinstance(value, list | tuple) else [value]
        words += [option if item is True else f"{option}={item}" for item in items if _given(item)]
    return words


def _given(value: Any) -> bool:
    return value is not None and value is not False and value != ""


def method_options(job: str, method: Method | str | None) -> list[str]:
    """For a method's name, or for an instance of its class with the options that it holds."""
    if not isinstance(method, Method):
        if not isinstance(method, str | None):
            raise PlanmapsError(f"A method is a name or an instance, such as PIDL(), not {method!r}.")
        return options(method=method)
    if method.job != job:
        raise PlanmapsError(f"{type(method).__name__} is a method of the other module.")
    settings = [f"{name}={value}" for name, value in method.settings.items()]
    return options(method=method.name, set=settings, checkpoints=given_path(getattr(method, "checkpoints", None)))
