"""The one door through which volumes come in."""

from os import PathLike
from pathlib import Path

import SimpleITK as sitk

from planmaps.errors import PlanmapsError
from planmaps.io.acquisition import HEADER_KEY, Acquisition
from planmaps.io.grid import Grid
from planmaps.io.quantities import QUANTITY_KEY
from planmaps.io.series import Series

Volume = str | PathLike[str] | sitk.Image | Series
"""A volume file, a DICOM folder, an image or an opened series."""


def open_series(volume: Volume, role: str | None = None) -> Series:
    """Open a volume. `role` (low, high, rho_e, zeff, vmi, ct, mr) says what it is wanted as."""
    if isinstance(volume, Series):
        return volume
    if isinstance(volume, sitk.Image):
        return _from_image(volume, f"the {role or 'given'} image")
    path = Path(volume)
    if not path.exists():
        raise PlanmapsError(f"{path} does not exist.")
    return _from_image(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path), str(path)
    )


def _from_image(image: sitk.Image, name: str) -> Series:
    header = {key: image.GetMetaData(key) for key in (HEADER_KEY, QUANTITY_KEY) if image.HasMetaDataKey(key)}
    return Series(
        name,
        Grid.of(image),
        lambda start, stop: sitk.GetArrayViewFromImage(image)[start:stop].copy(),
        Acquisition.from_json(header.get(HEADER_KEY, "{}")),
        quantity=header.get(QUANTITY_KEY),
    )
