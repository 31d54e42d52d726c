"""The shape of a cycle-GAN's networks, and how far they see. Imports without torch."""

from dataclasses import dataclass

from planmaps.nets.tiles import Shape, Tiling

LEVELS = 3
SLICE_REACH = 2
"""How many slices to each side a network sees that never merges slices."""
AVERAGING_PASSES = ((-1, 1), (-2, 1), (-3, 1), (-1, 2), (-2, 2))
"""The axis of each pass of the learned averaging, and how many voxels apart its partners are."""


@dataclass(frozen=True)
class Design:
    """A U-Net of three levels. Model files store these fields, so their meaning must never change."""

    widths: tuple[int, ...]
    """Channels at full resolution and after each of the three stride-2 convolutions."""
    cubic: bool
    """Whether every level works across slices. Otherwise slices are never merged, which suits any thickness."""
    block_kernel: int
    blocks: int = 6
    averaging: bool = False
    """Whether the U-Net steers an averaging of the input, ahead of the voxel map."""
    correction: float = 0.0
    """The most that the U-Net's tanh output may add to the voxel map's."""

    @property
    def stride(self) -> Shape:
        return (2 if self.cubic else 1, 2, 2)

    @property
    def kernel(self) -> Shape:
        return (3 if self.cubic else 1, 3, 3)

    @property
    def multiple(self) -> Shape:
        """Sides are padded to multiples of this, and tiles start at them."""
        return (2**LEVELS if self.cubic else 1, 2**LEVELS, 2**LEVELS)

    def tiling(self, shape: Shape) -> Tiling:
        """Large tiles that need about 1 GiB each (2 GiB at the paper's size).

        With 1x1x1 residual blocks and unmerged slices, the margin covers all that a voxel depends on, so the tiles
        agree exactly. The cubic networks see further, faintly, and their tiles are blended.
        """
        side, voxels = (192, 2_400_000) if self.cubic else (576, 5_000_000)
        depth = voxels // (min(shape[1], side) * min(shape[2], side)) // self.multiple[0] * self.multiple[0]
        if self.cubic:
            return Tiling((depth, side, side), overlap=(16, 32, 32), margin=(4, 8, 8))
        return Tiling((depth, side, side), overlap=(2 * SLICE_REACH, 64, 64), margin=(SLICE_REACH, 32, 32))
