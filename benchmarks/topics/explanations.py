"""S5: explaining three targets of the covid network, against pyAgrum with one query per changed variable."""

import time
from statistics import mean

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import report_speedup
from benchmarks.networks import COVID_TARGETS, load_corpus_network, sample_covid_evidence, to_pyagrum
from benchmarks.targets import check_target

TARGETS = COVID_TARGETS[:3]


def compute_pyagrum_posteriors(engine, evidence, targets):
    engine.setEvidence(evidence)
    engine.setTargets(set(targets))
    engine.makeInference()
    return {target: engine.posterior(target).toarray() for target in targets}


def explain_with_pyagrum(net, peer_net, engine, evidence):
    before = compute_pyagrum_posteriors(engine, evidence, net.variables)
    effects = {target: {} for target in TARGETS}
    for name, probabilities in before.items():
        states, origin = net.states(name), int(np.argmax(probabilities >= probabilities.max() - 1e-9))
        if origin == len(states) - 1 or not (name in evidence or net.parents(name)):
            continue
        query_engine = engine
        if name not in evidence:
            mutilated_net = gum.BayesNet(peer_net)
            for parent in net.parents(name):
                mutilated_net.eraseArc(parent, name)
            mutilated_net.cpt(name).fillWith(1 / len(states))
            query_engine = gum.LazyPropagation(mutilated_net)
        try:
            changed = compute_pyagrum_posteriors(query_engine, evidence | {name: states[origin + 1]}, TARGETS)
        except gum.IncompatibleEvidence:
            continue
        for target, after in changed.items():
            state = int(np.argmax(before[target] >= before[target].max() - 1e-9))
            if target != name:
                effects[target][name] = before[target][state] - after[state]
    return effects


def main():
    print("S5: covid, 15 observed, 3 targets explained")
    net = load_corpus_network("covid")
    engine = gum.LazyPropagation(peer_net := to_pyagrum(net))
    cases = sample_covid_evidence(net, 62)
    durations, results = {}, {}
    for library, explain in (
        ("bayeswatch", lambda evidence: dict(bw.explain(net, TARGETS, evidence))),
        ("pyagrum", lambda evidence: explain_with_pyagrum(net, peer_net, engine, evidence)),
    ):
        for evidence in cases:
            start = time.perf_counter()
            results.setdefault(library, []).append(explain(evidence))
            durations.setdefault(library, []).append(time.perf_counter() - start)
    for actual, expected in zip(results["bayeswatch"], results["pyagrum"], strict=True):
        for target in TARGETS:
            assert actual[target].keys() <= expected[target].keys()  # pyAgrum overlooks some impossible changes.
            assert all(abs(effect - expected[target][name]) < 1e-6 for name, effect in actual[target].items())
    check_target(
        "explain",
        [report_speedup("covid", mean(durations["bayeswatch"][2:]), mean(durations["pyagrum"][2:]), "pyAgrum")],
    )
