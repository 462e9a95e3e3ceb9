import threading
from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeswatch as bw
from bayeswatch import limits
from bayeswatch.plot import graph_layout
from bayeswatch.plot import labels as text
from bayeswatch.plot.diagram import build_network_diagram, select_focus_nodes
from bayeswatch.plot.graph_layout import ARROWHEAD_LENGTH, compute_layout
from bayeswatch.plot.posterior_cards import group_names_by_step
from bayeswatch.progress import run_in_scope

ASIA = bw.example("asia")


def compute_distance(point, box):
    return max(box.x - point[0], point[0] - box.x - box.width, box.y - point[1], point[1] - box.y - box.height)


def assert_valid_layout(layout, arcs):
    for first, second in combinations(layout.boxes.values(), 2):
        separations = [b.x - a.x - a.width for a, b in ((first, second), (second, first))]
        separations += [b.y - a.y - a.height for a, b in ((first, second), (second, first))]
        assert max(separations) > 0
    for box in layout.boxes.values():
        assert 0 < box.x < box.x + box.width < layout.width
        assert 0 < box.y < box.y + box.height < layout.height
    assert set(layout.curves) == set(arcs)
    for (parent, child), curve in layout.curves.items():
        assert abs(compute_distance(curve[0], layout.boxes[parent])) < 3
        assert -1 < compute_distance(curve[-1], layout.boxes[child]) < ARROWHEAD_LENGTH + 4


def build_positioned_diagram(positions):
    labels = {
        name: bw.Label(name.upper(), position=position)
        for name, position in zip(ASIA.variables, positions, strict=True)
    }
    return build_network_diagram(bw.Network(ASIA.nodes.values(), labels=labels), ASIA.variables)


def test_cards_do_not_overlap_and_arrows_join_them():
    net = bw.example("covid")
    assert_valid_layout(build_network_diagram(net, net.variables).layout, net.graph.arcs)


def test_saved_positions_and_titles_are_kept():
    cards, layout = build_positioned_diagram([(-90.0 * (index % 4), 50.0 * (index // 4)) for index in range(8)])
    assert_valid_layout(layout, ASIA.graph.arcs)
    assert cards["tub"].lines == ("TUB",)
    boxes = list(layout.boxes.values())
    assert boxes[0].x > boxes[1].x > boxes[2].x > boxes[3].x
    assert (boxes[0].y, boxes[0].x) == (boxes[3].y, boxes[4].x)
    assert boxes[0].y < boxes[4].y


@pytest.mark.parametrize(
    "positions",
    [
        [(0.0, 0.0)] * 8,
        [(0.0, 0.0), (0.0, 0.0), *((100.0 * index, 70.0) for index in range(6))],
        [(1e300, -1e300), *((100.0 * index, 0.0) for index in range(7))],
        [(1e6, 0.0), *((100.0 * index, 0.0) for index in range(7))],
        [None, *((100.0 * index, 0.0) for index in range(7))],
    ],
)
def test_degenerate_positions_still_give_a_readable_layout(positions):
    layout = build_positioned_diagram(positions).layout
    assert_valid_layout(layout, ASIA.graph.arcs)
    assert max(layout.width, layout.height) < 3000


def test_time_runs_to_the_right():
    dynamic = bw.example("herd_monitoring")
    net = bw.unroll(dynamic, 4)
    layout = build_network_diagram(net, net.variables, group_names_by_step(dynamic, 4)).layout
    assert_valid_layout(layout, net.graph.arcs)
    xs, ys = zip(*(layout.boxes[f"herd_rate[{step}]"].centre for step in range(4)), strict=True)
    assert (list(xs), len(set(ys))) == (sorted(set(xs)), 1)


def test_focus_keeps_ancestors_to_a_depth():
    assert set(select_focus_nodes(ASIA.graph, "xray")) == {"xray"} | ASIA.graph.ancestors("xray")
    assert select_focus_nodes(ASIA.graph, ["xray", "bronc"], 1) == ("smoke", "bronc", "either", "xray")


@pytest.mark.parametrize(("limit", "value"), [("MAX_DRAWN_VARIABLES", 1), ("MAX_DRAWN_ARCS", 0), ("LAYOUT_SECONDS", 0)])
def test_exceeding_a_limit_raises_an_error_with_a_hint(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(bw.TooComplex, match="focus on a variable"):
        compute_layout({"a": (51, 52), "b": (53, 54)}, [("a", "b")])


class CancelledScope:
    def check_cancelled(self):
        raise KeyboardInterrupt


def test_graphviz_failing_before_it_reads_a_large_graph(monkeypatch):
    monkeypatch.setattr(graph_layout, "_GRAPHVIZ_SCRIPT", "import sys; sys.exit('out of memory')")
    sizes = {str(index): (59, 60) for index in range(limits.MAX_DRAWN_VARIABLES)}
    with pytest.raises(bw.TooComplex, match="out of memory"):
        compute_layout(sizes, list(pairwise(sizes)))


def test_a_drawing_waits_for_a_free_process_and_can_be_cancelled_meanwhile(monkeypatch):
    monkeypatch.setattr(graph_layout, "_process_semaphore", semaphore := threading.Semaphore(1))
    sizes, arcs = {"a": (61, 62), "b": (63, 64)}, [("a", "b")]
    with semaphore, monkeypatch.context() as patched:
        patched.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("it did not wait"))
        with pytest.raises(KeyboardInterrupt):
            run_in_scope(CancelledScope(), lambda: compute_layout(sizes, arcs))
    assert compute_layout(sizes, arcs).boxes.keys() == sizes.keys()
    assert semaphore.acquire(blocking=False)


def test_a_cancelled_call_stops_graphviz(monkeypatch):
    monkeypatch.setattr("bayeswatch.plot.graph_layout._GRAPHVIZ_SCRIPT", "import time; time.sleep(10**6)")
    with pytest.raises(KeyboardInterrupt):  # `compute_layout` waits for its process, so it must have ended it.
        run_in_scope(CancelledScope(), lambda: compute_layout({"a": (55, 56), "b": (57, 58)}, [("a", "b")]))


@given(st.text(max_size=120))
def test_wrapped_text_fits_and_loses_nothing(name):
    lines = text.wrap_text(name, 12, 100, max_lines=200)
    assert all(text.estimate_width(line, 12) <= 100 for line in lines)
    assert "".join("".join(lines).split()) == "".join(text.replace_unprintable(name).split())


def test_abbreviated_states_stay_distinct():
    name = "high_blood_pressure_patient_prescription"
    assert text.abbreviate_states([f"{name}_yes", f"{name}_no"], 11, 150) == [
        "…patient_prescription_yes",
        "…patient_prescription_no",
    ]
    assert text.abbreviate_states(["age_low", "age_high"], 11, 150) == ["age_low", "age_high"]


def test_rounding_never_makes_a_probability_certain():
    formatted = map(text.format_short_percent, [0, 1e-30, 0.0013, 0.43597, 0.99999, 1])
    assert list(formatted) == ["0%", "<0.01%", "0.13%", "43.6%", ">99.9%", "100%"]
