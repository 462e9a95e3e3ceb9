"""Round trips through every writable format of another tool."""

import random
from dataclasses import replace

import numpy as np
import pytest
from networks import YES_NO, build_sprinkler
from oracle import generate_network

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise
from bayeswatch.model.annotations import Label
from bayeswatch.model.variable import Variable

WRITABLE_FORMATS = ["net", "xdsl", "bif", "xml", "uai"]
SPECIAL_NAMES = [
    *["a b", "a_b", "a  b", " a", "a-b", "é", "e", "温度", "😀", "<5", ">=5", "1", "0", "01", "1e5x", "-1", "x_1", "_"],
    *["node", "table", "data", "normal", "nan", '"q"', "it's", "a\\", "\\n", "a\nb", "\r.", "\t.", "\0", "\x85."],
    *["50%", "a;b", "(1, 2]", "{x}", "a|b", "// c", "/* c", "# c", "&amp;", "&quot;", "&#10;", "]]>", "a[0]", "T_a"],
]
SPECIAL_TEXT = ' Über "38 °C" & <b>; 5% \\n \\\n&quot; &#9;\t}\r\n'


def generate_network_with_special_names(seed):
    rng = random.Random(seed)
    net = next(
        net
        for net in map(generate_network, range(50 * seed, 10**6))
        if min(map(len, map(net.states, net.variables))) > 1
    )
    names = dict(zip(net.variables, rng.sample(SPECIAL_NAMES, len(net.variables)), strict=True))
    nodes = [
        replace(
            node,
            variable=Variable(names[name], tuple(rng.sample(SPECIAL_NAMES, len(node.variable.states)))),
            parents=tuple(map(names.get, node.parents)),
        )
        for name, node in net.nodes.items()
    ]
    labels = {
        name: Label(SPECIAL_TEXT + "t", SPECIAL_TEXT, (rng.randrange(-9, 900), rng.randrange(900)))
        for name in names.values()
    }
    return bw.Network(nodes, description=SPECIAL_TEXT, labels=labels)


def build_influence_diagram():
    return bw.build(
        {
            "pay off": bw.utility(["oil", "drill"], [[-70, 0], [50.5, 0]]),
            "drill": bw.decision(YES_NO, sees=["test"]),
            "test": bw.table(YES_NO, ["oil"], [[0.2, 0.8], [0.9, 0.1]]),
            "oil": bw.prior({"dry": 0.5, "wet": 0.5}),
            "sell": bw.decision(YES_NO),
            "fee": bw.utility([], -1),
        }
    )


def build_dynamic_network():
    rain = bw.table(YES_NO, ["rain[t-1]", "the wind"], [[[0.7, 0.3], [0.6, 0.4]], [[0.2, 0.8], [0.1, 0.9]]])
    step = {"rain": rain, "the wind": bw.prior({"<5": 0.4, ">=5": 0.6})}
    return bw.dynamic({"rain": bw.table(YES_NO, ["the wind"], [[0.5, 0.5], [0.3, 0.7]])}, step)


@pytest.mark.parametrize("format", WRITABLE_FORMATS)
def test_special_characters_in_names_and_labels_survive(format):
    for seed in range(20):
        net = generate_network_with_special_names(seed)
        loaded = parse(serialise(net, format), format)
        assert loaded == net
        expected_label = {"bif": lambda label: Label(position=label.position), "uai": lambda _: Label()}.get(
            format, Label._make
        )
        assert [loaded.labels.get(name, Label()) for name in net.labels] == list(
            map(expected_label, net.labels.values())
        )
        assert loaded.description == ("" if format == "uai" else SPECIAL_TEXT)


@pytest.mark.parametrize("format", ["bif", "bifxml", "net"])
def test_pyagrum_reads_saved_files_with_the_same_marginals(tmp_path, format):
    gum = pytest.importorskip("pyagrum")
    for seed in range(12):
        bw.save(net := generate_network_with_special_names(seed), path := tmp_path / f"a.{format}")
        peer, answer = gum.loadBN(str(path)), bw.query(net)
        for index, name in enumerate(net.variables):
            expected = gum.getPosterior(peer, target=index).toarray()
            np.testing.assert_allclose(list(answer[name].values()), expected, atol=1e-5)


@pytest.mark.parametrize("format", ["net", "xdsl", "xml"])
def test_influence_diagrams_survive(format):
    assert parse(serialise(build_influence_diagram(), format), format) == build_influence_diagram()


