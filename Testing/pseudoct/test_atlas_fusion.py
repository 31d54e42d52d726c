from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from head_helpers import SPACING_MM, array, codes, errors_hu, like, person, prepared
from scipy import ndimage

import planmaps
from planmaps import Cancelled, Flag, PlanmapsError
from planmaps.progress import silent
from planmaps.pseudoct.library.folder import AtlasLibrary
from planmaps.pseudoct.methods.fusion.deform import FusionTarget, deformed, well_registered
from planmaps.pseudoct.methods.fusion.likeness import Likeness
from planmaps.pseudoct.methods.fusion.patch import fuse_with_network
from planmaps.pseudoct.methods.fusion.prgp import Kernel, Process
from planmaps.simulate.heads import simulate_head
from planmaps.volume.grid import Grid


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = AtlasLibrary(tmp_path_factory.mktemp("fusion"))
    for seed, name in enumerate("abc", 31):
        library.add(prepared(seed), person(seed).ct, name, aligned=True, scanner="Acme 120 kVp")
    return library


@pytest.fixture(scope="module")
def case(library):
    """A patient, with the registrations that all schemes share."""
    head = prepared()
    registrations = {}
    body = array(person().labels) > 0

    def make(name=None, atlases=library, known=registrations, **settings):
        return planmaps.method("pct", name, **settings).fit(atlases).apply(head, registrations=known)

    def error(maps):
        return errors_hu(maps, person())

    return SimpleNamespace(
        person=person(), head=head, body=body, make=make, error=error, patch=make(), known=registrations
    )


def network_alone(head=None):
    return planmaps.method("pct", "network").fit().apply(head or prepared())


def told(maps, words):
    return any(words in warning for warning in maps.warnings)


def test_the_default_beats_every_scheme_of_the_paper(case):
    mae = {name: case.error(case.make(name)).mean() for name in ("water", "single", "mean", "prgp", "patch")}
    assert mae["patch"] < 0.9 * mae["mean"]
    assert mae["patch"] < mae["prgp"] < mae["mean"] < mae["single"] < mae["water"]


def test_one_atlas_removes_two_fifths_of_waters_error(case):
    assert case.error(case.make("single")).mean() < 0.6 * case.error(case.make("water")).mean()


def test_maps_lie_on_the_mr_with_air_outside_and_an_uncertainty_that_covers_the_error(case):
    assert Grid.of(case.patch["pseudo-ct"]).matches(Grid.of(case.person.t1))
    assert np.all(array(case.patch["pseudo-ct"])[~ndimage.binary_dilation(case.head.mask, iterations=4)] == -1000)
    error, uncertainty = case.error(case.patch), array(case.patch["uncertainty"])[case.body]
    assert np.mean(error < 2 * uncertainty) > 0.9
    assert error[uncertainty > np.median(uncertainty)].mean() > 3 * error[uncertainty <= np.median(uncertainty)].mean()
    assert told(case.patch, "Acme 120 kVp")
    assert told(case.patch, "couch")
    assert told(case.patch, "distortion")


def test_single_takes_the_atlas_of_median_error(case, library):
    errors = planmaps.method("pct", "single").fit(library).manifest["fit"]["rmsd_hu"]
    assert [row["name"] for row in case.make("single").provenance["atlases"]] == [sorted(errors, key=errors.get)[1]]


def test_a_failed_atlas_is_left_out_and_named(case, library):
    def failing(*names):
        return {name: replace(atlas, quality=0.3) if name in names else atlas for name, atlas in case.known.items()}

    maps = case.make("mean", known=failing("b"))
    assert told(maps, "atlas b was left out")
    assert np.array_equal(array(maps["pseudo-ct"]), array(case.make("mean", library.without("b"))["pseudo-ct"]))
    median = case.make("single").provenance["atlases"][0]["name"]
    assert told(case.make("single", known=failing(median)), f"atlas {median} was left out")
    with pytest.raises(PlanmapsError, match="No atlas could be registered"):
        case.make("mean", known=failing("a", "b", "c"))
    assert np.array_equal(
        array(case.make(known=failing("a", "b", "c"))["pseudo-ct"]), array(network_alone()["pseudo-ct"])
    )


