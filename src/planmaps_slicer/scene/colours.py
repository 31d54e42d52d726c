"""The colours of the engine's pictures, for MRML."""

import numpy as np
import slicer
from PIL import ImageColor

from planmaps.draw.colours import paint
from planmaps_slicer.scene.nodes import Node

Colour = tuple[float, ...]
_STOPS = 33


def rgb(colour: str) -> Colour:
    return tuple(channel / 255 for channel in ImageColor.getrgb(colour))


def colour_node(ramp: str) -> Node:
    """The scene's one node for a ramp of `planmaps.draw.colours`. It is saved with the scene."""
    scene, name = slicer.mrmlScene, f"planmaps {ramp}"
    if ramp == "grey":
        return scene.GetNodeByID("vtkMRMLColorTableNodeGrey")
    if found := scene.GetFirstNode(name, "vtkMRMLProceduralColorNode"):
        return found
    node = scene.AddNewNodeByClass("vtkMRMLProceduralColorNode", name)
    node.SetType(node.User)
    node.SetHideFromEditors(False)
    positions = np.linspace(0, 1, _STOPS)
    for position, colour in zip(positions, paint(positions, ramp), strict=True):
        node.GetColorTransferFunction().AddRGBPoint(255 * position, *(colour / 255))
    return node
