"""The features of each tool's format, and the errors that its files can have."""

import random
import re

import numpy as np
import pytest
from format_samples import GENIE, GENIE_DYNAMIC, HUGIN, HUGIN_DYNAMIC, NETICA, UAI, XMLBIF
from networks import YES_NO

import bayeswatch as bw
from bayeswatch.formats.parsing import floats
from bayeswatch.formats.storage import parse, serialise

FORMATS = {
    HUGIN: "net",
    HUGIN_DYNAMIC: "net",
    GENIE: "xdsl",
    GENIE_DYNAMIC: "xdsl",
    NETICA: "dne",
    XMLBIF: "xml",
    UAI: "uai",
}
INPUT_ERRORS = (bw.FormatError, bw.InvalidNetwork)


def parse_sample(sample, old="", new="", repair=False):
    assert old in sample
    return parse(sample.replace(old, new, 1).encode(), FORMATS[sample], repair)


def test_hugin_states_tables_and_experience():
    net = parse_sample(HUGIN)
    assert net.description == 'A "mixed" one;\n100%'
    assert [net.states("ok"), net.states("dose")] == [("false", "true"), ("5", "10")]
    assert net.node("size").variable.find_code(7) == 1
    assert net.table("ok")[1, 0].tolist() == net.table("dose").tolist() == [0.5, 0.5]
    assert net.node("ok").counts.tolist() == [[1, 2], [0, 4]]
    assert net.labels["ok"] == ("OK?", "", (10, 90))


def test_hugin_negative_experience_is_not_read_as_zero_counts():
    assert parse_sample(HUGIN, "(0 4)", "(-1 4)").node("ok").counts is None


def test_hugin_experience_of_a_continuous_node_is_its_sample_count():
    # The cases -3, -1 and 1 have the file's mean and variance.
    net = parse(serialise(parse_sample(HUGIN), "net"), "net")
    gaussian = bw.update(net, {"x": 5.0}, fixed=["size", "ok", "dose", "y"]).node("x").gaussian
    assert (gaussian.intercepts, gaussian.sds) == pytest.approx((0.5, np.std([-3, -1, 1, 5], ddof=1)))
    assert parse_sample(HUGIN, "9)); }", "9)); experience = (5 5); }").node("y").gaussian.moments is None


def test_hugin_arcs_between_clones_apply_at_step_0():
    # Between the clones the arc runs from wet to rain, against that of the later steps.
    clones = """temporal was : wet { } potential (was) { data = (0.5 0.5); }
    potential (before | was) { data = ((1 0) (0.2 0.8)); }"""
    net = parse_sample(HUGIN_DYNAMIC, "potential (before) { data = (1 0); }", clones)
    answer = bw.query(bw.unroll(net, 2), evidence={"wet[0]": "no"})
    assert [answer[name]["yes"] for name in ("rain[0]", "rain[1]", "wet[1]")] == pytest.approx([0.2, 0.3, 0.34])


def test_hugin_normals_are_parameterised_by_variance():
    node = parse_sample(HUGIN).node("y")
    assert node.parents == ("ok", "x")
    assert [array.tolist() for array in node.gaussian.arrays] == [[0, -0.4], [[1], [-2]], [0, 3]]


def test_hugin_clones_are_step_0():
    answer = bw.query(bw.unroll(parse_sample(HUGIN_DYNAMIC), 3))
    assert [answer[f"rain[{step}]"]["yes"] for step in range(3)] == pytest.approx([1, 0.7, 0.55])
    assert [answer[f"mud[{step}]"]["yes"] for step in range(3)] == pytest.approx([0.5, 0.6, 0.42])


@pytest.mark.parametrize(("sample", "format"), [(HUGIN, "net"), (HUGIN_DYNAMIC, "net"), (GENIE, "xdsl")], ids=range(3))
def test_format_specific_features_survive_a_round_trip(sample, format):
    loaded = parse(serialise(parse_sample(sample), format), format)
    assert (loaded, loaded.labels) == (parse_sample(sample), parse_sample(sample).labels)


