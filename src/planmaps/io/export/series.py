"""Maps as DICOM for a planning system, in the study and frame of reference of their source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planmaps.errors import OptionError, OutputError, PlanmapsError, UnitsError
from planmaps.io.dicom.files import lenient, read_headers
from planmaps.io.export.couch import with_couch
from planmaps.io.export.ct import ALL_ENCODINGS, CONTOURING, ENCODINGS, HIGHEST, LOWEST, write_ct_series
from planmaps.io.export.source import Source
from planmaps.io.export.structure_set import structures_of, write_structure_set
from planmaps.io.folders import PathText
from planmaps.io.output import new_folder, refuse_existing
from planmaps.io.ownership import FolderContent, other_owner
from planmaps.io.tables import write_table
from planmaps.io.units.gate import in_units, refuse_unless_rsp_or_density
from planmaps.io.volumes import Volume, open_series
from planmaps.notices import Notice, as_notice
from planmaps.progress import Progress, silent
from planmaps.remedies import option_name
from planmaps.volume.belonging import Relation, check_together
from planmaps.volume.grid import Grid
from planmaps.volume.patient_axes import axial_grid
from planmaps.volume.quantities import LARGEST_RELATIVE_VALUE, QUANTITIES
from planmaps.volume.resample import in_thicker_slices, resampled
from planmaps.volume.series import PADDING_HU, Series

TABLE_FILE = "look-up-table.csv"
STRUCTURES_FILE = "structures.dcm"
CONTOURING_FOLDER = "contouring"

FAILED_CHECKS = "export.failed-checks"
CLIPPED = "export.clipped"
RESAMPLED = "export.resampled"
OBLONG_PIXELS = "export.oblong-pixels"
WHICH_TABLE = "export.which-table"

_SLICE_RANGE_MM = (0.2, 10.0)
_TABLE_HU = (-1000, 0, 1000, 3000, 14000)


@lenient()
def export_series(
    volume: Volume,
    like: PathText,
    output: PathText,
    quantity: str | None = None,
    *,
    parametric_map: bool = False,
    square_pixels: bool = False,
    slice_mm: float | None = None,
    rtstruct: bool = False,
    couch: Volume | None = None,
    couch_hu: Mapping[str, float] | None = None,
    contouring_ct: Volume | None = None,
    accept_mismatch: bool = False,
    accept_failed_checks: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write a pseudo-CT, RSP or density map as an axial DICOM CT series, in the study of the scan that it came from.

    Args:
        volume: The map.
        like: The DICOM folder of that scan, or one of its files.
        output: A folder of the export's own.
        quantity: One of pseudo-ct, rsp and density. It is needed only if the map's header doesn't name it.
        parametric_map: Write one Parametric Map in place of the CT series.
        square_pixels: Resample an axial map whose pixels are oblong.
        slice_mm: The thickness of the exported slices, each of which is then the mean over its slab.
        rtstruct: Also write `structures.dcm`, with the body, each flag and each override.
        couch: For a pseudo-CT, a CT or structure set in its coordinates, from which to add couch and mask.
        couch_hu: The CT number of each structure to add, by name, if `couch` is a structure set.
        contouring_ct: A CT of the same scan, which is written on the same slices into the folder `contouring`.
        accept_mismatch: Go on although the map seems not to come from `like`.
        accept_failed_checks: Export a map although its job found that it can't be planned on as it is.
        overwrite: Replace an earlier export in that folder.
        progress: Receives the progress, and may cancel.

    Returns:
        The quantity, the number of files, the new series' UID and geometry, and `warnings`, which include those of
        the job that made the map.

    Raises:
        MismatchError: The map is of another patient, frame of reference or anatomy.
        UnitsError: Its values can't be the quantity.
        OutputError: The folder holds something else.

    Example:
        >>> planmaps.export_series("maps/rsp.nrrd", like="scan", output="dicom")
    """
    series = open_series(volume)
    quantity = _quantity(series, quantity)
    source = Source.open(like, series.identity)
    earlier = _earlier_export(Path(output))
    refuse_existing(earlier, overwrite)
    if parametric_map and (rtstruct or slice_mm or couch is not None or contouring_ct is not None):
        raise OptionError(f"With {option_name('parametric_map')} the map is written alone, on its own grid.")
    series = series.with_notes(*_checked_values(series, quantity, clipped=not parametric_map))
    series = series.with_notes(*source.check(series, accept_mismatch), *_failed_checks(series, accept_failed_checks))
    warnings = [*series.notes, *source.notes]
    with new_folder(output, overwrite, earlier, marked=False) as stage:
        if parametric_map:
            from planmaps.io.export.parametric_map import write_parametric_map

            series_uid = write_parametric_map(series, quantity, source, stage)
        else:
            original = series
            series = _axial(series, quantity, source.patient_position, square_pixels, warnings)
            series = _with_thickness(series, slice_mm)
            patient = series
            if couch is not None or couch_hu:
                series = with_couch(series, quantity, couch, couch_hu or {}, accept_mismatch)
                warnings += [note for note in series.notes if note not in warnings]
            slices = write_ct_series(series, quantity, source, stage, progress)
            series_uid = slices.series_uid
            if rtstruct:
                structures = structures_of(original, patient, quantity, series.grid)
                write_structure_set(structures, series.grid, slices, source, stage / STRUCTURES_FILE)
            if contouring_ct is not None:
                warnings += _write_contouring_ct(contouring_ct, original, series.grid, source, stage, accept_mismatch)
            column = ENCODINGS[quantity].table_column
            if column:
                write_table(stage / TABLE_FILE, [{"hu": hu, column: 1 + hu / 1000} for hu in _TABLE_HU])
            warnings.append(_table_advice(series, quantity))
        files = [file for file in stage.rglob("*") if file.is_file()]
    written = {"quantity": quantity, "output": str(output), "files": len(files), "series_uid": series_uid}
    geometry = {"size": series.grid.size, "spacing_mm": series.grid.spacing_mm}
    return written | geometry | {"patient_position": source.patient_position, "warnings": warnings}


