"""One page for a patient: the maps of either job, and all that a physicist checks before using them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from planmaps.dect.channels import Pair
from planmaps.draw.figure import Figure
from planmaps.draw.page import Verdict
from planmaps.draw.slices import Outline, Overlay, flag_tints, planes_picture, slice_picture, three_planes
from planmaps.errors import PlanmapsError
from planmaps.evaluate.hlut import Hlut
from planmaps.evaluate.range import beam_ranges
from planmaps.evaluate.stopping_map import Table
from planmaps.io.beams import Beam
from planmaps.io.maps import Maps
from planmaps.io.output import PathText
from planmaps.io.quantities import Flag
from planmaps.io.resample import resampled
from planmaps.io.roles import Choice
from planmaps.io.series import PADDING_HU, Series
from planmaps.io.structure import Structure
from planmaps.io.volumes import Volume, open_series
from planmaps.physics.stopping import Protons
from planmaps.studies import patient_checks as checks
from planmaps.studies.report import Report, protocol_text

_LEAST_CORRELATION = 0.95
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
    sheet = (_DectSheet if maps.provenance["job"] == "dect" else _PseudoCTSheet)(maps, scan, table)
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
    report.page.figures(three_planes(sheet.map, at_mm, title=title, overlays=overlays, size=250, window=sheet.window))
    uncertainty = slice_picture(
        maps.series["uncertainty"], at_mm=at_mm, colours="sequential", title="Uncertainty (k = 1)", size=190
    )
    report.page.figures(uncertainty, *sheet.pictures(at_mm))
    report.facts("record", sheet.facts() | _record(maps.provenance))
    sheet.tissues(report)
    _flags(report, maps.provenance, places)
    _beams(report, sheet, beams, target, body)
    report.warn([*maps.warnings, *sheet.warnings], brief=True)
    report.page.signature()
    return report


class _Sheet:
    """What differs between the two jobs."""

    title: str
    map_title: str
    map_name: str
    solid_above: float
    window: tuple[float, float]

    def __init__(self, maps: Maps, scan: Volume | None, table: Hlut | None) -> None:
        self.maps, self.record, self.table = maps, maps.provenance, table
        self.map, self.warnings = maps.series[self.map_name], list[str]()
        self.grid = checks.survey_grid(self.map.grid)
        self.values = checks.surveyed(self.map, self.grid)
        self.scan = None if scan is None else self.own_scan(scan)
        self.compared_with: Series | None = None

    def own_scan(self, scan: Volume) -> Series:
        """The scan, unless it is not this patient's."""
        raise NotImplementedError

    def pictures(self, at_mm: np.ndarray) -> list[Figure]:
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        raise NotImplementedError

    def tissues(self, report: Report) -> None:
        raise NotImplementedError

    def flags_in_body(self) -> Series:
        """The air beyond a field of view is flagged too, which would hide the picture."""
        flags = self.maps.series["flags"]

        def read(start: int, stop: int) -> np.ndarray:
            bits = flags.read(start, stop).astype(np.uint16)
            air = self.map.read(start, stop) <= self.solid_above
            return np.where(air, bits & ~np.uint16(Flag.OUTSIDE_FIELD), bits)

        return replace(flags, read=read)

    def point_of_interest(
        self, places: Mapping[Flag, Mapping[str, float]], beams: Sequence[Beam], target: Structure | None
    ) -> np.ndarray:
        """The target, the isocentre, metal, or else the middle of the body."""
        grid = self.map.grid
        if target and (inside := target.mask(grid)).any():
            return grid.points_mm(np.rint(np.argwhere(inside).mean(axis=0))[::-1])
        if beams and beams[0].isocentre_mm:
            return np.array(beams[0].isocentre_mm)
        if Flag.METAL in places:
            return np.array([places[Flag.METAL][key] for key in ("x_mm", "y_mm", "z_mm")])
        solid = np.argwhere(self.values > self.solid_above)
        middle_mm = self.grid.points_mm(solid.mean(axis=0)[::-1] if len(solid) else np.array(self.grid.size) // 2)
        return grid.points_mm(np.rint(grid.indices(middle_mm)))


class _DectSheet(_Sheet):
    title, map_title, map_name = "Stopping power from dual-energy CT", "RSP", "rsp"
    solid_above, window = 0.03, (0.5, 1.7)

    def own_scan(self, scan: Volume) -> Series:
        channel = Pair.among(self.record["channels_used"]).high
        try:
            series = open_series(scan, "ct")
        except PlanmapsError:
            if channel == "rho_e":
                raise
            series = open_series(scan, channel)  # the exported folder, with both channels in it
        self.hu = checks.surveyed(series, self.grid)
        both = np.isfinite(self.hu + self.values)
        with np.errstate(invalid="ignore"):
            fits = both.sum() > 2 and np.corrcoef(self.hu[both], self.values[both])[0, 1] > _LEAST_CORRELATION
        if not fits or self.hu[both].min() > -500:
            raise PlanmapsError(
                f"{series.name} doesn't show, in HU, the anatomy of these maps. Give this patient's CT."
            )
        known = {entry.get("series_uid") for entry in self.record["inputs"].values()} - {None}
        if known and series.acquisition.series_uid not in {*known, None}:
            self.warnings.append("The CT on this page is not one of the series that the maps were made from.")
        return series

    def pictures(self, at_mm: np.ndarray) -> list[Figure]:
        if self.scan is None or self.table is None:
            return [slice_picture(self.maps.series["density"], at_mm=at_mm, title="Density", size=190)]
        table, ct = self.table, resampled(self.scan, self.map.grid, fill=2 * PADDING_HU, padding_below=PADDING_HU)
        self.compared_with = self.scan

        def read(start: int, stop: int) -> np.ndarray:
            hu = ct.read(start, stop)
            return np.where(hu < PADDING_HU, np.nan, self.map.read(start, stop) - table(hu))

        difference, title = Series("difference", self.map.grid, read), "RSP minus the clinic's look-up table"
        style = {"window": (-0.1, 0.1), "colours": "diverging", "title": title, "size": 190}
        return [planes_picture(difference, ["axial", "sagittal"], at_mm, **style)]

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        for name, entry in self.record["inputs"].items():
            calibrated = self.record.get("calibration", {}).get(name)
            source = (
                f"series {entry['series_uid']}" if entry.get("series_uid") else f"hash {entry['sample_sha256'][:16]}"
            )
            own, other = protocol_text(entry), calibrated and protocol_text(calibrated)
            against = (
                "" if not other else ", as calibrated" if other == own != "not recorded" else f" (calibration: {other})"
            )
            facts[f"Channel {name}"] = f"{own}{against}; {source}"
        size, noise = self.record["diameter_mm"], self.record["uncertainty"]
        diameters_mm = [each for each in size["slices"] if each] or [0]
        facts["Body size"] = (
            f"median {np.median(diameters_mm):.0f} mm, largest {max(diameters_mm):.0f} mm of water; "
            + (
                "calibrated at {} mm, for {:.0f} to {:.0f} mm".format(
                    " and ".join(f"{each:.0f}" for each in size["calibrated"]), *size["served"]
                )
                if size["served"]
                else "no phantom calibration"
            )
        )
        shifts = [
            f"{name} against {entry['against']}: {entry['shift_mm']:.1f} mm" + ", corrected" * entry["corrected"]
            for name, entry in self.record["alignment"].items()
        ]
        facts["Motion"] = "; ".join(shifts) or "not measured"
        facts["Uncertainty"] = (
            f"k = 1. Noise {noise['noise_rsp']:.3f} a voxel, which averages out along a ray; "
            f"bias {noise['bias_percent']:.1f} % and {noise['bias_rsp']:.3f}, which adds up"
        )
        facts["Metal"] = f"overridden with {metal}" if (metal := self.record["metal_override"]) else "no override"
        return facts

    def tissues(self, report: Report) -> None:
        settings = self.record["settings"]
        expected = checks.expected_rsp(Protons(energy_mev=settings["energy_mev"], i_values=settings["i_values"]))
        hu = self.hu if self.scan else 1000 * (checks.surveyed(self.maps.series["density"], self.grid) - 1)
        masks = checks.plain_tissues(hu, self.grid)
        rows = checks.median_rows(masks, self.values, expected, "rsp")
        if self.scan and self.table:
            for row, by_table in zip(rows, checks.median_rows(masks, self.table(hu), expected, "rsp"), strict=True):
                row |= {"hlut_rsp": by_table["median_rsp"], "result": row.pop("result")}
        source = "the CT" if self.scan else "the density map itself, as no CT was given"
        report.table("tissues", rows, f"Regions are found by thresholds in {source}.")
        if not (self.scan and self.table):
            report.skip("hlut", "Not compared with the clinic's look-up table: that needs --scan and --hlut.")


class _PseudoCTSheet(_Sheet):
    title, map_title, map_name = "Pseudo-CT from MR", "Pseudo-CT", "pseudo-ct"
    solid_above, window = -1000.0, (-500, 1300)

    def own_scan(self, scan: Volume) -> Series:
        series = open_series(scan, "mr")
        voxels = np.ascontiguousarray(series.read(0, series.grid.size[2]))
        if hashlib.sha256(voxels.data).hexdigest() != self.record["inputs"]["mr"]["sha256"]:
            raise PlanmapsError(f"{series.name} is not the MR that this pseudo-CT was made from.")
        return series

    def pictures(self, at_mm: np.ndarray) -> list[Figure]:
        if self.scan is None:
            return []
        bone = [Outline(self.map, "Bone of the pseudo-CT", level=300)]
        style = {"overlays": bone, "title": "MR", "size": 190, "colour_bar": False}
        return [planes_picture(self.scan, ["axial", "sagittal"], at_mm, **style)]

    def facts(self) -> dict[str, Any]:
        mr, library = self.record["inputs"]["mr"], self.record["library"]
        facts = {"MR": f"{mr['weighting']}; scanner {protocol_text(mr)}; hash {mr['sha256'][:16]}"}
        if library:
            facts["Atlases"] = f"{library['atlases']}, {' and '.join(library['weightings'])}"
            facts["Their CT"] = "; ".join(library["ct_scanners"])
        return facts

    def tissues(self, report: Report) -> None:
        masks = checks.plain_tissues(self.values, self.grid)
        rows = checks.median_rows(masks, self.values, checks.EXPECTED_HU, "hu")
        for row in rows if self.table else ():
            rsp = self.table and row["median_hu"] is not None and float(self.table(row["median_hu"]))
            row |= {"hlut_rsp": rsp or None, "result": row.pop("result")}
        caption = "Regions are found by thresholds in the pseudo-CT. Sinus air against bone is the usual failure: look."
        report.table("tissues", rows, caption)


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
    caption = "Positions are DICOM patient coordinates (LPS), on the slice that has most of the flag."
    report.table("flags", rows, caption, {key: 0 for place in places.values() for key in place})
    if not rows:
        report.page.text("No voxel of the body is flagged.")


def _beams(
    report: Report, sheet: _Sheet, beams: Sequence[Beam], target: Structure | None, body: Structure | None
) -> None:
    if not beams:
        return report.skip("beams", "Range and flags are not checked along beams: that needs --plan or --gantry.")
    flags = sheet.flags_in_body()
    found = beam_ranges(sheet.map, beams, sheet.compared_with, hlut=sheet.table, target=target, body=body, flags=flags)
    rows = [
        {key: row[key] for key in _BEAM_COLUMNS if key in row}
        | {"crosses_flags": Verdict(not row["crosses_flags"], row["crosses_flags"] or "none")}
        for row in found.rows
    ]
    against = " Differences are the map's minus the look-up table's; P95 is of their size." * bool(sheet.compared_with)
    report.table("beams", rows, f"Water-equivalent thickness (WET) over {found.rows[0]['over']}.{against}")
    sheet.warnings += [text for text in found.warnings if "crosses flags" not in text]
