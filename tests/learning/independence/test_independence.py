import pandas as pd
import pytest
from networks import build_grid
from scipy.stats import chi2_contingency

import bayeswatch as bw

DATA = bw.sample(build_grid(2, states=3), 2000, seed=0)


@pytest.mark.parametrize(("test", "kind"), [("mi", "log-likelihood"), ("x2", "pearson")])
def test_statistics_add_up_over_the_strata_as_in_scipy(test, kind):
    strata = [pd.crosstab(rows["g0_0"], rows["g1_1"]) for _, rows in DATA.groupby("g0_1")]
    statistic = sum(chi2_contingency(table, lambda_=kind).statistic for table in strata)
    result = bw.independence_test(DATA, "g0_0", "g1_1", "g0_1", test=test)
    assert (result.statistic, result.df, result.cases) == pytest.approx((statistic, 12, 2000))
    assert result.to_frame().loc[0, "p"] == result.p


def test_available_cases_are_used_and_counted():
    incomplete = DATA.copy()
    incomplete.loc[:99, "g0_0"] = incomplete.loc[50:199, "g0_1"] = incomplete.loc[500:, "g1_0"] = None
    result = bw.independence_test(bw.Dataset.read(incomplete), "g0_0", "g1_1", ["g0_1"])
    assert result == bw.independence_test(DATA[200:], "g0_0", "g1_1", ["g0_1"])
    assert result.cases == 1800


def test_a_constant_is_independent_of_everything():
    assert bw.independence_test(DATA.assign(k="same"), "k", "g0_0").p == 1


def test_invalid_arguments_are_rejected():
    with pytest.raises(bw.InvalidEvidence, match="'g0_0' can appear only once"):
        bw.independence_test(DATA, "g0_0", "g0_1", ["g0_0"])
    with pytest.raises(bw.InvalidData, match="no row has a value in all of"):
        bw.independence_test(pd.DataFrame({"a": [1, 2, None], "b": [None, None, 1]}), "a", "b")
    with pytest.raises(bw.InvalidData, match="must return a p-value"):
        bw.independence_test(DATA, "g0_0", "g0_1", test=lambda *_: 2)
