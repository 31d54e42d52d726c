"""Drawn heads that several tests share. Finding a head's anatomy takes seconds, so each is prepared once."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from planmaps.notices import as_notice
from planmaps.pseudoct.head.mr import HeadMR
from planmaps.simulate.heads import simulate_head
from planmaps.volume.grid import Grid

array = sitk.GetArrayFromImage
SPACING_MM = 2.5
PATIENT = 40
_drawn = cache(simulate_head)


def person(seed=PATIENT, spacing_mm=SPACING_MM, **traits):
    return _drawn(seed, spacing_mm, **{"tumour": False, "age_years": 40, **traits})


@cache
def prepared(seed=PATIENT, sequence="t1", spacing_mm=SPACING_MM, **traits):
    return HeadMR.open(getattr(person(seed, spacing_mm, **traits), sequence))


def errors_hu(maps, drawn):
    """The absolute error of a pseudo-CT in each voxel of a drawn person's body."""
    image = sitk.Resample(maps["pseudo-ct"], drawn.ct, defaultPixelValue=-1000)
    return np.abs(array(image) - array(drawn.ct).astype(float))[array(drawn.labels) > 0]


def codes(maps):
    return {as_notice(warning).code for warning in maps.warnings}


def like(image, voxels):
    """Other voxels in an image's place, without its record."""
    return Grid.of(image).image(voxels)


def ball(grid, centre_mm, radius_mm):
    points_mm = grid.points_mm(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))
    return np.linalg.norm(points_mm - centre_mm, axis=-1) < radius_mm


def real_pairs(heads):
    """The MR, the CT on its grid and the head's mask of both real pairs, as the data's own notes define them."""
    rire = sitk.ReadImage(heads / "rire-training001-slab/t1-all-slices.nii.gz")
    vhm = sitk.ReadImage(heads / "vhm/t1.nii.gz")
    to_ct = sitk.Euler3DTransform((0.5, -29.8, -9.0), *np.radians([3.8, 0.3, 1.3]), (252.7, 272.4, 1173.6))
    rire_ct = np.full(rire.GetSize()[::-1], -1000)
    rire_ct[7:12] = array(sitk.ReadImage(heads / "rire-training001-slab/ct.nii.gz"))
    vhm_ct = array(sitk.Resample(sitk.ReadImage(heads / "vhm/ct.nii.gz"), vhm, to_ct, sitk.sitkLinear, -1000))
    return {name: (mr, ct, _head_mask(ct)) for name, mr, ct in (("rire", rire, rire_ct), ("vhm", vhm, vhm_ct))}


def _head_mask(hu):
    mask = np.zeros(hu.shape, bool)
    for plane, found in zip(hu, mask, strict=True):
        parts, count = ndimage.label(ndimage.binary_opening(plane > -300, iterations=3))
        if count:
            found[:] = ndimage.binary_fill_holes(parts == np.bincount(parts[parts > 0]).argmax())
    return mask
