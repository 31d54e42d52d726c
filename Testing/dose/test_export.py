import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_writer import FRAME_OF_REFERENCE, STUDY, enhanced, save, slices, write_dicom
from rt_phantoms import lying, positions_mm, sampled
from scipy.spatial.transform import Rotation

from planmaps import Cancelled, PlanmapsError
from planmaps.evaluate.range.hlut import Hlut
from planmaps.evaluate.range.stopping_map import rsp_series
from planmaps.io.export.series import export_series
from planmaps.volume.grid import Grid

AWKWARD = Grid((24, 20, 6), (1.3000000000000003, 0.9, 2.5), (-122.74999999999999, -1e-14, 33.333333333333336))
TURN = Rotation.from_euler("x", 12, degrees=True).as_matrix()
OBLIQUE = Grid((24, 20, 16), (1.0, 1.0, 1.5), AWKWARD.origin_mm, tuple(TURN.ravel()))
SAGITTAL = Grid((24, 20, 16), (1.0, 1.0, 1.5), AWKWARD.origin_mm, (0, 0, -1, 1, 0, 0, 0, -1, 0))


def rsp_at(points_mm):
    return 1 + (points_mm - [-110, 8, 40]) @ [0.0113, -0.0071, 0.0167]


def labelled(quantity, grid=AWKWARD):
    image = sampled(lambda p: 1000 * (rsp_at(p) - 1) if quantity == "pseudo-ct" else rsp_at(p), grid)
    image.SetMetaData("planmaps_quantity", quantity)
    return image


def source(folder, grid=AWKWARD, modality="CT", **attributes):
    return write_dicom(folder, sampled(lambda p: 100 * rsp_at(p), grid), modality, **attributes)


def datasets(folder):
    return [pydicom.dcmread(file) for file in sorted(folder.glob("*.dcm"))]


def read_back(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder))


def tool(name, *arguments):
    if shutil.which(name) is None:
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def assert_valid(file):
    report = tool("dciodvfy", file)
    assert {"CTImage", "ParametricMap"} & set(report.split())
    assert [line for line in report.splitlines() if "Error" in line] == []


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
@pytest.mark.parametrize("quantity", ["pseudo-ct", "rsp", "density"])
def test_plastimatch_reads_the_same_values_at_the_same_positions(tmp_path, quantity, position):
    like = source(tmp_path / "ct", lying(AWKWARD, position), PatientPosition=position)
    export_series(labelled(quantity), like, tmp_path / "out")
    assert {dataset.PatientPosition for dataset in datasets(tmp_path / "out")} == {position}
    assert_valid(tmp_path / "out" / "CT0001.dcm")
    tool("plastimatch", "convert", "--input", tmp_path / "out", "--output-img", tmp_path / "back.nrrd")
    back = sitk.ReadImage(tmp_path / "back.nrrd")
    assert Grid.of(back).matches(lying(AWKWARD, position), 0.001)
    expected = 1000 * (rsp_at(positions_mm(Grid.of(back))) - 1)
    assert np.abs(sitk.GetArrayFromImage(back) - expected).max() <= 0.501


def test_no_decimal_is_longer_than_16_characters(tmp_path):
    for name, parametric in (("ct", False), ("pm", True)):
        export_series(
            labelled("rsp", OBLIQUE), source(tmp_path / f"like-{name}"), tmp_path / name, parametric_map=parametric
        )
        elements = [e for dataset in datasets(tmp_path / name) for e in dataset.iterall() if e.VR == "DS" and e.VM]
        assert max(len(str(value)) for e in elements for value in (e.value if e.VM > 1 else [e.value])) <= 16


def test_an_export_takes_the_sources_identity_and_new_uids(tmp_path):
    first = source(tmp_path / "a", PatientName="Müller^Jörg", SpecificCharacterSet="ISO_IR 100")
    nameless = slices(labelled("pseudo-ct"), PatientID="OTHER", StudyInstanceUID="2.25.7", FrameOfReferenceUID="2.25.8")
    for dataset in nameless:
        del dataset.PatientName, dataset.PatientPosition
    outputs = [tmp_path / "Prüfung 患者 1" / str(number) for number in range(3)]
    for like, output in zip([first, first, save(nameless, tmp_path / "b")], outputs, strict=True):
        result = export_series(labelled("rsp"), like, output)
        assert_valid(output / "CT0003.dcm")
    everything = [dataset for output in outputs for dataset in datasets(output)]
    assert len({d.SOPInstanceUID for d in everything}) == 18
    assert len({d.SeriesInstanceUID for d in everything}) == 3
    identities = [(str(d.PatientName), d.PatientID, d.StudyInstanceUID, d.FrameOfReferenceUID) for d in everything[::6]]
    assert identities == [("Müller^Jörg", "PHANTOM-1", STUDY, FRAME_OF_REFERENCE)] * 2 + [
        ("", "OTHER", "2.25.7", "2.25.8")
    ]
    assert "export.position-guessed" in [notice.code for notice in result["warnings"]]


