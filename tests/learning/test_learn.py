import numpy as np
import pandas as pd
import pytest
from networks import build_grid

import bayeswatch as bw

DATA = bw.sample(build_grid(2), 2000, seed=1)
AGES = np.random.default_rng(0).uniform(0, 90, 1000)
MEASURED = pd.DataFrame({"age": AGES, "old": np.where(AGES >= 60, "yes", "no")})


def test_learn_equals_learn_structure_and_fit():
    data, options = DATA.assign(n=np.arange(2000) % 3), {"weights": "n"}
    net = bw.learn(data, "hc", max_parents=1, prior=0, **options)
    assert net.graph == bw.learn_structure(data, "hc", max_parents=1, **options)
    for name in net.variables:
        np.testing.assert_allclose(net.table(name), bw.fit(net.graph, data, prior=0, **options).table(name))


def test_binned_columns_take_raw_numbers():
    net = bw.learn(MEASURED, bins={"age": [0, 30, 60, 90]})
    assert bw.query(net, "old", {"age": 71.5})["old"]["yes"] > 0.99
    assert len(bw.learn_structure(MEASURED, bins=3).arcs) == 1
    assert bw.bootstrap(MEASURED, bins=3, replicates=3)["age", "old"].strength == 1
    assert bw.cross_validate(MEASURED, bins={"age": [0, 60, 90]}, targets=["old", "age"]).errors == {"old": 0, "age": 0}


def test_a_latent_class_is_found():
    child = bw.table(["a", "b"], ["h"], [[0.9, 0.1], [0.15, 0.85]])
    net = bw.build({"h": bw.prior({"0": 0.2, "1": 0.8})} | dict.fromkeys("wxyz", child))
    data = bw.sample(net, 5000, seed=1).drop(columns="h")
    for options in [{"algorithm": "naive", "target": "h"}, {"require": [("h", name) for name in "wxy"]}]:
        actual = bw.learn(data, latent={"h": 2}, **options)
        assert actual.graph == net.graph
        assert sorted(actual.table("h")) == pytest.approx([0.2, 0.8], abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latent": {"h": 2}}, "name children in require="),
        ({"expert_weight": 5}, r"give the network to fit\(\)"),
        ({"bin": 3}, "did you mean 'bins'"),
        ({"prior": -1}, "prior"),
        ({"latent": 3}, "latent must map"),
    ],
)
def test_invalid_options_are_named_in_the_error(options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.learn(DATA, **options)


def test_sequence_implies_one_lag():
    diaries = DATA[:400].assign(who=np.arange(400) // 100)
    assert bw.learn(diaries, sequence="who") == bw.learn(diaries, sequence="who", lags=1)
    assert isinstance(bw.learn(DATA, sequence=None), bw.Network)
