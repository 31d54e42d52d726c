"""ATOM-like phantoms, and varied patients of reference human tissues."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from planmaps.errors import PlanmapsError
from planmaps.physics.materials import MATERIALS, TISSUES, Material, mixture
from planmaps.simulate.anatomy import SITES, Anatomy
from planmaps.simulate.body import MARGIN_MM, Body, Canvas, Triple, centred_grid

ATOM_SCALES: dict[str, Triple] = {"male": (1, 1, 1), "female": (0.88, 0.9, 0.92), "child": (0.62, 0.7, 0.66)}
_ATOM_PARTS = {
    "soft tissue": "skin, fat, muscle, heart, liver, bladder, marrow",
    "lung": "lung",
    "brain": "csf, grey matter, white matter",
    "spinal cord": "spinal cord",
    "bone": "cranium, mandible, rib, vertebra, cortical bone, spongiosa",
}
_TISSUE_CHOICES = {
    "skin": "skin",
    "fat": "adipose tissue",
    "muscle": "muscle skeletal",
    "heart": "heart",
    "liver": "liver",
    "bladder": "urinary bladder urine",
    "marrow": "yellow marrow",
    "lung": "lung inflated",
    "csf": "brain cerebrospinal",
    "grey matter": "brain grey matter",
    "white matter": "brain white matter",
    "spinal cord": "brain white matter",
    "cranium": "cranium",
    "mandible": "mandible",
    "rib": "male ribs",
    "vertebra": "male vertebrae",
    "cortical bone": "cortical bone",
    "spongiosa": "spongiosa",
    "vessel": "blood whole",
    "breast": "mammary gland",
}
"""A part is made of any tissue whose name starts so."""
_DENSITY_SD = {"lung": 0.15, "spongiosa": 0.03, "cranium": 0.03, "cortical bone": 0.02}
"""Relative, between people. Other tissues vary by 0.7 %."""
_IODINE = Material("iodine", 4.93, {"I": 1})


def atom(
    person: str,
    site: str,
    *,
    spacing_mm: Triple = (2.0, 2.0, 4.0),
    size: Sequence[int] | None = None,
    below_vertex_mm: float | None = None,
    iodine_mg_ml: float = 0.0,
    metal: bool = False,
) -> Body:
    """The materials and rough size of a CIRS ATOM: `male` (M701), `female` (M702) or `child` (M705)."""
    if person not in ATOM_SCALES:
        raise PlanmapsError(f"The ATOM phantoms are {', '.join(ATOM_SCALES)}, not {person!r}.")
    known = MATERIALS["cirs-atom"] | {
        "bone": MATERIALS["cirs-atom"][f"bone {'child' if person == 'child' else 'adult'}"]
    }
    parts = _ATOM_PARTS | ({"breast": "breast"} if person == "female" else {})
    foreign = _foreign(iodine_mg_ml, metal)
    canvas = _canvas(
        site, below_vertex_mm, ATOM_SCALES[person], spacing_mm, size, {name: known[name] for name in parts} | foreign
    )
    regions = {part: name for name, members in parts.items() for part in members.split(", ")}
    Anatomy(canvas, regions | {name: name for name in ("air", *foreign)}).paint()
    return canvas.body(f"ATOM {person}, {site}")


def patient(
    site: str,
    *,
    seed: int = 0,
    spacing_mm: Triple = (2.0, 2.0, 4.0),
    size: Sequence[int] | None = None,
    below_vertex_mm: float | None = None,
    iodine_mg_ml: float = 0.0,
    metal: bool = False,
) -> Body:
    """An adult whose build, organs, tissues and densities vary with `seed`. Density also drifts within a tissue."""
    random = np.random.default_rng(seed)
    materials = {}
    for part, prefix in _TISSUE_CHOICES.items():
        tissue = TISSUES[random.choice([name for name in TISSUES if name.startswith(prefix)])]
        materials[part] = tissue.at_density(tissue.density_g_cm3 * random.lognormal(0, _DENSITY_SD.get(part, 0.007)))
    if random.random() < 0.5:
        del materials["breast"]
    materials |= _foreign(iodine_mg_ml, metal)
    canvas = _canvas(site, below_vertex_mm, tuple(random.uniform(0.88, 1.08, 3)), spacing_mm, size, materials)
    regions = {name: name for name in ("air", *materials)}
    Anatomy(canvas, regions, random.uniform(4, 16), random.uniform(6, 10), random).paint()
    body = canvas.body(f"patient {seed}, {site}")
    return replace(body, density_factor=_drift(body, random))


def _foreign(iodine_mg_ml: float, metal: bool) -> dict[str, Material]:
    """Contrast agent in the large vessels, and titanium in the teeth, the spine and a hip."""
    found = {"metal": MATERIALS["common"]["titanium"]} if metal else {}
    if iodine_mg_ml:
        share = iodine_mg_ml / 1000 / _IODINE.density_g_cm3
        found["vessel"] = mixture("blood with iodine", [TISSUES["blood whole"], _IODINE], [1 - share, share])
    return found


def _canvas(
    site: str,
    below_vertex_mm: float | None,
    scale: Triple,
    spacing_mm: Triple,
    size: Sequence[int] | None,
    materials: Mapping[str, Material],
) -> Canvas:
    """`below_vertex_mm`, measured on the adult male, moves the middle of the scan from the middle of the site."""
    if site not in SITES:
        raise PlanmapsError(f"The sites are {', '.join(SITES)}, not {site!r}.")
    z_mm, reach_mm = SITES[site]
    z_mm = z_mm if below_vertex_mm is None else -below_vertex_mm
    grid = centred_grid(2 * (np.multiply(reach_mm, scale) + np.array([MARGIN_MM, MARGIN_MM, 0])), spacing_mm, size)
    return Canvas(grid, materials, np.diag(scale), (0, 0, -z_mm * scale[2]))


def _drift(body: Body, random: np.random.Generator) -> np.ndarray:
    """A smooth wave in each tissue's density, as large as its variation between people."""
    k, j, i = (
        np.sin(np.arange(count) * step_mm / random.uniform(8, 20) + random.uniform(0, 2 * np.pi)).astype(np.float32)
        for count, step_mm in zip(body.grid.shape, body.grid.spacing_mm[::-1], strict=True)
    )
    sds = np.array([0 if name in ("air", "metal") else _DENSITY_SD.get(name, 0.007) for name in body.names], np.float32)
    return 1 + sds[body.labels] * (k[:, None, None] * j[:, None] + i) / 2