def test_rsp_is_labelled_as_no_ct_and_comes_with_its_table(cli, tmp_path):
    sitk.WriteImage(labelled("rsp"), tmp_path / "rsp.nrrd")
    assert (
        "not a CT"
        in cli("export", tmp_path / "rsp.nrrd", "--like", source(tmp_path / "ct"), "-o", tmp_path / "out").out
    )
    dataset = datasets(tmp_path / "out")[0]
    assert "NOT A CT" in dataset.SeriesDescription
    assert (dataset.StationName, dataset.ImageType) == ("PLANMAPS_RSP", ["DERIVED", "SECONDARY", "AXIAL"])
    table, truth = Hlut.load(tmp_path / "out" / "look-up-table.csv"), rsp_at(positions_mm(AWKWARD))
    assert np.abs(table(sitk.GetArrayFromImage(read_back(tmp_path / "out"))) - truth).max() < 0.000501
    clinical = Hlut((-1000, 0, 3000), (0, 1, 2.5))
    for given in (None, table):
        assert np.abs(rsp_series(tmp_path / "out", given).slab(0, 6) - truth).max() < 0.000501
    with pytest.raises(PlanmapsError, match="would not be used"):
        rsp_series(tmp_path / "out", clinical)


@pytest.mark.parametrize("grid", [OBLIQUE, SAGITTAL])
def test_a_pseudo_ct_on_an_mr_grid_becomes_axial_with_square_pixels_and_no_mr_tags(tmp_path, grid):
    headers = slices(sampled(rsp_at, grid), "MR", EchoTime=3, RepetitionTime=9, ScanningSequence="GR")
    for header in headers:
        header.private_block(0x0019, "VENDOR", create=True).add_new(1, "LO", "secret")
    result = export_series(labelled("pseudo-ct", grid), save(headers, tmp_path / "mr"), tmp_path / "out")
    dataset, back = datasets(tmp_path / "out")[0], read_back(tmp_path / "out")
    assert dataset.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    assert dataset.PixelSpacing[0] == dataset.PixelSpacing[1]
    assert not any(e.is_private or e.keyword in ("EchoTime", "ScanningSequence") for e in dataset)
    notices = {notice.code: notice for notice in result["warnings"]}
    assert "export.resampled" in notices and "120 kVp" in notices["export.which-table"]
    points_mm = positions_mm(Grid.of(back))
    inside = ((grid.indices(points_mm) > -1e-6) & (grid.indices(points_mm) < np.array(grid.size) - 1 + 1e-6)).all(
        axis=-1
    )
    assert np.abs(sitk.GetArrayFromImage(back) - 1000 * (rsp_at(points_mm) - 1))[inside].max() < 0.51
    corners = Grid.of(back).indices(grid.corners_mm())
    assert (corners > -0.01).all() and (corners < np.array(back.GetSize()) - 0.99).all()
    assert_valid(tmp_path / "out" / "CT0001.dcm")


@pytest.mark.parametrize("quantity", ["pseudo-ct", "rsp", "density"])
def test_a_parametric_map_keeps_its_grid_and_its_values_within_half_a_step(tmp_path, quantity):
    headers = slices(sampled(rsp_at, OBLIQUE), "MR")
    like = save([enhanced(headers)] if quantity == "rsp" else headers, tmp_path / "mr")
    export_series(labelled(quantity, OBLIQUE), like, tmp_path / "out", parametric_map=True)
    (dataset,) = datasets(tmp_path / "out")
    volume = hd.Image.from_dataset(dataset).get_volume()
    points_mm = volume.map_indices_to_reference(np.indices(volume.spatial_shape).reshape(3, -1).T)
    rsp = volume.array.ravel() / 1000 + 1 if quantity == "pseudo-ct" else volume.array.ravel()
    assert np.abs(rsp - rsp_at(points_mm)).max() < 0.0000501
    assert dataset.ReferencedSeriesSequence[0].SeriesInstanceUID == headers[0].SeriesInstanceUID
    assert (dataset.StudyInstanceUID, dataset.FrameOfReferenceUID) == (STUDY, FRAME_OF_REFERENCE)
    assert_valid(tmp_path / "out" / "parametric-map.dcm")


