import json
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from networks import YES_NO, build_ab_and_c, build_chain, build_grid, build_sprinkler
from oracle import enumerate_joint, generate_evidence, generate_network, get_probabilities

import bayeswatch as bw


def build_naive_bayes(*groups):
    """Build a class with `count` children for each `(count, rows)`, and evidence that all are in their first state."""
    rows = [table for count, table in groups for _ in range(count)]
    children = {f"child{index}": bw.table(YES_NO, ["class"], table) for index, table in enumerate(rows)}
    return bw.build({"class": bw.prior({"a": 0.3, "b": 0.7}), **children}), dict.fromkeys(children, "yes")


def test_an_unconnected_variable_changes_nothing():
    assert bw.query(build_ab_and_c(), "B")["B"][0] == pytest.approx(0.41)


def test_sprinkler():
    assert bw.query(build_sprinkler())["W"][1] == pytest.approx(0.6471)
    assert bw.query(build_sprinkler(), "W", {"R": 1}, do={"S": 1})["W"][1] == pytest.approx(0.99)
    assert bw.query(build_sprinkler(), "C", do={"S": 1})["C"][1] == pytest.approx(0.5)


def test_impossible_evidence_names_a_smallest_set():
    evidence = {"smoke": "yes", "either": "yes", "asia": "no", "lung": "no", "tub": "no"}
    with pytest.raises(bw.ImpossibleEvidence, match="tub=no, lung=no and either=yes cannot hold together") as error:
        bw.query(bw.example("asia"), "dysp", evidence)
    assert set(error.value.conflict) == {"either", "lung", "tub"}


def test_many_rare_findings_do_not_underflow():
    net, evidence = build_naive_bayes((400, [[0.01, 0.99], [0.01, 0.99]]))
    answer = bw.query(net, "class", evidence)
    assert get_probabilities(answer["class"]) == pytest.approx([0.3, 0.7])
    assert answer.log_evidence == pytest.approx(400 * math.log(0.01))


def test_state_recovers_from_a_probability_below_float_range():
    for_a, for_b = [[0.9, 0.1], [0.001, 0.999]], [[0.001, 0.999], [0.9, 0.1]]
    net, evidence = build_naive_bayes((300, for_a), (300, for_b))
    assert get_probabilities(bw.query(net, "class", evidence)["class"]) == pytest.approx([0.3, 0.7])
    assert bw.most_probable(net, evidence).probability == pytest.approx(0.7)
    assert (bw.sample(net, 2000, evidence, seed=0)["class"] == "b").mean() == pytest.approx(0.7, abs=0.04)
    assert bw.explain(net, "class", evidence).after("class", "child0")["b"] > 0.999
    net, evidence = build_naive_bayes((300, for_a), (1, [[0, 1], [0.5, 0.5]]))
    assert get_probabilities(bw.query(net, "class", evidence)["class"]) == [0, 1]


def test_soft_evidence_does_not_affect_later_queries():
    net = build_ab_and_c()
    assert bw.query(net, "A", {"B": {0: 0.8, 1: 0.2}})["A"][0] == pytest.approx(0.3 * 0.74 / (0.3 * 0.74 + 0.7 * 0.32))
    assert bw.query(net, "A")["A"][0] == pytest.approx(0.3)


def test_a_long_chain_costs_linear_work():
    net = build_chain(10_000)
    answer = bw.query(net, evidence={"x0": "yes"})
    assert [answer[f"x{index}"]["yes"] for index in (1, 5, 9999)] == pytest.approx(
        [0.75 + 0.25 * 0.6**index for index in (1, 5, 9999)]
    )
    assert bw.plan(net).work < 11 * bw.plan(build_chain(1000)).work


@pytest.mark.parametrize("finding", [2, 2.0, "2", np.int64(2), np.float32(2), [2], {2: 1}])
def test_a_number_names_a_state_by_its_text(finding):
    net = bw.build({"x": bw.prior({2: 0.5, 1: 0.25, 0: 0.25})})
    assert bw.query(net, evidence={"x": finding})["x"] == {"2": 1, "1": 0, "0": 0}


def test_a_boolean_names_a_state_by_its_text_and_never_by_position():
    net = bw.build({"x": bw.prior({"TRUE": 0.5, "FALSE": 0.5}), "y": bw.prior({"a": 0.5, "b": 0.5})})
    assert bw.query(net, "x", {"x": True})["x"]["TRUE"] == 1
    for index in (True, 0, 1):
        with pytest.raises(bw.InvalidEvidence, match="no state"):
            bw.query(net, "y", {"y": index})


