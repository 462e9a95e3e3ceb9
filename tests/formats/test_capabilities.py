"""An export keeps everything that affects a query's result, or is rejected."""

import re

import pytest
from networks import YES_NO

import bayeswatch as bw
from bayeswatch.formats.capabilities import count_optional_features
from bayeswatch.formats.storage import parse, serialise

WRITABLE_FORMATS = ["net", "oobn", "xdsl", "bif", "xml", "uai"]


@pytest.mark.parametrize("format", ["xdsl", "bif"])
def test_single_state_variable_is_rejected(format):
    with pytest.raises(bw.FormatError, match="'site' has one state"):
        serialise(bw.build({"site": bw.prior({"here": 1})}), format)


def test_single_option_decision_is_rejected_in_xdsl():
    with pytest.raises(bw.FormatError, match=r"'act' has one state.*a second option"):
        serialise(bw.build({"act": bw.decision(["wait"])}), "xdsl")


@pytest.mark.parametrize("format", WRITABLE_FORMATS)
def test_declared_outcome_is_kept_and_direction_is_not_assumed(format):
    rules = {"is vaccinated": bw.prior({"no": 0.3, "yes": 0.7}), "dose": bw.prior({"<5": 0.5, ">=5": 0.5})}
    net = parse(serialise(bw.build(rules, outcomes={"is vaccinated": "no", "dose": ">=5"}), format), format)
    variables = [node.variable for node in net.nodes.values()]
    assert [(variable.outcome, variable.is_ordered) for variable in variables] == [("no", False), (">=5", False)]


@pytest.mark.parametrize("format", ["net", "xdsl"])
def test_imported_dynamic_network_has_no_direction(format):
    step = {"rain": bw.table(YES_NO, ["rain[t-1]"], [[0.7, 0.3], [0.2, 0.8]])}
    net = bw.dynamic({"rain": bw.prior({"yes": 0.5, "no": 0.5})}, step, outcomes={"rain": "no"})
    nodes = parse(serialise(net, format), format).template.nodes.values()
    assert {(node.variable.outcome, node.variable.is_ordered) for node in nodes} == {("no", False)}


def test_lost_direction_is_reported():
    net = bw.build({"pain": bw.prior({"severe": 0.1, "mild": 0.9}), "fever": bw.prior({"yes": 0.1, "no": 0.9})})
    assert count_optional_features(net) - count_optional_features(parse(serialise(net, "bif"), "bif")) == {
        "the worst-to-best direction of states": 1
    }


def test_hugin_file_has_the_no_forgetting_arcs():
    net = bw.build(
        {
            "the sign": bw.prior({"yes": 0.5, "no": 0.5}),
            "third": bw.decision(YES_NO, sees=["second"]),
            "first": bw.decision(YES_NO, sees=["the sign"]),
            "second": bw.decision(YES_NO),
            "gain": bw.utility(["the sign", "third"], [[1, 0], [0, 1]]),
        }
    )
    content = serialise(net, "net")
    parents = {name: set(names.split()) for name, names in re.findall(r"potential \((\w+) \| (.*)\)", content.decode())}
    assert (parents["second"], parents["third"]) == ({"the_sign", "first"}, {"the_sign", "first", "second"})
    assert parse(content, "net") == net


def test_hint_for_unwritable_annotations_makes_the_network_writable():
    net = bw.build({"age": bw.prior({"old": 0.3, "young": 0.7})}, bins={"age": [100, 65, 0]})
    with pytest.raises(bw.FormatError, match=re.escape("bw.rules_of(net), monitors={}, bins={}, quantities={})")):
        serialise(net, "bif")
    stripped = bw.build(bw.rules_of(net), monitors={}, bins={}, quantities={})
    assert parse(serialise(stripped, "bif"), "bif") == stripped
