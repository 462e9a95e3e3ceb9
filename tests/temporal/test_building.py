import numpy as np
import pandas as pd
import pytest
from dynamic_oracle import make_local_level, make_random_dbn

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise

YES_NO = ["yes", "no"]
UNIFORM = bw.prior({"yes": 0.5, "no": 0.5})


def make_uniform_cpt(*parents):
    return bw.table(YES_NO, parents, np.full([2] * (len(parents) + 1), 0.5))


def test_initial_rules_apply_until_the_lagged_parents_exist():
    dbn = bw.dynamic(
        [{"x": UNIFORM, "s": UNIFORM}, {"x": make_uniform_cpt("x[t-1]")}],
        {"x": make_uniform_cpt("x[t-3]", "s"), "y": make_uniform_cpt("x")},
    )
    net = bw.unroll(dbn, 5)
    assert [net.parents(f"x[{step}]") for step in range(5)] == [(), ("x[0]",), ("x[1]",), ("x[0]", "s"), ("x[1]", "s")]
    assert (dbn.static, dbn.changing, dbn.lag, net.parents("y[0]")) == (("s",), ("x", "y"), 3, ("x[0]",))


@pytest.mark.parametrize(
    ("initial", "step", "message"),
    [
        ({}, {"x": make_uniform_cpt("x[t-1]")}, "needs a rule in initial"),
        ({"x": UNIFORM}, {"x": make_uniform_cpt("z[t-1]")}, r"'z\[t-1\]', which is not a variable"),
        ({"x": UNIFORM}, {"x": make_uniform_cpt("x[t+1]")}, "not a variable"),
        ({"x": UNIFORM}, {"x": make_uniform_cpt("x[0]")}, "name an earlier step as in"),
        ({"x": UNIFORM}, {"x": make_uniform_cpt("x[t-5000]")}, "the longest lag"),
        ({"x": make_uniform_cpt("x[t-1]")}, {"x": UNIFORM}, "before the first step"),
        ({"x": bw.prior({"no": 0.5, "yes": 0.5})}, {"x": UNIFORM}, "make them the same"),
        ({"y": make_uniform_cpt("x")}, {"x": UNIFORM}, "'y' is static.*put it in step"),
        ({"x": UNIFORM, "s": UNIFORM}, {"x": make_uniform_cpt("s[t-1]")}, "which is static"),
        ({"x": make_uniform_cpt("y")}, {"x": UNIFORM, "y": make_uniform_cpt("x")}, "cycle"),
        ({}, {"x[t]": UNIFORM}, "write 'x'"),
        ({"x": UNIFORM}, {}, "nothing changes"),
        ({}, {"x": bw.decision(YES_NO)}, "a dynamic network cannot have"),
        ("x", {"x": UNIFORM}, "initial must map"),
    ],
)
def test_invalid_networks_raise(initial, step, message):
    with pytest.raises(bw.InvalidNetwork, match=message):
        bw.dynamic(initial, step)


def test_static_queries_suggest_track_and_unroll():
    for run_query in (
        bw.query,
        lambda dbn: bw.predict(dbn, pd.DataFrame({"y": [1]}), "level"),
        lambda dbn: bw.sample(dbn, 3),
    ):
        with pytest.raises(bw.InvalidNetwork, match=r"track.*unroll"):
            run_query(make_local_level())
    with pytest.raises(bw.TooComplex):
        bw.unroll(make_local_level(), 10**9)


def make_published_dbn():
    risk = bw.dependency([({"smokes": ["yes"]}, {"relative_risk": 3})], {"yes": 0.1, "no": 0.9})
    return bw.dynamic(
        {"smokes": bw.prior({"yes": 0.2, "no": 0.8}), "pulse": UNIFORM},
        {
            "smokes": make_uniform_cpt("smokes[t-1]"),
            "cough": risk,
            "pulse": bw.any_of({"pulse[t-1]": "yes", "cough": "yes"}, YES_NO),
        },
        bins={"pulse": [np.inf, 100, 0]},
        labels={"pulse": bw.Label("Fast pulse")},
    )


def test_published_statistics_hold_at_the_first_step():
    assert bw.query(bw.unroll(make_published_dbn(), 2), "cough[0]")["cough[0]"]["yes"] == pytest.approx(0.1)
    assert [check.status for check in bw.audit(make_published_dbn())] == ["holds", "holds"]
    assert bw.track(make_published_dbn(), pd.DataFrame({"pulse": [80, 120]}), "pulse")["pulse=yes"].tolist() == [0, 1]


@pytest.mark.parametrize("format", ["yaml", "json"])
def test_round_trips(format):
    for dbn in (
        make_published_dbn(),
        bw.example("herd_monitoring"),
        *(make_random_dbn(seed, 3, 2) for seed in range(4)),
    ):
        loaded = parse(serialise(dbn, format), format)
        assert loaded == dbn
        assert (bw.describe(loaded), loaded.labels) == (bw.describe(dbn), dbn.labels)


def test_format_error_names_the_line():
    text = "bayeswatch: 1\ninitial:\n  x: {prior: {a: 1}}\nstep:\n  x: {priro: {a: 1}}\n"
    with pytest.raises(bw.FormatError, match=r"line 5: step.x.priro .* did you mean 'prior'"):
        parse(text.encode(), "yaml")


def test_describe_covers_initial_and_static_rules():
    assert bw.describe(make_local_level(), "level") == (
        "level[0] is normally distributed with mean 0 and standard deviation 10.\n"
        "At every other step, level is normally distributed with mean level[t-1] and standard deviation 0.5."
    )
    assert "It stays the same at every step." in bw.describe(bw.example("herd_monitoring"))


def test_static_network_cannot_be_unrolled():
    with pytest.raises(bw.InvalidNetwork, match="has no steps"):
        bw.unroll(bw.example("asia"), 2)
