import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import YES_NO, parse_corpus_rules
from oracle import generate_network
from ruamel.yaml import YAML

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise

DIRECTORY = Path(__file__).parent
both_formats = pytest.mark.parametrize("format", ["yaml", "json"])
AGE = "  age: {prior: {old: 0.2, young: 0.8}}\n"


def parse_variables(variables, repair=False):
    """Parse a YAML file in which `variables` start on line 3."""
    return parse(f"bayeswatch: 1\nvariables:\n{variables}".encode(), "yaml", repair)


def assert_round_trip(net, format):
    content = serialise(net, format)
    loaded = parse(content, format)
    assert loaded == net
    assert loaded.description == net.description
    assert bw.describe(loaded) == bw.describe(net)
    assert all(np.array_equal(loaded.node(name).counts, node.counts) for name, node in net.nodes.items())
    assert serialise(loaded, format) == content


def forbid_solving(monkeypatch):
    monkeypatch.setattr(
        "bayeswatch.inference.family_marginals.FamilyMarginals", lambda net: pytest.fail("solved again")
    )


def build_network_with_every_feature():
    statistics = [
        ({"age": "elderly"}, {"relative_risk": 7, "ci": 95, "plus_minus": 1}),
        ({"fever": "yes"}, {"odds_ratio": 2}),
        ({"swab": "positive"}, {"sensitivity": 0.15, "specificity": 0.9, "ci": 90, "plus_minus": 0.02}),
    ]
    doses = [[[0.5, 0.25, 0.25], [1, 0, 0]], [[0.2, 0.3, 0.5], [0, 0, 1]]]
    pains = {"fever": {"yes": [0.1, 0.5, 0.4]}, "heart_disease": {"present": {"severe": 0.3}}}
    fitted = [
        bw.detectors.InterQuartileRange(c=(None, 2), learnt={"high": 97.5}),
        bw.detectors.Seasonal(freq=2, trend=True, learnt={"low": -4, "high": 4, "pattern": [1.5, None]}),
    ]
    return bw.build(
        {
            "age": bw.table(["elderly", "adult"], [], [0.2, 0.8], counts=120),
            "fever": bw.table(YES_NO, ["age"], [[0.1, 0.9], [0.05, 0.95]], counts=[24, 96]),
            "dose": bw.table(["(1, 2]", "01", "1.10"], ["age", "fever"], doses),
            "heart_disease": bw.dependency(statistics, {"present": 0.09, "absent": 0.91}, "closest"),
            "see_doctor": bw.all_of({"heart_disease": "present", "fever": "yes"}, YES_NO),
            "unwell": bw.any_of({"heart_disease": "present", "dose": ["01", "1.10"]}, ["true", "false"]),
            "advice": bw.if_then_else({"see_doctor": "yes", "unwell": "true"}, ["hospital", "rest", "None"]),
            "burden": bw.avg(["age", "fever"], ["high", "mid", "low"], spread=True),
            "swab": bw.diagnostic_test({"fever": "yes"}, 0.8, 0.95, ["positive", "negative"]),
            "cough": bw.noisy_or({"fever": {"yes": 0.6}, "heart_disease": 0.1}, YES_NO, leak=0.02),
            "pain": bw.noisy_max(pains, ["severe", "mild", "null"], leak={"mild": 0.1}),
        },
        {
            "fever": bw.Monitor([bw.detectors.Threshold(high=38)], recent=3),
            "heart_disease": bw.Monitor(fitted, require="all", every="1h", min_readings=5),
        },
        bins={"age": [math.inf, 65, 18]},
        description="Every feature of format version 1.\nThe figures are illustrative.\n",
    )


@both_formats
def test_files_of_version_1_keep_their_meaning(format):
    net, expected = bw.load(DIRECTORY / f"version_1.{format}"), build_network_with_every_feature()
    assert bw.describe(net) == bw.describe(expected)
    assert net.monitors == expected.monitors
    for name, node in expected.nodes.items():
        assert net.node(name).variable == node.variable
        assert net.table(name) == pytest.approx(expected.table(name), abs=1e-9)
        assert np.array_equal(net.node(name).counts, node.counts)