def test_an_atlas_of_other_anatomy_fails_by_its_score(case, library):
    volumes = library["a"].volumes
    halves = {kind: replace(v, voxels=np.roll(v.voxels, v.grid.size[0] // 2, axis=2)) for kind, v in volumes.items()}
    scrambled = deformed(FusionTarget.of(case.head), replace(library["a"], name="scrambled", read=halves.copy))
    assert [atlas.name for atlas in well_registered([scrambled, *case.known.values()])] == ["a", "b", "c"]


def test_one_poor_atlas_does_not_ruin_the_default(case):
    poor = case.known["b"]
    known = case.known | {"b": replace(poor, ct=np.roll(poor.ct, 4, axis=1), mr=np.roll(poor.mr, 4, axis=1))}
    assert case.error(case.make(known=known)).mean() < 1.12 * case.error(case.patch).mean()
    assert case.error(case.make("mean", known=known)).mean() > 1.3 * case.error(case.make("mean")).mean()


def test_a_library_makes_the_result_better_and_a_misplaced_atlas_no_worse(case, library):
    alone = case.error(network_alone()).mean()
    assert case.error(case.patch).mean() < alone
    poor = case.known["a"]
    known = {"a": replace(poor, ct=np.roll(poor.ct, 2, axis=1), mr=np.roll(poor.mr, 2, axis=1))}
    assert case.error(case.make("mean", library.subset("a"), known)).mean() > 1.5 * alone
    assert case.error(case.make(None, library.subset("a"), known)).mean() < 1.02 * alone


def with_denser_bone(atlas, gain):
    return replace(atlas, ct=(atlas.ct + (gain - 1) * np.maximum(atlas.ct - 100, 0)).astype(np.int16))


@pytest.mark.parametrize("harm", ["light", "dense", "blurred"])
def test_one_atlas_hands_on_neither_its_bone_density_nor_its_blur(case, library, harm):
    atlas = case.known["a"]
    harmed = {
        "light": with_denser_bone(atlas, 0.6),
        "dense": with_denser_bone(atlas, 1.5),
        "blurred": replace(atlas, ct=ndimage.gaussian_filter1d(atlas.ct, 0.8, axis=0)),
    }[harm]
    fused, alone = case.make(None, library.subset("a"), {"a": harmed}), network_alone()
    bone = array(case.person.ct) > 600
    assert array(fused["pseudo-ct"])[bone].mean() == pytest.approx(array(alone["pseudo-ct"])[bone].mean(), rel=0.02)
    assert case.error(fused).mean() < 1.005 * case.error(alone).mean()


def test_many_atlases_of_the_patients_size_give_their_scanners_bone(case):
    target = FusionTarget.of(case.head)
    usual = replace(case.known["a"], ct=target.hu.astype(np.int16), size=1.0)
    dense = with_denser_bone(usual, 1.4)
    gain = Likeness(target).scanner_gain
    assert gain([dense] * 16) == pytest.approx(1.4, abs=0.06)
    assert gain([dense] * 4) == gain([dense, *[usual] * 7]) == gain([replace(dense, size=1.2)] * 16) == 1
    bone = target.hu > 600
    fused_hu, _ = fuse_with_network(target, [dense] * 8, silent)
    assert fused_hu[bone].mean() == pytest.approx(dense.ct[bone].mean(), rel=0.06)


@pytest.fixture(scope="module")
def cts_alone(tmp_path_factory):
    """A T2, fused with a stored model of two CTs whose bone is less dense than the patient's."""
    tmp_path = tmp_path_factory.mktemp("cts")
    library = AtlasLibrary(tmp_path / "library")
    for seed in (31, 32):
        row = library.add(None, sitk.DICOMOrient(person(seed).planning_ct().ct, "PIR"), f"ct {seed}")
        assert (row["weighting"], row["mr"]) == (None, None)
    planmaps.method("pct").fit(library).save(tmp_path / "model")
    head = prepared(sequence="t2")
    known = {}
    fused = planmaps.load_model(tmp_path / "model").apply(head, registrations=known)
    return library, head, known, fused


def test_cts_of_lighter_bone_make_the_result_no_worse(case, cts_alone):
    _, head, _, fused = cts_alone
    assert case.error(fused).mean() < case.error(network_alone(head)).mean()


def test_cts_alone_serve_any_weighting(case, cts_alone):
    library, head, known, fused = cts_alone
    assert case.error(fused).mean() < 0.6 * case.error(case.make("water")).mean()
    assert "pct.other-weighting" not in codes(fused)
    mean, prgp = (
        planmaps.method("pct", name).fit(library).apply(head, registrations=known) for name in ("mean", "prgp")
    )
    assert case.error(prgp).mean() < case.error(mean).mean() < 0.6 * case.error(case.make("water")).mean()
    with pytest.raises(PlanmapsError, match="holds CTs alone"):
        planmaps.method("pct", "fcm").fit(library)


def test_what_no_atlas_covers_is_the_networks_for_patch_and_flagged_for_mean(case, library):
    covered = case.known["a"].covered.copy()
    covered[:14] = False
    known = {"a": replace(case.known["a"], covered=covered)}
    patch, mean = (case.make(name, library.subset("a"), known) for name in ("patch", "mean"))
    assert np.array_equal(array(patch["pseudo-ct"])[:12], array(network_alone()["pseudo-ct"])[:12])
    assert np.all(array(mean["flags"])[:12][case.head.mask[:12]] & Flag.NO_COVERAGE)
    assert "pct.not-covered" in codes(mean) - codes(patch)


def test_an_atlas_without_a_face_gives_no_air_in_the_patients(case, tmp_path):
    ct = array(person(31).ct)
    ct[:48, :26] = -1000
    library = AtlasLibrary(tmp_path)
    library.add(None, like(person(31).ct, ct), "defaced")
    known = {}
    for name in ("patch", "single"):
        maps = case.make(name, library, known)
        unflagged_air = (array(maps["pseudo-ct"]) < -500) & (array(maps["flags"]) == 0)
        lost = ndimage.binary_opening(unflagged_air & (array(case.person.ct) > -100), iterations=1)
        assert lost.sum() * case.head.grid.voxel_cm3 < 5


@pytest.mark.parametrize("spacing_mm", [(2.5, 0.6, 2.5)])
def test_an_oblique_sagittal_copy_gives_the_same_map(case, library, spacing_mm):
    turn = sitk.Euler3DTransform((0, 0, 0), np.radians(12), 0, 0)
    size = [round(extent / step) for extent, step in zip((192, 270, 264), spacing_mm, strict=True)]
    corner = turn.TransformPoint((-94.5, -141, -153))
    oblique = sitk.Resample(
        case.person.t1, size, sitk.Transform(), sitk.sitkBSpline, corner, spacing_mm, turn.GetMatrix()
    )
    maps = planmaps.method("pct").fit(library.subset("a")).apply(sitk.DICOMOrient(oblique, "PIR"))
    assert case.error(maps).mean() < 1.35 * case.error(case.make(None, library.subset("a"))).mean()


def process(case, kernel, scale=1):
    plain = Process.of(FusionTarget.of(case.head), [*case.known.values()], kernel)
    images = [image * np.float32(scale) for image in plain.atlas_images]
    return replace(plain, image=plain.image * scale, atlas_images=images)


@pytest.mark.parametrize("neighbours", [0, 8, 24])
def test_prgp_follows_its_equations(case, neighbours):
    fast = process(case, Kernel(patch_voxels=5, neighbours=neighbours, noise_variance=0.5))
    voxel = fast.disputed()[len(fast.disputed()) // 2]
    (k, j, i), reach = np.unravel_index(voxel, fast.target.mr.shape), {0: 0, 8: 1, 24: 2}[neighbours]
    weights = np.exp(-np.sum((np.indices((5, 5)) - 2) ** 2, axis=0) / (2 * 2.5**2))
    places = [(j + a, i + b) for a in range(-reach, reach + 1) for b in range(-reach, reach + 1)]

    def sample(mr, y, x):
        return weights * mr[k, y - 2 : y + 3, x - 2 : x + 3], SPACING_MM * np.array([y - j, x - i])

    def kernel(u, v):
        position_variance = SPACING_MM**2 * np.mean([(y - j) ** 2 for y, _ in places]) or 1
        exponent = np.sum((u[0] - v[0]) ** 2) / fast._patch_variance + np.sum((u[1] - v[1]) ** 2) / position_variance
        return np.exp(-exponent / 2)

    samples = [sample(image / 1000, *place) for image in fast.atlas_images for place in places]
    excess = [atlas.ct[k, y, x] - fast.mean_hu[k, y, x] for atlas in fast.atlases for y, x in places]
    covariance = np.array([[kernel(u, v) for v in samples] for u in samples]) + 0.5 * np.eye(len(samples))
    likeness = np.array([kernel(u, sample(fast.target.mr, j, i)) for u in samples])
    expected = fast.mean_hu[k, j, i] + likeness @ np.linalg.solve(covariance, excess)
    assert fast.at(np.array([voxel])) == pytest.approx(expected, abs=0.05)


def test_prgp_ignores_the_mrs_units_where_the_printed_kernel_collapses_to_the_mean(case):
    plain = process(case, Kernel())
    voxels = plain.disputed()[::50]
    mean = plain.mean_hu.take(voxels)
    assert process(case, Kernel(), 8).at(voxels) == pytest.approx(plain.at(voxels), abs=0.1)
    assert np.std(plain.at(voxels) - mean) > 10
    assert np.std(process(case, Kernel(published_signal=600)).at(voxels) - mean) < 1


def test_prgp_of_one_atlas_is_that_atlas(case, library):
    prgp, mean = (array(case.make(name, library.subset("a"))["pseudo-ct"]) for name in ("prgp", "mean"))
    assert np.array_equal(prgp, mean)


def test_prgp_is_tuned_by_leaving_one_out(library):
    fit = planmaps.method("pct", "prgp", tune=True).fit(library).manifest["fit"]
    best = min(fit["tuning"], key=lambda row: row["rmsd_hu"])
    assert fit["tuned"].items() < best.items()
    assert len({row["rmsd_hu"] for row in fit["tuning"]}) > 15
    with pytest.raises(PlanmapsError, match="at least 3"):
        planmaps.method("pct", "prgp", tune=True).fit(library.without("a"))


def test_a_model_file_and_another_process_give_the_librarys_result(case, library, tmp_path):
    planmaps.method("pct", atlases=1).fit(library).save(tmp_path / "model")
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        maps = planmaps.load_model(tmp_path / "model").apply(case.person.t1, executor=executor)
    direct = planmaps.method("pct", atlases=1).fit(library).apply(case.head, registrations=case.known)
    assert np.abs(array(maps["pseudo-ct"]) - array(direct["pseudo-ct"])).mean() < 1
    assert maps.provenance["model_sha256"] == direct.provenance["model_sha256"]
    assert told(maps, "1 nearest of 3")


def test_a_child_and_an_atlas_as_patient_are_warned_of(library):
    water = planmaps.method("pct", "water").fit(library)
    assert told(water.apply(simulate_head(41, 4.0, age_years=3).t1), "child")
    assert told(water.apply(prepared(31)), "itself an atlas")


def test_cancelling_leaves_no_output(case, library, tmp_path):
    def cancel(fraction, step):
        if step.startswith("Fusing"):
            raise Cancelled

    with pytest.raises(Cancelled):
        planmaps.method("pct").fit(library).apply(case.head, tmp_path / "o", progress=cancel, registrations=case.known)
    assert not list(tmp_path.iterdir())


def test_the_commands(cli, case, library, tmp_path):
    sitk.WriteImage(case.person.t1, tmp_path / "mr.nii")
    make = ("pct", "make", "--mr", tmp_path / "mr.nii", "-o", tmp_path / "out")
    assert cli(*make, "--library", library.folder, "--json").json["method"] == "patch"
    assert "already exists" in cli.refuses(*make)
    make += ("--overwrite",)
    cli("pct", "fit", library.folder, "--method", "single", "-o", tmp_path / "model")
    assert cli(*make, "--model", tmp_path / "model", "--json").json["method"] == "single"
    assert (
        np.abs(array(sitk.ReadImage(tmp_path / "out/pseudo-ct.nrrd")) - array(case.make("single")["pseudo-ct"])).mean()
        < 1
    )
    assert "single model" in cli.refuses(*make, "--model", tmp_path / "model", "--method", "mean")
    assert "needs an atlas library" in cli.refuses(*make, "--method", "mean")
    assert "does not exist" in cli.refuses(*make, "--library", tmp_path / "nowhere")
    assert "doesn't use a library" in cli.refuses(*make, "--method", "network", "--library", library.folder)
