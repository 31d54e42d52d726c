"""Stopping power, density and pseudo-CT maps for radiotherapy, with the evidence to trust them.

The public names load on first use, so that importing the package is instant and never imports torch.
"""

from importlib import import_module
from typing import Any

from planmaps.version import __version__

_PUBLIC = {
    "Cancelled": "errors",
    "PlanmapsError": "errors",
    "Flag": "io.quantities",
    "Maps": "io.maps",
    "open_series": "io.volumes",
    "load_model": "methods",
    "method": "methods",
}
__all__ = ["__version__", *_PUBLIC]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'planmaps' has no attribute {name!r}")
    return getattr(import_module(f"planmaps.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
