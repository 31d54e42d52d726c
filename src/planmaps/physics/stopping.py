"""Proton stopping power relative to water, from Bethe's formula without shell and density corrections."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from planmaps.options import Checked, option
from planmaps.physics.elements import ELEMENTS
from planmaps.physics.materials import WATER, Material

PROTON_MASS_MEV = 938.272
ELECTRON_MASS_EV = 510_998.95


@dataclass(frozen=True, kw_only=True)
class Protons(Checked):
    """The convention under which an RSP is stated."""

    energy_mev: float = option(100.0, "Proton energy for which RSP is stated, in MeV.", low=10, high=1000)
    i_values: str = option(
        "icru37",
        "icru37: ICRU 37's values in compounds, for tissue and water alike. "
        "pidl: those of the PIDL paper, with 78 eV for the reference water, so that water itself gets 1.015.",
        choices=("icru37", "pidl"),
    )

    def i_value_ev(self, material: Material) -> float:
        """Mean excitation energy by Bragg's additivity rule."""

        def of(symbol: str) -> float:
            element = ELEMENTS[symbol]
            pure = len(material.mass_fractions) == 1 or (self.i_values == "pidl" and symbol != "C")
            return element.i_ev if pure else element.i_in_compound_ev

        return math.exp(sum(share * math.log(of(symbol)) for symbol, share in material.electron_fractions.items()))

    @property
    def water_i_value_ev(self) -> float:
        return 78.0 if self.i_values == "pidl" else self.i_value_ev(WATER)

    def rsp_per_electron(self, i_value_ev: ArrayLike) -> np.ndarray:
        """RSP divided by relative electron density."""
        beta2 = 1 - (PROTON_MASS_MEV / (PROTON_MASS_MEV + self.energy_mev)) ** 2
        constant = math.log(2 * ELECTRON_MASS_EV * beta2 / (1 - beta2)) - beta2
        return (constant - np.log(i_value_ev)) / (constant - math.log(self.water_i_value_ev))

    def rsp(self, material: Material) -> float:
        return material.rho_e * float(self.rsp_per_electron(self.i_value_ev(material)))
