"""The shipped network: its engines, its geometry, and what it makes of heads that it has never seen."""

import numpy as np
import pytest
import SimpleITK as sitk
from head_helpers import array, codes, errors_hu, like, person, prepared

import planmaps
from planmaps import Cancelled, Flag, PlanmapsError
from planmaps.pseudoct.head.mr import HeadMR
from planmaps.pseudoct.head.regions import Region
from planmaps.pseudoct.network import design
from planmaps.pseudoct.network.framing import Turn
from planmaps.pseudoct.network.inference import WEIGHTS_FILE, shipped_weights
from planmaps.pseudoct.network.numpy_engine import NumpyEngine
from planmaps.simulate.heads.tissues import Tissue
from planmaps.volume.grid import Grid

NETWORK = planmaps.method("pct", "network").fit()


def test_the_weights_are_small_enough_to_ship():
    assert WEIGHTS_FILE.stat().st_size < 10_000_000


@pytest.mark.torch
def test_numpy_gives_what_torch_trained():
    import torch

    from planmaps.pseudoct.network.training.torch_engine import TorchEngine

    image = np.random.default_rng(0).normal(0, 0.5, (16, 32, 48)).astype(np.float32)
    context = np.random.default_rng(1).random((4, 8, 12, design.PLACE.stop), np.float32)
    ours = NumpyEngine(shipped_weights())
    theirs = TorchEngine(shipped_weights())
    batch = torch.tensor(image)[None, None]
    with torch.no_grad():
        expected = [
            design.context_stage(theirs, batch),
            design.detail_stage(theirs, batch, torch.tensor(context).permute(3, 0, 1, 2)[None]),
        ]
    found = [design.context_stage(ours, image), design.detail_stage(ours, image, context)]
    for outputs, tensor in zip(found, expected, strict=True):
        assert outputs == pytest.approx(tensor[0].permute(1, 2, 3, 0).numpy(), abs=2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_turning_upright_leaves_every_voxel_in_its_place(seed):
    from scipy.spatial.transform import Rotation

    rng = np.random.default_rng(seed)
    direction = Rotation.random(random_state=seed).as_matrix() * rng.choice([-1, 1], 3)
    grid = Grid((4, 5, 6), tuple(rng.uniform(0.5, 5, 3)), tuple(rng.uniform(-99, 99, 3)), tuple(direction.ravel()))
    turn = Turn.upright(grid)

    def positions_mm(grid):
        return grid.points_mm(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))

    for axis in range(3):
        assert turn.view(positions_mm(grid)[..., axis]) == pytest.approx(positions_mm(turn.grid)[..., axis])
    assert np.diag(np.reshape(turn.grid.direction, (3, 3))).min() > 0.3


@pytest.mark.parametrize("sequence", ["t1", "t2"])
def test_an_unseen_head_is_right_in_either_weighting(sequence):
    drawn = person()
    maps = NETWORK.apply(prepared(sequence=sequence))
    labels = array(drawn.labels)
    errors = errors_hu(maps, drawn)
    assert Grid.of(maps["pseudo-ct"]).matches(Grid.of(drawn.t1))
    assert errors.mean() < 0.45 * np.abs(array(drawn.ct))[labels > 0].mean()
    assert np.mean(errors < 2 * array(maps["uncertainty"])[labels > 0]) > 0.9
    regions = array(maps["regions"])
    assert np.sum((regions > 0) != (labels > 0)) < 0.04 * np.sum(labels > 0)
    for tissue, region in ((Tissue.WHITE_MATTER, Region.BRAIN), (Tissue.EYE, Region.EYE), (Tissue.AIR, Region.AIR)):
        assert np.mean(regions[labels == tissue] == region) > 0.65
    assert not np.any(array(maps["flags"]) & (Flag.IMPLAUSIBLE | Flag.UNUSUAL_ANATOMY))


def test_units_and_storage_order_change_nothing():
    other = NETWORK.apply(sitk.DICOMOrient(person().t1 * 0.004, "PIR"))["pseudo-ct"]
    difference = array(sitk.DICOMOrient(other, "LPS")) - array(NETWORK.apply(prepared())["pseudo-ct"])
    assert np.abs(difference).mean() < 0.5


def test_two_sequences_in_different_poses_beat_their_mean_alone():
    drawn = person()
    t2 = sitk.Image(drawn.t2)
    pose = sitk.Euler3DTransform((0, 0, 0), *np.radians([6, -3, 8]), (5, -9, 12))
    t2.SetOrigin(pose.TransformPoint(t2.GetOrigin()))
    t2.SetDirection(pose.GetMatrix())
    together = NETWORK.apply([prepared().series, t2])
    alone = [errors_hu(NETWORK.apply(prepared(sequence=name)), drawn).mean() for name in ("t1", "t2")]
    assert errors_hu(together, drawn).mean() < np.mean(alone)
    found = np.array(together.provenance["inputs"]["mr_2"]["from_first_mr"]) @ (20, 30, 10, 1)
    assert found[:3] == pytest.approx(pose.TransformPoint((20, 30, 10)), abs=1.0)


def test_another_persons_sequence_is_refused():
    with pytest.raises(PlanmapsError, match="doesn't show the same head"):
        HeadMR.open([person().t1, person(31).t2])


def test_it_is_the_default_without_a_library_and_says_whose_hu_it_gives(cli, tmp_path):
    sitk.WriteImage(person().t1, tmp_path / "mr.nii")
    result = cli("pct", "make", "--mr", tmp_path / "mr.nii", "-o", tmp_path / "out", "--json").json
    assert result["method"] == "network"
    maps = planmaps.Maps.open(tmp_path / "out")
    assert list(maps) == ["pseudo-ct", "uncertainty", "flags", "classes", "regions"]
    assert {"pct.look-up-table", "pct.no-couch", "pct.distortion"} <= codes(maps)
    assert np.abs(array(maps["pseudo-ct"]) - array(NETWORK.apply(prepared())["pseudo-ct"])).mean() < 0.5


def test_it_can_be_cancelled_while_it_runs(tmp_path):
    def cancel(fraction, step):
        if step == "Finding the anatomy":
            raise Cancelled

    with pytest.raises(Cancelled):
        NETWORK.apply(person().t1 * 2, tmp_path / "out", progress=cancel)  # an MR that no other test has opened
    assert not list(tmp_path.iterdir())


def test_an_mp2rage_with_bright_noise_around_the_head_gets_its_outline():
    drawn = person()
    signal = array(drawn.t1) / np.median(array(drawn.t1)[array(drawn.labels) == Tissue.WHITE_MATTER])
    trusted = signal**2 / (signal**2 + 0.1**2)
    noise = np.random.default_rng(0).normal(0.7, 0.15, signal.shape).clip(0)
    maps = NETWORK.apply(like(drawn.t1, (trusted * signal + (1 - trusted) * noise).astype(np.float32)))
    body = array(drawn.labels) > 0
    assert np.sum((array(maps["regions"]) > 0) != body) < 0.08 * body.sum()
    assert errors_hu(maps, drawn).mean() < 0.8 * np.abs(array(drawn.ct))[body].mean()
