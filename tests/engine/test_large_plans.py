import _thread
import gc
import threading
import tracemalloc

import numpy as np
import pytest
from networks import build_grid
from oracle import get_probabilities

import bayeswatch as bw
from bayeswatch.engine import planner, thread_pool
from bayeswatch.engine.runtime import blas_dispatch
from bayeswatch.inference.compiled_network import compile_network


def compute_corner_marginal(net, side, evidence):
    """Return the last variable's marginal, from the joint distribution of the latest variable in each column."""
    frontier = np.ones([1] * side)
    for row, column in np.ndindex(side, side):
        name = f"g{row}_{column}"
        table = net.table(name) * [state == evidence.get(name, state) for state in net.states(name)]
        axes = [column] * (row > 0) + [column - 1] * (column > 0) + [side]
        retained_axes = [side if axis == column else axis for axis in range(side)]
        frontier = np.einsum(frontier, list(range(side)), table, axes, retained_axes)
    corner = frontier.sum(axis=tuple(range(side - 1)))
    return corner / corner.sum()


def query_all_probabilities(net, evidence):
    return [p for *_, p in bw.query(net, None, evidence)._get_rows()]


@pytest.mark.parametrize(("side", "states"), [(14, 2), (9, 3), (6, 7), (4, 21)])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_every_kind_of_step_matches_row_by_row_elimination(side, states, thread_count, monkeypatch):
    monkeypatch.setattr(bw.limits, "THREADS", thread_count)
    for module in (blas_dispatch, planner):
        monkeypatch.setattr(module, "LARGE_STEP_WORK", 2**11)
    monkeypatch.setattr(blas_dispatch, "_PARALLEL_STEP_WORK", 2**11)
    net, evidence, corner = build_grid(side, states), {"g1_2": "1", f"g{side - 1}_1": "0"}, f"g{side - 1}_{side - 1}"
    answer = bw.query(net, None, evidence)
    assert get_probabilities(answer[corner]) == pytest.approx(compute_corner_marginal(net, side, evidence), abs=1e-12)
    # The backward pass, against two forward ones.
    evidence[corner] = "0"
    answer, extended = bw.query(net, None, evidence), bw.query(net, corner, evidence | {"g2_1": "1"})
    assert answer["g2_1"]["1"] == pytest.approx(np.exp(extended.log_evidence - answer.log_evidence), abs=1e-12)


def test_cutset_conditioning_respects_the_memory_budget(monkeypatch):
    net, evidence = build_grid(14), {"g13_13": "0", "g12_3": "1"}
    unconstrained, expected, best = (
        bw.plan(net, None, evidence),
        query_all_probabilities(net, evidence),
        bw.most_probable(net, evidence),
    )
    effects = bw.explain(net, {"g7_7": 0}, evidence)["g7_7"]
    monkeypatch.setattr(bw.limits, "MEMORY_BUDGET", int(unconstrained.memory / 8))
    constrained = bw.plan(net, None, evidence)
    assert not unconstrained.conditioned
    assert constrained.conditioned
    assert constrained.memory <= bw.limits.MEMORY_BUDGET
    assert query_all_probabilities(net, evidence) == pytest.approx(expected, abs=1e-12)
    assert bw.most_probable(net, evidence).states == best.states
    assert bw.explain(net, {"g7_7": 0}, evidence)["g7_7"] == pytest.approx(effects, abs=1e-12)


def test_intractable_grid_raises_before_allocating_and_can_be_sampled():
    net = build_grid(40)
    assert not bw.plan(net, "g39_39").feasible
    tracemalloc.start()
    with pytest.raises(bw.TooComplex, match=r"an exact answer needs .*method='sampling'"):
        bw.query(net, ["g39_39", "g5_5"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    answer = bw.query(net, ["g39_39", "g5_5"], method="sampling", samples=20_000, seed=0)
    assert answer["g5_5"] == pytest.approx(bw.query(net, "g5_5")["g5_5"], abs=0.02)
    assert 0 < answer.standard_errors["g39_39"]["0"] < 0.005


def test_targets_that_only_connect_parents_are_split_into_groups():
    roots = {f"r{index}": bw.prior({0: 0.3, 1: 0.7}) for index in range(45)}
    pairs = {f"p{a}_{b}": bw.all_of({f"r{a}": 0, f"r{b}": 0}, ["y", "n"]) for a in range(45) for b in range(a)}
    net = bw.build(roots | pairs)
    assert bw.plan(net).parts > 1
    answer = bw.query(net, evidence={"r0": 0})
    assert [answer[name]["y"] for name in pairs] == pytest.approx(
        [0.3 if name.endswith("_0") else 0.09 for name in pairs]
    )


def test_keyboard_interrupt_stops_a_long_query():
    net = build_grid(22)
    assert bw.plan(net, "g21_21").work > 1e8
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        [bw.query(net, "g21_21") for _ in range(1000)]
    assert sum(get_probabilities(bw.query(net, "g3_3")["g3_3"])) == pytest.approx(1)


def test_large_query_frees_its_memory_without_garbage_collection(monkeypatch):
    monkeypatch.setattr("bayeswatch.engine.runtime.scheduler._MAX_CACHED_ARENA_CELLS", 0)
    monkeypatch.setattr("bayeswatch.engine.runtime.scheduler._local", threading.local())
    monkeypatch.setattr(bw.limits, "THREADS", 1)
    net = build_grid(16)
    bw.query(net, "g15_15")
    gc.disable()
    tracemalloc.start()
    try:
        bw.query(net, "g15_15")
        retained, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained < peak / 10


def test_plan_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(bw.limits, "PLAN_CACHE_BYTES", 100_000)
    net = build_grid(12)
    for name in net.variables:
        bw.query(net, name)
    assert 0 < compile_network(net).planner.cache.size_bytes <= 100_000


def test_run_parallel_nests_and_propagates_errors(monkeypatch):
    monkeypatch.setattr(bw.limits, "THREADS", 4)
    completed = []
    thread_pool.run_parallel(
        lambda outer: thread_pool.run_parallel(lambda inner: completed.append((outer, inner)), range(20)), range(20)
    )
    assert sorted(completed) == list(np.ndindex(20, 20))
    with pytest.raises(ZeroDivisionError):
        thread_pool.run_parallel(lambda task: 1 / task, range(-50, 50))
