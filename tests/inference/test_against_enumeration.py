import math

import numpy as np
import pytest
from oracle import compute_marginal, enumerate_joint, generate_evidence, generate_network, get_probabilities

import bayeswatch as bw

pytestmark = pytest.mark.usefixtures("strategy")

SEEDS = range(60)


def generate_possible_cases(fraction=0.3, soft=True):
    for seed in SEEDS:
        net = generate_network(seed)
        evidence = generate_evidence(net, seed, fraction, soft)
        if (total := enumerate_joint(net, evidence)).any():
            yield seed, net, evidence, total


def test_posteriors_and_the_probability_of_the_evidence():
    for seed, net, evidence, total in generate_possible_cases():
        for targets in (None, net.variables[seed % 8], net.variables[:3]):
            answer = bw.query(net, targets, evidence)
            for name in answer:
                assert get_probabilities(answer[name]) == pytest.approx(compute_marginal(net, total, name), abs=1e-9), (
                    seed
                )
            assert answer.log_evidence == pytest.approx(math.log(total.sum()), abs=1e-9)


def test_impossible_evidence_names_a_smallest_conflict_whatever_the_target():
    impossible_count = 0
    for seed in SEEDS:
        net = generate_network(seed)
        evidence = generate_evidence(net, seed, 0.6)
        if not enumerate_joint(net, evidence).any():
            impossible_count += 1
            with pytest.raises(bw.ImpossibleEvidence) as error:
                bw.query(net, net.variables[0], evidence)
            conflict = {name: evidence[name] for name in error.value.conflict}
            assert not enumerate_joint(net, conflict).any()
            for omitted in conflict:
                assert enumerate_joint(net, {name: conflict[name] for name in conflict if name != omitted}).any()
    assert impossible_count > 10


def test_interventions():
    for seed in SEEDS:
        net = generate_network(seed)
        do = {name: net.states(name)[-1] for name in net.variables[:2]}
        evidence = {name: conditional for name, conditional in generate_evidence(net, seed).items() if name not in do}
        total = enumerate_joint(net, evidence, do)
        if not total.any():
            with pytest.raises(bw.ImpossibleEvidence):
                bw.query(net, None, evidence, do=do)
            continue
        answer = bw.query(net, None, evidence, do=do)
        for name in net.variables:
            assert get_probabilities(answer[name]) == pytest.approx(compute_marginal(net, total, name), abs=1e-9), seed
        assert answer.log_evidence == pytest.approx(math.log(total.sum()), abs=1e-9)


def test_joint_distributions():
    for seed, net, evidence, total in generate_possible_cases():
        names = net.variables[::-3]
        assert bw.joint(net, names, evidence).table == pytest.approx(compute_marginal(net, total, *names), abs=1e-9), (
            seed
        )


def test_most_probable_states_of_all_or_some_variables():
    for seed, net, evidence, total in generate_possible_cases():
        for over in (None, net.variables[1::2]):
            best = bw.most_probable(net, evidence, over)
            table = compute_marginal(net, total, *best.states)
            assert list(best.states) == list(over or net.variables)
            assert best.probability == pytest.approx(table.max(), abs=1e-9), seed
            chosen = tuple(net.states(name).index(state) for name, state in best.states.items())
            assert table[chosen] == pytest.approx(table.max(), abs=1e-12), seed


def test_samples_follow_the_posterior():
    count = 4000
    for seed, net, evidence, total in generate_possible_cases():
        cases = bw.sample(net, count, evidence, seed=seed)
        codes = tuple(cases[name].cat.codes.to_numpy() for name in net.variables)
        assert cases.notna().all(axis=None)
        assert (total[codes] > 0).all()
        # Using only the first half also tests that the order is random.
        observed = np.zeros(total.shape[:2])
        np.add.at(observed, (codes[0][: count // 2], codes[1][: count // 2]), 2 / count)
        assert observed == pytest.approx(compute_marginal(net, total, *net.variables[:2]), abs=0.05), seed


@pytest.mark.parametrize("missing", [0, 0.4])
def test_tables_of_cases(missing):
    rows = 12
    for seed in range(20):
        net = generate_network(seed, size=7)
        target, *columns = net.variables[:-1]
        cases = bw.sample(net, rows, seed=seed)[columns]
        cases = cases.mask(np.random.default_rng(seed).random(cases.shape) < missing)
        predicted, log_likelihoods, imputed = (
            bw.predict(net, cases, target),
            bw.log_likelihood(net, cases),
            bw.impute(net, cases),
        )
        for row in range(rows):
            total = enumerate_joint(net, cases.iloc[row].dropna().to_dict())
            assert predicted.iloc[row].tolist() == pytest.approx(compute_marginal(net, total, target), abs=1e-9)
            assert log_likelihoods[row] == pytest.approx(math.log(total.sum()), abs=1e-9)
            table = compute_marginal(net, total, *columns)
            chosen = tuple(net.states(name).index(imputed[name].iloc[row]) for name in columns)
            assert table[chosen] == pytest.approx(table.max(), abs=1e-12)
