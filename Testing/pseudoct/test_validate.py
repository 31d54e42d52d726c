import numpy as np
import pytest
import SimpleITK as sitk
from head_helpers import array, like, person, prepared
from scipy import ndimage
from scipy.stats import friedmanchisquare

import planmaps
from planmaps.evaluate.compare import compare
from planmaps.io.tables import read_table
from planmaps.jobs import Workers
from planmaps.pseudoct.library.folder import AtlasLibrary
from planmaps.pseudoct.validate.study import validate


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = AtlasLibrary(tmp_path_factory.mktemp("library"))
    for name, seed in (("a", 31), ("b", 32), ("c", 33), ("twin of a", 31)):
        library.add(prepared(seed), person(seed).ct, name, aligned=True)
    return library


def test_each_case_is_predicted_from_the_others_alone(tmp_path, library):
    study = validate(library.subset("abc"), ["mean", "water", "fcm"], tmp_path, workers=Workers(1))
    held = library["b"]
    alone = planmaps.method("pct", "mean").fit(library.subset("ac")).apply(held.head)
    expected = compare(alone["pseudo-ct"], held.head.grid.image(held.ct)).overall["mae"]
    assert [row["mae"] for row in study["cases"] if (row["case"], row["method"]) == ("b", "mean")] == [
        pytest.approx(expected, rel=0.02)  # the study also leaves out what the CT doesn't cover
    ]
    mean, water, fcm = study["summary"]
    assert max(mean["mae"], fcm["mae"]) < 0.6 * water["mae"]
    assert (water["correlation"], water["bone_dice"]) == (None, 0)
    assert mean["mae"] == pytest.approx(np.mean([row["mae"] for row in study["cases"] if row["method"] == "mean"]))
    assert {(row["case"], row["atlas"]) for row in study["atlases"]} == {(x, y) for x in "abc" for y in "abc" if x != y}
    by_method = [[row["mae"] for row in study["cases"] if row["method"] == name] for name in ("mean", "water", "fcm")]
    assert study["friedman"][0]["statistic"] == pytest.approx(friedmanchisquare(*by_method).statistic)
    assert sum(row["CT"] for row in study["histogram"]) == sum(row["fcm"] for row in study["histogram"])
    assert len(read_table(tmp_path / "cases.csv", ["case", "method", "mae"])) == 9
    page = (tmp_path / "validation.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Friedman", "fit to bone", "mean − CT", "data:image"))


def test_a_copy_of_the_case_is_left_out_with_it(library):
    study = validate(library.subset(["a", "b", "twin of a"]), ["mean"], workers=Workers(1))
    assert [row["atlas"] for row in study["atlases"] if row["case"] == "a"] == ["b"]
    assert "same MR" in study["warnings"][-1]


def test_the_command_runs_folds_in_other_processes_and_replaces_nothing(cli, tmp_path, library):
    arguments = ("pct", "validate", library.folder, "--method", "water", "-o", tmp_path)
    result = cli(*arguments, "--workers", 2, "--json").json
    assert [row["case"] for row in result["cases"]] == library.names
    assert result["cases"][0]["mae"] == result["cases"][3]["mae"] > 100
    assert "already exists" in cli.refuses(*arguments)


def test_one_person_is_no_study(library):
    with pytest.raises(planmaps.PlanmapsError, match="at least two people"):
        validate(library.subset(["a", "twin of a"]), ["water"])


def test_a_synthrad_folder_is_scored_by_the_challenges_definitions_without_a_library(cli, tmp_path):
    metrics = pytest.importorskip("skimage.metrics")
    drawn = person()
    mask = ndimage.binary_dilation(array(drawn.labels) > 0, iterations=2)
    for name, kinds in (("1BA001", ("mr", "ct", "mask")), ("1BA002", ("mr", "ct"))):
        (tmp_path / "brain" / name).mkdir(parents=True)
        for kind, image in zip(kinds, (drawn.t1, drawn.ct, like(drawn.ct, mask.astype(np.uint8))), strict=False):
            sitk.WriteImage(image, tmp_path / "brain" / name / f"{kind}.nii.gz")
    study = cli("pct", "validate", tmp_path / "brain", "-o", tmp_path / "study", "--workers", 1, "--json").json
    assert [row["method"] for row in study["cases"]] == ["network", "water", "fcm"]
    assert "1BA002 has no mask" in study["warnings"][0]

    made = array(planmaps.method("pct", "network").fit().apply(prepared())["pseudo-ct"]).astype(float)
    true = array(drawn.ct).astype(float)
    shifted = [np.where(mask, np.clip(hu, -1024, 3000), -1024) + 1024 for hu in (true, made)]
    similarity = metrics.structural_similarity(*shifted, data_range=4024, full=True)[1]
    inner = np.s_[3:-3, 3:-3, 3:-3]
    row = study["cases"][0]
    assert row["mae"] == pytest.approx(np.abs(made - true)[mask].mean(), abs=0.1)
    assert row["psnr_db"] == pytest.approx(
        metrics.peak_signal_noise_ratio(*(hu[mask] for hu in shifted), data_range=4024), abs=0.01
    )
    assert row["ssim"] == pytest.approx(similarity[inner][mask[inner]].mean(), abs=1e-3)
