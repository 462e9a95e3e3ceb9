"""Explanations and effects on networks whose states do not run from worst to best."""

import numpy as np
import pandas as pd
import pytest
from oracle import compute_marginal, enumerate_joint, generate_evidence, generate_network, get_probabilities

import bayeswatch as bw


@pytest.fixture(scope="module")
def smokers():
    rng = np.random.default_rng(0)
    smokes = rng.random(3000) < 0.4
    return pd.DataFrame({"smoker": smokes, "cancer": rng.random(3000) < np.where(smokes, 0.3, 0.02)})


def fit_smokers(smokers, negative="no", affirmative="yes"):
    return bw.fit(bw.Graph.parse("[smoker][cancer|smoker]"), smokers.map(lambda x: affirmative if x else negative))


def reload_network(net, path):
    bw.save(net, path)
    return bw.load(path)


@pytest.mark.parametrize(
    ("negative", "affirmative"),
    [("no", "yes"), ("No", "Yes"), (0, 1), (False, True), ("absent", "present"), ("negative", "positive")],
)
@pytest.mark.parametrize("extension", ["yaml", "json", "bif", "net", "xdsl"])
def test_outcome_of_a_learned_pair_is_its_affirmative_state(smokers, negative, affirmative, extension, tmp_path):
    fitted = fit_smokers(smokers, negative, affirmative)
    for net in fitted, reload_network(fitted, tmp_path / f"net.{extension}"), bw.build(bw.rules_of(fitted)):
        (cause,) = bw.explain(net, "cancer", {"smoker": affirmative}).causes("cancer")
        assert (cause.variable, cause.to_state, cause.target_state) == ("smoker", str(negative), str(affirmative))
        assert cause.benefit == pytest.approx(-smokers.groupby("smoker")["cancer"].mean().diff(-1).iloc[0], abs=0.005)
        assert bw.explain(net, "cancer", {"smoker": negative}).causes("cancer") == []
        (harm,) = bw.explain_why_good(net, "cancer", {"smoker": negative}).causes("cancer")
        assert harm.to_state == str(affirmative)


def test_the_other_analyses_take_the_same_outcome(smokers):
    net = fit_smokers(smokers)
    assert bw.sensitivity(net, "cancer").state == "yes"
    assert bw.distinguishing_states(net, "cancer")[0][:2] == ("smoker", "yes")


@pytest.mark.parametrize("kind", ["learnt", "authored"])
def test_an_ambiguous_outcome_must_be_named(smokers, kind):
    net, states = fit_smokers(smokers, "clear", "ill"), ("clear", "ill")
    if kind == "authored":
        states = "no", "yes"
        rules = {"smoker": bw.prior({"no": 0.6, "yes": 0.4})}
        net = bw.build(rules | {"cancer": bw.table(states, ["smoker"], [[0.98, 0.02], [0.7, 0.3]])})
    with pytest.raises(bw.InvalidEvidence, match=r"states of 'cancer'.*targets=\{'cancer': "):
        bw.explain(net, "cancer", {"smoker": states[1]})
    for analyse in bw.sensitivity, bw.distinguishing_states:
        with pytest.raises(bw.InvalidEvidence, match="state="):
            analyse(net, "cancer")
    result = bw.explain(net, {"cancer": states[1]}, {"smoker": states[1]})
    assert (result.outcome("cancer"), result.causes("cancer")[0].to_state) == (states[1], states[0])


@pytest.mark.parametrize("extension", ["yaml", "json"])
def test_a_declared_outcome_is_saved(extension, tmp_path):
    rules = {
        "age": bw.prior({"old": 0.3, "young": 0.7}),
        "stroke": bw.table(["no", "yes"], ["age"], [[0.9, 0.1], [1, 0]]),
    }
    net = reload_network(bw.build(rules, outcomes={"stroke": "yes"}), tmp_path / f"net.{extension}")
    assert bw.explain(net, "stroke", {"age": "old"}).causes("stroke")[0].benefit == pytest.approx(0.1)
    with pytest.raises(bw.InvalidNetwork, match=r"outcome of 'stroke'.*no state 'yse'"):
        bw.build(rules, outcomes={"stroke": "yse"})


