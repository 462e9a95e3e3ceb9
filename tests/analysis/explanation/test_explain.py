import json

import numpy as np
import pytest
from oracle import compute_marginal, enumerate_joint, generate_evidence, generate_network, get_probabilities

import bayeswatch as bw


def find_mode_index(probabilities):
    return int(np.argmax(probabilities >= probabilities.max() - 1e-9))


def enumerate_moves(net, evidence, reverse, to_end):
    """Compute the joint weights after each move, by enumeration."""
    total = enumerate_joint(net, evidence)
    for name in net.variables:
        states, finding = net.states(name), evidence.get(name)
        observed = isinstance(finding, str)
        if not observed and not net.parents(name):
            continue
        origin = states.index(finding) if observed else find_mode_index(compute_marginal(net, total, name))
        end = 0 if name in reverse else len(states) - 1
        if origin != end:
            moved = {name: states[end if to_end else origin + np.sign(end - origin)]}
            after = enumerate_joint(net, evidence | moved) if observed else enumerate_joint(net, evidence, do=moved)
            yield name, (states[origin], moved[name]), after


@pytest.mark.usefixtures("strategy")
def test_effects_equal_enumeration():
    compared = contradictions = 0
    for seed in range(70):
        net = generate_network(seed)
        evidence = generate_evidence(net, seed)
        if not (total := enumerate_joint(net, evidence)).any():
            continue
        targets, reverse, to_end = net.variables[:3], net.variables[seed % 3 :: 3], seed % 4 == 0
        result = bw.explain(
            net, targets, evidence, reverse_evidence=reverse, reverse_explain_list=targets[2:], to_end=to_end
        )
        moves = list(enumerate_moves(net, evidence, reverse, to_end))
        assert set(result.contradictory) == {name for name, _, after in moves if not after.any()}, seed
        assert result.moves == {name: move for name, move, after in moves if after.any()}
        contradictions += len(result.contradictory)
        for target, sign in zip(targets, (1, 1, -1), strict=True):
            before = compute_marginal(net, total, target)
            state = find_mode_index(before)
            posteriors_after = {
                name: compute_marginal(net, w, target) for name, _, w in moves if name != target and w.any()
            }
            effects = {name: sign * (before[state] - after[state]) for name, after in posteriors_after.items()}
            assert result.state(target) == net.states(target)[state]
            assert result[target] == pytest.approx(effects, abs=1e-9), seed
            assert get_probabilities(result[target]) == sorted(get_probabilities(result[target]), key=abs, reverse=True)
            for name, after in posteriors_after.items():
                assert get_probabilities(result.after(target, name)) == pytest.approx(after, abs=1e-9)
            helpful = {
                name: before[0] - after[0]
                for name, after in posteriors_after.items()
                if sign * (before[0] - after[0]) > 1e-12
            }
            assert {cause.variable: cause.benefit for cause in result.causes(target)} == pytest.approx(
                helpful, abs=1e-9
            )
            compared += len(effects)
    assert compared > 300
    assert contradictions > 5


@pytest.fixture
def clinic():
    return bw.build(
        {
            "smoking": bw.prior({"heavy": 0.1, "light": 0.2, "never": 0.7}),
            "exercise": bw.prior({"none": 0.4, "some": 0.6}),
            "disease": bw.table(
                ["present", "absent"],
                ["smoking", "exercise"],
                [[[0.4, 0.6], [0.3, 0.7]], [[0.2, 0.8], [0.15, 0.85]], [[0.1, 0.9], [0.05, 0.95]]],
            ),
        }
    )


def test_benefits_refer_to_the_outcome_and_effects_to_the_mode(clinic):
    result = bw.explain_why_bad(clinic, "disease", {"smoking": "heavy", "exercise": "none"})
    assert result.state("disease") == "absent"
    assert result["disease"] == pytest.approx({"smoking": -0.2, "exercise": -0.1})
    assert [cause.variable for cause in result.causes("disease")] == ["smoking", "exercise"]
    assert result.causes("disease")[0].sentence == (
        "If the finding on smoking were light instead of heavy, "
        "the chance that disease is present would fall from 40% to 20%."
    )
    assert result.to_frame()["benefit"].tolist() == pytest.approx([0.2, 0.1])
    assert json.loads(json.dumps(result.to_dict()))["disease"]["causes"][0]["to_state"] == "light"


def test_why_good_lists_only_harmful_moves(clinic):
    result = bw.explain_why_good(clinic, "disease", {"smoking": "never", "exercise": "none"}, to_end=True)
    (cause,) = result.causes("disease")
    assert (cause.variable, cause.to_state, cause.benefit) == ("smoking", "heavy", pytest.approx(-0.3))
    assert "would rise from 10% to 40%" in str(result)


def test_include_list_limits_the_moves(clinic):
    result = bw.explain(clinic, "disease", {"smoking": "heavy", "exercise": "none"}, include_list=["exercise"])
    assert list(result["disease"]) == ["exercise"]


def test_explanation_without_moves(clinic):
    result = bw.explain(clinic, "disease")
    assert result["disease"] == {}
    assert "No single move would lower it." in str(result)


@pytest.mark.parametrize("option", ["include_list", "reverse_evidence", "reverse_explain_list"])
def test_misspelt_name_raises(clinic, option):
    with pytest.raises(bw.InvalidEvidence, match="did you mean 'smoking'"):
        bw.explain(clinic, "disease", {}, **{option: ["smokng"]})


def test_covid_explanations_match_the_corpus(corpus):
    net = bw.load(corpus / "health/covid.pb.gz")
    cases = json.loads((corpus / "health/covid.explanations.json").read_text())
    assert len(cases) == 18
    for case in cases:
        for direction, explain in (("why_bad", bw.explain_why_bad), ("why_good", bw.explain_why_good)):
            result = explain(net, case["targets"], case["evidence"])
            for target, expected in case[direction].items():
                actual, reference_effects = (
                    {name: effect for name, effect in effects.items() if name not in case["near_ties"]}
                    for effects in (result[target], expected)
                )
                # The corpus gives some impossible moves an effect of zero: its oracle pruned the contradiction.
                actual |= {name: result[target][name] for name in result.contradictory if name in reference_effects}
                assert actual == pytest.approx(reference_effects, abs=1e-6)


@pytest.mark.usefixtures("strategy")
def test_intervened_target_has_a_point_mass_on_its_new_state():
    result = bw.explain(bw.example("asia"), ["xray", "dysp"], {"lung": "yes"})
    after = {tried.variable: statistics for tried, statistics in result.list_moves()}
    assert after["xray"] == pytest.approx([0, 1, *result.before("dysp").values()])
