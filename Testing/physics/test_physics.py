import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planmaps import Material, PlanmapsError, Protons, built_in_material
from planmaps.physics.attenuation import attenuation_per_cm, monoenergetic_hu
from planmaps.physics.elements import ELEMENTS
from planmaps.physics.materials import MATERIALS, TISSUES, WATER, mixture


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_water_has_its_textbook_values():
    assert WATER.z_over_a == pytest.approx(0.55509, abs=1e-4)  # NIST
    assert WATER.zeff() == pytest.approx(7.445, abs=0.002)
    assert Protons().i_value_ev(WATER) == pytest.approx(75.3, abs=0.05)  # ICRU 37
    assert Protons(energy_mev=230).rsp(WATER) == pytest.approx(1)
    assert attenuation_per_cm(WATER, [40, 60, 100]) == pytest.approx([0.2683, 0.2059, 0.1707], rel=0.002)  # NIST XCOM


@pytest.mark.parametrize("energy_mev", [70, 100, 200])
def test_rsp_agrees_with_pstar(shared, energy_mev):
    stopping = {
        row["material"]: float(row["electronic_MeV_cm2_g"])
        for row in rows(shared("data/tables/pstar.csv"))
        if float(row["energy_MeV"]) == energy_mev
    }
    symbols, protons = {element.z: symbol for symbol, element in ELEMENTS.items()}, Protons(energy_mev=energy_mev)
    for row in rows(shared("data/tables/pstar_materials.csv")):
        fractions = {symbols[int(z)]: float(w) for z, w in (part.split(":") for part in row["composition_Z:w"].split())}
        material = Material(row["material"], float(row["density_g_cm3"]), fractions)
        expected = material.density_g_cm3 * stopping[material.name] / stopping["WATER_LIQUID"]
        # With PSTAR's own I-value only the shell correction is missing, which reaches 0.8 % in titanium.
        own_i = material.rho_e * protons.rsp_per_electron(float(row["I_eV"]))
        assert own_i == pytest.approx(expected, rel=0.009 if material.zeff() > 15 else 0.004), material.name
        assert protons.rsp(material) == pytest.approx(expected, rel=0.011), material.name


def test_cirs_materials_agree_with_the_papers_tables_in_both_conventions(shared):
    for row in rows(shared("papers/tables/pidl_materials_derived.csv"))[:-1]:
        material = built_in_material(f"cirs-{row['phantom']}/{row['material']}")
        assert material.rho_e == pytest.approx(float(row["rho_e_rel"]), abs=3e-4)
        assert material.zeff() == pytest.approx(float(row["zeff_n3p1"]), abs=0.002)
        assert Protons(energy_mev=210).rsp(material) == pytest.approx(float(row["rsp_consistent_set"]), abs=3e-4)
        paper = Protons(energy_mev=210, i_values="pidl")
        assert paper.rsp(material) == pytest.approx(float(row["rsp_paper_set"]), abs=3e-4)
        assert monoenergetic_hu(material, 80) == pytest.approx(float(row["elam_80keV_HU"]), abs=0.3)


def test_gammex_1472_agrees_with_the_scans_table(shared):
    for row in rows(shared("data/dect-gammex/head/inserts.csv")):
        material = MATERIALS["gammex-1472"][row["name"]]
        assert Protons().rsp(material) == pytest.approx(float(row["rsp_bethe_100MeV"]), abs=2e-4)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(TISSUES)), st.sampled_from(sorted(TISSUES)), st.floats(0.01, 0.99))
def test_stopping_power_and_attenuation_add_up_in_a_mixture(first, second, share):
    parts, shares = [TISSUES[first], TISSUES[second]], [share, 1 - share]
    for quantity in (Protons().rsp, lambda material: attenuation_per_cm(material, 63.5)):
        assert quantity(mixture("mix", parts, shares)) == pytest.approx(np.dot(shares, [quantity(p) for p in parts]))


def test_percent_and_fractions_give_the_same_material():
    assert Material("w", 1, {"H": 11.1894, "O": 88.8106}).rho_e == pytest.approx(1)


@pytest.mark.parametrize(
    ("density", "fractions", "message"),
    [
        (1, {"H": 0.1, "O": 0.98}, "adds up to 1.08"),
        (1, {"H": 0.1, "Xx": 0.9}, "element Xx"),
        (1, {"H": -0.1, "O": 1.1}, "negative"),
        (1050, {"H": 0.1, "O": 0.9}, "no density"),
        (float("nan"), {"H": 0.1, "O": 0.9}, "no density"),
    ],
)
def test_an_impossible_material_is_named(density, fractions, message):
    with pytest.raises(PlanmapsError, match=f"breast: .*{message}"):
        Material("breast", density, fractions)


def test_a_name_that_several_phantoms_share_is_not_guessed():
    with pytest.raises(PlanmapsError, match="gammex-1472/brain or gammex-467/brain"):
        built_in_material("Brain")