def test_genie_noisy_max_follows_its_strengths():
    # The probability of "low or none", and of "none", for a = x, y, z, for b = t, f, and for the leak.
    by_a, by_b, leak = np.array([[0.9, 0.7], [1, 1], [0.5, 0.25]]), np.array([[1, 0.5], [1, 1]]), np.array([0.9, 0.8])
    cumulative = by_a[:, None] * by_b * leak
    expected = np.stack([1 - cumulative[..., 0], cumulative[..., 0] - cumulative[..., 1], cumulative[..., 1]], axis=-1)
    np.testing.assert_allclose(parse_sample(GENIE).table("c"), expected, atol=1e-12)


def test_a_noisy_or_expands_to_the_same_cpt_as_in_genie():
    states = '<state id="t"/><state id="f"/>'
    causes = "".join(f'<cpt id="{name}">{states}<probabilities>0.5 0.5</probabilities></cpt>' for name in "abcd")
    text = f"""<smile><nodes>{causes}<noisymax id="e">{states}<parents>a b c d</parents>
    <strengths>0 1 0 1 0 1 0 1</strengths>
    <parameters>0.61 0.39 0 1 0.25 0.75 0 1 0.15 0.85 0 1 0.04 0.96 0 1 0.01 0.99</parameters>
    </noisymax></nodes></smile>"""
    expected = [0.7637068, 0.75386125, 0.722008, 0.710425, 0.6849424, 0.671815, 0.629344, 0.6139]
    expected += [0.39412, 0.368875, 0.2872, 0.2575, 0.19216, 0.1585, 0.0496, 0.01]
    assert parse(text.encode(), "xdsl").table("e")[..., 0].ravel() == pytest.approx(expected)


def test_genie_functions_sums_and_submodels():
    net = parse_sample(GENIE)
    assert net.table("b").tolist() == [[1, 0], [0, 1], [0, 1]]
    assert {name: net.node(name).distribution.values.tolist() for name in net.utilities} == {
        "u": [10, 0],
        "v": [2.5, 5],
    }
    assert net.labels == {"c": ("Sea", "one\ntwo & three", (5, 10.5))}


def test_a_noisy_rule_of_forty_parents_stays_small_in_genies_format():
    causes = {f"c{index}": bw.prior({"no": 0.9, "yes": 0.1}) for index in range(40)}
    net = bw.build(causes | {"any": bw.noisy_or({name: {"yes": 0.5} for name in causes}, YES_NO, leak=0.1)})
    assert bw.query(parse(serialise(net, "xdsl"), "xdsl"), ["any"])["any"]["no"] == pytest.approx(0.9 * 0.95**40)


def test_genie_static_nodes_anchors_and_orders():
    net = parse_sample(GENIE_DYNAMIC)
    assert net.static == ("place", "start")
    answer = bw.query(bw.unroll(net, 4), evidence={"place": "n"})
    assert [answer[f"rain[{step}]"]["t"] for step in range(2)] == pytest.approx([0.7, 0.68])
    assert [answer[f"flood[{step}]"]["t"] for step in range(4)] == pytest.approx([0, 0, 0.35, 0.34])
    for format, message in (("xdsl", "'rain' has initial rules"), ("net", "'place' is static(?s:.*)'flood' has a lag")):
        with pytest.raises(bw.FormatError, match=message):
            serialise(net, format)


def test_several_lags_are_written_for_genie():
    rows = np.random.default_rng(0).dirichlet([1, 1], (2, 2, 2))
    initial = [
        {"s": bw.prior({"a": 0.4, "b": 0.6}), "x": bw.table(YES_NO, ["s"], rows[0, 0])},
        {"x": bw.table(YES_NO, ["x[t-1]", "s"], rows[1])},
    ]
    net = bw.dynamic(initial, {"x": bw.table(YES_NO, ["x[t-2]", "s", "x[t-1]"], rows)})
    loaded = parse(serialise(net, "xdsl"), "xdsl")
    assert loaded.parents("x") == ("s", "x[t-1]", "x[t-2]")
    assert dict(bw.query(bw.unroll(loaded, 5))["x[4]"]) == pytest.approx(dict(bw.query(bw.unroll(net, 5))["x[4]"]))


