"""Stopping power and density from dual-energy CT, and its calibration."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planmaps.errors import PlanmapsError
from planmaps.methods import Method
from planmaps_slicer.logic.arguments import PathText, given_path, method_options, options
from planmaps_slicer.logic.clinic import ClinicLogic
from planmaps_slicer.logic.data import DataLogic
from planmaps_slicer.logic.evaluation import EvaluationLogic, labelled_rows
from planmaps_slicer.logic.task import Result, Steps, job
from planmaps_slicer.scene.models import add_model, manifest_of
from planmaps_slicer.scene.nodes import Node, is_segmentation
from planmaps_slicer.scene.tables import add_chart, add_loss_chart, add_table

if TYPE_CHECKING:
    from planmaps_slicer.logic.workspace import Workspace

_RESIDUAL_COLUMNS = ("insert", "reference_rsp", "rsp_error_percent", "hlut_error_percent")
_RESIDUAL_TITLES = {"reference_rsp": "RSP", "rsp_error_percent": "Error (%)", "hlut_error_percent": "Single energy (%)"}


class DectLogic(DataLogic, EvaluationLogic, ClinicLogic):
    """Channels are `low` and `high`, `rho_e` and `zeff`, `vmi={keV: volume}`, or a mix. Maps lie on the first's grid.

    A `method` is a name, or an instance of a method's class such as Empirical, PIDL or CycleGAN.
    """

    job_name = "dect"

    @job
    def apply(self, work: Workspace, model: Any = "empirical", *, metal: str | None = None, **channels: Any) -> Steps:
        """Returns `rsp`, `density`, `uncertainty` and the segmentation `flags`.

        `model` is a model's node, file or object, or the method that needs no calibration: empirical.
        """
        from planmaps_slicer.scene.geometry import shared_warp

        named = _named(channels)
        work.frame = shared_warp(named.values())
        anchor, folder = work.anchor(next(iter(named.values()))), work.new_path("maps")
        unfitted = isinstance(model, Method) or model == "empirical"
        summary = yield [
            *("dect", "map", *_channel_options(work, named), *options(metal=metal, output=folder)),
            *(method_options("dect", model) if unfitted else options(model=work.model(model))),
        ]
        return Result(summary=summary, **work.add_maps(folder, anchor, f"({summary['method']})"))

    @job
    def find_inserts(
        self, work: Workspace, phantom: str | None = None, *, table: Any = None, densities: Any = None, **channels: Any
    ) -> Steps:
        """The inserts of a built-in `phantom`, or of a `table` with their positions, ready to be edited.

        Returns the segmentation `inserts`, which knows its scan, and the table `materials`. Hand it to `fit`.
        """
        from planmaps_slicer.scene.inserts import add_inserts

        named, found = _named(channels), work.new_path("inserts.csv")
        first = next(iter(named.values()))
        anchor, grid = work.anchor(first), work.grid(first)
        summary = yield [
            *("dect", "inserts", *_channel_options(work, named)),
            *options(phantom=phantom, inserts=work.table(table), densities=work.table(densities), output=found),
        ]
        inserts, materials = add_inserts(found, grid, anchor, named)
        return Result(summary=summary, inserts=inserts, materials=materials)

    @job
    def fit(
        self,
        work: Workspace,
        *inserts: Any,
        phantom: str | None = None,
        materials: Any = None,
        densities: Any = None,
        method: Method | str | None = None,
        hold_out: Sequence[str] = (),
        **channels: Any,
    ) -> Steps:
        """Calibrate on the channels of a built-in `phantom`, or on `inserts`: one for each size of phantom.

        Inserts are a segmentation, with a row of `materials` for each segment's name, or a table with positions.
        One from `find_inserts` brings its own channels and materials.
        Returns the node `model`, the held-out errors as `table` and the plot `residuals`, and a network's `loss`.
        """
        file, scans = work.new_path("model"), [] if inserts else _channel_options(work, _named(channels))
        for index, given in enumerate(inserts):
            scans += _calibration(work, given, *((materials, channels) if index == 0 else (None, {})))
        summary = yield [
            *("dect", "fit", *scans, *method_options("dect", method)),
            *options(phantom=phantom, densities=work.table(densities), hold_out=hold_out, output=file),
        ]
        return Result(summary=summary, **_model_nodes(summary, file))

    def describe(self, model: Node) -> str:
        """A model's scanner, protocol and held-out error."""
        from planmaps.dect.model import describe

        return describe(manifest_of(model))

    @job
    def commissioning_report(
        self,
        work: Workspace,
        model: Any,
        folder: PathText,
        *,
        constancy: Sequence[Any] = (),
        phantom: str | None = None,
        overwrite: bool = False,
    ) -> Steps:
        """The printable record of a model. `constancy` is the low and high image of a later scan of `phantom`."""
        later = ["--constancy", *map(work.volume, constancy), *options(phantom=phantom)] if constancy else []
        output = options(output=given_path(folder), overwrite=overwrite)
        summary = yield ["report", "commissioning", work.model(model), *later, *output]
        return Result(summary=summary, report=Path(summary["report"]))

    @job
    def fit_hlut(self, work: Workspace, ct: Any, phantom: str, path: PathText, *, overwrite: bool = False) -> Steps:
        """Fit a single-energy look-up table on a scan of a built-in phantom, and write it to `path`."""
        output = options(phantom=phantom, output=given_path(path), overwrite=overwrite)
        summary = yield ["hlut", "fit", work.volume(ct), *output]
        table = add_table("Look-up table", summary["table"], ct)
        return Result(
            summary=summary, table=table, chart=add_chart("Look-up table", table, "hu", {"rsp": "RSP"}, "RSP")
        )

    @job
    def load_example(self, work: Workspace) -> Steps:
        """Simulated data, as nodes: a chest (`low`, `high`) with its true RSP (`reference`) and `regions`, the body
        section of the `phantom` gammex-1472 (`phantom_low`, `phantom_high`), and the `model` fitted on it."""
        files = (yield ["demo", work.new_path("example"), "--example", "dect"])["files"]
        scan, model = {key: files[f"body_phantom_{key}"] for key in ("low", "high", "inserts")}, work.new_path("model")
        yield ["dect", "fit", *options(**scan, output=model)]
        phantom = self._add_study("Example phantom", {"Phantom low": scan["low"], "Phantom high": scan["high"]})
        titles = {"patient_low": "Patient low", "patient_high": "Patient high", "true_rsp": "True RSP"}
        low, high, reference = self._add_study("Example patient", {title: files[key] for key, title in titles.items()})
        return Result(
            low=low,
            high=high,
            reference=reference,
            regions=self._add_regions(files["labels"], files["label_names"], low),
            phantom="gammex-1472",
            phantom_low=phantom[0],
            phantom_high=phantom[1],
            model=add_model("Example model", model, "dect", phantom[0]),
        )


