"""The cycle-GAN's options, which both jobs share, and the recipe that they select. Imports without torch."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from planmaps.errors import OptionError
from planmaps.io.folders import PathText
from planmaps.nets.gan.design import Design
from planmaps.nets.gan.patches import Sampler
from planmaps.nets.gan.tiles import PAPER_TILING, Shape
from planmaps.nets.gan.voxel_map import VoxelMap
from planmaps.options import option


@dataclass(frozen=True)
class GanRecipe:
    """A size of network, with the training that suits it."""

    design: Design
    patch: Shape
    batch: int
    steps: int
    learning_rate: float
    momentum: float
    """Adam's first beta."""
    unit: float
    """The error that counts as 1 in the distances, which sets their weight against the adversarial term."""
    warm_up: float
    """The share of the steps, at the start, that train G alone on the paired loss, at a quarter of the cost."""
    inverse_warm_up: float = 0.0
    """The share of the steps, at the warm-up's end, in which F learns too. An untrained F would spoil G."""


PAPER_RECIPE = GanRecipe(
    Design((32, 64, 128, 256), cubic=True, block_kernel=3),
    patch=PAPER_TILING.tile,
    batch=4,
    steps=50_000,
    learning_rate=2e-4,
    momentum=0.5,
    unit=1.25,
    warm_up=0.0,
)
MEDIUM_RECIPE = GanRecipe(
    replace(PAPER_RECIPE.design, widths=(16, 32, 64, 128)),
    patch=(16, 32, 32),
    batch=4,
    steps=8000,
    learning_rate=4e-4,
    momentum=0.9,
    unit=0.05,
    warm_up=0.85,
    inverse_warm_up=0.1,
)
"""The paper's network at half its width. At a rate of 0.001 it collapses."""


@dataclass(frozen=True)
class GanTask:
    """What a job hands to the trainer."""

    training: Sampler
    validation: Sampler
    """From other subjects than `training`."""
    start: VoxelMap
    inverse_start: VoxelMap
    inverse_correction: float
    data_digest: str
    """Changes whenever the data does, so that a checkpoint is only ever continued on its own."""


class Trained(NamedTuple):
    """What a training hands back: weights, and the loss curve with the facts of the run."""

    weights: dict[str, np.ndarray]
    """The generator's, at its best validation, with its design."""
    record: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class GanOptions:
    """The options of a cycle-GAN's training. `planmaps methods cyclegan` lists them with their meaning."""

    size: str = option(
        "small",
        "small: learns on a CPU in minutes. medium: the published network at half its width. "
        "paper: the published network and patches, for GPUs.",
        choices=("small", "medium", "paper"),
    )
    steps: int = option(0, "Training steps; 0 takes the size's own number.", low=0, high=10_000_000)
    batch: int = option(0, "Patches a step, over all processes; 0 takes the size's own number.", low=0, high=1024)
    learning_rate: float = option(0.0, "Adam's highest rate; 0 takes the size's own.", low=0, high=0.1)
    pair_weight: float = option(10.0, "Weight of the distance to the reference.", low=0.01, high=1000)
    cycle_weight: float = option(10.0, "Weight of the cycle consistency; 0 leaves it out.", low=0, high=1000)
    adversarial_weight: float = option(1.0, "Weight of the discriminators' verdict; 0 leaves it out.", low=0, high=1000)
    gradient_weight: float = option(1.0, "Weight of the gradient difference within each distance.", low=0, high=1000)
    norm: float = option(1.5, "The power p of the mean p-norm distance.", low=1, high=2)
    warm_up: bool = option(
        True, "Below the paper's size, spend most steps on the paired loss alone, at a quarter of the cost."
    )
    precision: str = option(
        "auto",
        "Of the training arithmetic. auto: mixed on a GPU, single on a CPU. bfloat16: for larger sizes on a CPU.",
        choices=("auto", "mixed", "bfloat16", "single"),
    )
    seed: int = option(0, "Of the first weights and the patches.", low=0, high=2**31 - 1)
    checkpoints: PathText | None = field(default=None, compare=False)
    """A folder from which a killed training resumes. It is no option, as a model file holds no paths."""

    def recipe(self, small: GanRecipe) -> GanRecipe:
        """Return the recipe of the chosen size, with what the user has changed. Each job has its own `small` one."""
        if (self.size, self.precision) == ("small", "bfloat16"):
            # torch 2.13 gave NaN gradients for a flat toy network in bfloat16, and such steps are skipped in silence.
            raise OptionError(
                "precision=bfloat16 is for the medium and the paper's size. Leave it out at the small one."
            )
        recipe = {"small": small, "medium": MEDIUM_RECIPE, "paper": PAPER_RECIPE}[self.size]
        return replace(
            recipe,
            steps=self.steps or recipe.steps,
            batch=self.batch or recipe.batch,
            warm_up=recipe.warm_up if self.warm_up else 0.0,
            learning_rate=self.learning_rate or recipe.learning_rate,
        )


def with_default(name: str, default: float) -> Any:
    """Declare one of these options again, with another default."""
    return field(default=default, metadata=GanOptions.__dataclass_fields__[name].metadata)