def test_netica_tables_functions_and_bins():
    net = parse_sample(NETICA)
    assert net.variables == ("age", "a", "b", "c", "cost", "year", "grade", "d", "u")
    assert (net.description, net.labels["a"]) == ('one two\n"three"; // four', ("A", "", (3, 4)))
    assert [net.states(name) for name in ("age", "year", "grade")] == [
        ("0 to 18", "18 to inf"),
        ("2020", "2030"),
        ("A+", "B-"),
    ]
    assert net.node("age").variable.find_code(40) == 1
    assert net.table("a").tolist() == net.table("b")[1, 0].tolist() == [0.5, 0.5]
    assert net.table("c").tolist() == net.table("cost").tolist() == net.table("year").tolist() == [[0, 1], [1, 0]]
    assert net.node("b").counts.tolist() == [[1, 2], [0, 4]]
    assert (net.decisions, net.node("u").distribution.values.tolist()) == (("d",), [[1, 2], [3, -4]])


def test_netica_results_fall_in_a_bin_that_is_a_point():
    net = parse_sample(
        NETICA, "(9, 5, 0); parents = (a); functable = (1.5, 7)", "(0, 0, 9); parents = (a); functable = (3, 0)"
    )
    assert (net.states("cost"), net.table("cost").tolist()) == (("0", "0 to 9"), [[0, 1], [1, 0]])


def test_a_netica_table_overrides_an_inherited_one():
    text = NETICA.replace("node c (Flag)", "define node Even (Flag) { probs = (0.5, 0.5, 0.5, 0.5); }; node c (Even)")
    assert parse(text.encode(), "dne") == parse_sample(NETICA)


def test_a_netica_definition_is_scoped_to_its_block():
    assert parse_sample(NETICA, "visual V1 { nodefont", "visual V1 { define node Flag { }; nodefont") == parse_sample(
        NETICA
    )


def test_known_malformed_markup_is_skipped_only_in_its_known_position():
    comment = "<!- OUTCOME are not used in pyAgrum BIFXML (see fast property) but are kept for compatibility->"
    declaration, without_cdata = '<?XML VERSION="1.0"?>', XMLBIF.replace("<![CDATA[<y>]]>", "&lt;y>")
    for old, new in (("<OUTCOME>x", f"{comment}<OUTCOME>x"), ('<?xml version="1.0"?>', declaration)):
        assert parse(without_cdata.replace(old, new).encode(), "xml") == parse_sample(XMLBIF)
    for markup in (comment, declaration):
        assert parse_sample(XMLBIF, "<y>", f"{markup}<OUTCOME>").states("a")[1] == f"{markup}<OUTCOME>"
        with pytest.raises(bw.FormatError, match="line 7: the XML is malformed"):
            parse(without_cdata.replace("0.25", f"0.2{markup}5").encode(), "xml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<BIF ", '<BIF xmlns="urn:bif" '),
        ("</OUTCOME></VARIABLE>", "</OUTCOME><OBS>x</OBS></VARIABLE>"),
        ("<NAME> a </NAME>", "<name>a</name>"),
        ('SYSTEM "absent.dtd"', '[<!-- é --><!ATTLIST VARIABLE TYPE CDATA "utility">]'),
    ],
)
def test_xmlbif_ignores_namespaces_case_extra_elements_and_dtd_defaults(old, new):
    assert parse_sample(XMLBIF, old, new) == parse_sample(XMLBIF)


@pytest.mark.parametrize("sample", [XMLBIF, GENIE], ids=["xml", "xdsl"])
def test_tables_parsed_by_arrow_are_the_same(monkeypatch, sample):
    expected = parse_sample(sample)
    monkeypatch.setattr(floats, "_ARROW_MIN_CHARACTERS", 0)
    assert parse_sample(sample) == expected
    with pytest.raises(bw.FormatError, match=r"line \d: .*'0\.2_.* is not a number"):
        parse_sample(sample, ">0.2", ">0.2_")


def test_floats_parsed_by_arrow_are_exact():
    table = np.random.default_rng(0).random(30_000) ** 40
    texts = [" 1\t2\r\n", " ".join(map(repr, table.tolist())), "-3E2", " 1\t2\r\n"]
    assert [values.tolist() for values in floats.parse_float_arrays(texts)] == [[1, 2], table.tolist(), [-300], [1, 2]]


