import gzip
import random
import re

import numpy as np
import pytest
from networks import YES_NO, build_sprinkler
from oracle import generate_network

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise

VARIABLES = """network n { }
variable a { type discrete [ 2 ] { x, y }; }
variable b { type discrete [ 3 ] { p, q, r }; }
probability ( a ) { table 0.25, 0.75; }
"""
ROWS = [[0.1, 0.2, 0.7], [0.5, 0.5, 0]]


def parse_bif(text, repair=False):
    return parse(text.encode(), "bif", repair)


def generate_writable_networks():
    nets = map(generate_network, range(30))
    return [net for net in nets if all(len(net.states(name)) > 1 for name in net.variables)]


def assert_pyagrum_reads(path, net):
    peer = pytest.importorskip("pyagrum").loadBN(str(path))
    assert peer.names() == set(net.variables)
    for name in net.variables:
        table = peer.cpt(name).reorganize([name, *reversed(net.parents(name))]).toarray()
        np.testing.assert_allclose(net.table(name), table, atol=1e-5, err_msg=name)
        assert peer.variable(name).labels() == net.states(name)


def test_the_standard_networks_agree_with_pyagrum(corpus, tmp_path):
    paths = sorted((corpus / "networks").glob("*.bif.gz"))
    assert len(paths) == 24
    assert bw.load(corpus / "networks/child.bif.gz").states("CO2Report") == ("<7.5", ">=7.5")
    for path in paths:
        text = gzip.decompress(path.read_bytes()).decode()
        if path.name.startswith("child"):  # pyAgrum cannot read its states.
            text = re.sub(r"[<>=/+]|(?<=\d)-(?=\d)|(?<=7)\.(?=5[, )])", lambda sign: f"_{ord(sign[0])}_", text)
        (tmp_path / "net.bif").write_text(text)
        assert_pyagrum_reads(tmp_path / "net.bif", parse_bif(text))


@pytest.mark.parametrize(
    "block",
    [
        "probability(b|a){(y)0.5,0.5,0;(x)1e-1,.2,0.7;}",
        'probability ( "b" "a" ) { table 0.1 0.5 0.2 0.5 0.7 0 ; }',
        'probability ( b | a ) { ("y") 0.5 0.5 0; default 0.1 0.2 0.7; }',
        "probability ( b /* ) */ | a ) { // (x) 1, 0, 0;\n (x) 0.1, /* ; */ 0.2, 0.7; (y) 0.5, 0.5, 0; };",
        'probability ( b | a ) { property url = http://a.b/c "; }";\n(x) 0.1, 0.2, 0.7; (y) 0.5, 0.5, 0; }',
        "probability ( b | a ) { default 0.1 0.2 0.7; property unfinished\n (y) 0.5, 0.5, 0; }",
        "Notes on this network (draft)\nprobability ( b | a ) { (x) 0.1, 0.2, 0.7; (y) 0.5, 0.5, 0; }",
    ],
)
def test_table_syntaxes_are_equivalent(block):
    assert parse_bif(VARIABLES + block).table("b").tolist() == ROWS
    assert parse_bif(f"{block}\n{VARIABLES}").table("b").tolist() == ROWS


@pytest.mark.parametrize(
    ("state_list", "states"), [('"(1, 2]" "a;b"', ("(1, 2]", "a;b")), ("very low, <5", ("very low", "<5"))]
)
def test_states_with_special_characters_are_parsed(state_list, states):
    assert (
        parse_bif(VARIABLES.replace("x, y", state_list) + "probability (b | a) { default 1 0 0; }").states("a")
        == states
    )


