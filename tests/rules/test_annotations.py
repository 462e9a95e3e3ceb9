import pytest

import bayeswatch as bw

COUGH = bw.noisy_or({"covid": 0.9}, ["yes", "no"], leak=0.04)


@pytest.fixture(scope="module")
def covid():
    net = bw.example("covid")
    labels = {name: bw.Label(name.title(), "A description", (1.0, 2.0)) for name in ("age", "cough")}
    return bw.build(bw.rules_of(net), labels=labels, quantities={"cost": {"cough": {"yes": 3}}})


def assign_cough(rules):
    rules["cough"] = COUGH
    return rules


@pytest.mark.parametrize(
    "edit", [assign_cough, lambda rules: rules | {"cough": COUGH}, lambda rules: {**rules, "cough": COUGH}]
)
def test_an_edit_preserves_the_annotations(covid, edit):
    edited, original = bw.build(edit(bw.rules_of(covid))), bw.example("covid")
    assert edited.parents("cough") == ("covid",)
    assert (edited.labels, edited.quantities) == (covid.labels, covid.quantities)
    assert (edited.monitors, edited.description) == (original.monitors, original.description)
    assert bw.query(edited, "age", {"age": 71})["age"]["elderly"] == 1


def test_arguments_override_and_remove_entries(covid):
    edited = bw.build(bw.rules_of(covid), {"oxygen": None}, labels={"age": bw.Label("Years")}, bins={})
    assert (edited.labels["age"].title, edited.labels["cough"].title) == ("Years", "Cough")
    assert set(edited.monitors) == {"heart_rate", "steps"}
    assert edited.node("age").variable.edges is None
    assert set(bw.build(bw.rules_of(edited)).monitors) == {"heart_rate", "steps"}


def test_annotations_follow_a_renamed_variable_and_are_dropped_with_a_removed_one(covid):
    rules = bw.rules_of(covid)
    rules["coughing"] = rules.pop("cough")
    del rules["steps"]
    edited = bw.build(rules)
    assert (edited.labels["coughing"].title, set(edited.monitors)) == ("Cough", {"heart_rate", "oxygen"})


def test_bins_are_dropped_when_the_states_change():
    net = bw.build({"age": bw.prior({"old": 0.3, "young": 0.7}), "x": bw.prior({"a": 1})}, bins={"age": [120, 65, 0]})
    edited = bw.build(bw.rules_of(net) | {"age": bw.prior({"young": 0.7, "old": 0.3})})
    with pytest.raises(bw.InvalidEvidence, match="has no state '70'"):
        bw.query(edited, "age", {"age": 70})


def test_a_dynamic_network_preserves_its_labels_and_bins():
    step = {"rain": bw.table(["wet", "dry"], "rain[t-1]", [[0.6, 0.4], [0.2, 0.8]])}
    annotations = {"bins": {"rain": [99, 1, 0]}, "labels": {"rain": bw.Label("Rain")}}
    initial, step = bw.rules_of(bw.dynamic({"rain": bw.prior({"wet": 0.5, "dry": 0.5})}, step, **annotations))
    step["rain"] = bw.table(["wet", "dry"], "rain[t-1]", [[0.9, 0.1], [0.2, 0.8]])
    edited = bw.dynamic(initial, step)
    assert edited.template.labels["rain"].title == "Rain"
    assert bw.query(bw.unroll(edited, 2), "rain[1]", {"rain[0]": 5})["rain[1]"]["wet"] == pytest.approx(0.9)