@pytest.mark.parametrize("word", ["", "1,2", "1 2", "1_0", "0x10", "1e", "\udc80"])
def test_arrow_accepts_and_rejects_the_same_words(monkeypatch, word):
    monkeypatch.setattr(floats, "_ARROW_MIN_WORDS", 0)
    assert floats.parse_floats(["+1", ".5", "2.", "-3E2", "inf"]).tolist() == [1, 0.5, 2, -300, np.inf]
    for words in (["1", word, "2"], ["1", word]):
        with pytest.raises(ValueError, match="is not a number"):
            floats.parse_floats(words)


def test_xmlbif_influence_diagram():
    net = parse_sample(XMLBIF)
    assert (net.states("a"), net.parents("d"), net.labels["u"].description) == (("x", "<y>"), (), "The gain")
    assert net.node("u").distribution.values.tolist() == [[1, 2], [3, 4]]


def test_xml_in_a_declared_encoding():
    text = XMLBIF.replace('"1.0"?', '"1.0" encoding="windows-1251"?').replace(">x<", ">да<")
    assert parse(text.encode("cp1251"), "xml").states("a")[0] == "да"


def test_uai_child_is_last_in_its_scope_and_changes_fastest():
    net = parse_sample(UAI)
    assert (net.parents("1"), net.table("1")[0, 1].tolist()) == (("2", "0"), [0.9, 0.1])


def test_uai_in_pgmpy_order_requires_repair():
    replacement = ("1 0 0.9 0.1 0.5 0.5 2e-1 0.8", "1 0.5 0.9 0.2 0 0.5 0.1 0.8")
    with pytest.raises(bw.InvalidNetwork, match="line 8: pgmpy seems to have written"):
        parse_sample(UAI, *replacement)
    assert parse_sample(UAI, *replacement, repair=True) == parse_sample(UAI)


def test_genie_intervals_become_bins():
    net = parse_sample(GENIE, "<probabilities>0.2", "<intervals>-inf 0 5 inf</intervals><probabilities>0.2")
    assert net.node("a").variable.find_code(3) == 1
    unnamed = '<state/><state id="y"/><state id=""/><intervals>0 0 5 inf</intervals>'
    assert parse_sample(GENIE, '<state id="x"/><state id="y"/><state id="z"/>', unnamed).states("a") == (
        "0",
        "y",
        "5 to inf",
    )


