"""Where a channel has data. The second tube of a dual-source scanner sees a smaller circle than the first."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from planmaps.dect.scan.channels import as_hu
from planmaps.volume.grid import Grid
from planmaps.volume.masks import grown_in_plane, shrunk_in_plane
from planmaps.volume.resample import resampled
from planmaps.volume.series import PADDING_HU, PADDING_VALUE, Series

_TISSUE_HU = -500.0
_MIN_FIELD_RADIUS_MM = 100.0
"""The smallest second tube sees 260 mm, or half of the first's field."""
_SAMPLED_SLICES = 5
_BLURRED_RIM_PIXELS = 2
_FEWEST_RIM_PIXELS = 12
_ROUNDNESS_PIXELS = 1.5
_LEAST_ROUND_SHARE = 0.9


def resampled_channel(name: str, series: Series, grid: Grid, transform: sitk.Transform | None = None) -> Series:
    """Return a channel on another grid. Zeff's 0 means "missing", so it is never blended with a real value."""
    if name == "zeff":
        return resampled(series, grid, transform, nearest=True, fill=0.0)
    return replace(resampled(series, grid, transform, fill=PADDING_VALUE, padding_below=PADDING_HU), grid=grid)


def widest_view(channels: Mapping[str, Series]) -> Series:
    """Return an image in HU that has data wherever one of these channels, which share a grid, has any."""
    names = [name for name in channels if name != "zeff"]

    def read(start: int, stop: int) -> np.ndarray:
        hu = as_hu(names[0], channels[names[0]].read(start, stop))
        for name in names[1:]:
            if hu.min() < PADDING_HU:
                hu = np.where(hu < PADDING_HU, as_hu(name, channels[name].read(start, stop)), hu)
        return hu

    return replace(channels[names[0]], read=read)


def limited_to_field(channels: Mapping[str, Series]) -> dict[str, Series]:
    """Return the channels, each marked as having no data beyond a field of view that is smaller than the others'."""
    limited = dict(channels)
    widest_mm = max((series.acquisition.field_of_view_mm or 0) for series in channels.values())
    for name, series in channels.items():
        others = [other for other in channels if other not in (name, "zeff")]
        if name == "zeff" or not others:
            continue
        beyond = _beyond_blank_circle(name, series, others[0], channels[others[0]])
        stated_mm = series.acquisition.field_of_view_mm
        if beyond is None and stated_mm and stated_mm < widest_mm:
            beyond = _distances_from_axis_mm(series) > stated_mm / 2
        if beyond is not None:
            limited[name] = _padded(series, beyond)
    return limited


def _distances_from_axis_mm(series: Series) -> np.ndarray:
    """Return each pixel's distance from the scanner's axis: the middle of the image, unless the header places it."""
    grid = series.grid
    centre_mm = series.acquisition.field_centre_mm
    centre = (np.array(grid.size) - 1) / 2 if centre_mm is None else grid.indices(centre_mm)
    x_mm = (np.arange(grid.size[0]) - centre[0]) * grid.spacing_mm[0]
    y_mm = (np.arange(grid.size[1]) - centre[1]) * grid.spacing_mm[1]
    return np.hypot(x_mm, y_mm[:, None])


def _padded(series: Series, beyond: np.ndarray) -> Series:
    def read(start: int, stop: int) -> np.ndarray:
        return np.where(beyond, np.float32(PADDING_VALUE), series.read(start, stop))

    return replace(series, read=read)


def _beyond_blank_circle(name: str, series: Series, other_name: str, other: Series) -> np.ndarray | None:
    """Return the pixels beyond a circle outside which the image is blank, if it cuts a body that goes on in `other`.

    The circle may lie anywhere in the image, and wholly within the body.
    """
    grid = series.grid
    picked = np.unique(np.linspace(0, grid.size[2] - 1, _SAMPLED_SLICES).round().astype(int)).tolist()
    slices = np.concatenate([series.read(k, k + 1) for k in picked])
    blank = (slices == slices[:, :1, :1]).all(axis=0)
    ours = as_hu(name, slices) > _TISSUE_HU
    rim = grown_in_plane(blank) & ~blank
    cut = rim & grown_in_plane(ours.any(axis=0) & ~blank)
    if np.count_nonzero(cut) < _FEWEST_RIM_PIXELS:
        return None

    other = resampled_channel(other_name, other, grid)
    theirs = as_hu(other_name, np.concatenate([other.read(k, k + 1) for k in picked])) > _TISSUE_HU
    lost = theirs & shrunk_in_plane(blank, _BLURRED_RIM_PIXELS)
    gained = ours & ~theirs & ~blank  # a body that only moved gains on one side what it loses on the other
    if np.count_nonzero(lost) <= 2 * np.count_nonzero(gained) or theirs.all():
        return None

    # Air without noise is blank too, and then only the stretches that cut the body belong to the circle.
    pixel_mm = max(grid.spacing_mm[:2])
    least_radius = min(_MIN_FIELD_RADIUS_MM / pixel_mm, min(grid.size[:2]) / 4)
    for outline in (rim, cut & grown_in_plane(lost.any(axis=0), 2 * _BLURRED_RIM_PIXELS)):
        beyond_rim = _beyond_circle_through(outline, least_radius)
        if beyond_rim is not None and blank[beyond_rim > _BLURRED_RIM_PIXELS].all():
            return beyond_rim > -_BLURRED_RIM_PIXELS
    return None


def _beyond_circle_through(outline: np.ndarray, least_radius: float) -> np.ndarray | None:
    """Return each pixel's distance beyond the circle that the true pixels lie on, or None if they lie on none."""
    j, i = np.nonzero(outline)
    if len(j) < _FEWEST_RIM_PIXELS:
        return None
    centre_i, centre_j, _ = np.linalg.lstsq(np.column_stack([2 * i, 2 * j, np.ones(len(i))]), i * i + j * j)[0]
    rows, columns = outline.shape
    distances = np.hypot(np.arange(columns) - centre_i, np.arange(rows)[:, None] - centre_j)
    radius = np.median(distances[outline])
    is_round = np.mean(np.abs(distances[outline] - radius) <= _ROUNDNESS_PIXELS) >= _LEAST_ROUND_SHARE
    return distances - radius if is_round and radius >= least_radius else None