@both_formats
def test_a_saved_network_loads_equal_without_solving(format, monkeypatch):
    net = build_network_with_every_feature()
    forbid_solving(monkeypatch)
    assert_round_trip(net, format)


@both_formats
def test_random_cpts_survive_bit_for_bit(format):
    for seed in range(10):
        assert_round_trip(generate_network(seed), format)


@both_formats
def test_the_covid_rules_survive(corpus, format, monkeypatch):
    net = bw.build(parse_corpus_rules(json.loads((corpus / "health/covid.rules.json").read_text())))
    forbid_solving(monkeypatch)
    assert_round_trip(net, format)


@both_formats
def test_fitted_detectors_survive(format):
    readings, module = np.random.default_rng(0).normal(70, 5, 200), bw.detectors
    detectors = [module.Autoregression(3), module.Seasonal(7), module.LevelShift((3, 4)), module.Quantile(1e-7, 0.9)]
    monitor = bw.Monitor(detectors, every=90.5).fit(readings)
    assert_round_trip(bw.build({"a": bw.prior({"x": 0.1, "y": 0.9})}, {"a": monitor}), format)


@both_formats
def test_a_rule_with_many_parents_stays_factorised(format):
    causes = {f"c{index}": bw.prior({"yes": 0.1, "no": 0.9}) for index in range(60)}
    assert_round_trip(bw.build({**causes, "any": bw.any_of(dict.fromkeys(causes, "yes"), YES_NO)}), format)


@pytest.mark.parametrize(
    "edit", [('"elderly":0.2,"adult":0.8', '"elderly":0.3,"adult":0.7'), (":7.0", ":5"), ("0.3666", "0.3665")]
)
def test_a_stale_solution_is_solved_again(edit):
    text = (DIRECTORY / "version_1.json").read_text()
    assert edit[0] in text
    checks = bw.audit(parse(text.replace(*edit).encode(), "json"))
    assert {check.status for check in checks} <= {"holds", "differs"}


names = st.text(st.characters(codec="utf-8") | st.sampled_from(" \n\t\"'\\:,#-?[]{}\x85\u2028\ufeff"), max_size=12)


@both_formats
@given(st.lists(names.filter(str.strip), min_size=4, max_size=4, unique=True), names | st.text("a \n#:"))
def test_any_name_survives(format, words, description):
    first, second, *states = words
    nodes = {first: bw.prior(dict(zip(states, [0.25, 0.75], strict=True)))}
    nodes[second] = bw.table(states, [first], [[0.1, 0.9], [1, 0]])
    assert_round_trip(bw.build(nodes, description=description), format)


def test_very_long_names_survive():
    assert_round_trip(bw.build({"a b" * 500: bw.prior({"é, " * 500: 1})}), "yaml")


def test_states_are_not_converted_from_text():
    states = ["no", "None", "null", "NA", "true", "01", "1", "1.10", "1.1", "2024-01-01", "(1, 2]", "~", "0x1F", "5%"]
    net = parse_variables("  01:\n    prior:\n" + "".join(f"      {state}: {int(state == 'no')}\n" for state in states))
    assert net.states("01") == tuple(states)
    assert list(YAML(typ="safe").load(serialise(net, "yaml"))["variables"]["01"]["prior"]) == states
    unquoted = b'{"bayeswatch": 1, "variables": {"a": {"states": [1.10, true, null], "table": [1, 0, 0]}}}'
    assert parse(unquoted, "json").states("a") == ("1.10", "true", "null")


@both_formats
def test_a_number_names_the_same_state_after_saving(format):
    net = bw.build({"a": bw.prior({1: 0.5, 2: 0.5}), "b": bw.table(YES_NO, "a", [[0.9, 0.1], [0.2, 0.8]])})
    assert bw.query(parse(serialise(net, format), format), ["b"], {"a": 2})["b"]["yes"] == pytest.approx(0.2)