def _failed_checks(series: Series, accepted: bool) -> list[Notice]:
    """Refuse a map with a notice that marks a failed check, unless the user accepts it."""
    failed = [notice for notice in map(as_notice, series.notes) if notice.details.get("failed_check")]
    if failed and not accepted:
        raise PlanmapsError(
            f"{series.name} failed its checks. {' '.join(failed)} To export it as it is, use "
            f"{option_name('accept_failed_checks')}.",
            code=FAILED_CHECKS,
        )
    return (
        [Notice(FAILED_CHECKS, "The map failed its checks, and was exported at the user's request.")] if failed else []
    )


def _with_thickness(series: Series, slice_mm: float | None) -> Series:
    if slice_mm is None:
        return series
    thinnest_mm, thickest_mm = _SLICE_RANGE_MM
    if not thinnest_mm <= slice_mm <= thickest_mm:
        raise OptionError(f"{option_name('slice_mm')} must be from {thinnest_mm:g} to {thickest_mm:g} mm.")
    return in_thicker_slices(series, slice_mm)


def _write_contouring_ct(
    volume: Volume, made_with: Series, grid: Grid, source: Source, stage: Path, accept_mismatch: bool
) -> list[Notice]:
    """Write a CT on the exported slices, and return the notices of its check against the map."""
    ct = open_series(volume, "ct")
    what = "The map and the CT for contouring"
    notices = check_together(made_with, ct, Relation.SAME_SCAN, what=what, accept_mismatch=accept_mismatch)
    upright = _axial(ct, CONTOURING, source.patient_position, square_pixels=False, warnings=[])
    if not np.isclose(upright.grid.spacing_mm[2], grid.spacing_mm[2]):
        upright = in_thicker_slices(upright, grid.spacing_mm[2])
    on_slices = replace(resampled(upright, grid, fill=-1000.0, padding_below=PADDING_HU), grid=grid)
    (stage / CONTOURING_FOLDER).mkdir()
    write_ct_series(on_slices, CONTOURING, source, stage / CONTOURING_FOLDER, silent)
    return notices


def _quantity(series: Series, given: str | None) -> str:
    quantity = given or series.quantity
    choices = ", ".join(ENCODINGS)
    if quantity is None:
        raise OptionError(
            f"The header of {series.name} doesn't say what it holds. Give {option_name('quantity')}: {choices}."
        )
    if series.quantity not in (None, quantity):
        raise UnitsError(f"The header of {series.name} says that it holds {series.quantity}, not {quantity}.")
    if quantity not in ENCODINGS:
        raise UnitsError(f"{series.name} can't be exported as {quantity}; only these can: {choices}.")
    return quantity


