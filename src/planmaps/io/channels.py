"""The channels of a dual-energy scan, picked from one exported folder."""

from typing import Any

from planmaps.errors import PlanmapsError
from planmaps.io.output import PathText
from planmaps.io.roles import listing
from planmaps.io.series import Series
from planmaps.io.volumes import find_series


def find_channels(folder: PathText, wanted: list[str] | tuple[str, ...] | None = None) -> dict[str, Any]:
    """Keyword arguments for `DectScan`.

    `wanted` names the channels that a model needs (low, high, rho_e, zeff, vmi_70). Without it the folder's low and
    high pair is taken, or else its electron density and Zeff, or else its mono-energetic images.
    """
    found = find_series(folder)
    by_channel: dict[str, list[Series]] = {}
    for series in found:
        role, kev = series.acquisition.role, series.acquisition.kev
        by_channel.setdefault(f"vmi_{kev:g}" if role == "vmi" and kev else role or "", []).append(series)
    energies = sorted((name for name in by_channel if name.startswith("vmi_")), key=lambda name: float(name[4:]))
    sets = [wanted] if wanted else [("low", "high"), ("rho_e", "zeff"), energies if len(energies) > 1 else ("vmi_",)]
    names = next((names for names in sets if all(name in by_channel for name in names)), None)
    how = "Give each channel by its name here, with --low and --high, --rho-e and --zeff, or --vmi KEV=NAME"
    if names is None:
        needed = (
            ", ".join(wanted)
            if wanted
            else "a low and high pair, electron density and Zeff, or two mono-energetic images"
        )
        contents = f"{how}:\n{listing(found)}" if found else "It holds no DICOM images or volume files."
        raise PlanmapsError(f"The labels in {folder} don't show {needed}. {contents}")
    for name in names:
        if len(by_channel[name]) > 1:
            raise PlanmapsError(
                f"{folder} holds {len(by_channel[name])} series that could be {name}. {how}:\n{listing(found)}"
            )
    channels: dict[str, Any] = {name: by_channel[name][0] for name in names if name not in energies}
    if vmi := {float(name[4:]): by_channel[name][0] for name in names if name in energies}:
        channels["vmi"] = vmi
    return channels