@pytest.mark.parametrize("unknown", [None, math.nan, pd.NA])
def test_none_is_not_observed(unknown):
    assert bw.query(build_ab_and_c(), "B", {"A": unknown})["B"][0] == pytest.approx(0.41)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": "lungs"}, "no variable 'lungs'; did you mean 'lung'"),
        ({"targets": [["lung"]]}, "no variable"),
        ({"evidence": {"smokes": "yes"}}, "did you mean 'smoke'"),
        ({"evidence": {"smoke": "Yes"}}, "'smoke' has no state 'Yes'; did you mean 'yes'"),
        ({"evidence": {"smoke": {"yes", "sometimes"}}}, "no state 'sometimes'; choose from 'yes', 'no'"),
        ({"evidence": {"smoke": set()}}, "allows none of its states"),
        ({"evidence": {"smoke": {"yes": -1, "no": 1}}}, "likelihood of smoke=yes"),
        ({"evidence": {"smoke": {"yes": math.nan}}}, "finite number"),
        ({"evidence": {"smoke": bw.Between(0, 1)}}, "has no bins"),
        ({"evidence": ["smoke"]}, "must map variables to states"),
        ({"evidence": {"smoke": "yes"}, "do": {"smoke": "no"}}, "do sets smoke=no, but the evidence says smoke=yes"),
        ({"series": {"smoke": [1, 2]}}, "'smoke' has no monitor"),
        ({"method": "exakt"}, "did you mean 'exact'"),
        ({"method": "sampling", "samples": 0}, "samples must be an integer"),
        ({"method": "sampling", "seed": -1}, "seed must be an integer"),
    ],
)
def test_invalid_query_names_its_cause(arguments, message):
    with pytest.raises(bw.InvalidEvidence, match=message):
        bw.query(bw.example("asia"), **arguments)


class TestBins:
    net = bw.build({"age": bw.prior({"old": 0.2, "adult": 0.5, "child": 0.3})}, bins={"age": [120, 65, 18, 0]})

    @pytest.mark.parametrize(
        ("age", "state"), [(0, "child"), (17.9, "child"), (18, "adult"), ("65", "old"), (120, "old")]
    )
    def test_a_number_falls_in_its_bin(self, age, state):
        assert bw.query(self.net, evidence={"age": age})["age"][state] == 1

    def test_an_interval_must_align_with_bin_edges(self):
        assert get_probabilities(bw.query(self.net, evidence={"age": bw.Between(high=65)})["age"]) == pytest.approx(
            [0, 0.625, 0.375]
        )
        assert bw.query(self.net, evidence={"age": bw.Between(20, 30)})["age"]["adult"] == 1
        with pytest.raises(bw.InvalidEvidence, match="only part of a bin"):
            bw.query(self.net, evidence={"age": bw.Between(10, 30)})

    def test_number_outside_the_bins_raises(self):
        with pytest.raises(bw.InvalidEvidence, match="-1 is outside the bins of 'age', which run from 0 to 120"):
            bw.query(self.net, evidence={"age": -1})


class TestSeries:
    net = bw.build(
        {"pulse": bw.prior({"odd": 0.1, "so_so": 0.2, "fine": 0.7}), "oxygen": bw.prior({"low": 0.1, "fine": 0.9})},
        {
            "pulse": bw.Monitor([bw.detectors.InterQuartileRange()]),
            "oxygen": bw.Monitor([bw.detectors.Threshold(low=93)]),
        },
    )
    calm = (60, 62, 61, 63) * 5

    def test_a_verdict_replaces_the_finding(self):
        answer = bw.query(self.net, evidence={"pulse": {"fine": 9, "so_so": 1}}, series={"pulse": [*self.calm, 140]})
        assert answer["pulse"]["odd"] == 1
        assert answer.log_evidence == pytest.approx(math.log(0.1))
        assert answer.anomalies["pulse"].sentence in str(answer)

    def test_normal_is_the_last_state_and_two_series_work_together(self):
        answer = bw.query(self.net, series={"pulse": self.calm, "oxygen": [97, 90]})
        assert (answer["pulse"]["fine"], answer["oxygen"]["low"]) == (1, 1)

    def test_samples_follow_the_verdict(self):
        series = {"oxygen": [97, 90]}
        assert set(bw.sample(self.net, 50, series=series)["oxygen"]) == {"low"}
        assert set(next(bw.sample_batches(self.net, 50, series=series))["oxygen"]) == {"low"}

    def test_too_little_history_decides_nothing(self):
        assert bw.query(self.net, series={"pulse": [60, 61]})["pulse"]["odd"] == pytest.approx(0.1)
        assert bw.query(self.net, evidence={"pulse": "so_so"}, series={"pulse": [60]})["pulse"]["so_so"] == 1

    def test_a_series_may_be_a_file(self, tmp_path):
        (path := tmp_path / "oxygen.csv").write_text("time;spo2\n2026-01-02 10:00;91,5\n2026-01-02 09:00;97\n")
        assert bw.detect_anomalies(self.net, {"oxygen": path})["oxygen"].flags.tolist() == [True, False]

    def test_a_bad_reading_names_its_variable(self):
        with pytest.raises(bw.InvalidData, match="series of 'pulse'"):
            bw.detect_anomalies(self.net, {"pulse": [60, "fast"]})