def test_like_may_be_one_file_or_a_folder_with_both_energies(tmp_path):
    like = source(source(tmp_path / "ct", KVP=80), KVP=140)
    assert export_series(labelled("rsp"), like, tmp_path / "a")["files"] == 7
    assert export_series(labelled("rsp"), like / "IM0000", tmp_path / "b")["files"] == 7
    source(like, PatientID="OTHER")
    with pytest.raises(PlanmapsError, match="Choose one"):
        export_series(labelled("rsp"), like, tmp_path / "c")


def test_metal_is_kept_and_what_cant_be_stored_is_counted(tmp_path):
    image = labelled("rsp")
    image[0, 0, 0], image[1, 0, 0] = 10.5, -0.2
    result = export_series(image, source(tmp_path / "ct"), tmp_path / "out")
    assert sitk.GetArrayFromImage(read_back(tmp_path / "out"))[0, 0, :2].tolist() == [9500, -1024]
    assert result["warnings"][0].startswith("1 voxels")


@pytest.mark.parametrize(
    ("image", "quantity", "words"),
    [
        (sampled(rsp_at, AWKWARD), None, "Give `quantity="),
        (labelled("rsp"), "density", "holds rsp, not density"),
        (labelled("flags"), None, "can't be exported"),
        (sampled(rsp_at, AWKWARD), "pseudo-ct", "isn't a map of pseudo-ct"),
        (sampled(lambda p: 900 * rsp_at(p), AWKWARD), "rsp", "isn't a map of relative stopping power"),
        (labelled("pseudo-ct", replace(AWKWARD, origin_mm=(0.0, 0.0, 400.0))), None, "don't overlap"),
    ],
)
def test_it_never_guesses_what_or_where_a_map_is(tmp_path, image, quantity, words):
    with pytest.raises(PlanmapsError, match=words):
        export_series(image, source(tmp_path / "ct"), tmp_path / "out", quantity)
    assert not (tmp_path / "out").exists()


def test_an_export_never_mixes_with_or_replaces_other_dicom(tmp_path):
    like, output = source(tmp_path / "ct"), tmp_path / "out"
    with pytest.raises(PlanmapsError, match="other DICOM"):
        export_series(labelled("rsp"), like, like, overwrite=True)
    export_series(labelled("rsp"), like, output)
    with pytest.raises(PlanmapsError, match="already exists"):
        export_series(labelled("rsp"), like, output)
    export_series(labelled("pseudo-ct", AWKWARD.slab(0, 2)), like, output, overwrite=True)
    assert sorted(file.name for file in output.iterdir()) == ["CT0001.dcm", "CT0002.dcm"]


def test_a_map_from_another_frame_of_reference_is_refused(tmp_path):
    image = labelled("rsp")
    image.SetMetaData("planmaps_acquisition", '{"frame_of_reference_uid": "2.25.99"}')
    with pytest.raises(PlanmapsError, match="frames of reference"):
        export_series(image, source(tmp_path / "ct"), tmp_path / "out")


def test_of_two_frames_in_one_folder_the_maps_own_is_taken(tmp_path):
    source(source(tmp_path / "ct", FrameOfReferenceUID="2.25.98"), FrameOfReferenceUID="2.25.99")
    image = labelled("rsp")
    image.SetMetaData("planmaps_acquisition", '{"frame_of_reference_uid": "2.25.99"}')
    export_series(image, tmp_path / "ct", tmp_path / "out")
    assert {file.FrameOfReferenceUID for file in datasets(tmp_path / "out")} == {"2.25.99"}


def test_a_cancelled_export_leaves_nothing(tmp_path):
    def cancel(fraction, step):
        raise Cancelled

    with pytest.raises(Cancelled):
        export_series(labelled("rsp"), source(tmp_path / "ct"), tmp_path / "out", progress=cancel)
    assert [path.name for path in tmp_path.iterdir()] == ["ct"]
