"""The picture that comes with a fit: the regions that were measured, and the errors of inserts left out."""

from collections.abc import Sequence

from planmaps.dect.inserts import Insert
from planmaps.dect.scan import DectScan
from planmaps.dect.validation import Rows
from planmaps.draw.charts import bars
from planmaps.draw.figure import Figure
from planmaps.draw.slices import Circle, slice_picture


def inserts_picture(scan: DectScan, inserts: Sequence[Insert]) -> Figure:
    name = next(name for name in ("high", "rho_e", *sorted(scan.channels)) if name in scan.channels)
    along = max(range(3), key=lambda i: abs(inserts[0].axis[i]))
    return slice_picture(
        scan.channels[name],
        ("sagittal", "coronal", "axial")[along],
        [sum(insert.centre_mm[i] for insert in inserts) / len(inserts) for i in range(3)],
        window=(0.75, 1.45) if name == "rho_e" else (-250, 450),
        unit="" if name == "rho_e" else "HU",
        title=f"Measured regions, {name} channel",
        overlays=[Circle(insert.centre_mm, insert.roi_radius_mm, insert.name) for insert in inserts],
        size=520,
    )


def errors_picture(rows: Rows, method: str) -> Figure:
    columns = {method: "rsp_error_percent", "single-energy table": "hlut_error_percent"}
    diameter_mm = rows[0]["diameter_mm"]
    return bars(
        [row["insert"] for row in rows],
        {label: [row[column] for row in rows] for label, column in columns.items()},
        y_label="RSP error (%)",
        title="Each insert left out of the fit" + (f", {diameter_mm:.0f} mm phantom" if diameter_mm else ""),
        band=(-1, 1),
    )
