"""Nodes in and out. Only MRML is used here, and only here does RAS exist."""
