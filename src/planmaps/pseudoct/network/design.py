"""The two stages of the network, written once for both of the engines that run them.

The context stage sees the whole head in voxels of 2 mm. For each cube of 4 mm it gives the regions' probabilities
and the place in the standard head. The detail stage sees the MR in voxels of 1 mm beside that context. It gives the
HU of each voxel, and the regions and the expected error of each cube of 2 mm.
"""

from typing import Any, Protocol

import numpy as np

from planmaps.pseudoct.head.regions import Region

DETAIL_MM = 1.0
REGION_MM = 2.0
CONTEXT_MM = 4.0
PLACE_UNIT_MM = 100.0
HU_UNIT = 1000.0

REGIONS = slice(0, len(Region))
"""The outputs of either stage that are the logits of the regions."""
PLACE = slice(len(Region), len(Region) + 3)
"""The context stage's outputs that are the distance from the midline, y and z in the standard head."""
SUBVOXEL_HU = slice(len(Region), len(Region) + 8)
"""The detail stage's outputs that are the HU of the eight voxels in a cube, in the order of an array."""
LOG_ERROR = SUBVOXEL_HU.stop
"""The detail stage's output that is the logarithm of its mean absolute error."""

NO_DATA = -1.2
"""The input beyond the MR's field of view. Air is -0.6."""

_BLOCK_MM = 32
_FEWEST_BLOCKS = 3
"""With two, torch 2.13 on a CPU gives wrong bfloat16 gradients for the innermost kernels."""
_CONTEXT_WIDTHS = (32, 64, 96, 128)
_BRIGHTEST = 6.0

Features = Any
"""A volume with channels, as an engine holds it."""


class Engine(Protocol):
    """Applies the layer of a given name. `width` is the number of channels that the layer gives."""

    def stem(self, name: str, image: Features, width: int) -> Features:
        """Convolve one channel with kernels of 4³ voxels, at every second voxel."""

    def block(self, name: str, features: Features, hidden: int) -> Features:
        """Add to the features a mix of `hidden` rectified convolutions of 3³ voxels. They may be overwritten."""

    def mix(self, name: str, features: Features, width: int) -> Features:
        """Combine each voxel's channels linearly."""

    def down(self, name: str, features: Features, width: int) -> Features:
        """Combine each cube of 2³ voxels linearly into one voxel."""

    def up(self, name: str, features: Features, finer: Features) -> Features:
        """Spread each voxel linearly over a cube of 2³ voxels, and add that to `finer`, which may be overwritten."""


def context_stage(engine: Engine, image: Features) -> Features:
    """Return `REGIONS` and `PLACE` for an input in voxels of 2 mm."""
    features = engine.stem("context.stem", image, _CONTEXT_WIDTHS[0])
    skipped = []
    for level, width in enumerate(_CONTEXT_WIDTHS):
        if level:
            skipped.append(features)
            features = engine.down(f"context.down{level}", features, width)
        for number in range(2):
            features = engine.block(f"context.encode{level}.{number}", features, width)
    features = engine.block("context.middle", features, _CONTEXT_WIDTHS[-1])
    for level, width in reversed(list(enumerate(_CONTEXT_WIDTHS[:-1]))):
        features = engine.up(f"context.up{level}", features, skipped.pop())
        for number in range(2):
            features = engine.block(f"context.decode{level}.{number}", features, width)
    return engine.mix("context.output", features, PLACE.stop)


def detail_stage(engine: Engine, image: Features, context: Features) -> Features:
    """Return `REGIONS`, `SUBVOXEL_HU` and `LOG_ERROR` for an input in voxels of 1 mm.

    `context` holds the context stage's outputs, with probabilities in place of logits.
    """
    fine = engine.block("detail.encode", engine.stem("detail.stem", image, 32), 16)
    coarse = engine.down("detail.down", fine, 48) + engine.mix("detail.context", context, 48)
    for number in range(3):
        coarse = engine.block(f"detail.middle{number}", coarse, 48)
    fine = engine.up("detail.up", coarse, fine)
    fine = engine.block("detail.decode0", fine, 32)
    fine = engine.block("detail.decode1", fine, 16)
    return engine.mix("detail.output", fine, LOG_ERROR + 1)


def whole_blocks_mm(extent_mm: np.ndarray) -> np.ndarray:
    """Return the smallest sides that hold an extent and that the context stage can halve as often as it must."""
    return _BLOCK_MM * np.maximum(np.ceil(extent_mm / _BLOCK_MM - 1e-3), _FEWEST_BLOCKS)


def tissue_level(signal: np.ndarray) -> float:
    """Return the signal of typical tissue in a head MR, which is about the brain's."""
    sample = signal.ravel()[::7]
    bright = sample[sample >= sample.mean()]
    return float(np.median(sample[sample >= 0.5 * bright.mean()]))


def network_input(relative_signal: np.ndarray) -> np.ndarray:
    """Return the input for a signal in units of `tissue_level`. The root spreads out what is dark: air, bone, fluid."""
    image = np.clip(relative_signal, 0, _BRIGHTEST)
    np.sqrt(image, out=image)
    image -= np.float32(0.6)
    return image
