import numpy as np
import pytest
import SimpleITK as sitk

from planmaps import PlanmapsError
from planmaps.pseudoct.head.mr import HeadMR
from planmaps.simulate.heads import simulate_head
from planmaps.simulate.heads.tissues import Tissue
from planmaps.volume.grid import Grid

array = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def person():
    return simulate_head(5, 3.0)


def bare(image):
    """Without the header's acquisition record, as in a NIfTI file."""
    return Grid.of(image).image(array(image))


@pytest.mark.parametrize("weighting", ["T1", "T2"])
def test_outline_and_weighting_are_found_from_the_image_alone(person, weighting):
    head, body = HeadMR.open(bare(getattr(person, weighting.lower()))), array(person.labels) > 0
    assert head.weighting == weighting
    assert np.sum(head.mask != body) / body.sum() < 0.03
    assert head.warnings == []


def test_bias_is_removed():
    even, biased = (simulate_head(5, 3.0, bias=bias, noise=0.0).t1 for bias in (0.0, 2.0))
    cranium = array(even) > 200
    cranium[:35] = False
    before, after = (
        np.log(mr[cranium] / array(even)[cranium]).std() for mr in (array(biased), HeadMR.open(biased).voxels)
    )
    assert after < 0.5 * before


def test_units_and_storage_order_change_nothing(person):
    plain = HeadMR.open(person.t1)
    other = HeadMR.open(sitk.DICOMOrient(person.t1 * 0.004, "PIR"))
    mask, voxels = (
        array(sitk.DICOMOrient(other.grid.image(v.astype("f4")), "LPS")) for v in (other.mask, other.voxels)
    )
    assert np.mean(mask != plain.mask) < 0.001
    assert np.abs(voxels - plain.voxels)[plain.mask].mean() < 0.01


def test_a_cropped_head_is_named_by_its_side(person):
    assert "(top)" in HeadMR.open(person.t1[:, :, :60]).warnings[0]
    assert list(HeadMR.open(sitk.DICOMOrient(person.t1[:, 16:], "RAS")).cut_sides) == ["front"]


def turned(image, direction):
    image = bare(image)
    image.SetDirection(direction)
    return image


def not_heads(person):
    grid = Grid.of(person.t1)
    random = np.random.default_rng(0)
    brain = np.isin(array(person.labels), (Tissue.CSF, Tissue.GREY_MATTER, Tissue.WHITE_MATTER))
    radius_mm = np.linalg.norm(np.indices(grid.shape).T - np.array(grid.shape) / 2, axis=-1).T * 3
    trunk = bare(person.t1)
    trunk.SetSpacing((7.0, 4.0, 3.0))
    return {
        "CT": (bare(person.ct), "as a CT in HU"),
        "CT without its intercept": (bare(person.ct + 1024), "CT"),
        "blank": (grid.image(np.zeros(grid.shape)), "blank"),
        "noise": (grid.image(random.rayleigh(100, grid.shape)), "look like an MR of a head"),
        "brain alone": (grid.image(array(person.t1) * brain), "look like an MR of a head"),
        "upside down": (turned(person.t1, (-1, 0, 0, 0, 1, 0, 0, 0, -1)), "right way up"),
        "back to front": (turned(person.t1, (-1, 0, 0, 0, -1, 0, 0, 0, 1)), "right way up"),
        "on its side": (turned(person.t1, (0, -1, 0, 1, 0, 0, 0, 0, 1)), "right way up"),
        "phantom": (grid.image(500 * (radius_mm < 80) + random.rayleigh(15, grid.shape)), "look like an MR of a head"),
        "trunk": (trunk, "measures"),
        "one slice": (person.t1[:, :, 50:51], "at least 3 slices"),
    }


def test_what_is_no_head_mr_is_refused_with_the_cause(person):
    for image, cause in not_heads(person).values():
        with pytest.raises(PlanmapsError, match=cause):
            HeadMR.open(image)
