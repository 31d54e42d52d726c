"""Accuracy and speed of the atlas methods.

    python benchmarks/pseudo_ct.py [real] [fine] [simulated] [harm] [--peers PYTHON]

PYTHON has antspyx and itk-elastix, which need a virtual environment of their own. Without it, peers are left out.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path
from time import process_time

import harness
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import planmaps
from planmaps.evaluate.range.budget import map_budget
from planmaps.evaluate.range.rays import Ray
from planmaps.evaluate.range.stopping_map import StoppingMap
from planmaps.pseudoct.head.mr import HeadMR
from planmaps.pseudoct.head.regions import Region
from planmaps.pseudoct.library.atlas import STORED_BRAIN
from planmaps.pseudoct.library.folder import AtlasLibrary
from planmaps.pseudoct.methods.fusion.deform import FusionTarget, deformed, with_bone_and_air
from planmaps.simulate.heads.head import simulate_head
from planmaps.volume.grid import Grid

SYN_QUICK = "antsRegistrationSyNQuick[s]"
ATLAS_SEEDS = range(1, 13)
PATIENT_SEEDS = range(21, 25)
FINE_PAIRS = ((21, 1), (83, 84))
"""The seeds of patient and atlas. The first pair chose the registration's settings."""
HU_TO_RSP = ([-1000, -100, 0, 100, 1500, 3071], [0.0, 0.95, 1.0, 1.07, 1.8, 2.6])


def voxels(image: sitk.Image | Path) -> np.ndarray:
    return sitk.GetArrayFromImage(image if isinstance(image, sitk.Image) else sitk.ReadImage(image)).astype(np.float32)


