import numpy as np
import pytest

from planmaps.errors import PlanmapsError
from planmaps.evaluate.results import Results
from planmaps.evaluate.statistics import compare_methods, correlation, describe, match_groups, paired_test

# Student's sleep data (1908), for which R gives t = -4.0621, p = 0.002833, interval -2.4599 to -0.7001.
DRUG_1 = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
DRUG_2 = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def test_normal_differences_get_the_paired_t_test():
    found = paired_test([11, 22, 33, 44, 55], [10, 20, 30, 40, 50])
    # Differences 1 to 5: t = 3 / (sqrt(2.5) / sqrt(5)), and the tabulated t(4) at 97.5 % is 2.776.
    assert found["test"] == "paired t"
    assert found["statistic"] == pytest.approx(3 * np.sqrt(2))
    assert found["p"] == pytest.approx(0.01324, abs=1e-5)
    assert found["ci_high"] == pytest.approx(3 + 2.776 / np.sqrt(2), abs=1e-3)


def test_an_outlier_switches_to_wilcoxon():
    found = paired_test(DRUG_1, DRUG_2)
    assert found["test"] == "Wilcoxon"
    assert found["normality_p"] < 0.05
    assert found["mean_difference"] == pytest.approx(-1.58)
    assert found["p"] == pytest.approx(2 / 2**9)  # nine differences, all of one sign


def test_friedman_and_bonferroni_on_a_perfect_ranking():
    base = np.array([10.0, 30, 20, 50, 40, 60])
    noise = np.random.default_rng(0).normal(0, 0.1, (3, 6))
    found = compare_methods({name: base + step + noise[step] for step, name in enumerate("abc")})
    assert found.friedman["statistic"] == pytest.approx(12)  # n (k - 1)
    assert found.friedman["p"] == pytest.approx(np.exp(-6))
    assert [pair["p_bonferroni"] for pair in found.pairs] == pytest.approx([3 * pair["p"] for pair in found.pairs])


def test_a_missing_value_drops_only_its_own_pair():
    found = compare_methods({"a": [1, 2, None, 4, 6], "b": [2, 4, 5, np.nan, 9], "water": [None] * 5})
    assert (found.pairs[0]["n"], found.pairs[0]["mean_difference"]) == (3, -2)
    assert found.pairs[0]["p_bonferroni"] == found.pairs[0]["p"]
    assert found.summary[2]["mean"] is None
    assert found.friedman is None


@pytest.mark.filterwarnings("error")
def test_degenerate_cohorts_give_no_false_significance():
    assert paired_test([1, 2], [3, 5])["p"] is None
    assert paired_test([1, 2, 3], [1, 2, 3])["p"] == 1
    assert paired_test([0.1, 0.2, 0.7], [0.2, 0.3, 0.8])["p"] == pytest.approx(0.25)
    assert compare_methods(dict.fromkeys("abc", (1, 2, 3))).friedman["p"] == 1
    assert correlation([1, 1, 1], [1, 2, 3])["pearson_r"] is None
    assert describe([3])["sd"] is None
    with pytest.raises(PlanmapsError, match="3 and 2"):
        paired_test([1, 2, 3], [1, 2])


def test_correlation_of_anscombes_first_set():
    x = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
    y = [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]
    assert correlation(x, y)["pearson_r"] == pytest.approx(0.816, abs=1e-3)


def test_groups_are_matched_by_welch_or_fisher():
    assert match_groups(DRUG_1, DRUG_2)["p"] == pytest.approx(0.07939, abs=1e-5)  # R's t.test(extra ~ group, sleep)
    assert match_groups(list("FFFM"), list("fmmm"))["p"] == pytest.approx(34 / 70)  # the lady tasting tea


def write(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def test_long_and_wide_tables_agree_whatever_the_order_of_rows(cli, tmp_path):
    cases = list(enumerate(zip(DRUG_1, DRUG_2, strict=True)))
    wide = write(tmp_path / "wide.csv", "Patient,a,b", *(f"p{n},{a},{b}" for n, (a, b) in cases))
    rows = [f"p{n},a,{a}" for n, (a, _) in cases] + [f"P{n},b,{b}" for n, (_, b) in reversed(cases)]
    long = write(tmp_path / "long.csv", "case,method,value", *rows)
    found = cli("stats", "compare", long, "--json", "-o", tmp_path / "out").json
    assert found == cli("stats", "compare", wide, "--json").json
    assert found["pairs"][0]["p"] == pytest.approx(2 / 2**9)
    assert (tmp_path / "out" / "pairs.csv").exists()


@pytest.mark.parametrize(
    ("row", "cause"), [("p1,a,4", "twice for case p1"), ("p4,a,4o", "'4o'"), (",a,4", "case is empty")]
)
def test_a_faulty_row_is_named(cli, tmp_path, row, cause):
    table = write(tmp_path / "t.csv", "case,method,mae", "p1,a,1", "p2,a,2", "p3,a,n/a", row)
    assert cause in cli.refuses("stats", "compare", table)


def test_correlation_and_groups_from_a_table(cli, tmp_path):
    rows = ["1,x,4,F,1", "2,x,6,F,2", "3,x,8,M,3", "4,y,10,M,4", "5,y,12,M,5"]
    table = write(tmp_path / "t.csv", "case,group,Age,sex,rmsd", *rows)
    assert cli("stats", "correlate", table, "Age", "rmsd", "--json").json["correlations"][0]["spearman_r"] > 0.999
    groups = cli("stats", "groups", table, "age", "sex", "--by", "group", "--json").json["groups"]
    assert [row["test"] for row in groups] == ["Welch t", "Fisher exact"]


def test_rows_of_means_are_no_cases_and_an_accent_has_one_spelling(tmp_path):
    rows = "a,M\u00fcller,1\nb,Mu\u0308ller,2\nMean,M\u00fcller,1.5\nSt. dev.,M\u00fcller,0.7\n"
    (tmp_path / "t.csv").write_text("case,method,mae\n" + rows, encoding="utf-8")
    assert Results.read([tmp_path / "t.csv"]).metric("mae") == {"Müller": [1, 2]}
