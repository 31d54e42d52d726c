"""Makes a voxel network's shortcut, and measures how faithful it is."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from planmaps.nets.shortcuts import Function, Table, Twins
from planmaps.nets.voxel_model import LIGHTEST_TISSUE, TOLERANCE, VoxelModel
from planmaps.nets.voxel_training import train
from planmaps.progress import Progress

_WIDTH = 32
_CAUTIONS = (1.0, 2.0, 4.0, 8.0, 16.0)
_FAITHFUL_SHARE = 0.9995


def with_shortcut(
    model: VoxelModel, voxels: np.ndarray, steps: int, progress: Progress
) -> tuple[VoxelModel, dict[str, Any]]:
    """`voxels` are (channels, voxels) like those to come, in random order. Two fifths are kept from the distillation:
    one to choose how cautious the shortcut must be, one to measure the fidelity that is returned."""
    choosing, measuring, *teaching = np.array_split(voxels, 5, axis=1)
    features = model.scaling.features(np.hstack(teaching))
    box = np.quantile(features, [0.0002, 0.9998], axis=1).astype(np.float32)
    shortcut = (
        Table.of(model.network, box) if len(features) == 2 else _twins(model.network, features.T, box, steps, progress)
    )
    exact = model.by_network(choosing)
    for caution in _CAUTIONS:
        quick = replace(model, shortcut=shortcut, caution=np.array(caution, np.float32))
        if _fidelity(quick, choosing, exact)["within_tolerance_percent"] >= 100 * _FAITHFUL_SHARE:
            kind = "table" if isinstance(shortcut, Table) else "distilled"
            return quick, {"kind": kind, **_fidelity(quick, measuring, model.by_network(measuring))}
    return model, {"kind": "none"}


def _fidelity(model: VoxelModel, voxels: np.ndarray, exact: np.ndarray) -> dict[str, Any]:
    tissue = exact[0] >= LIGHTEST_TISSUE
    outputs, covered = model.by_shortcut(voxels[:, tissue])
    errors = np.abs(outputs / exact[:, tissue] - 1) * covered
    return {
        "voxels": len(covered),
        "covered_percent": 100 * float(covered.mean()),
        "tolerance_percent": 100 * TOLERANCE,
        "within_tolerance_percent": 100 * float((errors[0] <= TOLERANCE).mean()),
        "rsp_error_999_percent": 100 * float(np.quantile(errors[0], 0.999)),
        "density_error_999_percent": 100 * float(np.quantile(errors[1], 0.999)),
    }


class _Students(nn.Module):
    """`Twins` in torch: from (voxels, features) to (2, voxels, 2)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        sizes = list(pairwise((features, _WIDTH, _WIDTH, 2)))
        self.weights = nn.ParameterList(torch.randn(2, a, b) / (3 * a) ** 0.5 for a, b in sizes)
        self.biases = nn.ParameterList(torch.randn(2, 1, b) / (3 * a) ** 0.5 for a, b in sizes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.expand(2, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, x.relu() if layer else x, weight)
        return x


def _twins(network: Function, features: np.ndarray, box: np.ndarray, steps: int, progress: Progress) -> Twins:
    students, columns = _Students(features.shape[1]), (features, network(features))
    train(
        students,
        lambda answers, wanted: ((answers - wanted) ** 2).mean(),
        [column[2000:] for column in columns],
        [column[:2000] for column in columns],
        steps=steps,
        batch_size=512,
        learning_rate=0.01,
        progress=lambda fraction, _: progress(fraction, "Distilling the network"),
    )
    layers = (torch.cat(pair, dim=1).mT for pair in zip(students.weights, students.biases, strict=True))
    return Twins(box, *(layer.detach().cpu().contiguous().numpy() for layer in layers))