@pytest.mark.usefixtures("strategy")
def test_a_variable_without_a_direction_takes_its_best_move_for_each_target(tmp_path):
    compared_count = 0
    for seed in range(25):
        net = reload_network(generate_network(seed), tmp_path / "net.net")
        evidence = generate_evidence(net, seed, soft=False)
        if not (total := enumerate_joint(net, evidence)).any():
            continue
        targets = {name: net.states(name)[-1] for name in net.variables[:2]}
        result = bw.explain(net, targets, evidence, reverse_explain_list=net.variables[1])
        for target, sign in zip(targets, (1, -1), strict=True):
            before, expected = compute_marginal(net, total, target)[-1], {}
            for name in (name for name in net.variables if name != target and (name in evidence or net.parents(name))):
                posterior = compute_marginal(net, total, name)
                origin = net.states(name)[np.argmax(posterior >= posterior.max() - 1e-9)]
                moved = [
                    enumerate_joint(net, evidence | {name: state})
                    if name in evidence
                    else enumerate_joint(net, evidence, {name: state})
                    for state in set(net.states(name)) - {origin}
                ]
                gains = [sign * (before - compute_marginal(net, joint, target)[-1]) for joint in moved if joint.any()]
                if max(gains, default=0) > 1e-12:
                    expected[name] = sign * max(gains)
            assert {cause.variable: cause.benefit for cause in result.causes(target)} == pytest.approx(expected), seed
            for cause in result.causes(target):
                assert get_probabilities(result.after(target, cause.variable))[-1] == pytest.approx(cause.after)
            compared_count += len(expected)
    assert compared_count > 20


def test_learned_continuous_variable_moves_in_both_directions(smokers):
    noise = np.random.default_rng(1).normal(size=len(smokers))
    net = bw.fit(
        bw.Graph.parse("[cancer][marker|cancer]"), smokers[["cancer"]].assign(marker=smokers["cancer"] * 2 + noise)
    )
    (cause,) = bw.explain(net, "cancer", {"marker": 2.0}).causes("cancer")
    assert cause.to_state < cause.from_state
    assert cause.after == pytest.approx(bw.query(net, "cancer", {"marker": cause.to_state})["cancer"][True])


def test_fallback_observes_a_hidden_variable_at_its_mode():
    net = bw.example("asia")
    _, first, *_ = bw.explain(net, "dysp").format_sentences("dysp")
    assert first.startswith("If bronc were found to be no")
    assert first.endswith("from 43.6% to 13.2%.")
    assert compute_marginal(net, enumerate_joint(net, {"bronc": "no"}), "dysp")[0] == pytest.approx(0.132, abs=5e-4)


def test_new_findings_equal_enumeration():
    compared_count = 0
    for seed in range(60):
        net = generate_network(seed)
        if not enumerate_joint(net, evidence := generate_evidence(net, seed)).any():
            continue
        result = bw.explain(net, net.variables[:4], evidence)
        for target in (target for target in result if not result.causes(target)):
            for cause in result.list_displayed_causes(target):
                expected = compute_marginal(
                    net, enumerate_joint(net, evidence | {cause.variable: cause.to_state}), target
                )[0]
                assert cause.after == pytest.approx(expected, abs=1e-9)
                compared_count += 1
    assert compared_count > 5


def test_replaced_finding_is_not_described_as_an_intervention():
    evidence = {"age": 71, "smoking": "never", "cough": "yes", "breathlessness": "yes", "oxygen": "low"}
    result = bw.explain(
        bw.example("covid"), "severe_covid", evidence, reverse_evidence="smoking", include_list="smoking"
    )
    assert result.causes("severe_covid")[0].sentence.startswith(
        "If the finding on smoking were former instead of never"
    )


@pytest.mark.parametrize(("untreated", "treated"), [(0, 1), ("no", "yes"), (False, True), ("control", "drug")])
def test_the_baseline_of_an_effect_is_the_untreated_state(smokers, untreated, treated):
    gain = 3 * smokers["smoker"] + np.random.default_rng(2).normal(size=len(smokers))
    data = pd.DataFrame({"treatment": smokers["smoker"].map({False: untreated, True: treated}), "gain": gain})
    effect = bw.causal_effect(bw.fit(bw.Graph.parse("[treatment][gain|treatment]"), data), "treatment", "gain")
    assert effect.difference() == pytest.approx(3, abs=0.15)
    assert effect.baseline == str(untreated)
    assert f"against treatment={untreated}" in str(effect)


def test_an_effect_has_no_sign_until_its_baseline_and_outcome_are_known(smokers):
    effect = bw.causal_effect(fit_smokers(smokers, "a", "b"), "smoker", "cancer")
    with pytest.raises(bw.InvalidEvidence, match="baseline="):
        effect.difference(state="b")
    with pytest.raises(bw.InvalidEvidence, match="state="):
        effect.difference("a")
    assert effect.difference("a", "b") == pytest.approx(-0.28, abs=0.05)
    assert bw.causal_effect(fit_smokers(smokers), "smoker", "cancer").difference() == pytest.approx(0.28, abs=0.05)
