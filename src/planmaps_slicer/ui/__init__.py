"""The panels. They hold choices and show results; the work is done by `planmaps_slicer.logic`."""
