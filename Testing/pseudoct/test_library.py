import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_writer import write_dicom
from PIL import Image

from planmaps import PlanmapsError
from planmaps.pseudoct.head.mr import HeadMR
from planmaps.pseudoct.library.folder import AtlasLibrary
from planmaps.simulate.heads import simulate_head

array = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Two people's files in SynthRAD's layout, each CT in its own pose and on a couch."""
    folder, heads = tmp_path_factory.mktemp("Task1"), {}
    for seed, name in enumerate(("1BA001", "1BA005")):
        heads[name] = simulate_head(seed, 3.0)
        (folder / name).mkdir()
        sitk.WriteImage(heads[name].t1, folder / name / "mr.nii.gz")
        sitk.WriteImage(heads[name].planning_ct().ct, folder / name / "ct.nii.gz")
    return folder, heads


def pair(people, mr="1BA001", ct=None):
    return "--mr", people[0] / mr / "mr.nii.gz", "--ct", people[0] / (ct or mr) / "ct.nii.gz"


@pytest.fixture(scope="module")
def original(people, tmp_path_factory):
    library = AtlasLibrary(tmp_path_factory.mktemp("original") / "library")
    library.add(*pair(people)[1::2], "first", scanner="Acme 120 kVp")
    return library


@pytest.fixture
def library(original, tmp_path):
    return AtlasLibrary(shutil.copytree(original.folder, tmp_path / "Prüfung 患者"))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_atlas_has_the_ct_aligned_and_without_couch_or_mask(people, original):
    atlas, person = original["first"], people[1]["1BA001"]
    like = atlas.grid.image(atlas.ct)
    truth, body = (
        array(sitk.Resample(image, like, sitk.Transform(), sitk.sitkNearestNeighbor))
        for image in (person.ct, person.labels)
    )
    assert np.corrcoef(atlas.ct[body > 0], truth[body > 0])[0, 1] > 0.93
    far_outside = array(sitk.BinaryDilate(sitk.GetImageFromArray(body) > 0, (2, 2, 2))) == 0
    assert np.all(atlas.ct[far_outside] == -1000)
    assert (atlas.record["weighting"], atlas.record["warnings"]) == ("T1", [])
    assert np.asarray(Image.open(original.picture("first"))).std() > 20


def test_what_the_ct_cut_off_is_not_covered(people, tmp_path):
    person = people[1]["1BA001"]
    ct = sitk.Image(person.ct)
    ct[:, :19, :] = -1024
    AtlasLibrary(tmp_path).add(person.t1, ct, "cut")
    atlas = AtlasLibrary(tmp_path)["cut"]
    rows = np.flatnonzero(atlas.mask.any(axis=(0, 2)))
    assert not (atlas.mask & atlas.covered)[:, rows[0] : rows[0] + 3].any()
    assert atlas.covered[atlas.mask].mean() > 0.85
    assert [notice.code for notice in atlas.record["warnings"]] == ["atlas.lost-face"]


def test_a_ct_alone_loses_its_couch_and_what_is_no_head_is_refused(cli, people, tmp_path):
    ct = people[0] / "1BA001" / "ct.nii.gz"
    assert "a CT alone" in cli("pct", "add", tmp_path / "library", "--ct", ct, "--name", "alone").out
    atlas = AtlasLibrary(tmp_path / "library")["alone"]
    body_cm3 = (array(people[1]["1BA001"].labels) > 0).sum() * 0.027
    assert (atlas.ct > -700).sum() * atlas.grid.voxel_cm3 == pytest.approx(body_cm3, rel=0.12)
    assert cli("pct", "list", tmp_path / "library", "--json").json["atlases"][0]["weighting"] is None

    radius = np.hypot(*(np.indices((80, 80)) - 40.0))
    rod = np.select([radius < 6, radius < 30], [900, 0], -1000).astype(np.int16)
    phantom = sitk.GetImageFromArray(np.repeat(rod[None], 50, axis=0))
    phantom.SetSpacing((3, 3, 3))
    with pytest.raises(PlanmapsError, match="doesn't look like a CT of a head"):
        AtlasLibrary(tmp_path / "library").add(None, phantom, "phantom")


def test_a_mirrored_ct_is_refused(people, tmp_path):
    person = people[1]["1BA001"]
    mirrored = sitk.GetImageFromArray(array(person.ct)[:, :, ::-1])
    mirrored.CopyInformation(person.ct)
    head = HeadMR.open(person.t1)
    with pytest.raises(PlanmapsError, match="left and right"):
        AtlasLibrary(tmp_path).add(head, mirrored, "a")
    assert AtlasLibrary(tmp_path).names == []


def test_add_list_and_remove(cli, people, library):
    added = cli("pct", "add", library.folder, *pair(people), "--name", "again", "--scanner", "Other", "--json").json
    assert "same MR" in added["warnings"][0]
    assert "Acme" in added["warnings"][1]
    assert [row["name"] for row in cli("pct", "list", library.folder, "--json").json["atlases"]] == ["again", "first"]
    for name in ("again", "first"):
        cli("pct", "remove", library.folder, name)
    assert cli("pct", "list", library.folder).out == "No atlases.\n"
    assert "has no atlas" in cli.refuses("pct", "remove", library.folder, "../atlases")
    assert "is empty" in cli.refuses(
        "pct", "make", *pair(people)[:2], "--library", library.folder, "-o", library.folder / "o"
    )


def test_a_failed_add_leaves_the_library_as_it_was(cli, people, library):
    before, (_, mr, _, ct) = contents(library.folder), pair(people)
    for arguments, name, cause in [
        (pair(people, ct="1BA005"), "other", "can't be aligned"),
        ((*pair(people), "--aligned"), "other", "can't be aligned"),
        (("--mr", ct, "--ct", mr), "other", "as a CT in HU"),
        (("--mr", mr, "--ct", mr), "other", "is not in HU"),
        (pair(people), "FIRST", "already has"),
        (pair(people), "../up", "can't name"),
    ]:
        assert cause in cli.refuses("pct", "add", library.folder, *arguments, "--name", name)
    assert contents(library.folder) == before
    cli.refuses("pct", "add", library.folder / "new", "--mr", mr, "--ct", mr, "--name", "a")
    assert not (library.folder / "new").exists()


def test_no_identifier_is_kept(people, tmp_path):
    person, tags = people[1]["1BA001"], {"PatientName": "Secret^Name", "PatientID": "Secret77"}
    mr = write_dicom(tmp_path / "Secret-mr", sitk.Cast(person.t1, sitk.sitkInt16), modality="MR", **tags)
    ct = write_dicom(tmp_path / "Secret-ct", person.ct, FrameOfReferenceUID="1.2.3.987654", KVP=120, **tags)
    assert "120 kVp" in AtlasLibrary(tmp_path / "library").add(mr, ct, "a")["scanner"]
    stored = b"".join(filter(None, contents(tmp_path / "library").values()))
    assert not any(text in stored for text in (b"Secret", b"987654", b"patient_key", b"_uid"))


def test_import_goes_on_past_a_bad_patient_and_resumes(cli, people, tmp_path):
    folder = shutil.copytree(people[0], tmp_path / "Task1" / "brain")
    (folder / "1BA005" / "ct.nii.gz").unlink()
    for statuses in (["added", "refused"], ["present", "refused"]):
        result = cli("pct", "import", tmp_path / "library", folder.parent, "--workers", 1, "--json").json
        assert [row["status"] for row in result["atlases"]] == statuses
    assert "no CT" in result["warnings"][0]
    shutil.copy(people[0] / "1BA005" / "ct.nii.gz", folder / "1BA001")
    assert "other scans" in cli.refuses("pct", "import", tmp_path / "library", folder.parent, "--workers", 1)


@pytest.mark.parametrize(
    "file", ["library.json", *(f"atlases/first/{f}" for f in ("atlas.json", "ct.nrrd", "mr.nrrd"))]
)
@pytest.mark.parametrize("harm", [lambda data: data[:-40], lambda data: None, lambda data: data.replace(b"ma", b"mb")])
def test_damage_is_found_and_named(library, file, harm):
    path = library.folder / file
    data = harm(path.read_bytes())
    path.unlink() if data is None else path.write_bytes(data)
    with pytest.raises(PlanmapsError, match=f"damaged: .*{path.name}"):
        [atlas.volumes for atlas in library]


def test_a_damaged_atlas_is_reported_by_list_and_can_be_removed(cli, library):
    (library.folder / "atlases/first/ct.nrrd").write_bytes(b"")
    assert "pct remove" in cli.refuses("pct", "list", library.folder)
    cli("pct", "remove", library.folder, "first")
    assert library.names == []


def test_a_newer_library_is_refused(cli, library):
    manifest = library.folder / "library.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text(encoding="utf-8")) | {"format_version": 2}))
    assert "Upgrade" in cli.refuses("pct", "list", library.folder)


def test_processes_may_add_at_once_and_one_gets_a_contested_name(people, tmp_path):
    command = [sys.executable, "-m", "planmaps", "pct", "add", tmp_path / "library", *pair(people)[2:], "--name"]
    runs = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for name in "aab"]
    assert sorted(run.wait() for run in runs) == [0, 0, 2]
    assert [atlas.name for atlas in AtlasLibrary(tmp_path / "library") if atlas.volumes] == ["a", "b"]


def test_a_kill_in_mid_write_leaves_no_atlas(people, library):
    dying = (
        "import os, sys; from planmaps.pseudoct.library import folder; folder._digest = lambda path: os._exit(9);"
        "folder.AtlasLibrary(sys.argv[1]).add(None, sys.argv[2], 'second')"
    )
    assert subprocess.run([sys.executable, "-c", dying, library.folder, pair(people)[3]]).returncode == 9
    assert library.names == ["first"]
    library.add(*pair(people)[1::2], "second")
    assert all(atlas.volumes for atlas in library)
