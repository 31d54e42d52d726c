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
    "Material": "physics.materials",
    "built_in_material": "physics.materials",
    "Protons": "physics.stopping",
    "DectScan": "dect.scan",
    "Insert": "dect.inserts",
    "read_inserts": "dect.inserts",
    "find_inserts": "dect.find",
    "Calibration": "dect.calibration",
    "TissueModel": "dect.tissue",
    "Saito": "dect.saito",
    "Stoichiometric": "dect.stoichiometric",
    "Empirical": "dect.empirical",
    "PIDL": "dect.pidl",
    "CycleGAN": "dect.cyclegan",
    "AtlasLibrary": "pseudoct.library",
    "AtlasFusion": "pseudoct.atlas_fusion",
    "PRGP": "pseudoct.atlas_fusion",
    "FCMRegression": "pseudoct.fcm",
    "HeadCycleGAN": "pseudoct.cyclegan",
    "Hlut": "evaluate.hlut",
    "rsp_series": "evaluate.stopping_map",
    "Beam": "io.beams",
    "read_beams": "io.beams",
    "beam_ranges": "evaluate.range",
    "open_dose": "io.dose",
    "read_structures": "io.structures",
    "Criteria": "evaluate.gamma",
    "gamma": "evaluate.gamma",
    "chi": "evaluate.gamma",
    "dose_difference": "evaluate.gamma",
    "compare_doses": "evaluate.dose_study",
    "dose_volume_histograms": "evaluate.dvh",
    "export_series": "io.export",
}
__all__ = ["__version__", *_PUBLIC]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'planmaps' has no attribute {name!r}")
    return getattr(import_module(f"planmaps.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