def _named(channels: Mapping[str, Any]) -> dict[str, Any]:
    """By the engine's names: low, high, rho_e, zeff, vmi_70."""
    named: dict[str, Any] = {}
    for key, value in channels.items():
        named |= {f"vmi_{kev:g}": volume for kev, volume in (value or {}).items()} if key == "vmi" else {key: value}
    if unknown := [key for key in named if not re.fullmatch(r"low|high|rho_e|zeff|vmi_[\d.]+", key)]:
        raise PlanmapsError(f"There is no channel {unknown[0]}. The channels are low, high, rho_e, zeff and vmi.")
    if not (given := {key: volume for key, volume in named.items() if volume is not None}):
        raise PlanmapsError("Give the scan's channels, such as low=... and high=...")
    return given


def _channel_options(work: Workspace, named: Mapping[str, Any]) -> list[str]:
    words = []
    for key, volume in named.items():
        kev, path = key.removeprefix("vmi_"), work.volume(volume)
        words += options(**{key: path}) if kev == key else options(vmi=f"{kev}={path}")
    return words


def _calibration(work: Workspace, inserts: Any, materials: Any, channels: Mapping[str, Any]) -> list[str]:
    """The arguments for one scan of a phantom."""
    from planmaps_slicer.scene.inserts import channels_of, materials_of

    if not is_segmentation(inserts):
        return [*_channel_options(work, _named(channels)), *options(inserts=work.table(inserts))]
    masks = work.masks(inserts)
    table = work.table(labelled_rows(list(masks), materials or materials_of(inserts)))
    regions = work.label_map(dict(enumerate(masks.values(), 1)))
    return [*_channel_options(work, _named(channels or channels_of(inserts))), *options(inserts=table, regions=regions)]


def _model_nodes(summary: dict[str, Any], file: Path) -> dict[str, Node]:
    name = summary["method"]
    model = add_model(f"DECT model ({name})", file, "dect")
    table = add_table(
        f"Held-out errors ({name})",
        summary["validation"],
        first=_RESIDUAL_COLUMNS,
        titles=_RESIDUAL_TITLES,
        rounded=True,
    )
    curves = {"rsp_error_percent": name, "hlut_error_percent": "single-energy table"}
    chart = add_chart(table.GetName(), table, "reference_rsp", curves, "RSP error (%)", "points", "insert")
    return {"model": model, "table": table, "residuals": chart, "loss": add_loss_chart(summary["loss"], model)}
