"""S1, S2 and S4: single queries, against pyAgrum's LazyPropagation with its engine reused.

Both sides get the same fresh evidence and return every requested probability. pyAgrum runs in a child process, which
is killed if it exceeds its memory limit or timeout.
"""

import argparse
import gc
import multiprocessing
import resource
import time
from statistics import mean

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import format_duration, report_speedup
from benchmarks.networks import (
    COVID_TARGETS,
    STANDARD_NETWORKS,
    load_corpus_network,
    sample_covid_evidence,
    sample_evidence,
    sample_names,
    to_pyagrum,
)
from benchmarks.targets import check_target

PEER_MEMORY_BYTES = 8 * 2**30
PEER_TIMEOUT_SECONDS = 25
PEER_BUDGET_SECONDS = 1.0


def run_pyagrum_queries(net, queries, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (PEER_MEMORY_BYTES, PEER_MEMORY_BYTES))
    engine = gum.LazyPropagation(peer_net := to_pyagrum(net))
    durations, answers = [], []
    for targets, evidence in queries:
        start = time.perf_counter()
        try:
            engine.setEvidence(evidence)
            if len(targets) + len(evidence) < peer_net.size():
                engine.setTargets(set(targets))
            engine.makeInference()
            posteriors = [engine.posterior(target) for target in targets]
        except Exception:  # It reports running out of memory as a bare Exception.
            return pipe.send(None)
        durations.append(time.perf_counter() - start)
        answers.append(np.concatenate([posterior.toarray() for posterior in posteriors]))
        if len(durations) > 8 and sum(durations) > PEER_BUDGET_SECONDS:
            break
    return pipe.send((durations, answers))


def run_peer_process(net, queries):
    parent_connection, child_connection = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=run_pyagrum_queries, args=(net, queries, child_connection)
    )
    child.start()
    results = parent_connection.recv() if parent_connection.poll(PEER_TIMEOUT_SECONDS) else None
    child.kill()
    child.join()
    return results


def compare_queries(label, net, queries):
    """Return the speed-up in mean time, after one warm-up query, or None if pyAgrum did not finish."""
    peer = run_peer_process(net, queries)
    gc.collect()  # Otherwise a timed query would pay for collecting the garbage from generating them.
    durations, answers = [], []
    for targets, evidence in queries[: len(peer[0]) if peer else 9]:
        start = time.perf_counter()
        answer = bw.query(net, targets, evidence)
        posteriors = [answer[target] for target in targets]
        durations.append(time.perf_counter() - start)
        answers.append([p for posterior in posteriors for p in posterior.values()])
    if peer is None:
        targets, evidence = queries[0]
        # P(state | evidence) as a ratio of two forward passes, which shares no plan with the answer.
        total = bw.query(net, targets[:1], evidence).log_evidence
        for target in sample_names(targets, 5):
            state, p = max(bw.query(net, targets, evidence)[target].items(), key=lambda entry: entry[1])
            assert abs(np.exp(bw.query(net, [target], evidence | {target: state}).log_evidence - total) - p) < 1e-9
        duration = format_duration(mean(durations[1:]))
        print(f"  {label:<40} {duration:>9}   pyAgrum did not finish; checked by the chain rule")
        return None
    error = max(np.abs(actual - expected).max() for actual, expected in zip(answers, peer[1], strict=True))
    assert error < 1e-6, (label, error)
    return report_speedup(
        label, mean(durations[1:]), mean(peer[0][1:]), "pyAgrum", f"{len(durations) - 1} queries, within {error:.0e}"
    )


def generate_queries(net, choose_observed, target_count=None, count=400):
    cases = sample_evidence(net, [choose_observed() for _ in range(count)])
    hidden = ([name for name in net.variables if name not in evidence] for evidence in cases)
    return [
        (sample_names(names, target_count) if target_count else names, case)
        for names, case in zip(hidden, cases, strict=True)
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--networks", nargs="+", default=STANDARD_NETWORKS, help="any of the corpus")


def main(options: argparse.Namespace) -> None:
    nets = {name: load_corpus_network(name) for name in options.networks}

    def observe_fifth(net):
        return lambda: sample_names(net.variables, max(1, len(net.variables) // 5))

    def observe_leaves(net):
        return lambda: [name for name in net.variables if not net.graph.children(name)]

    for title, observe, target_count, key in (
        ("S1: all marginals, a random fifth observed", observe_fifth, None, "marginals"),
        ("S2: one target, a random fifth observed", observe_fifth, 1, "one target"),
        ("S2: all marginals, every leaf observed", observe_leaves, None, "leaves"),
    ):
        print(title)
        ratios = [
            compare_queries(name, net, generate_queries(net, observe(net), target_count)) for name, net in nets.items()
        ]
        check_target(key, filter(None, ratios))

    print("S4: covid, 15 observed, 5 targets")
    covid = load_corpus_network("covid")
    queries = [(COVID_TARGETS, evidence) for evidence in sample_covid_evidence(covid, 400)]
    check_target("covid", [compare_queries("covid", covid, queries)])
