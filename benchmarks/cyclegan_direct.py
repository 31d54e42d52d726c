"""The paper's cycle-GAN, with its direct output: python benchmarks/cyclegan_direct.py FOLDER [--groups N]

Twenty simulated patients are split into three groups, and a new network is trained without each group. The folder
holds the checkpoints and the models, so a run that was stopped goes on where it was.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from harness import print_table

import planmaps
from planmaps.dect.denoise.stage import denoised
from planmaps.evaluate.image.masks import eroded
from planmaps.physics.stopping import Protons
from planmaps.simulate.people import patient
from planmaps.simulate.scanner import Scanner
from planmaps.studies.papers.cyclegan.study import PAPER_NOISE_PERCENT, UNFILTERED_BASELINE, noisy, rivals
from planmaps.studies.papers.simulated import simulated_calibration, simulated_subject

PATIENTS = 20
FOLDS = 3
NOISES = [*(("white", percent) for percent in PAPER_NOISE_PERCENT), ("quantitative", 5.0)]
EROSION_MM = 2.0
FEWEST_VOXELS = 500
VOXEL_MM = (0.98, 0.98, 1.5)
SIZE = (208, 256, 24)
SCANNER = Scanner(spectra="twinbeam")


@cache
def head_and_neck(seed):
    """A run of slices between the brow and the larynx, of an adult with tissues of their own."""
    random = np.random.default_rng([seed, 1])
    where = {"spacing_mm": VOXEL_MM, "size": SIZE, "below_vertex_mm": random.uniform(60, 220)}
    body = patient("head", seed=seed, age_years=random.uniform(25, 80), **where)
    return simulated_subject(body, Protons(), SCANNER, seed)


def trained_without(fold, folder, precision):
    path = folder / f"without-group-{fold}.model"
    if not path.exists():
        method = planmaps.CycleGAN(size="medium", precision=precision, checkpoints=folder)
        subjects = [head_and_neck(seed) for seed in range(PATIENTS) if seed % FOLDS != fold]
        start = time.process_time()
        method.fit_cohort(subjects).save(path)
        print(f"Without group {fold}: {(time.process_time() - start) / 60:.1f} CPU minutes", flush=True)
    return planmaps.load_model(path)


def errors_in(subject, models):
    """By noise and method: NRMSE in the body and inside its tissues, and the largest mean error inside a tissue."""
    scan = subject.scan()
    truth = sitk.GetArrayFromImage(subject.rsp)
    labels = sitk.GetArrayFromImage(subject.labels)
    inner = eroded(labels, VOXEL_MM, EROSION_MM)
    body, inside = labels > 0, inner > 0
    large = np.bincount(inner[inside]) >= FEWEST_VOXELS
    errors = {}
    for spectrum, percent in NOISES:
        channels = noisy(scan, percent, spectrum).slab(0, SIZE[2])
        for name, model in models.items():
            filtered = denoised(channels, VOXEL_MM, model.reach_mm)
            error = np.zeros_like(truth)
            error[body] = model.sizes[0].estimator.at(filtered, VOXEL_MM, body)[0] - truth[body]
            nrmse = [np.linalg.norm(error[mask]) / np.linalg.norm(truth[mask]) for mask in (body, inside)]
            means = np.bincount(inner[inside], error[inside])[large] / np.bincount(inner[inside], truth[inside])[large]
            errors[spectrum, percent, name] = 100 * np.array([*nrmse, np.abs(means).max()])
    return errors


def main(folder, groups, precision):
    calibration = simulated_calibration("gammex-1472", SCANNER, VOXEL_MM)
    people = []
    for fold in range(groups):
        model = trained_without(fold, folder, precision)
        print_table(f"Learning curve without group {fold}", model.sizes[0].details["loss"], 3)
        formulas = rivals([calibration], model.method)
        models = {"direct": model} | {name: formulas[name] for name in ("tissue", UNFILTERED_BASELINE)}
        people += [errors_in(head_and_neck(seed), models) for seed in range(fold, PATIENTS, FOLDS)]
    columns = ("NRMSE, body", "NRMSE, inside", "worst mean error")
    rows = [
        dict(zip(("spectrum", "noise", "method"), key, strict=True))
        | dict(zip(columns, np.mean([person[key] for person in people], axis=0).tolist(), strict=True))
        for key in people[0]
    ]
    print_table(f"Errors of RSP, averaged over {len(people)} people whom the network never saw (%)", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--groups", type=int, default=FOLDS, choices=range(1, FOLDS + 1), help="run only the first N")
    parser.add_argument("--precision", default="auto", help="bfloat16 is faster on a CPU that has it")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.groups, arguments.precision)
