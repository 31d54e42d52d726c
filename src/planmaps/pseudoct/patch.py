"""The default scheme."""

from collections.abc import Sequence

import numpy as np

from planmaps.progress import Progress
from planmaps.pseudoct.deform import DeformedAtlas, Patient, mean_hu
from planmaps.pseudoct.evidence import uncertainty_of


def patch_fusion(
    patient: Patient, atlases: Sequence[DeformedAtlas], progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    hu = mean_hu(atlases)
    return hu, uncertainty_of(hu, patient, atlases)