ERROR_CASES = [
    (HUGIN, "(0.25 0.75)", "(0 0)", "line 7: the prior of 'size' sums to 0"),
    (HUGIN, "(0.25 0.75)", "(-1 4)", "line 7: the prior of 'size' has the negative entry -1"),
    (HUGIN, "(0.25 0.75)", "(0.25 0.7_5)", "line 7: .*'0.7_5' is not a number"),
    (HUGIN, "(0.25 0.75)", "(0.25 0.75", "line 7: .*brackets do not match"),
    (HUGIN, "(0.25 0.75)", "(" * 101 + "1 0" + ")" * 101, "line 7: .*MAX_NESTING"),
    (HUGIN, "data = (0.25", "dta = (0.25", "line 7: .*did you mean 'data'"),
    (HUGIN, "data = (0.25 0.75); experience = 8;", "experience = 8 data = (1 0);", "line 7: .*lacks the ';'"),
    (HUGIN, "data = (0.25 0.75);", "data = (1 0); data = (0 1);", "line 7: .*more than once"),
    (HUGIN, "(dose) { }", "(dose) { model_data = (Poisson (2)); }", "line 14: 'dose' is given only by an equation"),
    (HUGIN, "(dose) { }", "(dose | x) { }", "line 14: 'dose' cannot depend on 'x', which is continuous"),
    (HUGIN, "(dose) { }", "(dose | ok) { }", r"line \d+: the arcs form a cycle"),
    (HUGIN, "(dose) { }", "(dose ok) { }", "line 14: .*one node"),
    (HUGIN, "potential (dose) { }", "", "line 4: 'dose' has no potential"),
    (HUGIN, "normal (x, 0)", "normal (x * x, 0)", "line 16: .*not a sum of numbers times parents"),
    (HUGIN, "normal (x, 0)", "normal (size, 0)", "line 16: .*'size', which is not one of its parents"),
    (HUGIN, "normal (x, 0)", "normal (ok, 0)", "line 16: .*slope on the discrete 'ok'"),
    (HUGIN, "normal (x, 0)", "normal (x, -1)", "line 16: .*variance >= 0"),
    (HUGIN, "normal (x, 0)", "", "line 16: .*1 distributions, but needs 2"),
    (HUGIN, "continuous node x", "function x", "line 5: 'x' is given only by an equation"),
    (HUGIN, "continuous node x", "instance x : c ()", "line 5: 'x' is an instance"),
    (HUGIN_DYNAMIC, "(before) { data = (1 0)", "(before | wet) { data = (1 0 1 0)", "line 6: .*must be clones"),
    (HUGIN_DYNAMIC, ": rain", ": snow", "line 5: the clone 'before'"),
    (GENIE, '<state id="x"/>', "<state/>", "line 3: 'a' has a state without an id"),
    (GENIE, "<probabilities>", "<intervals>0 0 1</intervals><probabilities>", "line 3: 'a' has 3 states, but 2 int"),
    (GENIE_DYNAMIC, 'order="1"', 'order="2"', "line 9: 'rain' has a parent for step 0 only, and no table for step 1"),
    (GENIE, "t f f", "t f ff", "line 5: .*did you mean 'f'"),
    (GENIE, "t f f", "t f", "line 4: .*2 results, but needs 3"),
    (GENIE, "2 0 1 0 1", "2 0 0 0 1", "line 6: .*each state of 'a' once"),
    (GENIE, "0.1 0.1 0.8", "0.1 0.1 0.9", "line 6: .*the leak must be probabilities"),
    (GENIE, "<weights>2 3</weights>", "<expression>u*v</expression>", "line 12: 'm' is given only by an equation"),
    (GENIE, "<parents>u v", "<parents>u d", "line 12: the parents of the sum 'm'"),
    (GENIE, "</nodes>", '<noisyadder id="e"/></nodes>', "line 14: 'e' is a <noisyadder>"),
    (GENIE, "</nodes>", "<a>" * 200, "line 14: .*MAX_NESTING"),
    (GENIE_DYNAMIC, '"anchor"', '"terminal"', "line 3: 'start' is a terminal node"),
    (GENIE_DYNAMIC, 'order="2"', 'order="999999999"', "line 8: the order must be an integer from 1 to 1,000"),
    (NETICA, "probs = (0.25, 0.75)", 'equation = "p (age) = 1"', "line 6: 'age' is given only by an equation"),
    (NETICA, "probs = (0.25", "prbs = (0.25", "line 6: .*did you mean 'probs'"),
    (NETICA, "levels = (0, 18, INFINITY);", "", "line 6: 'age' is continuous and has no levels"),
    (NETICA, "(@imposs, @imposs)", "(@undef, @undef)", "line 8: 1 of the rows of 'b' are undefined"),
    (NETICA, "(off, #0)", "(off, #2)", "line 12: .*no state '#2'"),
    (NETICA, "(1.5, 7)", "(1.5, 70)", "line 13: .*outside the bins"),
    (NETICA, "node c (Flag) {", "node c (Flag) { delays = (1);", "line 12: 'c' has a link with a time delay"),
    (NETICA, "node c", "nde c", "line 12: expected 'node' before 'c'"),
    (NETICA, "node c", "a b {" * 200, "line 12: .*MAX_NESTING"),
    (XMLBIF, 'SYSTEM "absent.dtd"', '[<!ENTITY e "x">]', "line 2: the entity 'e' is not expanded"),
    (XMLBIF, 'SYSTEM "absent.dtd"', '[<!ENTITY e SYSTEM "absent.txt">]', "line 2: the entity 'e' is not expanded"),
    (XMLBIF, ">x<", ">&e;<", "line 4: the entity 'e' is not expanded"),
    (XMLBIF, "</OUTCOME>", "</OUTCOM>", "line 4: the XML is malformed .*mismatched tag"),
    (XMLBIF, "<GIVEN>d</GIVEN>", "<GIVN>d</GIVN>", "line 8: <DEFINITION> cannot hold <GIVN>"),
    (XMLBIF, "</NETWORK>", "</NETWORK><VARIABLE/>", "line 9: <BIF> cannot hold <VARIABLE>"),
    (XMLBIF, "<OUTCOME>go", "<GIVEN>a</GIVEN><OUTCOME>go", "line 5: <VARIABLE> cannot hold <GIVEN>"),
    (XMLBIF, ">stay<", ">stay<OUTCOME>wait</OUTCOME><", "line 5: <OUTCOME> cannot hold <OUTCOME>"),
    (XMLBIF, '"decision"', '"decision&e;"', "line 5: undefined entity"),
    (XMLBIF, "<BIF ", f'<BIF xmlns="{"x" * 201}" ', "line 3: the name of a namespace"),
    (XMLBIF, "</NETWORK>", "<a>" * 200 + "</a>" * 200 + "</NETWORK>", "line 9: .*MAX_NESTING"),
    (XMLBIF, "0.25", "0,25", "line 7: .*'0,25' is not a number"),
    (XMLBIF, "1 2 3 4", "1 2 3", "line 8: .*3 numbers, but needs 4"),
    (UAI, "BAYES", "MARKOV", "line 1: this is a Markov network"),
    (UAI, "2 2 2", "2 2 99999", "line 3: the number of states of variable 2"),
    (UAI, "1 2\n", "1 3\n", "line 7: a variable is 3"),
    (UAI, "2 0.5 0.5", "2 0.5", "line 10: expected a number, but the file ends"),
    (UAI, "2 0.5 0.5", "2 0.5 0.5 0", "line 10: expected the end of the file"),
    (UAI, "0.25", "0.35", "line 9: the prior of '0' sums to 1.1"),
]