def scores(estimate: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    estimate, truth = estimate[mask], truth[mask]
    bone, true_bone = estimate > 250, truth > 250
    return {
        "MAE": float(np.abs(estimate - truth).mean()),
        "ME": float((estimate - truth).mean()),
        "RMSD": float(np.sqrt(np.mean((estimate - truth) ** 2))),
        "bone Dice": float(2 * np.sum(bone & true_bone) / (bone.sum() + true_bone.sum())),
    }


def range_coverage(maps: planmaps.Maps, truth: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """How the error of WET compares with the 95 % of `range wet`, on rays within the slices to points in the brain."""
    table = planmaps.Hlut(*HU_TO_RSP)
    grid = maps.series["pseudo-ct"].grid
    with tempfile.TemporaryDirectory() as folder:
        maps.save(Path(folder, "maps"))
        made = StoppingMap.open(Path(folder, "maps", "pseudo-ct.nrrd"), table)
        near_head = ndimage.binary_dilation(mask, np.ones((1, 5, 5)))
        true = StoppingMap.open(grid.image(table(np.where(near_head, truth, -1000)).astype(np.float32)))
        rng = np.random.default_rng(0)
        errors_mm, stated_mm = [], []
        for index in rng.choice(np.argwhere(mask & (voxels(maps["regions"]) == Region.BRAIN)), 300)[:, ::-1]:
            turn = rng.uniform(0, 2 * np.pi)
            ends_mm = grid.points_mm(index + 500 * np.array([np.cos(turn), np.sin(turn), 0])), grid.points_mm(index)
            ours, theirs = (Ray.between(stopping, *ends_mm) for stopping in (made, true))
            if ours.wet_mm is not None and theirs.wet_mm is not None:
                errors_mm.append(abs(ours.wet_mm - theirs.wet_mm))
                stated_mm.append(map_budget(ours).total_mm)
    return {
        "WET p95, mm": float(np.percentile(errors_mm, 95)),
        "stated, mm": float(np.median(stated_mm)),
        "rays covered, %": 100 * float(np.mean(np.less(errors_mm, stated_mm))),
    }


def carried_atlas(args: Namespace, mr: Path, library: AtlasLibrary, work: Path, peers: tuple[str, ...]) -> list[dict]:
    """A library's one atlas on an MR's grid, by our registration and by the peers', with their processor seconds."""
    (atlas,) = library
    started_s = process_time()
    head = HeadMR.open(mr)
    target = FusionTarget.of(head)
    prepared_s = process_time()
    moved = target.grid.image(deformed(target, atlas).ct)
    seconds = process_time() - prepared_s
    hu = voxels(sitk.Resample(moved, sitk.ReadImage(mr), defaultPixelValue=-1000))
    rows = [{"by": "planmaps", "CPU s": seconds, "once for each patient": prepared_s - started_s, "hu": hu}]
    entry = library.entries()[0]
    script = Path(__file__).with_name("registration_peers.py")
    # Ours sees the atlas's CT and the network's pseudo-CT beside the MRs, so each peer is also given those very images.
    ours = target.registered_image_with_mr, with_bone_and_air(atlas.volumes["mr"], STORED_BRAIN, atlas.volumes["ct"])
    for image, name in zip(ours, ("fixed.nii", "moving.nii"), strict=True):
        sitk.WriteImage(image.grid.image(image.voxels), work / name)
    given = {"the MRs": (mr, entry["mr"]), "our images": (work / "fixed.nii", work / "moving.nii")}
    for peer, images in product(peers if args.peers else (), given):
        run = harness.run(args.peers, script, peer, *given[images], entry["ct"], mr, work / "peer.nii")
        seconds = float(run.stdout.split()[-1])
        rows.append({"by": f"{peer} on {images}", "CPU s": seconds, "hu": voxels(work / "peer.nii")})
    return rows


def largest_part(hu: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(ndimage.binary_opening(hu > -300, iterations=3))
    return ndimage.binary_fill_holes(labels == np.bincount(labels[labels > 0]).argmax())


def real(args: Namespace, work: Path) -> None:
    atlas_mr, atlas_ct = (harness.real_data(f"heads/vhm/{name}.nii.gz") for name in ("t1", "ct"))
    mr, ct = (harness.real_data(f"heads/rire-training001-slab/{name}.nii.gz") for name in ("t1-all-slices", "ct"))
    truth = voxels(ct)
    mask = np.array([largest_part(hu) for hu in truth])
    library = AtlasLibrary(work / "library")
    library.add(atlas_mr, atlas_ct, "vhm")
    rows = carried_atlas(args, mr, library, work, (SYN_QUICK, "SyN", "elastix"))
    for row in rows:
        row |= scores(row.pop("hu")[7:12], truth, mask)
    harness.print_table("Real data: the Visible Human onto RIRE training 001", rows)


def fine(args: Namespace, work: Path) -> None:
    rows = []
    for seeds in FINE_PAIRS:
        patient, other = (simulate_head(seed, 1.0) for seed in seeds)
        library = AtlasLibrary(work / f"library-{seeds[1]}")
        if not library.names:
            library.add(other.t1, other.ct, "other", aligned=True)
        sitk.WriteImage(patient.t1, work / "mr.nii")
        for row in carried_atlas(args, work / "mr.nii", library, work, (SYN_QUICK,)):
            found = scores(row.pop("hu"), voxels(patient.ct), voxels(patient.labels) > 0)
            rows.append({"seeds": str(seeds)} | row | found)
    harness.print_table("Simulated data: one 1 mm head onto another", rows)


def simulated_library(folder: Path, spacing_mm: float) -> AtlasLibrary:
    library = AtlasLibrary(folder)
    for seed in ATLAS_SEEDS:
        if f"head-{seed:02}" not in library.names:
            head = simulate_head(seed, spacing_mm)
            library.add(head.t1, head.ct, f"head-{seed:02}", aligned=True)
    return library


def simulated(args: Namespace, work: Path) -> None:
    library = simulated_library(work / "library", 2.0)
    six, one = library.subset(library.names[:6]), library.subset(library.names[:1])
    plans = [("water", library), ("network", None), ("fcm", library), ("single", library), ("mean", six), ("prgp", six)]
    plans += [("mean", library), ("prgp", library), ("patch", one), ("patch", six), ("patch", library)]
    models = [(name, len(atlases or ()), planmaps.method("pct", name).fit(atlases)) for name, atlases in plans]
    results: dict[tuple[str, int, str], list[dict[str, float]]] = {}
    for seed in PATIENT_SEEDS:
        person = simulate_head(seed, 2.0)
        truth, mask = voxels(person.ct), voxels(person.labels) > 0
        for mr, tried in ((person.t1, models), (person.t2, [models[1], models[-2]])):
            head, shared = HeadMR.open(mr), {"registrations": {}}
            for name, count, model in tried:
                maps = model.apply(head, **({} if name in ("fcm", "network") else shared))
                hu = voxels(maps["pseudo-ct"])
                within = np.abs(hu - truth)[mask] <= 2 * voxels(maps["uncertainty"])[mask]
                found = scores(hu, truth, mask) | {"within 2 u, %": 100 * float(within.mean())}
                results.setdefault((name, count, head.weighting), []).append(found)
    rows = [
        {"method": name, "atlases": count, "MR": weighting}
        | {key: float(np.mean([case[key] for case in cases])) for key in cases[0]}
        for (name, count, weighting), cases in results.items()
    ]
    harness.print_table(f"Simulated data: T1 atlases, means over {len(PATIENT_SEEDS)} other heads at 2 mm", rows)
    mean, patch = (np.mean([case["MAE"] for case in results[name, 12, "T1"]]) for name in ("mean", "patch"))
    print(f"patch's MAE is {1 - patch / mean:.0%} under mean's.")


def with_bone_times(ct: sitk.Image, gain: float) -> sitk.Image:
    hu = voxels(ct)
    return Grid.of(ct).image(hu + (gain - 1) * np.maximum(hu - 100, 0))


def harm(args: Namespace, work: Path) -> None:
    """Whether libraries of unsuitable CTs make `patch` worse than the network alone."""
    cts = {
        "usual": simulate_head(61, 2.5).planning_ct().ct,
        "lighter": with_bone_times(simulate_head(62).ct, 0.75),
        "denser": with_bone_times(simulate_head(63).ct, 1.25),
        "child": simulate_head(64, age_years=4).ct,
        "operated": simulate_head(65, surgery="craniectomy").ct,
        "5 mm slices": simulate_head(66, (2, 2, 5)).ct,
        "cropped": simulate_head(67).ct[:, :, 50:100],
    }
    library = AtlasLibrary(work / "library")
    for name in cts.keys() - set(library.names):
        library.add(None, cts[name], name)
    libraries = {name: library.subset([name]) for name in cts} | {"all": library}
    rows = []
    for label, person, sequence in (
        ("adult T1", simulate_head(71), "t1"),
        ("adult T2", simulate_head(72), "t2"),
        ("child T1", simulate_head(73, age_years=6), "t1"),
        ("craniectomy T1", simulate_head(74, surgery="craniectomy"), "t1"),
    ):
        head, known = HeadMR.open(getattr(person, sequence)), {}
        truth, mask = voxels(person.ct), voxels(person.labels) > 0
        alone = planmaps.method("pct", "network").fit().apply(head)
        row = {"patient": label, "network": scores(voxels(alone["pseudo-ct"]), truth, mask)["MAE"]}
        for name, atlases in libraries.items():
            maps = planmaps.method("pct", "patch").fit(atlases).apply(head, registrations=known)
            row[name] = scores(voxels(maps["pseudo-ct"]), truth, mask)["MAE"] - row["network"]
        flagged_cm3 = maps.provenance.flagged_cm3(planmaps.Flag.UNUSUAL_ANATOMY)
        rows.append(row | {"unusual cm3": flagged_cm3} | range_coverage(alone, truth, mask))
    harness.print_table("Simulated data at 2 mm: the network's MAE, and what each library adds to it", rows, 1)


def main() -> None:
    parts = {part.__name__: part for part in (real, fine, simulated, harm)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--work", type=Path, help="keep the simulated libraries in this folder, for the next run")
    args = parser.parse_args()
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](args, args.work / name if args.work and name != "real" else Path(scratch))


if __name__ == "__main__":
    main()
