"""Dual-energy CT to stopping power and mass density."""
