"""Packages that only some features need."""

from importlib.util import find_spec

from planmaps.errors import PlanmapsError


class MissingPackageError(PlanmapsError):
    """Carries the package's name, so that a panel can offer to install it."""

    def __init__(self, package: str, purpose: str) -> None:
        super().__init__(package, purpose)
        self.package, self.purpose = package, purpose

    def __str__(self) -> str:
        return f"{self.purpose} needs the package {self.package}. Install it with: pip install {self.package}"


def require(package: str, purpose: str) -> None:
    """Refuse, saying what to install, unless `package` can be imported."""
    if find_spec(package) is None:
        raise MissingPackageError(package, purpose)
