"""`decide` and `value_of_information` on small and large influence diagrams, against pyAgrum."""

import math
from functools import partial

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import format_duration, report_speedup
from benchmarks.networks import load_corpus_network, to_pyagrum
from benchmarks.timing import measure_median_seconds


def to_pyagrum_diagram(net):
    peer_net = gum.InfluenceDiagram()
    for name in net.variables:
        variable = gum.LabelizedVariable(name, "", list(net.states(name)) or ["utility"])
        add = peer_net.addUtilityNode if name in net.utilities else peer_net.addChanceNode
        (peer_net.addDecisionNode if name in net.decisions else add)(variable)
    for name in net.variables:
        for parent in reversed(net.parents(name)):
            peer_net.addArc(parent, name)
        if name in net.utilities:
            peer_net.utility(name).fillWith(net.node(name).distribution.values.ravel().tolist())
        elif name not in net.decisions:
            peer_net.cpt(name).fillWith(net.table(name).ravel().tolist())
    return peer_net


def compute_pyagrum_meu(peer_net, order):
    engine = gum.ShaferShenoyLIMIDInference(peer_net)
    if order:
        engine.addNoForgettingAssumption(order)
    engine.makeInference()
    return engine.MEU()["mean"]


def build_maintenance_diagram(steps):
    """Return a fully observed Markov decision process: a machine that is run, repaired or replaced at each step."""
    rng, states = np.random.default_rng(0), ["broken", "worn", "sound"]
    rules = {"state0": bw.prior(dict.fromkeys(states, 1 / 3))}
    for index in range(steps):
        family = [f"state{index}", f"act{index}"]
        rules[f"act{index}"] = bw.decision(["run", "mend", "replace"], sees=f"state{index}")
        rules[f"gain{index}"] = bw.utility(family, rng.normal(size=(3, 3)))
        rules[f"state{index + 1}"] = bw.table(states, family, rng.dirichlet([1, 1, 1], (3, 3)))
    return bw.build(rules)


def with_decisions(net):
    """Add two decisions to `net`. Each observes two leaves, and its utility depends on two of their ancestors."""
    rng, rules = np.random.default_rng(0), dict(bw.rules_of(net))
    leaves = [name for name in net.variables if not net.graph.children(name)]
    for index, earlier in enumerate([[], ["choice0"]]):
        observed = leaves[-2 - 2 * index :][:2]
        causes = sorted(net.graph.ancestors(*observed))[:2]
        rules[f"choice{index}"] = bw.decision(["a", "b", "c"], sees=[*earlier, *observed])
        values = rng.normal(size=[3, *(len(net.states(cause)) for cause in causes)])
        rules[f"utility{index}"] = bw.utility([f"choice{index}", *causes], values)
    return bw.build(rules)


def report_warm_and_cold(name, function, net, peer_seconds):
    """Report the time with the network's cached plans, and note the time on a fresh copy. Results are never cached."""
    cold_seconds = measure_median_seconds(lambda: function(net.with_nodes([])))
    report_speedup(
        name,
        measure_median_seconds(lambda: function(net)),
        peer_seconds,
        "pyAgrum",
        f"{format_duration(cold_seconds)} with building and planning",
    )


def compare_decide(name, net, no_forgetting=True):
    """pyAgrum needs the no-forgetting assumption stated. Where it does not change the result, it is faster without."""
    run_peer = partial(compute_pyagrum_meu, to_pyagrum_diagram(net), list(net.decisions) if no_forgetting else None)
    assert math.isclose(bw.decide(net).expected_utility, run_peer(), rel_tol=1e-6)
    report_warm_and_cold(name, bw.decide, net, measure_median_seconds(run_peer))


def compare_value_of_information(name, net):
    peer_net, order, values = to_pyagrum_diagram(net), list(net.decisions), bw.value_of_information(net)
    baseline, candidates = (
        compute_pyagrum_meu(peer_net, order),
        [candidate for candidate in values if candidate not in net.parents(order[0])],
    )

    def run_peer():
        for candidate in candidates[:3]:
            peer_net.addArc(candidate, order[0])
            assert math.isclose(compute_pyagrum_meu(peer_net, order) - baseline, values[candidate], abs_tol=1e-6)
            peer_net.eraseArc(candidate, order[0])

    seconds = measure_median_seconds(run_peer) * (1 + len(candidates)) / len(candidates[:3])
    report_warm_and_cold(name, bw.value_of_information, net, seconds)


def compare_mutual_information(name, net):
    peer_net, target = to_pyagrum(net), max(net.variables, key=lambda candidate: len(net.graph.descendants(candidate)))
    values = bw.value_of_information(net, target)

    def run_peer():
        for candidate in list(values)[:5]:
            engine = gum.LazyPropagation(peer_net)
            bits = gum.InformationTheory(engine, [target], [candidate]).mutualInformationXY()
            assert math.isclose(bits, values[candidate], abs_tol=1e-6)

    seconds = measure_median_seconds(run_peer) * len(values) / 5
    report_warm_and_cold(name, partial(bw.value_of_information, target=target), net, seconds)


def main():
    networks = {name: load_corpus_network(name) for name in ("alarm", "hepar2", "win95pts")}
    diagrams = {name: bw.example(name) for name in ("oil_wildcatter", "sow_decision")}
    diagrams |= {f"{name} with two decisions": with_decisions(net) for name, net in networks.items()}
    print("Deciding")
    for name, net in diagrams.items():
        compare_decide(name, net)
    for steps in (10, 100):
        compare_decide(f"{steps} decisions in a row", build_maintenance_diagram(steps), no_forgetting=False)
    print("The value of information, by utility; pyAgrum solves once and then per candidate, scaled up from three")
    for name, net in diagrams.items():
        compare_value_of_information(name, net)
    print("The value of information, in bits; pyAgrum takes a joint per candidate, scaled up from five")
    for name, net in networks.items():
        compare_mutual_information(name, net)
