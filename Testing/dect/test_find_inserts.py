import numpy as np
import pytest
import SimpleITK as sitk
from dect_helpers import patient_scan, phantom_scan, scan_of, true_inserts, voxels, with_voxels

from planmaps import DectScan, PlanmapsError, find_inserts, open_series, read_inserts


def check(found, truth, tolerance_mm=1.0):
    for insert in found:
        nearest = min(truth, key=lambda each: np.linalg.norm(np.subtract(each.centre_mm, insert.centre_mm)))
        assert insert.material.density_g_cm3 == nearest.material.density_g_cm3, (insert.name, nearest.name)
        assert insert.centre_mm == pytest.approx(nearest.centre_mm, abs=tolerance_mm)


@pytest.mark.parametrize(
    ("simulated", "name", "count"),
    [
        ("gammex-1472", "gammex-1472", 10),
        ("gammex-467", "Gammex 467", 12),
        ("cirs-062m", "cirs-062m", 17),
        ("cirs-062m-head", "cirs-062m", 9),
    ],
)
def test_inserts_are_found_and_named_in_any_pose_and_holes(simulated, name, count):
    body, channels = phantom_scan(
        simulated, "70/140", rotation_deg=77, tilt_deg=3, offset_mm=(20, -15, 3), arrangement=3
    )
    found = find_inserts(scan_of(channels), name)
    assert len(found) == count
    check(found, true_inserts(body))


@pytest.mark.parametrize("names", [("rho_e", "zeff"), ("vmi_60", "vmi_140"), ("high",)])
def test_any_channels_show_the_inserts(names):
    body, channels = phantom_scan()
    found = find_inserts(scan_of(channels, names), "gammex-1472")
    assert len(found) == 10
    check(found, true_inserts(body))


def test_a_phantom_that_stands_upright_is_found():
    _, channels = phantom_scan()
    images = {name: channels[name].image() for name in ("low", "high")}
    for image in images.values():
        image.SetDirection((1, 0, 0, 0, 0, -1, 0, 1, 0))
    found = find_inserts(DectScan(**images), "gammex-1472")
    assert len(found) == 10 and abs(found[0].axis[1]) > 0.999


def test_an_empty_hole_is_left_out_and_named():
    body, channels = phantom_scan()
    empty = {
        key: with_voxels(channels[key], np.where(body.mask("liver"), -1000, voxels(channels[key])))
        for key in ("low", "high")
    }
    scan = DectScan(**empty)
    check(find_inserts(scan, "gammex-1472"), true_inserts(body))
    assert "Not found in the phantom: liver." in scan.warnings


def test_the_sites_own_batch_replaces_the_nominal_values(tmp_path):
    (tmp_path / "batch.csv").write_text("Name;Density (g/cm3);rsp_measured\nLIVER;1,09;\nbrain;;1,04\n")
    found = {
        each.name: each for each in find_inserts(scan_of(phantom_scan()[1]), "gammex-1472", tmp_path / "batch.csv")
    }
    assert (found["liver"].material.density_g_cm3, found["brain"].rsp_measured) == (1.09, 1.04)


def test_a_patient_or_another_phantom_is_refused():
    for channels in (patient_scan()[1], phantom_scan("cirs-062m-head")[1]):
        with pytest.raises(PlanmapsError, match="doesn't look like a gammex-1472"):
            find_inserts(scan_of(channels), "gammex-1472")
    air = sitk.Image(40, 40, 5, sitk.sitkInt16) - 1000
    with pytest.raises(PlanmapsError):
        find_inserts(DectScan(high=air), "gammex-1472")


@pytest.mark.parametrize(("slices", "bins"), [(slice(0, 8), (1, 1, 1)), (slice(None), (4, 4, 2))])
def test_the_real_phantoms_flat_ends_do_not_mislead_in_a_short_or_coarse_scan(shared, slices, bins):
    head = shared("data/dect-gammex/head")
    low, high = (open_series(head / name).image()[126:386, 150:430, slices] for name in ("070kVp", "140kVp"))
    found = find_inserts(DectScan(low=sitk.BinShrink(low, bins), high=sitk.BinShrink(high, bins)), "gammex-1472")
    for insert, truth in zip(found, read_inserts(head / "inserts.csv"), strict=True):
        assert insert.centre_mm[:2] == pytest.approx(truth.centre_mm[:2], abs=1.5)