def test_pyagrum_solves_a_saved_influence_diagram(tmp_path):
    gum = pytest.importorskip("pyagrum")
    bw.save(
        bw.build(
            {name: rule for name, rule in bw.rules_of(build_influence_diagram()).items() if name not in ("sell", "fee")}
        ),
        tmp_path / "a.bifxml",
    )
    solver = gum.ShaferShenoyLIMIDInference(gum.loadID(str(tmp_path / "a.bifxml")))
    solver.makeInference()
    assert solver.MEU()["mean"] == pytest.approx(0.45 * 50.5 - 0.1 * 70)


@pytest.mark.parametrize("format", ["net", "xdsl"])
def test_dynamic_networks_survive(format):
    loaded = parse(serialise(build_dynamic_network(), format), format, expect=type(build_dynamic_network()))
    assert loaded.variables == build_dynamic_network().variables
    expected, actual = (
        bw.query(bw.unroll(net, 3), ["rain[2]"], {"the wind[1]": "<5"}) for net in (build_dynamic_network(), loaded)
    )
    assert dict(actual["rain[2]"]) == pytest.approx(dict(expected["rain[2]"]))


def test_expect_rejects_the_other_type_of_network():
    with pytest.raises(bw.FormatError, match="contains a dynamic network, but a static network is required"):
        parse(serialise(build_dynamic_network(), "net"), "net", expect=bw.Network)


@pytest.mark.parametrize("format", [*WRITABLE_FORMATS, "pb"])
def test_unsupported_features_are_rejected_by_variable(format):
    causes = {f"c{index}": bw.prior({"yes": 0.1, "no": 0.9}) for index in range(40)}
    rules = (
        bw.rules_of(build_influence_diagram())
        | causes
        | {"any": bw.any_of(dict.fromkeys(causes, "yes"), YES_NO), "n": bw.normal(0, 1)}
    )
    monitors = {"c0": bw.Monitor([bw.detectors.Threshold(high=1)])}
    net = bw.build(rules, monitors, bins={"c1": [0, 1, 2]}, quantities={"q": {"c2": {"yes": 1}}})
    with pytest.raises(bw.FormatError, match=r"\.yaml and \.json can") as raised:
        serialise(net, format)
    for message, supporting_formats in {
        "'any' has too many parents": [],
        "'q' is a quantity": [],
        "'c0' has a monitor": ["pb"],
        "'c1' has bins": ["net"],
        "'n' is continuous": ["net"],
        "'drill' is a decision": ["net", "xdsl", "xml"],
        "'fee' is a utility": ["net", "xdsl", "xml"],
    }.items():
        assert (message in str(raised.value)) != (format in supporting_formats), message
    if format not in ("net", "xdsl"):
        with pytest.raises(bw.FormatError, match="'rain' is a temporal variable"):
            serialise(build_dynamic_network(), format)


def test_name_metadata_survives_edits_in_another_tool():
    content = serialise(bw.build({"a b": bw.prior({"<5": 0.25, ">=5": 0.75})}), "bif")
    assert b"{ lt_5, ge_5 }" in content
    assert parse(content.replace(b"{ lt_5, ge_5 }", b"{ ge_5, low }"), "bif").states("a b") == (">=5", "low")
    with pytest.raises(bw.FormatError, match=r"line 1: the note .* is corrupt"):
        parse(content.replace(b'"a b"', b"[]"), "bif")


@pytest.mark.parametrize("format", WRITABLE_FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_encodings_and_line_endings_give_the_same_network(format, encoding):
    net = bw.build(bw.rules_of(build_sprinkler()) | {"é": bw.prior({"38°C": 0.1, "b": 0.9})}, description="à\nb")
    loaded = parse(serialise(net, format).decode().replace("\n", "\r\n").encode(encoding), format)
    assert (loaded, loaded.description) == (net, "" if format == "uai" else net.description)


@pytest.mark.parametrize(
    ("format", "build"),
    [
        ("net", build_influence_diagram),
        ("net", build_dynamic_network),
        ("xdsl", build_influence_diagram),
        ("xml", build_influence_diagram),
    ],
)
def test_every_truncation_is_rejected(format, build):
    content = serialise(build(), format).rstrip()
    for end in range(len(content)):
        with pytest.raises((bw.FormatError, bw.InvalidNetwork)):
            parse(content[:end], format)
