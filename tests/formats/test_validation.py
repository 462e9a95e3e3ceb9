"""Rounding error, the hint to repair, and Unicode normalisation, in every reader."""

import unicodedata

import numpy as np
import pytest

import bayeswatch as bw
from bayeswatch.formats.storage import parse, parse_with_errors, serialise
from bayeswatch.model.validation import ValidationErrors

TEMPLATES = {
    "yaml": "bayeswatch: 1\nvariables: {a: {prior: {x: FIRST, y: SECOND}}}",
    "json": '{"bayeswatch": 1, "variables": {"a": {"prior": {"x": FIRST, "y": SECOND}}}}',
    "bif": "variable a { type discrete [2] { x, y }; } probability (a) { table FIRST, SECOND; }",
    "net": 'node a { states = ("x" "y"); } potential (a) { data = (FIRST SECOND); }',
    "dne": "bnet n { node a { states = (x, y); probs = (FIRST, SECOND); }; };",
    "uai": "BAYES 1 2 1 1 0 2 FIRST SECOND",
    "xdsl": '<smile><nodes><cpt id="a"><state id="x"/><state id="y"/>'
    "<probabilities>FIRST SECOND</probabilities></cpt></nodes></smile>",
    "xml": '<BIF VERSION="0.3"><NETWORK><VARIABLE><NAME>a</NAME><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME></VARIABLE>'
    "<DEFINITION><FOR>a</FOR><TABLE>FIRST SECOND</TABLE></DEFINITION></NETWORK></BIF>",
}
NFC = "\xe9t\xe9"
NFD = unicodedata.normalize("NFD", NFC)


def format_prior(format, first, second):
    return TEMPLATES[format].replace("FIRST", first).replace("SECOND", second).encode()


@pytest.mark.parametrize("format", TEMPLATES)
@pytest.mark.parametrize("entry", ["-4e-17", "-1.1920929e-07", "-0.000001", "-0.000000"])
def test_rounding_error_is_accepted(format, entry):
    net = parse(format_prior(format, entry, "1.0000001"), format)
    table = net.table(net.variables[0])
    assert (table.tolist(), net.repairs) == ([0, 1], ())
    assert not np.signbit(table).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complement_of_a_sum_is_accepted_by_build(dtype):
    rows = np.random.default_rng(0).dirichlet(np.ones(6), 50).astype(dtype)
    rows = np.column_stack([rows, 1 - rows.sum(axis=1)])
    assert rows.min() < 0
    net = bw.build({"a": bw.prior(dict.fromkeys(range(50), 0.02)), "b": bw.table(range(7), "a", rows)})
    assert net.table("b").min() == 0
    np.testing.assert_allclose(net.table("b"), rows, atol=1e-6)


def test_rounding_error_is_accepted_in_genie_noisy_max():
    noisy_max = b"""<noisymax id="b"><state id="t"/><state id="f"/><parents>a</parents><strengths>0 1</strengths>
    <parameters>0.5 0.5 -4e-17 1 -4e-17 1</parameters></noisymax></nodes>"""
    net = parse(format_prior("xdsl", "0.5", "0.5").replace(b"</nodes>", noisy_max), "xdsl")
    assert net.table("b").tolist() == [[0.5, 0.5], [0, 1]]


@pytest.mark.parametrize("format", TEMPLATES)
def test_negative_entry_names_repair(format):
    content = format_prior(format, "-0.00001", "1")
    with pytest.raises(bw.InvalidNetwork, match=r"negative entry -1e-05; repair=True fixes this \(clipped to 0\)"):
        parse(content, format)
    assert len(parse(content, format, repair=True).repairs) == 1


@pytest.mark.parametrize("format", [format for format in TEMPLATES if format != "net"])
def test_row_sum_names_repair_as_the_caller_does(format):
    content = format_prior(format, "0.2", "0.7")
    with pytest.raises(bw.InvalidNetwork, match=r"sums to 0\.9; repair=True fixes"):
        parse(content, format)
    with pytest.raises(bw.InvalidNetwork, match=r"sums to 0\.9; serve --repair fixes"):
        parse_with_errors(content, format, ValidationErrors(repair_argument="serve --repair"))


