"""Head MR to pseudo-CT."""