def test_saved_json_keeps_its_meaning_when_a_program_sorts_the_keys():
    rules = bw.rules_of(build_network_with_every_feature()) | {
        "plan": bw.if_then_else({"unwell": "true", "fever": "yes"}, [1, 2, 3])
    }
    net = bw.build(rules)
    resorted = parse(json.dumps(json.loads(serialise(net, "json")), sort_keys=True).encode(), "json")
    before, after = bw.query(net), bw.query(resorted)
    for name in net.variables:
        assert resorted.states(name) == net.states(name)
        assert dict(after[name]) == pytest.approx(dict(before[name]))


def test_saved_json_is_strict():
    data = json.loads(serialise(build_network_with_every_feature(), "json"), parse_constant=pytest.fail)
    assert data["variables"]["age"]["bins"] == ["inf", 65, 18]


@pytest.mark.parametrize(
    "table",
    [
        "[[0.007, 0.993], [1, 0]]",
        "{young: {yes: 100%}, old: [0.7%, 99.3 %]}",
        "[{no: 0.993, yes: 7e-3}, [1, 0]]",
        "{old: &row [0.007, 0.993], young: [1., .0]}",
    ],
)
def test_table_syntaxes_are_equivalent(table):
    net = parse_variables(f"  b: {{states: [yes, no], parents: age, table: {table}}}\n{AGE}")
    assert net.table("b").tolist() == [[0.007, 0.993], [1, 0]]


def test_aliases_and_rounded_priors():
    net = parse_variables("  a: &thirds {prior: {x: 0.3333333, y: 0.3333333, z: 0.3333333}}\n  b: *thirds")
    assert net.table("b") == pytest.approx([1 / 3] * 3, abs=1e-15)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{priors: {x: 1}}", "priors is not a key here; did you mean 'prior'"),
        ("{states: [x, y]}", "needs a rule"),
        ("{states: [x, y], prior: {x: 1}}", "states must list each of 'x' once"),
        ("{states: [x], prior: {x: 1}, avg: age}", "has prior and avg"),
        ("{any_of: {age: old}}", "states is missing"),
        ("{states: x y, any_of: {age: old}}", "states must be a list, got 'x y'"),
        ("{prior: {x: often}}", "prior.x must be a number, got 'often'"),
        ("{prior: {x: '0,5'}}", "decimals with a point"),
        ("{prior: {x: 1}, bins: [5%, 9]}", r"bins\[1\] must be a number"),
        ("{prior: {x: 1}, prior: {x: 1}}", "prior is given more than once"),
        ("{states: [x], parents: age, table: {old: [1], young: [one]}}", r"table.young\[1\] must be a number"),
        ("{states: [x], parents: age, table: [{x: 1}]}", "each of the 2 states of 'age'"),
        ("{states: [x], parents: age, table: [[1], [1]], counts: {old: 3}}", "one number for each row"),
        ("{prevalence: {x: 1}, dependency: [{when: {age: old}, risk_relative: 2, odds_rato: 2}]}", "'odds_ratio'"),
        ("{prevalence: {x: 1}, dependency: [{when: {age: old}, odds_ratio: 2, plus_minus: 5%}]}", "must be a number"),
        ("{prevalence: {x: 1}, dependency: [{when: {age: old, b: x}}]}", "about one parent"),
        ("{prevalence: {x: 1}, dependency: [], on_conflict: nearest}", "'raise' or 'closest'"),
        ("{states: [(1, 2], x], avg: age}", "in quotes"),
        ("!!python/object/apply:os.getcwd []", "tags such as"),
        ("&self [*self]", "no finished &self"),
        ("{[a]: 1}", "a key must be text"),
        ('{prior: {"\\ud800": 1}}', "invalid Unicode"),
        ("\x01", "forbids the character"),
    ],
)
def test_schema_violations_give_the_line(entry, message):
    with pytest.raises(bw.FormatError, match=f"line 4.*{message}"):
        parse_variables(f"{AGE}  b: {entry}\n", repair=True)


