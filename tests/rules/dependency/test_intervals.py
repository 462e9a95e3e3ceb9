import pytest

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise


def build_with_statistic(**values):
    risk = bw.dependency([({"smoker": "yes"}, values)], {"yes": 0.3, "no": 0.7})
    return bw.build({"smoker": bw.prior({"yes": 0.2, "no": 0.8}), "ill": risk})


def test_a_ratio_may_change_only_within_its_interval():
    # At most all smokers are ill, which leaves the others a risk of 0.1 / 0.8: a ratio of 8.
    net = build_with_statistic(relative_risk=10, interval=(7, 25), ci=95)
    assert (bw.audit(net)[1].achieved, bw.audit(net)[1].status) == (pytest.approx(8, rel=1e-3), "within interval")
    assert "10 (7 to 25 at 95% confidence)" in bw.describe(net, "ill")
    for format in ("yaml", "json"):
        assert bw.describe(parse(serialise(net, format), format)) == bw.describe(net)
    with pytest.raises(bw.InvalidNetwork, match="cannot all hold"):
        build_with_statistic(relative_risk=10, interval=(9, 25))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"relative_risk": 2, "ci": (1.5, 2.4)}, "as the interval"),
        ({"relative_risk": 2, "interval": 1.5}, "its two ends"),
        ({"relative_risk": 2, "interval": (2.4, 1.5)}, "the lower end first"),
        ({"relative_risk": 2, "interval": (1.5, 2.4), "plus_minus": 1}, "in place of plus_minus"),
        ({"sensitivity": 0.8, "specificity": 0.8, "interval": (0.7, 0.9)}, "for a ratio"),
        ({"hazard_ratio": 2}, "not supported"),
    ],
)
def test_a_malformed_interval_or_measure_is_rejected_with_a_hint(values, message):
    with pytest.raises(bw.InvalidNetwork, match=message):
        build_with_statistic(**values)
