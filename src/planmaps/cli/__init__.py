"""The planmaps command."""
