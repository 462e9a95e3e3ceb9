import json

import pytest
from mixed_oracle import Enumeration, generate_mixed_evidence, generate_mixed_network

import bayeswatch as bw


@pytest.mark.parametrize("seed", range(12))
def test_each_effect_equals_a_separate_query(seed):
    net = generate_mixed_network(seed, 3, 5)
    evidence = {k: v for k, v in generate_mixed_evidence(net, seed, 0.5, soft=False).items() if k not in ("x4", "v0")}
    if not (before := Enumeration(net, evidence)).possible:
        return
    result, prior = bw.explain(net, ["x4", "v0"], evidence, reverse_evidence=["x0", "v1"]), Enumeration(net)
    assert {name for name in result.moves if name in net.continuous} == {k for k in evidence if k in net.continuous}
    for name, (origin, destination) in result.moves.items():
        if name in net.continuous:
            step = prior.compute_moments(name)[1].item() ** 0.5
            assert (origin, destination) == pytest.approx((evidence[name], origin + (-step if name == "x0" else step)))
        moved = {name: destination}
        after = Enumeration(net, evidence | moved) if name in evidence else Enumeration(net, evidence, moved)
        mean, variance = after.compute_moments("x4")
        assert result["x4"][name] == pytest.approx((before.compute_moments("x4")[0] - mean).item(), abs=1e-9)
        assert result.after("x4", name).variance == pytest.approx(variance.item())
        if name != "v0":
            assert list(result.after("v0", name).values()) == pytest.approx(after.compute_probabilities("v0"), abs=1e-9)


def test_a_higher_mean_is_better_unless_the_target_is_reversed():
    nodes = {"sleep": bw.normal(7, 1), "stress": bw.normal(5, 2), "shoe": bw.normal(40, 3)}
    net = bw.build(nodes | {"mood": bw.normal(0, 1, {"sleep": 2, "stress": -0.5})})
    evidence = {"sleep": 6, "stress": 8, "shoe": 41}
    result = bw.explain(net, "mood", evidence, reverse_evidence="stress")
    assert result.format_sentences("mood") == [
        "The mean of mood is 8.",
        "If the finding on sleep were 7 instead of 6, the mean of mood would rise from 8 to 10.",
        "If the finding on stress were 6 instead of 8, the mean of mood would rise from 8 to 9.",
    ]
    assert json.loads(json.dumps(result.to_dict()))["mood"]["effects"] == {"sleep": -2, "stress": -1, "shoe": 0}
    assert result.to_frame()["benefit"].tolist() == [2, 1, 0]
    assert [cause[:2] for cause in bw.explain_why_good(net, "mood", evidence).causes("mood")] == [("sleep", -2)]


def test_move_that_violates_a_deterministic_equation_is_contradictory():
    net = bw.build({"x": bw.normal(0, 1), "twice": bw.normal(0, 0, {"x": 2}), "y": bw.normal(0, 1, {"x": 1})})
    assert bw.explain(net, "y", {"x": 1, "twice": 2}).contradictory == ("x", "twice")


def test_sentences_use_enough_digits_to_distinguish_values():
    net = bw.build({"x": bw.normal(0, 1), "y": bw.normal(100, 1, {"x": 0.002})})
    assert bw.explain(net, "y", {"x": 0}).causes("y")[0].sentence.endswith("from 100 to 100.002.")


def get_statistics(posterior):
    return list(posterior.values()) if isinstance(posterior, dict) else [posterior.mean]


@pytest.mark.parametrize("seed", range(24))
def test_batched_moves_equal_single_moves(seed):
    net = generate_mixed_network(seed, 5, 5, deterministic_fraction=0.3 * (seed % 3 == 0))
    evidence, targets = generate_mixed_evidence(net, seed), ["x4", "v4", "x2", "v1"]
    if not Enumeration(net, evidence).possible:
        return
    result = bw.explain(net, targets, evidence)
    for (name, (_, destination), observed), actual in result.list_moves():
        others = {key: value for key, value in evidence.items() if key != name}
        moved = {name: destination}
        answer = bw.query(net, targets, others | moved) if observed else bw.query(net, targets, others, do=moved)
        assert actual == pytest.approx(
            [item for target in targets for item in get_statistics(answer[target])], abs=1e-9
        )


@pytest.mark.parametrize("sd", [1, 0.03, 1e-4])
def test_intervention_on_a_state_with_negligible_posterior(sd):
    nodes = {"cause": bw.prior({"a": 0.5, "b": 0.5}), "other": bw.prior({"a": 0.25, "b": 0.75})}
    nodes["switch"] = bw.any_of({"cause": "a"}, ["a", "b"])
    nodes["reading"] = bw.conditional_normal("switch", {"a": bw.normal(0, sd), "b": bw.normal(3, sd)})
    rows = {("a", "a"): 1, ("a", "b"): 5, ("b", "a"): 10, ("b", "b"): 50}
    nodes["y"] = bw.conditional_normal(["switch", "other"], {key: bw.normal(mean, 1) for key, mean in rows.items()})
    result = bw.explain(bw.build(nodes), "y", {"cause": "a", "reading": 0}, include_list="switch")
    assert result["y"]["switch"] == pytest.approx(4 - 40)
