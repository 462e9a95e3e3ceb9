"""Each analysis on small and large networks, with a new query every time, against pyAgrum where possible."""

import math
import time
from functools import partial
from statistics import median

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import format_duration, report_speedup
from benchmarks.networks import load_corpus_network, sample_evidence, sample_names, to_pyagrum

QUERY_COUNT = 7
ROW_COUNTS = {"alarm": 100_000, "covid": 20_000, "andes": 2_000}
FINITE_DIFFERENCE_STEP = 1e-6


def time_calls(function, queries):
    """Return the median duration of `function` over `queries`, which excludes compilation, and the results."""
    durations, results = [], []
    for arguments in queries:
        start = time.perf_counter()
        results.append(function(*arguments))
        durations.append(time.perf_counter() - start)
    return median(durations), results


def report_without_peer(name, function, queries):
    print(f"  {name:<40} {format_duration(time_calls(function, queries)[0]):>9}", flush=True)


def sample_query(net):
    """Return a cause, an uncertain target that descends from it, and evidence on a fifth of the variables."""
    while True:
        target, *others = sample_names(net.variables, len(net.variables) // 5)
        causes = sorted(net.graph.ancestors(target) - set(others))
        (evidence,) = sample_evidence(net, [others])
        if len(causes) >= 3 and 0.01 < bw.query(net, target, evidence)[target][net.states(target)[0]] < 0.99:
            return sample_names(causes, 1)[0], target, evidence


def compute_pyagrum_conflict(engine, evidence):
    def compute_log_evidence(names):
        engine.setEvidence({name: evidence[name] for name in names})
        return math.log(engine.evidenceProbability())

    joint_log_evidence = compute_log_evidence(evidence)
    return {
        name: compute_log_evidence([name]) + compute_log_evidence(evidence.keys() - {name}) - joint_log_evidence
        for name in evidence
    }


def perturb_pyagrum_parameter(peer_net, net, target, evidence, parameter):
    """Return the perturbed posterior and the step of a finite difference, which costs one query per parameter."""
    name, original_row = parameter.variable, peer_net.cpt(parameter.variable)[parameter.given].copy()
    step, code = (
        (FINITE_DIFFERENCE_STEP if parameter.value < 0.5 else -FINITE_DIFFERENCE_STEP),
        net.states(name).index(parameter.state),
    )
    perturbed_row = original_row * (np.arange(len(original_row)) != code) if parameter.value < 1 else 1 - original_row
    perturbed_row *= (1 - parameter.value - step) / perturbed_row.sum()
    perturbed_row[code] = parameter.value + step
    peer_net.cpt(name)[parameter.given] = perturbed_row
    posterior = gum.getPosterior(peer_net, evs=evidence, target=target)[0]
    peer_net.cpt(name)[parameter.given] = original_row
    return posterior, step


def analyse_first_state(analyse, net, _cause, target, evidence):
    """Name the target's state, since not every variable has a default outcome."""
    return analyse(net, target, evidence, state=net.states(target)[0])


def compare_sensitivity(net, peer_net, queries):
    seconds, results = time_calls(partial(analyse_first_state, bw.sensitivity, net), queries)
    peer_seconds = []
    for (_, target, evidence), result in zip(queries, results, strict=True):
        parameter_seconds, perturbations = time_calls(
            partial(perturb_pyagrum_parameter, peer_net, net, target, evidence), zip(result[:5])
        )
        for parameter, (posterior, step) in zip(result, perturbations, strict=False):
            assert math.isclose((posterior - result.posterior) / step, parameter.derivative, rel_tol=0.02, abs_tol=1e-6)
        peer_seconds.append(parameter_seconds * len(result))
    report_speedup(
        "sensitivity",
        seconds,
        median(peer_seconds),
        "pyAgrum",
        "a query per parameter that matters, scaled up from five",
    )


def compare_conflict(net, peer_net, queries):
    cases = [(evidence,) for _, _, evidence in queries]
    seconds, results = time_calls(partial(bw.conflict, net), cases)
    peer_seconds, expected = time_calls(partial(compute_pyagrum_conflict, gum.LazyPropagation(peer_net)), cases[:2])
    for result, conflicts in zip(results, expected, strict=False):
        assert all(abs(finding.conflict - conflicts[finding.variable]) < 1e-6 for finding in result)
    report_speedup("conflict", seconds, peer_seconds, "pyAgrum", "a query per finding alone and left out")


def time_outliers(net, row_count):
    complete = bw.sample(net, row_count)
    bw.outliers(net, complete.head(100))
    for missing_fraction in (0, 0.2):
        data = complete.mask(np.random.default_rng().random(complete.shape) < missing_fraction)
        seconds, (result,) = time_calls(bw.outliers, [(net, data)])
        label = f"outliers, {row_count:,} rows, {missing_fraction:.0%} missing"
        print(
            f"  {label:<40} {format_duration(seconds):>9}   {len(result) / row_count:.2%} flagged at the 1% level",
            flush=True,
        )


def time_analyses(net, row_count):
    peer_net, queries = to_pyagrum(net), [sample_query(net) for _ in range(QUERY_COUNT)]

    def run_counterfactual(cause, target, evidence):
        state = bw.query(net, target, evidence)[target].most_probable
        return bw.counterfactual(net, target, {**evidence, target: state}, {cause: net.states(cause)[0]})

    def run_causal_effect(cause, target, evidence):
        descendants = net.graph.descendants(cause)
        return bw.causal_effect(net, cause, target, {name: evidence[name] for name in evidence.keys() - descendants})

    compare_sensitivity(net, peer_net, queries)
    compare_conflict(net, peer_net, queries)
    report_without_peer("counterfactual", run_counterfactual, queries)
    report_without_peer("causal_effect", run_causal_effect, queries)
    report_without_peer("distinguishing_states", partial(analyse_first_state, bw.distinguishing_states, net), queries)
    report_without_peer("arc_influence", bw.arc_influence, [(net.with_nodes([]),) for _ in range(3)])
    time_outliers(net, row_count)


def main():
    for name, row_count in ROW_COUNTS.items():
        net = load_corpus_network(name)
        print(f"Analysis: {name}, {len(net.variables)} variables")
        time_analyses(net, row_count)
