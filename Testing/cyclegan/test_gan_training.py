import os
import socket
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from planmaps.errors import Cancelled, PlanmapsError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from cyclegan import toy  # noqa: E402


def killed_at(fraction):
    def progress(done, step):
        if done >= fraction:
            raise Cancelled

    return progress


def same(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


@pytest.fixture(scope="module")
def whole():
    return toy.train_toy()


def test_a_run_killed_twice_resumes_to_the_same_weights_and_curve(whole, tmp_path):
    for fraction in (0.2, 0.7):  # in the warm-up, and with all four networks at work
        with pytest.raises(Cancelled):
            toy.train_toy(killed_at(fraction), checkpoints=tmp_path)
    seen = []
    resumed = toy.train_toy(lambda done, step: seen.append(done), checkpoints=tmp_path)
    assert seen == [6 / 8, 7 / 8]
    assert whole.record["best_step"] > 6
    assert same(resumed.weights, whole.weights)
    assert resumed.record == whole.record


def test_a_checkpoint_is_plain_arrays_and_is_continued_only_by_its_own_training(tmp_path):
    toy.train_toy(steps=1, checkpoints=tmp_path)
    (file,) = tmp_path.iterdir()
    assert {name.rsplit(".")[-1] for name in zipfile.ZipFile(file).namelist()} == {"json", "npy"}
    toy.train_toy(steps=1, checkpoints=tmp_path, seed=1)
    toy.train_toy(steps=1, checkpoints=tmp_path, data="other")
    assert len(list(tmp_path.iterdir())) == 3
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(PlanmapsError, match="Delete it"):
        toy.train_toy(steps=1, checkpoints=tmp_path)


def test_the_best_generator_is_kept_not_the_last(monkeypatch):
    from planmaps.nets.gan.training import Training

    learn, kept = Training._learn, {}

    def spoilt_at_the_end(self):
        if self.step < 4:
            return learn(self)
        kept.update(self.best)
        self.networks.generator.unet.exit.bias.data += 100
        return 0.0

    monkeypatch.setattr(Training, "_learn", spoilt_at_the_end)
    trained = toy.train_toy(steps=4)
    assert trained.record["best_step"] < 4
    assert same(trained.weights, kept | toy.DESIGN.arrays())


def test_a_training_that_keeps_collapsing_is_refused_long_before_its_end(monkeypatch):
    from planmaps.nets.gan.training import Training

    def spoil(self):
        self.networks.generator.offset += 100
        return 0.0

    monkeypatch.setattr(Training, "_learn", spoil)
    with pytest.raises(PlanmapsError, match="diverged by step 2"):
        toy.train_toy(steps=8)


def collapse_once(monkeypatch, by, at_step):
    """Spoil the generator at one step, unless the rate has been lowered. Return the rates that the steps took."""
    from planmaps.nets.gan.training import Training

    learn, rates = Training._learn, {}

    def fragile(self):
        loss = learn(self)
        rates.setdefault(self.step, []).append(self.optimiser.param_groups[0]["lr"])
        if self.step == at_step and not self.setbacks:
            self.networks.generator.offset += by
        return loss

    monkeypatch.setattr(Training, "_learn", fragile)
    return rates


@pytest.mark.parametrize(("by", "at_step", "found_at_step"), [(100, 1, 2), (100, 4, 5), (100, 8, 8), (np.nan, 4, 4)])
def test_a_collapsed_training_goes_on_from_its_last_sound_state_at_half_the_rate(
    whole, monkeypatch, by, at_step, found_at_step
):
    rates = collapse_once(monkeypatch, by, at_step)
    record = toy.train_toy().record
    assert record["setbacks"] == [found_at_step]
    first_rate, second_rate = rates[at_step]
    assert second_rate == first_rate / 2
    assert record["loss"][:at_step] == whole.record["loss"][:at_step]
    assert [row["step"] for row in record["loss"]] == list(range(9))
    assert record["loss"][-1]["validation"] < record["loss"][0]["validation"]


def test_a_run_killed_before_and_after_a_setback_resumes_to_the_same_weights(monkeypatch, tmp_path):
    collapse_once(monkeypatch, by=100, at_step=4)
    unbroken = toy.train_toy()
    for fraction in (0.5, 0.7):  # between the two bad validations, and after going back
        with pytest.raises(Cancelled):
            toy.train_toy(killed_at(fraction), checkpoints=tmp_path)
    resumed = toy.train_toy(checkpoints=tmp_path)
    assert same(resumed.weights, unbroken.weights)
    assert resumed.record == unbroken.record


def test_bfloat16_is_refused_at_the_small_size():
    with pytest.raises(PlanmapsError, match="Leave it out"):
        toy.GanOptions(precision="bfloat16").recipe(None)


def test_mixed_precision_learns_as_single_precision_does(whole):
    mixed = toy.train_toy(precision="mixed")
    assert mixed.record["mixed_precision"] and not whole.record["mixed_precision"]
    first, last = whole.record["loss"][0]["validation"], whole.record["loss"][-1]["validation"]
    assert abs(mixed.record["loss"][-1]["validation"] - last) < 0.2 * (first - last)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_launched_processes_learn_what_one_does(whole, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, *launcher, toy.__file__, tmp_path], check=True, env=environment, timeout=600)
    leader, follower = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("leader", "follower"))
    assert same(leader, follower)
    assert leader.pop("processes") == 2
    for name, array in whole.weights.items():
        np.testing.assert_allclose(leader[name], array, atol=2e-3, err_msg=name)
    assert np.abs(whole.weights["unet.exit.weight"]).max() > 1e-2
