import numpy as np
import pandas as pd
import pytest
from networks import YES_NO

import bayeswatch as bw
from bayeswatch.model.node import Node
from bayeswatch.model.variable import Variable

UNIFORM_PRIOR = bw.prior({"yes": 0.5, "no": 0.5})


def test_build_accepts_any_rule_order_and_row_format():
    rows = {("no", 2): [0.4, 0.6], ("yes", 1): {"yes": 1}, ("no", 1): [0.3, 0.7], ("yes", 2.0): [0.2, 0.8]}
    net = bw.build({"c": bw.table(YES_NO, ["a", "b"], rows), "b": bw.prior({1: 0.5, 2: 0.5}), "a": UNIFORM_PRIOR})
    assert (net.variables, net.parents("c"), net.states("b")) == (("c", "b", "a"), ("a", "b"), ("1", "2"))
    assert net.table("c").tolist() == [[[1, 0], [0.2, 0.8]], [[0.3, 0.7], [0.4, 0.6]]]
    assert set(net.graph.arcs) == {("a", "c"), ("b", "c")}


def test_a_network_is_immutable():
    rows = np.array([[0.1, 0.9], [0.2, 0.8]])
    net = bw.build({"a": UNIFORM_PRIOR, "b": bw.table(YES_NO, "a", rows)})
    rows[0] = [1, 0]
    assert net.table("b")[0, 0] == 0.1
    with pytest.raises(ValueError, match="read-only"):
        net.table("b")[0, 0] = 1


@pytest.mark.parametrize("third", [0.3333333, 0.333])
def test_rounded_rows_are_rescaled(third):
    assert bw.build({"x": bw.prior(dict.fromkeys("abc", third))}).table("x") == pytest.approx([1 / 3] * 3, abs=1e-15)


def test_all_errors_are_reported_in_one_exception():
    nodes = {
        "a": UNIFORM_PRIOR,
        "short": bw.prior({"x": 0.5, "y": 0.4}),
        "negative": bw.table(YES_NO, "a", [[1.1, -0.1], [0.5, 0.5]]),
        "incomplete": bw.table(YES_NO, "a", {"yes": [0.5, 0.5]}),
        "shape": bw.table(YES_NO, "a", [0.5, 0.5]),
        "twice": bw.table(["x", "x"], "a", [[0.5, 0.5]] * 2),
        "orphan": bw.any_of({"shorts": "x"}, YES_NO),
        "typo": bw.all_of({"a": "yess"}, YES_NO),
        "three": bw.any_of({"a": "yes"}, ["x", "y", "z"]),
        "branches": bw.if_then_else({"a": "yes"}, ["x", "y", "z"]),
        "hen": bw.any_of({"egg": "yes"}, YES_NO),
        "egg": bw.any_of({"hen": "yes"}, YES_NO),
        "test": bw.diagnostic_test({"a": "yes"}, 95, 0.9, YES_NO),
        "noisy": bw.noisy_or({"a": 1.5}, YES_NO),
        "graded": bw.noisy_max({"a": {"yes": [0.5, 0.6]}}, YES_NO),
        "computed": bw.function(YES_NO, "a", lambda state: 1 / 0),
        "nan": bw.prior({"x": np.nan, "y": 1}),
    }
    with pytest.raises(bw.InvalidNetwork) as error:
        bw.build(nodes, {"b": bw.Monitor([bw.detectors.Threshold(high=1)])}, bins={"three": [0, 1], "c": [0, 1]})
    for message in [
        "the prior of 'short' sums to 0.9",
        "'negative', the row (a=yes) has the negative entry -0.1",
        "'incomplete', the row (a=no) is missing",
        "'shape' has shape (2,)",
        "'twice' repeats the state 'x'",
        "the parent 'shorts', which is not a variable; did you mean 'short'?",
        "'typo': 'a' has no state 'yess'; did you mean 'yes'?",
        "'three': any_of either holds or does not, so it needs 2 states",
        "'branches': if_then_else has a state per condition",
        "cycle: hen → egg → hen",
        "the sensitivity is 95",
        "'noisy': the effect of a=yes is 1.5",
        "'graded': the effect of a=yes must be probabilities that sum to 1",
        "ZeroDivisionError",
        "'nan' has an entry that is missing or not a finite number",
        "a monitor watches 'b'",
        "its bins need 4 edges",
        "bins are given for 'c'",
    ]:
        assert message in str(error.value)
    assert len(error.value.faults) == 18


@pytest.mark.parametrize(
    "call",
    [
        lambda: bw.build({}),
        lambda: bw.build([UNIFORM_PRIOR]),
        lambda: bw.build({"a": {"yes": 1}}),
        lambda: bw.build({"a": bw.prior({})}),
        lambda: bw.build({"a": bw.any_of({}, YES_NO)}),
        lambda: bw.prior([0.5, 0.5]),
        lambda: bw.any_of({"a": "yes"}, {"yes", "no"}),
        lambda: bw.any_of(["a"], YES_NO),
        lambda: bw.table(YES_NO, "a", [[1, 0], [1]]),
        lambda: bw.query("asia"),
        lambda: bw.describe("asia.yaml"),
        lambda: bw.audit("asia.yaml"),
    ],
)
def test_an_argument_of_the_wrong_type_raises_invalid_network(call):
    with pytest.raises(bw.InvalidNetwork):
        call()