def test_rows_in_any_order_give_the_same_network():
    def shuffle_rows(rows):
        lines = rows[0].splitlines(keepends=True)
        return "".join(random.Random(rows[0]).sample(lines, len(lines)))

    for net in generate_writable_networks():
        assert parse_bif(re.sub(r"(  \(.*\n)+", shuffle_rows, serialise(net, "bif").decode())) == net


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("probability (b | a) {\n(x) 1 0 0;\n}", r"line 5: .*missing the row \(y\)"),
        ("probability (b | a) { default 1 0 0;\n(x) 1 0 0;\n(x) 0 1 0; }", r"line 7: .*\(x\) is given more than once"),
        ("probability (b | a) {\n(x) 1 0 0;\n(yy) 1 0 0; }", "line 7: .*did you mean 'y'"),
        ("probability (b | a) {\n(x) 1 0 0;\n(y) 1 0; }", "line 7: .*has 2 numbers, but needs 3"),
        ("probability (b | a) {\n(x, y) 1 0 0; }", "line 6: .*each of its 1 parents"),
        ("probability (b | a) { (x) 1 0 0; (y) 1 1 0; }", r"line 5: .*\(a=y\) sums to 2"),
        ("probability (b | a) { table 1 0 0; }", "line 5: .*3 numbers, but needs 6"),
        ("probability (b | a) { default 1 0; }", "line 5: .*default has 2 numbers"),
        ("probability (b | aa) { default 1 0 0; }", "line 5: .*did you mean 'a'"),
        ("probability (b | b) { default 1 0 0; }", "cycle"),
        ("probability (bb) { table 1 0 0; }", "line 5: .*did you mean 'b'.*\n- line 3: 'b' has no table"),
        ("probability (a) { table 1 0; }", "line 5: 'a' has more than one table"),
        ("variable a { type discrete[1] {x}; }", "line 5: more than one variable is named 'a'"),
    ],
)
def test_semantic_errors_give_the_line(block, message):
    with pytest.raises(bw.InvalidNetwork, match=message):
        parse_bif(VARIABLES + block)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("probability (b | a) {\n(x) 1 0 0\n(y) 1 0 0; }", r"line 7: expected a number or ';', but found '\('"),
        ("probability (b | a) {\n(x) 1 0 0.0.0; }", "line 6: .*'0.0.0'"),
        ("probability (b | a) {\n(x) 1 0 0;\n", "line 6: .*the file ends"),
        ("probability (b | a) { table 1 1 0 0 0 0; (x) 0 1 0; }", "line 5: .*both"),
        ("probabilty (b) { table 1 0 0; }", "line 5: .*'probabilty'"),
        ('probability ("b) { table 1 0 0; }', "line 5: .*never closed"),
        ("variable c { type continuous; }", "line 5: the type of 'c'"),
        ("variable c { type discrete [3] { x, y }; }", "line 5: 'c' declares 3 states and lists 2"),
        ("/* open", "line 5"),
    ],
)
def test_syntax_errors_give_the_line(block, message):
    with pytest.raises(bw.FormatError, match=message):
        parse_bif(VARIABLES + block)


def test_every_truncation_is_rejected():
    content = serialise(build_sprinkler(), "bif").rstrip()
    for end in range(len(content)):
        with pytest.raises((bw.FormatError, bw.InvalidNetwork)):
            parse(content[:end], "bif")


@pytest.mark.parametrize("body", ["(x) 1 0 0; (y) 0.5 0.5 0; (x) 0.1 0.2 0.7;", "table 1 0.5 0.1 0 0.5 0.2 0 0 0.7;"])
def test_repair_keeps_the_last_of_a_duplicate_state(body):
    text = VARIABLES.replace("[ 2 ] { x, y }", "[ 3 ] { x, y, x }").replace("0.25, 0.75", "0.6, 0.3, 0.1")
    text += f"probability (b | a) {{ {body} }}"
    with pytest.raises(bw.InvalidNetwork, match="line 2: 'a' repeats the state 'x'"):
        parse_bif(text)
    net = parse_bif(text, repair=True)
    assert net.table("a") == pytest.approx([0.25, 0.75])
    assert net.table("b").tolist() == ROWS


@pytest.mark.parametrize(("body", "error"), [("default 1 0;", bw.TooComplex), ("", bw.InvalidNetwork)])
def test_44_parents_are_rejected_before_any_allocation(body, error):
    names = [f"v{index}" for index in range(45)]
    text = "".join(f"variable {name} {{ type discrete [2] {{x, y}}; }}" for name in names)
    with pytest.raises(error, match="'v0'"):
        parse_bif(text + f"probability ({' '.join(names)}) {{ {body} }}")


def test_pyagrum_reads_saved_files(tmp_path):
    unusual_prior = bw.prior(dict(zip(["01", "-1", "4_5", "a.b-c?%", "2nd"], [1e-20, 0.1, 0.2, 0.3, 0.4], strict=True)))
    rules = {"1st": unusual_prior, "None": bw.any_of({"1st": "01"}, YES_NO)}
    described_net = bw.build(rules, description='38 °C; "high" // 5% {a}\n\\ /* b')
    for net in [described_net, *generate_writable_networks()]:
        bw.save(net, tmp_path / "net.bif")
        assert bw.load(tmp_path / "net.bif") == net
        assert bw.load(tmp_path / "net.bif").description == net.description
        assert_pyagrum_reads(tmp_path / "net.bif", net)


def test_a_variable_with_one_state_is_rejected():
    with pytest.raises(bw.FormatError, match="'a' has one state"):
        serialise(bw.build({"a": bw.prior({"x": 1})}), "bif")


def test_positions_are_read_from_properties():
    text = VARIABLES.replace("y };", 'y }; property "position = (73, -1.5)" ;') + "probability (b) { table 1 0 0; }"
    assert parse_bif(text).labels["a"].position == (73, -1.5)


def test_a_short_row_is_not_offset_by_a_long_one():
    with pytest.raises(bw.InvalidNetwork, match="has 2 numbers, but needs 3"):
        parse_bif(VARIABLES + "probability (b | a) { (x) 1, 0; (y) 0, 1, 0, 0; }")
