"""One registration engine for any pair of volumes: rigid or affine, then deformable without folding."""

from planmaps.registration.engine import Registration, register

__all__ = ["Registration", "register"]