def test_an_answer_is_a_mapping_that_prints_and_converts():
    net = bw.build({"<b>": bw.prior({"a": 0.25, "b": 0.75})})
    answer = bw.query(net)
    assert json.dumps(answer["<b>"]) == '{"a": 0.25, "b": 0.75}'
    assert answer.to_frame().values.tolist() == [["<b>", "a", 0.25], ["<b>", "b", 0.75]]
    assert "0.25" in repr(answer)
    assert "&lt;b&gt;" in answer._repr_html_()
    assert (answer.approximate, answer.get("other"), answer["<b>"].most_probable) == (False, None, "b")
    with pytest.raises(bw.InvalidEvidence, match="no entry for 'c'"):
        answer["<b>"]["c"]


def test_joint_map_differs_from_the_marginal_modes():
    net = bw.build({"a": bw.prior({0: 3 / 7, 1: 4 / 7}), "b": bw.table([0, 1], "a", [[0, 1], [0.5, 0.5]])})
    assert bw.most_probable(net).states == {"a": "0", "b": "1"}
    assert bw.most_probable(net, over="a").states == {"a": "1"}
    assert bw.joint(net, ["b", "a"])[1, 0] == pytest.approx(3 / 7)


def test_a_variable_with_a_single_state_is_sampled_under_evidence():
    children = {"b": bw.table(YES_NO, "a", [[0.5, 0.5]]), "c": bw.table(YES_NO, "a", [[0.9, 0.1]])}
    cases = bw.sample(bw.build({"a": bw.prior({"only": 1}), **children}), 1000, {"b": "yes"}, seed=1)
    assert (cases["a"] == "only").all()
    assert (cases["c"] == "yes").mean() == pytest.approx(0.9, abs=0.03)


def test_a_network_survives_pickling_after_use():
    net = build_sprinkler()
    before = bw.query(net).to_dict()
    assert bw.query(pickle.loads(pickle.dumps(net))).to_dict() == before


def test_eight_threads_share_one_network():
    queries = [generate_evidence(build_grid(11), seed, 0.1) for seed in range(40)]
    sequential, concurrent = build_grid(11), build_grid(11)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda evidence: bw.query(concurrent, None, evidence).to_dict(), queries * 3))
    assert answers == [bw.query(sequential, None, evidence).to_dict() for evidence in queries] * 3


class TestApproximate:
    def test_sampling_is_within_its_standard_errors(self):
        misses = verified_count = 0
        for seed in range(25):
            net = generate_network(seed)
            evidence, do = generate_evidence(net, seed, 0.2), {}
            if net.variables[0] not in evidence:
                do = {net.variables[0]: net.states(net.variables[0])[0]}
            if enumerate_joint(net, evidence, do).sum() < 0.01:
                continue
            exact = bw.query(net, None, evidence, do=do)
            answer = bw.query(net, None, evidence, do=do, method="sampling", samples=20_000, seed=seed)
            assert 100 < answer.effective_sample_size <= 20_000.001
            assert answer.log_evidence == pytest.approx(exact.log_evidence, abs=0.2)
            for name, state, p in exact._get_rows():
                if 0.01 < p < 0.99:
                    error = abs(answer[name][state] - p) / answer.standard_errors[name][state]
                    assert error < 5
                    misses, verified_count = misses + (error > 1), verified_count + 1
        assert 0.2 < misses / verified_count < 0.45

    def test_loopy_is_exact_without_loops(self):
        for seed in range(30):
            net = generate_network(seed, max_parents=1)
            if enumerate_joint(net, evidence := generate_evidence(net, seed)).any():
                answer, exact = bw.query(net, None, evidence, method="loopy"), bw.query(net, None, evidence)
                assert answer.converged
                assert all(answer[name] == pytest.approx(exact[name], abs=1e-8) for name in exact)

    def test_loopy_reports_non_convergence(self):
        net, evidence = build_grid(6), {"g5_5": 0, "g3_4": 1}
        assert "did NOT converge" in str(bw.query(net, None, evidence, method="loopy", max_iterations=1))
        answer = bw.query(net, "g2_2", evidence, method="loopy")
        assert answer.converged
        assert answer["g2_2"] == pytest.approx(bw.query(net, "g2_2", evidence)["g2_2"], abs=0.02)

    @pytest.mark.parametrize("method", ["sampling", "loopy"])
    def test_result_is_marked_approximate_and_impossible_evidence_raises(self, method):
        answer = bw.query(build_sprinkler(), method=method)
        assert answer.approximate
        assert "Approximate" in repr(answer)
        with pytest.raises(bw.ImpossibleEvidence):
            bw.query(build_sprinkler(), "C", {"S": 0, "R": 0, "W": 1}, method=method)

    def test_a_seed_repeats_the_samples(self):
        first, second = (bw.query(build_sprinkler(), method="sampling", seed=3).to_dict() for _ in range(2))
        assert first == second
        assert bw.sample(build_sprinkler(), 50, {"W": 1}, seed=3).equals(
            bw.sample(build_sprinkler(), 50, {"W": 1}, seed=3)
        )