def test_a_cpt_over_44_parents_is_rejected_before_allocation():
    parents = {f"p{index}": UNIFORM_PRIOR for index in range(44)}
    for rule in (bw.table(YES_NO, parents, {}), bw.function(YES_NO, parents, max)):
        with pytest.raises(bw.TooComplex, match="'wide' would have 10"):
            bw.build({**parents, "wide": rule})


def test_describe_covers_every_rule_with_rounded_numbers():
    net = bw.example("covid")
    text = bw.describe(net)
    assert len(text.split("\n\n")) == len(net.variables) + 1
    for sentence in [
        "age is elderly in 18%, middle_aged in 34% and young in 48% of cases.",
        "Given as a number, it is obese from 30 up, overweight from 25 to below 30",
        "elderly from 65 to 130, middle_aged from 40 to below 65",
        "the crude diagnostic odds ratio is 4.5, from a sensitivity of 60% and a specificity of 75%.",
        "Where age is elderly, the crude relative risk is 3.5 (± 0.5 at 95% confidence), compared with young.\n",
        "- Where covid is infected, that alone makes it high in 15% and mild in 35% of cases.\n",
        "if breathlessness is yes, or if chest_pain is yes, or if oxygen is low; otherwise it is no.",
        "exposure is high if sick_contact is yes; else raised if unprotected_mixing is yes; otherwise it is low.",
        "home_test is positive in 72% of cases where covid is infected (its sensitivity), and negative in 99.5%",
        "Where covid is clear and vulnerability is high, it is always no.",
        "Its monitor calls it unusual when in the last day",
    ]:
        assert sentence in text
    assert "2%" in bw.describe(bw.build({"x": bw.prior({"a": float(np.float32(0.02)), "b": 0.98})}))


def test_describe_omits_impossible_states_and_merges_rare_ones():
    rows = [[0.3, 0.7, 0, 0, 0, 0, 0, 0], [0.01, 0.02, 0.03, 0.14, 0.2, 0.2, 0.2, 0.2]]
    net = bw.build({"a": bw.prior({"yes": 0.5, "no": 0.5}), "b": bw.table(list("stuvwxyz"), "a", rows)})
    assert bw.describe(net, "b").splitlines() == [
        "b depends on a:",
        "- Where a is yes, it is s in 30% and t in 70% of cases.",
        "- Where a is no, it is v in 14%, w in 20%, x in 20%, y in 20%, z in 20% and another state in 6% of cases.",
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda names: bw.build({"a": UNIFORM_PRIOR}, labels=dict.fromkeys(names, bw.Label("x"))),
        lambda names: bw.build({"a": UNIFORM_PRIOR}, bins=dict.fromkeys(names, (0, 1, 2))),
        lambda names: bw.build({"a": UNIFORM_PRIOR}, quantities={"sum": dict.fromkeys(names, 1)}),
        lambda names: bw.build({"a": UNIFORM_PRIOR, "b": bw.any_of({"a": names}, YES_NO)}),
        lambda names: bw.Graph(["a"], [("a", name) for name in names]),
    ],
)
def test_only_the_first_20_errors_have_a_hint(call):
    with pytest.raises(bw.InvalidNetwork) as error:
        call([f"unknown_{index}" for index in range(50)])
    assert ["choose from" in message for message in error.value.faults] == [True] * 20 + [False] * 30


def test_replacing_a_cpt_validates_it_and_invalidates_caches():
    net = bw.example("asia")
    before, smoke = bw.query(net, "smoke")["smoke"]["yes"], net.node("smoke").variable
    edited = net.with_nodes([Node.from_table(smoke, (), np.array([0.9, 0.1]))])
    assert (before, bw.query(edited, "smoke")["smoke"]["yes"]) == pytest.approx((0.5, 0.9))
    assert net.table("smoke").tolist() == [0.5, 0.5]
    with pytest.raises(bw.InvalidNetwork, match=r"sums to 1\.8"):
        net.with_nodes([Node.from_table(smoke, (), np.array([0.9, 0.9]))])
    with pytest.raises(bw.InvalidNetwork, match="'lung' has shape"):
        net.with_nodes([Node.from_table(Variable("smoke", ("a", "b", "c")), (), np.full(3, 1 / 3))])


def test_a_frame_of_probabilities_is_aligned_by_its_labels():
    cases = pd.DataFrame({"a": list("yyyynn"), "b": list("yyynny")})
    rules = {
        "a": bw.table(["n", "y"], [], cases.a.value_counts(normalize=True)),
        "b": bw.table(["y", "n"], "a", pd.crosstab(cases.a, cases.b, normalize="index")),
    }
    assert bw.build(rules).table("a") == pytest.approx([1 / 3, 2 / 3])
    assert bw.build(rules).table("b").tolist() == [[0.5, 0.5], [0.75, 0.25]]
