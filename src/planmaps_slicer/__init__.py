"""What the two Slicer modules share."""