def _earlier_export(folder: Path) -> list[Path]:
    """Return its files. Any other DICOM there is refused: it would mix with the new series, or be overwritten."""
    if not folder.is_dir():
        return []
    if FolderContent.of(folder).files:
        raise other_owner(folder, "another job")
    folders = [one for one in (folder, folder / CONTOURING_FOLDER) if one.is_dir()]
    files = read_headers(path for one in folders for path in sorted(one.iterdir()) if path.is_file())
    if any(file.text("Manufacturer") != "planmaps" for file in files):
        raise OutputError(f"{folder} already holds other DICOM files. Export into a folder of its own.")
    return [file.path for file in files] + [path for path in [folder / TABLE_FILE] if path.is_file()]


def _checked_values(series: Series, quantity: str, clipped: bool) -> list[Notice]:
    """Refuse values that can't be the quantity, and return a notice of those that a CT series can't store."""
    encoding = ENCODINGS[quantity]
    low = np.inf
    high = -np.inf
    beyond = 0
    for _, slab in series.slabs():
        ends = np.array([slab.min(), slab.max()], float)
        low = min(low, ends[0])
        high = max(high, ends[1])
        if (encoding.ct_numbers(ends).clip(LOWEST, HIGHEST) != encoding.ct_numbers(ends)).any():
            numbers = encoding.ct_numbers(slab)
            beyond += int(np.count_nonzero((numbers < LOWEST) | (numbers > HIGHEST)))
    relative = low > -1 and high <= LARGEST_RELATIVE_VALUE
    if relative != bool(encoding.table_column) and (series.quantity is None or not relative):
        raise UnitsError(
            f"{series.name} has values from {low:g} to {high:g}, so it isn't a map of "
            f"{QUANTITIES[quantity].title.lower()}. RSP and density are about 1 in water, a pseudo-CT -1000 in air."
        )
    if series.quantity is None and relative:
        refuse_unless_rsp_or_density(series)
    elif series.quantity is None:
        in_units(series, "ct")
    if not (clipped and beyond):
        return []
    text = f"{beyond} voxels lie beyond {LOWEST} to {HIGHEST} as CT numbers, and were set to those limits."
    return [Notice(CLIPPED, text, voxels=beyond)]


def _axial(series: Series, quantity: str, position: str, square_pixels: bool, warnings: list[str]) -> Series:
    """Return the map on the grid that a scanner would use. An axial one keeps its voxels; others get square pixels."""
    was_axial = abs(series.grid.direction[8]) > 1 - 1e-6 and np.abs(series.grid.direction[:2]).max() > 1 - 1e-6
    grid = axial_grid(series.grid, position, square_pixels=square_pixels or not was_axial)
    corners = series.grid.indices(grid.corners_mm())
    same_voxels = sorted(grid.size) == sorted(series.grid.size) and np.abs(corners - corners.round()).max() < 0.01
    if not same_voxels:
        sizes = " x ".join(f"{mm:.4g}" for mm in grid.spacing_mm)
        text = f"The map was resampled to axial slices with voxels of {sizes} mm; around it is air."
        warnings.append(Notice(RESAMPLED, text))
    elif not np.isclose(grid.spacing_mm[0], grid.spacing_mm[1], rtol=1e-4):
        text = f"The pixels are not square. If the planning system refuses that, use {option_name('square_pixels')}."
        warnings.append(Notice(OBLONG_PIXELS, text))
    air = 0.0 if ALL_ENCODINGS[quantity].table_column else -1000.0
    if not series.grid.matches(grid):  # other planes may each need every slice
        voxels = series.array(np.float32)
        voxels[voxels < PADDING_HU] = LOWEST
        series = series.with_array(voxels)
    return replace(resampled(series, grid, nearest=same_voxels, fill=air), grid=grid)


def _table_advice(series: Series, quantity: str) -> Notice:
    if ENCODINGS[quantity].table_column:
        text = (
            f"This is not a CT. Assign {TABLE_FILE} to the station {ENCODINGS[quantity].station} in the planning "
            "system: its ordinary table would give a wrong range and no error."
        )
        return Notice(WHICH_TABLE, text)
    library = series.provenance.get("library") if series.provenance else None
    if library:
        scanners = ", ".join(library["ct_scanners"])
        return Notice(WHICH_TABLE, f"Use the look-up table of the CT scanner that made the atlases: {scanners}.")
    text = "Use a look-up table for 120 kVp or, if the map was made with atlases, that of their CT scanner."
    return Notice(WHICH_TABLE, text)
