"""The forms in which Hugin, Netica and R's bnlearn write their files."""

import numpy as np
import pytest
from networks import YES_NO, build_sprinkler

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise


def parse_netica(fields, parent_fields="states = (x, y, z); probs = (0.5, 0.25, 0.25);"):
    text = f"bnet n {{ node a {{ {parent_fields} }}; node b {{ discrete = TRUE; {fields} }}; }};"
    return parse(text.encode(), "dne")


@pytest.mark.parametrize(
    "name", ["leaf.size", "marital-status", "A01.00", ".hidden", "2nd", "cost$", "e\u0301te\u0301"]
)
def test_hugin_names_are_read_as_bnlearn_writes_them(name):
    text = f"""net \n{{ \n}}
    node {name} \n{{ states = ( "lo" "hi" ); }}
    node fruit.set \n{{ states = ( "no" "yes" ); }}
    potential ( {name} ) \n{{ data = ( 0.25 0.75 ); }}
    potential ( fruit.set | {name} ) \n{{ data = ((0.9 0.1)(0.5 0.5)) ; }}"""
    net = parse(text.encode(), "net")
    assert net.parents("fruit.set") == (name,)
    assert bw.query(net)["fruit.set"]["yes"] == pytest.approx(0.25 * 0.1 + 0.75 * 0.5)
    assert parse(serialise(net, "net"), "net") == net


def test_hugin_means_use_names_with_dots():
    text = b"""continuous node x.1 { } continuous node y.1 { }
    potential (x.1) { data = normal (3, 1); } potential (y.1|x.1) { data = normal (1.5 - 2*x.1 + x.1*.5, 4); }"""
    assert [array.tolist() for array in parse(text, "net").node("y.1").gaussian.arrays] == [1.5, [-1.5], 2]


@pytest.mark.parametrize("seed", range(5))
def test_hugin_weights_are_normalised(seed):
    weights = np.random.default_rng(seed).integers(1, 100, (2, 3))
    text = f"""node a {{ states = ("x" "y"); }} node b {{ states = ("p" "q" "r"); }} utility u {{ }}
    potential (a) {{ data = (1 1); }} potential (u | a) {{ data = (10 30); }}
    potential (b | a) {{ data = ({" ".join(map(str, weights.flat))}); }}"""
    net = parse(text.encode(), "net")
    assert (net.table("a").tolist(), net.node("u").distribution.values.tolist(), net.repairs) == (
        [0.5, 0.5],
        [10, 30],
        (),
    )
    np.testing.assert_allclose(net.table("b"), weights / weights.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("model_data", ["( )", "()", "(\n% none\n)", "( , )"])
def test_hugin_model_without_an_expression_is_uniform(model_data):
    text = f'node a {{ states = ("x" "y"); }} potential (a) {{ model_nodes = (); model_data = {model_data}; }}'
    assert parse(text.encode(), "net").table("a").tolist() == [0.5, 0.5]


def test_oobn_contains_one_class(tmp_path):
    bw.save(build_sprinkler(), path := tmp_path / "a.oobn")
    assert path.read_text().startswith("class ")
    assert bw.load(path) == build_sprinkler()
    with pytest.raises(bw.FormatError, match="more than one class"):
        parse(path.read_bytes() * 2, "oobn")


@pytest.mark.parametrize(
    ("probs", "expected"),
    [
        ("((0.6, 0.4), (#0), (#1))", [[0.6, 0.4], [1, 0], [0, 1]]),
        ("(#1, 0.6, 0.4, @imposs, @imposs)", [[0, 1], [0.6, 0.4], [0.5, 0.5]]),
        ("(#1, #0, #1)", [[0, 1], [1, 0], [0, 1]]),
    ],
)
def test_netica_state_index_is_a_row(probs, expected):
    assert parse_netica(f"states = (lo, hi); parents = (a); probs = {probs};").table("b").tolist() == expected


@pytest.mark.parametrize(
    ("probs", "message"),
    [("(0.6, #0, 0.4, #1)", "'#0' stands for a whole row"), ("(0.6, 0.4, #0, #2)", "index from #0 to #1")],
)
def test_netica_invalid_state_index_is_rejected(probs, message):
    with pytest.raises(bw.FormatError, match=f"line 1: in the probs of 'b', .*{message}"):
        parse_netica(f"states = (lo, hi); parents = (a); probs = {probs};")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ('statetitles = (, "warm", "hot");', ("0", "warm", "hot")),
        ('statetitles = ("cold", , "hot, dry");', ("cold", "1", "hot, dry")),
        ('statetitles = ("cold", "", );', ("cold", "1", "2")),
        ('statetitles = (, , "hot"); levels = (5, 15, 25);', ("5", "15", "hot")),
        ('statetitles = ("mild", "mild", "hot");', ("0", "1", "hot")),
        ('statetitles = ("cold", "warm", ); numstates = 2;', ("cold", "warm")),
        ('statetitles = (, "0");', ("0", "1")),
        ('states = (cold, , hot); statetitles = (, "warm", );', ("cold", "warm", "hot")),
        ("states = (cold, hot, );", ("cold", "hot")),
    ],
)
def test_netica_empty_entries_keep_their_positions(fields, expected):
    assert parse_netica(fields).states("b") == expected


def test_netica_constant_under_its_old_name_is_skipped():
    assert parse_netica("states = (lo, hi);", "kind = ASSUME; value = 0.5;").variables == ("b",)


def test_netica_delay_that_names_a_constant_is_rejected_as_a_delay():
    with pytest.raises(bw.FormatError, match="'b' has a link with a time delay"):
        parse_netica("states = (lo, hi); parents = (a); delays = ((interval));")


def test_genie_utility_expression_is_rejected_as_an_equation():
    with pytest.raises(bw.FormatError, match=r"'m' is given only by an equation.*ALU"):
        parse(b'<smile><nodes><maux id="m"><expression>1</expression></maux></nodes></smile>', "xdsl")


@pytest.mark.parametrize("states", [("[0,1.5]", "(1.5,Inf]"), ("[-1e+03,2)", "[2,3]"), ("[1,2]", "[3,4]")])
def test_bif_interval_labels_are_read_as_bnlearn_writes_them(states):
    low, high = states
    text = f"""variable a {{ type discrete [ 2 ] {{ {low}, {high} }}; }}
    variable b {{ type discrete [ 2 ] {{ 1,2 }}; }} variable c {{ type discrete [ 2 ] {{ yes, no }}; }}
    probability ( a ) {{ table 0.25, 0.75; }} probability ( b | a ) {{ ({high}) 0.1, 0.9; ({low}) 0.6, 0.4; }}
    probability ( c | b, a ) {{ (2, {low}) 1, 0; (1,{high}) 0, 1; default 0.5, 0.5; }}"""
    net = parse(text.encode(), "bif")
    assert (net.states("a"), net.states("c")) == (states, tuple(YES_NO))
    assert net.table("b").tolist() == [[0.6, 0.4], [0.1, 0.9]]
    assert net.table("c")[..., 0].tolist() == [[0.5, 0], [1, 0.5]]
