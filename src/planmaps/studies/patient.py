"""One page for a patient: the maps of either job, and all that a physicist checks before using them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk

from planmaps.draw.page import Verdict
from planmaps.draw.slices import Outline, Overlay, flag_tints, slice_picture, three_planes
from planmaps.errors import PlanmapsError
from planmaps.evaluate.hlut import Hlut
from planmaps.evaluate.range import beam_ranges
from planmaps.evaluate.stopping_map import Table
from planmaps.io.beams import Beam
from planmaps.io.maps import Maps
from planmaps.io.output import PathText
from planmaps.io.quantities import Flag
from planmaps.io.roles import Choice
from planmaps.io.series import Series
from planmaps.io.structure import Structure
from planmaps.io.volumes import Volume
from planmaps.studies import patient_checks as checks
from planmaps.studies.patient_sheets import DectSheet, PseudoCTSheet, Sheet
from planmaps.studies.report import Report

_USUAL_FLAGS = Flag.BODY_SIZE | Flag.MISSING_ZEFF  # every vertex is small, and every lung lacks the vendor's Zeff
_SERIOUS_CM3 = 5.0
_BEAM_COLUMNS = ("beam", "wet_mean_mm", "difference_mean_mm", "difference_p95_mm", "difference_mean_percent")
_BEAM_COLUMNS += ("difference_p95_percent",)


def patient_report(
    maps: Maps | PathText,
    *,
    scan: Volume | None = None,
    hlut: Table = None,
    beams: Sequence[Beam] = (),
    target: Structure | None = None,
    body: Structure | None = None,
    patient: str = "",
) -> Report:
    """`scan` is the CT that `hlut`, the clinic's look-up table, is for; or the MR that a pseudo-CT was made from."""
    maps = maps if isinstance(maps, Maps) else Maps.open(maps)
    if maps.provenance.get("job") not in ("dect", "pct"):
        raise PlanmapsError("These maps come neither from `planmaps dect map` nor from `planmaps pct make`.")
    table = hlut if hlut is None or isinstance(hlut, Hlut) else Hlut.load(hlut)
    sheet = (DectSheet if maps.provenance["job"] == "dect" else PseudoCTSheet)(maps, scan, table)
    patient = patient or _identity(scan, sheet.scan) or "Patient not named"
    report = Report(sheet.title, patient, compact=True)
    report.keep("patient", [{"item": "Patient", "value": patient}])
    report.reserve_verdict()

    places = checks.flag_places(maps.series["flags"], sheet.map, sheet.solid_above)
    at_mm = sheet.point_of_interest(places, beams, target)
    overlays: list[Overlay] = [*flag_tints(sheet.flags_in_body())]
    if target:
        overlays.append(
            Outline(sheet.map.grid.image(target.mask(sheet.map.grid).astype(np.uint8)), target.name, "#fff176")
        )
    title = "{} and flags, through ({:z.0f}, {:z.0f}, {:z.0f}) mm".format(sheet.map_title, *at_mm)
    report.page.figures(three_planes(sheet.map, at_mm, title=title, overlays=overlays, size=300, window=sheet.window))
    uncertainty = slice_picture(
        maps.series["uncertainty"],
        at_mm=at_mm,
        window=(0, sheet.most_uncertain),
        colours="sequential",
        title="Uncertainty (k = 1)",
        size=220,
    )
    report.page.figures(uncertainty, *sheet.pictures(at_mm))
    report.facts("record", sheet.facts() | _record(maps.provenance))
    sheet.tissues(report)
    _flags(report, maps.provenance, places)
    _beams(report, sheet, beams, target, body)
    report.warn([*maps.warnings, *sheet.warnings], brief=True)
    report.page.signature()
    return report


def _identity(scan: Volume | None, series: Series | None) -> str:
    """Name and ID, where the scan is DICOM."""
    if series is None or scan is None or isinstance(scan, Series | sitk.Image) or not series.acquisition.series_uid:
        return ""
    from planmaps.io.dicom_files import dicom_files

    for file in dicom_files(Choice.parse(scan).path):
        if file.text("SeriesInstanceUID") == series.acquisition.series_uid:
            header = file.dataset()
            stated = (header.get(key) for key in ("PatientName", "PatientID", "StudyDate", "SeriesDescription"))
            return " · ".join(str(value).replace("^", " ").strip() for value in stated if value)
    return ""


def _record(provenance: Mapping[str, Any]) -> dict[str, str]:
    options = ", ".join(f"{key}={value}" for key, value in provenance["settings"].items())
    return {
        "Method": f"{provenance['method']} ({options})" if options else provenance["method"],
        "Model": f"SHA-256 {provenance['model_sha256'][:16]}",
        "Maps made": f"{provenance['created']}, {provenance['product']}",
    }


def _flags(report: Report, provenance: Mapping[str, Any], places: Mapping[Flag, Mapping[str, float]]) -> None:
    volumes_cm3 = {row.get("title", row["flag"]): row["volume_cm3"] for row in provenance["flags"]}
    rows = [{"flag": flag.title, "volume_cm3": volumes_cm3.get(flag.title), **places[flag]} for flag in sorted(places)]
    for flag, row in zip(sorted(places), rows, strict=True):
        serious = flag is Flag.METAL or (flag not in _USUAL_FLAGS and (row["volume_cm3"] or 0) > _SERIOUS_CM3)
        row["result"] = Verdict(False, "look") if serious else "noted"
    caption = "Positions are DICOM patient coordinates (LPS), on the slice that has most of the flag."
    report.table("flags", rows, caption, {key: 0 for place in places.values() for key in place})
    if not rows:
        report.page.text("No voxel of the body is flagged.")


def _beams(
    report: Report, sheet: Sheet, beams: Sequence[Beam], target: Structure | None, body: Structure | None
) -> None:
    if not beams:
        return report.skip("beams", "Range and flags are not checked along beams: that needs --plan or --gantry.")
    flags = sheet.flags_in_body()
    found = beam_ranges(
        sheet.map, beams, sheet.compared_with, hlut=sheet.table, target=target, body=body, flags=flags, maps=False
    )
    rows = [
        {key: row[key] for key in _BEAM_COLUMNS if key in row}
        | {"crosses_flags": Verdict(not row["crosses_flags"], row["crosses_flags"] or "none")}
        for row in found.rows
    ]
    against = " Differences are the map's minus the look-up table's; P95 is of their size." * bool(sheet.compared_with)
    report.table("beams", rows, f"Water-equivalent thickness (WET) over {found.rows[0]['over']}.{against}")
    sheet.warnings += [text for text in found.warnings if "crosses flags" not in text]