@pytest.mark.parametrize(("sample", "old", "new", "message"), ERROR_CASES, ids=[case[3] for case in ERROR_CASES])
def test_errors_give_the_line_and_the_cause(sample, old, new, message):
    with pytest.raises(INPUT_ERRORS, match=message):
        parse_sample(sample, old, new)


@pytest.mark.parametrize("sample", [HUGIN, GENIE, NETICA], ids=["net", "xdsl", "dne"])
def test_the_number_of_elements_is_limited(monkeypatch, sample):
    net = parse_sample(GENIE)
    monkeypatch.setattr(bw.limits, "MAX_FILE_ELEMENTS", 8)
    with pytest.raises(bw.FormatError, match=r"line \d+: .*MAX_FILE_ELEMENTS"):
        parse_sample(sample)
    with pytest.raises(bw.FormatError, match="MAX_FILE_ELEMENTS"):
        serialise(net, "xml")


def test_a_hugin_class_may_omit_a_potential():
    assert parse_sample(HUGIN_DYNAMIC, "potential (before) { data = (1 0); }").table("rain", 0).tolist() == [0.5, 0.5]


def test_repair_uses_the_tools_defaults():
    assert parse_sample(HUGIN, "potential (dose) { }", "", repair=True) == parse_sample(HUGIN)
    assert parse_sample(NETICA, "(@imposs, @imposs)", "(*, *)", repair=True) == parse_sample(NETICA)


@pytest.mark.parametrize("sample", FORMATS, ids=FORMATS.values())
def test_mutated_files_raise_only_bayeswatch_errors(sample):
    rng, error_count = random.Random(0), 0
    words = re.findall(r"\w+|\W", sample)
    replacements = [*words, "", "\0", "1e999", "nan", "-1", "9" * 30, "/*", "é"]
    for _ in range(400):
        mutated = list(words)
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(words))
            mutated[index : index + rng.randrange(3)] = [rng.choice(replacements)]
        try:
            parse("".join(mutated).encode(), FORMATS[sample], repair=rng.random() < 0.5)
        except INPUT_ERRORS:
            error_count += 1
    assert error_count > 150
