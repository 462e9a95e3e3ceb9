"""S6: the corpus's 50 queries on the longevity network, against opt_einsum per target; and building it from rules."""

import json
import resource
import time

import numpy as np
import opt_einsum

import bayeswatch as bw
from benchmarks.harness import format_duration, get_corpus_directory, report_speedup
from benchmarks.networks import load_corpus_network
from benchmarks.targets import check_target
from benchmarks.timing import measure_seconds
from tests.networks import parse_corpus_rules

PEER_QUERY_COUNT = 5
PEER_MAX_CELLS = 2**30


def query_with_opt_einsum(net, target, evidence):
    """Return the posterior of `target`, with the same pruning and evidence slicing that bayeswatch applies."""
    operands = []
    for name in {target, *evidence} | net.graph.ancestors(target, *evidence):
        family = (*net.parents(name), name)
        slices = tuple(
            net.states(member).index(evidence[member]) if member in evidence else slice(None) for member in family
        )
        operands += [net.table(name)[slices], [member for member in family if member not in evidence]]
    path, cost = opt_einsum.contract_path(*operands, [target], optimize="random-greedy")
    if cost.largest_intermediate > PEER_MAX_CELLS:
        raise MemoryError
    weights = opt_einsum.contract(*operands, [target], optimize=path)
    return weights / weights.sum()


def main():
    print("S6: longevity, the corpus's 50 queries")
    net, queries = (
        load_corpus_network("longevity"),
        json.loads((get_corpus_directory() / "health/longevity.posteriors.json").read_text()),
    )
    bw.query(load_corpus_network("longevity"), list(queries[0]["posteriors"]))
    durations = []
    for query in queries:
        start = time.perf_counter()
        answer = bw.query(net, list(query["posteriors"]), query["evidence"]).to_dict()
        durations.append(time.perf_counter() - start)
        assert all(np.allclose(list(answer[name].values()), p, 0, 1e-6) for name, p in query["posteriors"].items())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    total, slowest = format_duration(sum(durations)), format_duration(max(durations))
    print(f"  all answered in {total}, the slowest in {slowest}; peak memory {peak:.2f} GiB")
    ratios = []
    for index in np.random.default_rng().permutation(len(queries))[:PEER_QUERY_COUNT]:
        evidence, expected = queries[index]["evidence"], queries[index]["posteriors"]
        start = time.perf_counter()
        try:
            assert all(
                np.allclose(query_with_opt_einsum(net, target, evidence), p, 0, 1e-6)
                for target, p in expected.items()
                if target not in evidence
            )
        except MemoryError:
            print(f"  query {index}: opt_einsum would need more than 8 GiB")
            continue
        ratios.append(report_speedup(f"query {index}", durations[index], time.perf_counter() - start, "opt_einsum"))
    check_target("longevity", ratios, f"{peak:.1f} GiB", peak < 4)

    print("Building longevity from its rules, with 61 dependencies")
    nodes = parse_corpus_rules(
        json.loads((get_corpus_directory() / "health/longevity.rules.json").read_text()), "closest"
    )
    built = bw.build(nodes)
    edited = bw.rules_of(built) | {
        "daily_aspirin_compliance": bw.prior(dict.fromkeys(net.states("daily_aspirin_compliance"), 0.5))
    }
    print(f"  from nothing {format_duration(measure_seconds(lambda: bw.build(nodes)))}", end="; ")
    print(
        f"after one edit {format_duration(measure_seconds(lambda: bw.build(edited)))};",
        f"audit {format_duration(measure_seconds(lambda: bw.audit(built)))}\n",
    )
