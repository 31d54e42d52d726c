"""Typed settings. A method declares each once; the command line, Python and the panels share default and bounds."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from planmaps.errors import PlanmapsError

T = TypeVar("T", bool, int, float, str)
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Option:
    """One setting. Its type is that of its default."""

    name: str
    default: Any
    help: str
    choices: Sequence[Any] = ()
    low: float | None = None
    high: float | None = None

    def checked(self, value: Any) -> Any:
        """`value`, or its spelling as text, in this option's type and within its bounds."""
        kind, text = type(self.default), str(value).strip()
        try:
            value = _TRUTH[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
            raise PlanmapsError(f"The option {self.name} must be {wanted}, not {text!r}.") from None
        if self.choices and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise PlanmapsError(f"The option {self.name} must be one of {choices}, not {text!r}.")
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        if kind in (int, float) and not (math.isfinite(value) and low <= value <= high):
            raise PlanmapsError(f"The option {self.name} must lie between {low:g} and {high:g}, not {text}.")
        return value


def option(
    default: T, help: str, *, choices: Sequence[T] = (), low: float | None = None, high: float | None = None
) -> T:
    """Declare a field of a dataclass as an option."""
    metadata = {"help": help, "choices": tuple(choices), "low": low, "high": high}
    return cast(T, dataclasses.field(default=default, metadata=metadata))


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass whose options are converted and checked when it is made."""

    def __post_init__(self) -> None:
        for declared in options_of(self):
            object.__setattr__(self, declared.name, declared.checked(getattr(self, declared.name)))


def options_of(settings: Any) -> list[Option]:
    """The options that a dataclass, or an instance of one, declares."""
    return [Option(f.name, f.default, **f.metadata) for f in dataclasses.fields(settings) if f.metadata]