def test_semantic_errors_are_reported_together():
    variables = (
        f"{AGE}{AGE}  b: {{states: [x, y], any_of: {{age: odl}}}}\n  c: {{states: [x], parents: agee, table: []}}\n"
    )
    with pytest.raises(bw.InvalidNetwork) as raised:
        parse_variables(
            variables + "  d: {states: [x], parents: age, table: {old: [1]}}\nmonitors:\n  b: {detector: []}", True
        )
    for expected in (
        "line 4: variables.age is given more",
        "mean 'old'",
        "mean 'age'",
        "(age=young) is missing",
        "line 9",
    ):
        assert expected in str(raised.value)


def test_a_schema_violation_neither_hides_nor_causes_other_errors():
    with pytest.raises(bw.FormatError, match="3 errors") as raised:
        parse_variables(
            "  a: {prior: [1]}\n  b: {states: [x, y], any_of: {a: x}}\n  c: {prior: {x: 0.5}}\n"
            "monitors: {b: {detectors: [{kind: persist}]}}\ndescripton: text"
        )
    for expected in ("line 3: variables.a.prior must be a mapping", "line 7: descripton", "'c' sums to 0.5"):
        assert expected in str(raised.value)


def test_errors_in_json_give_the_line():
    text = (
        '{"bayeswatch": 1, "variables": {\n"a": {"states": ["x", "}"],\n"table": [\n1,\n"none"]},\n"b":\n{"avg": []}}}'
    )
    with pytest.raises(bw.FormatError, match=r"line 5: variables.a.table\[2\] must.*\n- line 6: variables.b.states"):
        parse(text.encode(), "json")
    with pytest.raises(bw.FormatError, match="line 4, column 3"):
        parse(text[: text.index('\n"none')].encode(), "json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bayeswatch: 3\nslices: {}", "format version 3.*upgrade"),
        ("bayeswatch: one", "must be 1"),
        ("variables: {}", "version is missing"),
        ("", "not a bayeswatch network"),
        ("- a list", "not a bayeswatch network"),
        ("bayeswatch: 1\n---\nbayeswatch: 1", "line 2: a second document"),
        ("bayeswatch: 1\nvariables:\n\ta: 1", "line 3.*not tabs"),
    ],
)
def test_files_without_a_supported_version_are_rejected(text, message):
    with pytest.raises(bw.FormatError, match=message):
        parse(text.encode(), "yaml")


@both_formats
@pytest.mark.parametrize("depth", [150, 100_000])
def test_deep_nesting_is_rejected(format, depth):
    with pytest.raises(bw.FormatError, match="MAX_NESTING"):
        parse(b"[" * depth + b"]" * depth, format)


def test_an_alias_bomb_is_rejected():
    levels = "".join(f"a{index + 1}: &a{index + 1} [{f'*a{index}, ' * 9}]\n" for index in range(30))
    with pytest.raises(bw.FormatError, match="aliases expand to more"):
        parse(f"a0: &a0 []\n{levels}".encode(), "yaml")


def test_yaml_that_is_too_large_is_neither_read_nor_written(monkeypatch):
    monkeypatch.setattr(bw.limits, "MAX_YAML_BYTES", 500)
    with pytest.raises(bw.FormatError, match=r"as \.json"):
        bw.load(DIRECTORY / "version_1.yaml")
    with pytest.raises(bw.FormatError, match=r"as \.json"):
        serialise(build_network_with_every_feature(), "yaml")


def test_the_large_networks_survive_json(corpus):
    for name in ("munin", "diabetes"):
        net = bw.load(corpus / f"networks/{name}.bif.gz")
        assert parse(serialise(net, "json"), "json") == net


@pytest.mark.parametrize("values", ["[true, false]", "[null, 1]", '["1_0", 2]'])
def test_non_numbers_in_a_list_are_rejected(values):
    variables = f'"d": {{"decision": ["a", "b"]}}, "u": {{"parents": ["d"], "utility": {values}}}'
    with pytest.raises(bw.FormatError, match=r"u\.utility\[1\] must be a number"):
        parse(f'{{"bayeswatch": 1, "variables": {{{variables}}}}}'.encode(), "json")