def test_repair_is_not_named_where_it_cannot_help():
    with pytest.raises(bw.InvalidNetwork, match=r"sums to 0\.9$"):
        bw.build({"a": bw.prior({"x": 0.2, "y": 0.7})})
    with pytest.raises(bw.InvalidNetwork, match=r"sums to 0$"):
        parse(format_prior("bif", "0", "0"), "bif")


MIXED_SPELLINGS = {
    "yaml": "bayeswatch: 1\nvariables: {NFC: {prior: {NFD: 0.25, y: 0.75}},"
    " b: {states: [p, q], parents: [NFD], table: {NFC: [1, 0], y: [0, 1]}}}",
    "bif": "variable NFC { type discrete [2] { NFD, y }; } variable b { type discrete [2] { p, q }; }"
    " probability (NFD) { table 0.25, 0.75; } probability (b | NFD) { (NFC) 1, 0; (y) 0, 1; }",
    "net": 'node NFC { states = ("NFD" "y"); } node b { states = ("p" "q"); }'
    " potential (NFD) { data = (0.25 0.75); } potential (b | NFD) { data = (1 0 0 1); }",
    "xdsl": '<smile><nodes><cpt id="NFC"><state id="NFD"/><state id="y"/><probabilities>0.25 0.75</probabilities></cpt>'
    '<cpt id="b"><state id="p"/><state id="q"/><parents>NFD</parents><probabilities>1 0 0 1</probabilities></cpt>'
    "</nodes></smile>",
}


@pytest.mark.parametrize("format", MIXED_SPELLINGS)
def test_mixed_normalisations_are_one_name(format):
    net = parse(MIXED_SPELLINGS[format].replace("NFC", NFC).replace("NFD", NFD).encode(), format)
    assert (net.parents("b"), net.states(NFC)) == ((NFC,), (NFC, "y"))
    assert bw.query(net)["b"]["p"] == pytest.approx(0.25)


def test_declaring_both_normalisations_is_a_repeated_name():
    with pytest.raises(bw.InvalidNetwork, match=r"repeats the state .*Unicode normalisations"):
        bw.build({"a": bw.prior({NFC: 0.5, NFD: 0.5})})
    with pytest.raises(bw.InvalidNetwork, match="more than one variable is named"):
        bw.build(dict.fromkeys([NFC, NFD], bw.prior({"x": 0.5, "y": 0.5})))
    with pytest.raises(bw.InvalidNetwork, match="repeats the state"):
        parse(format_prior("bif", "0.5", "0.5").replace(b"x, y", f"{NFC}, {NFD}".encode()), "bif")


@pytest.mark.parametrize("format", ["yaml", "json", "bif", "net", "xdsl", "xml", "uai"])
def test_name_in_nfd_survives_a_round_trip(format):
    net = bw.build({NFD: bw.prior({NFD: 0.5, "y": 0.5})}, description="caf\xe9")
    assert parse(serialise(net, format), format) == net


def test_no_break_space_around_a_yaml_value_is_not_part_of_it():
    text = "bayeswatch: 1\nvariables: {a: {states: [x,\xa0y, '\xa0z'], table: [0.5,\xa00.5, 0]}}"
    assert parse(text.encode(), "yaml").states("a") == ("x", "y", "\xa0z")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bayeswatch:\xa01\nvariables: {}", "line 1 has a no-break space"),
        ("```yaml\nbayeswatch: 1\n```", "Markdown code fence"),
        ("", "it is empty"),
    ],
)
def test_pasted_yaml_error_names_the_cause(text, message):
    with pytest.raises(bw.FormatError, match=message):
        parse(text.encode(), "yaml")


@pytest.mark.parametrize("format", TEMPLATES)
def test_error_keeps_its_reference_to_repair(format, tmp_path):
    (path := tmp_path / f"net.{format}").write_bytes(format_prior(format, "-0.00001", "1"))
    with pytest.raises(bw.InvalidNetwork) as raised:
        bw.load(path)
    assert raised.value.parameters == ("repair",)


def test_schema_violation_keeps_the_references_of_other_errors(tmp_path):
    (path := tmp_path / "net.yaml").write_bytes(format_prior("yaml", "0.2", "0.7") + b"\nunknown_key: 1")
    with pytest.raises(bw.FormatError) as raised:
        bw.load(path)
    assert raised.value.parameters == ("repair",)
