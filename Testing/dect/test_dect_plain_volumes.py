"""Small volumes without tags, blur or noise, as other people's scripts make them. No simulator takes part."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from planmaps import (
    Calibration,
    DectScan,
    Empirical,
    Flag,
    Insert,
    PlanmapsError,
    Stoichiometric,
    TissueModel,
    load_model,
)
from planmaps.physics.attenuation import monoenergetic_hu
from planmaps.physics.materials import AIR, MATERIALS, WATER

RODS = {name: each for name, each in MATERIALS["gammex-1472"].items() if name != "solid water"}
ENERGIES_KEV = (50, 90)


def image(voxels):
    made = sitk.GetImageFromArray(np.broadcast_to(voxels, (12, 64, 64)).astype(np.float32))
    made.SetSpacing((3, 3, 3))
    return made


def phantom(materials=None, body=WATER):
    """Low and high, and the inserts, of rods that run through all slices."""
    y_mm, x_mm = 3 * np.indices((64, 64))
    materials, inserts = list(materials or RODS.values()), []
    labels = (np.hypot(x_mm - 95, y_mm - 95) < 90).astype(int)
    for i, material in enumerate(materials):
        centre_mm = (95 + 62 * np.cos(0.6 * i), 95 + 62 * np.sin(0.6 * i), 16)
        labels[np.hypot(x_mm - centre_mm[0], y_mm - centre_mm[1]) < 15] = i + 2
        inserts.append(Insert(material, centre_mm, 9, 9))
    hu = np.array([monoenergetic_hu(each, ENERGIES_KEV) for each in (AIR, body, *materials)])
    return hu[labels, 0], hu[labels, 1], inserts


def scan(low, high):
    return DectScan(low=image(low), high=image(high))


def calibration(materials=None):
    low, high, inserts = phantom(materials)
    return Calibration.measure(scan(low, high), inserts)


def rsp(low, high, model):
    return sitk.GetArrayFromImage(model.apply(scan(low, high))["rsp"])


@pytest.fixture(scope="module")
def model():
    return TissueModel().fit(calibration())


def test_bone_beside_air_is_not_taken_for_motion():
    assert not scan(*phantom(body=AIR)[:2]).alignment["high"]["corrected"]


@pytest.mark.parametrize("pixels", [1, 4])
def test_a_shifted_cylinder_is_moved_back_and_not_slid_along_its_axis(model, pixels):
    low, high, _ = phantom()
    shifted = image(high)
    shifted.SetOrigin((3 * pixels, 0, 0))
    moved = DectScan(low=image(low), high=shifted)
    assert moved.alignment["high"]["shift_mm"] == pytest.approx(3 * pixels, abs=0.2)
    assert np.abs(sitk.GetArrayFromImage(model.apply(moved)["rsp"]) - rsp(low, high, model)).mean() < 0.002


def test_a_small_blank_field_of_the_second_tube_is_found(model):
    low, high, _ = phantom()
    beyond = np.hypot(*(np.indices(low.shape) - 31.5)) > 22
    flags = sitk.GetArrayFromImage(model.apply(scan(low, np.where(beyond, -1024, high)))["flags"])
    assert (flags[:, beyond] & Flag.OUTSIDE_FIELD).all() and not flags[:, 24:40, 24:40].any()


@pytest.mark.parametrize("damage", [{"sizes": []}, {"validation": [{}]}, {"channels": 3}])
def test_a_model_with_a_damaged_manifest_is_refused(model, tmp_path, damage):
    stored = model.stored()
    replace(stored, manifest=stored.manifest | damage).write(tmp_path / "model")
    with pytest.raises(PlanmapsError, match="damaged"):
        load_model(tmp_path / "model")


def test_water_and_air_may_read_the_same_in_both_channels(model):
    water = np.where(phantom()[0] > -990, 0, -1000)
    assert rsp(water, water, model)[0] == pytest.approx(1 + water / 1000, abs=0.01)
    assert rsp(-1000, -1000, model).max() < 0.002


@pytest.mark.parametrize("name", ["adipose", "inner bone"])
def test_exchanged_channels_are_refused_without_dense_bone(name):
    low, high, _ = phantom([RODS[name], RODS["liver"]] * 3)
    low, high = np.random.default_rng(0).normal([low, high], 10, (12, 2, 64, 64)).swapaxes(0, 1)
    scan(low, high)
    with pytest.raises(PlanmapsError, match="exchanged"):
        scan(high, low)


def test_a_channel_that_is_no_ct_is_refused():
    low, high, _ = phantom()
    for cause, other in {"not in HU": 1 + high / 1000, "where the low channel has air": 0, "no data": np.nan}.items():
        with pytest.raises(PlanmapsError, match=cause):
            scan(low, other)


def test_the_largest_float_marks_missing_values(model):
    low, high, _ = phantom()
    expected, low[32, 32] = rsp(low, high, model), np.finfo(np.float32).max
    assert rsp(low, high, model) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("method", [TissueModel, Stoichiometric])
def test_an_air_insert_takes_no_part_in_a_fit(method):
    fitted = method().fit(calibration([*list(RODS.values())[1:], AIR]))
    assert len(fitted.validation) == 9 and "air is saturated or far from any tissue" in fitted.warnings[0]


def test_one_bone_is_enough_but_is_not_tested_and_none_is_refused():
    soft = list(RODS.values())[:6]
    fitted = TissueModel().fit(calibration([*soft, RODS["cortical bone"]]))
    assert len(fitted.validation) == 6 and "only bone" in fitted.warnings[0]
    with pytest.raises(PlanmapsError, match="needs bone"):
        TissueModel().fit(calibration(soft))


def test_different_materials_may_share_a_name():
    renamed = [replace(each, name="bone") if each.density_g_cm3 > 1.15 else each for each in RODS.values()]
    assert len(calibration(renamed).distinct()) == len(RODS)


def test_a_region_that_leaves_its_insert_is_named():
    low, high, inserts = phantom()
    inserts[-1] = replace(inserts[-1], roi_radius_mm=15.5)
    assert "cortical bone is uneven" in TissueModel().fit(Calibration.measure(scan(low, high), inserts)).warnings[0]


def test_a_piece_of_lung_needs_no_zeff_at_all():
    maps = Empirical().fit().apply(DectScan(rho_e=image(0.3), zeff=image(0)))
    assert sitk.GetArrayFromImage(maps["rsp"]) == pytest.approx(0.3)
    assert (sitk.GetArrayFromImage(maps["flags"]) == Flag.MISSING_ZEFF).all() and maps.warnings


def test_electron_density_that_fits_two_units_is_refused():
    lung_in_1e23_or_water = np.repeat([0, 0.95, 0.95, 3.34], 16)
    with pytest.raises(PlanmapsError, match=r"relative to water or in 10\^23"):
        DectScan(rho_e=image(lung_in_1e23_or_water), zeff=image(7.4))
