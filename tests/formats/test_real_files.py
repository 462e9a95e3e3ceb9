"""Files that Hugin, GeNIe, Netica, JavaBayes, pyAgrum and others saved."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

import bayeswatch as bw
from bayeswatch.formats.storage import infer_format, parse, serialise
from bayeswatch.model.dynamic_network import DynamicNetwork

INVALID_FILES = {
    "bif/carpo.bif": r"'N5' is missing the row \(1, 1\)(?s:.*)'N117' has no table",
    "bif/dBN.bif": "'bat_1' is missing",
    "xmlbif/carpo.bifxml": r"'N5', the row \(N143=1, N187=1\) sums to 0",
    "uai/pedigree1.uai": "sums to 0",
    "dne/CommonRatioEasyEM.dne": "fragment: 'X_CommonRatio_1'",
    "xdsl/ContinuousTest.xdsl": "'PropLongLived' is given only by an equation",
    "extended/Bouncing.dnet": "'x' has a link with a time delay",
    "extended/Inverted_Pendulum.dnet": "has a link with a time delay",
    "extended/DM_screening_rel_point_cond_mut_info_linear.xdsl": "'V' is given only by an equation",
    "extended/DiffusePtool_v4.xdsl": "'Mean_monthly_runoff' is given only by an equation",
    "extended/HarmPotentialST4T3.oobn": "'StarShip0' is an instance of a class",
    "extended/StudFarm.net": "more than one class",
    "extended/cpcs54.uai": "a Markov network",
    "extended/headache_ici_oobn.net": "'Ha' is given only by an equation",
    "extended/heart_disease_regression.net": "'Risk' is given only by an equation",
    "extended/mikailo.bifxml": "sums to 100.*repair=True",
}
EXTENDED = ["CajamarDBN.oobn", "family_out.net", "nivel-AKNU50-constraints.net", "test_oobn.oobn"]


@pytest.fixture(scope="module")
def files(corpus):
    paths = sorted((corpus / "formats").glob("[!eg]*/*")) + [corpus / "formats/extended" / name for name in EXTENDED]
    return {name: path for path in paths if (name := f"{path.parent.name}/{path.name}") not in INVALID_FILES}


@pytest.fixture(scope="module")
def nets(files):
    return {name: bw.load(path) for name, path in files.items()}


@pytest.mark.parametrize("file", INVALID_FILES)
def test_invalid_files_are_rejected_with_the_line_and_the_cause(corpus, file):
    with pytest.raises((bw.FormatError, bw.InvalidNetwork), match=rf"line \d+: .*{INVALID_FILES[file]}"):
        bw.load(corpus / "formats" / file)


def test_marginals_match_the_reference(corpus, nets):
    expected = json.loads((corpus / "formats/expected.json").read_text())
    assert (len(nets), len(expected)) == (45, 21)
    for file, marginals in expected.items():
        net = nets[file].first_step if isinstance(nets[file], DynamicNetwork) else nets[file]
        assert set(net.variables) == set(marginals), file
        answer = bw.query(net)
        for name, marginal in marginals.items():
            assert dict(answer[name]) == pytest.approx(marginal, abs=1e-6), (file, name)


@pytest.mark.parametrize("file", ["dne/Cancer.dne", "dne/ChestClinic.dne", "dne/IRT5P.dne"])
def test_marginals_match_the_beliefs_that_netica_saved(files, nets, file):
    answer = bw.query(nets[file])
    blocks = re.split(r"\nnode (\w+)", files[file].read_text("latin-1"))
    beliefs = dict(zip(blocks[1::2], (re.search(r"belief = \((.*?)\)", block) for block in blocks[2::2]), strict=True))
    assert sum(map(bool, beliefs.values())) >= 5
    for name, belief in beliefs.items():
        if belief:
            assert list(answer[name].values()) == pytest.approx(json.loads(f"[{belief[1]}]"), abs=1e-6)


@pytest.mark.parametrize(
    ("file", "utility"),
    [
        ("xmlbif/OilWildcatter.xml", 22.5),
        ("net/OilWildcatter.net", 22.5),
        ("xmlbif/decAsia.xml", 47.55222),
        ("xmlbif/Pinball.xml", 276.25),
        ("xdsl/Pinball.xdsl", 276.25),
        ("dne/CostOfTesting.dne", 5 * (0.35 * 0.2 + 0.65 * 0.1)),  # Netica's stored policy: no test, and Tier1.
        ("xdsl/Umbrella.xdsl", (0.35 + 0.21) * 100 + 0.24 * 70 + 0.14 * 20),
    ],
)
def test_expected_utilities_match_the_reference(nets, file, utility):
    assert bw.decide(nets[file]).expected_utility == pytest.approx(utility, abs=1e-4)


def test_the_waste_incinerator_matches_lauritzens_moments(nets):
    answer = bw.query(nets["net/WasteIncinerator.net"])
    published = {"E": (-3.25, 0.71), "D": (3.04, 0.77), "C": (-1.85, 0.51), "L": (1.48, 0.63), "Mout": (2.83, 0.86)}
    for name, expected in published.items():
        assert (answer[name].mean, answer[name].sd) == pytest.approx(expected, abs=0.006)
    answer = bw.query(nets["net/WasteIncinerator.net"], evidence={"W": "industrial", "C": -0.9, "L": 1.1})
    assert (answer["B"]["stable"], answer["F"]["intact"]) == pytest.approx((0.012253, 0.999526), abs=5e-7)
    for name, expected in {"D": (3.6077, 0.3259), "Mout": (4.1077, 0.3438)}.items():
        assert (answer[name].mean, answer[name].sd) == pytest.approx(expected, abs=5e-5)


def test_both_of_javabayess_formats_give_one_network(nets):
    assert nets["xmlbif/javabayes_asia.xml"] == nets["bif/javabayes_asia.bif"]
    assert nets["xmlbif/javabayes_asia.xml"].labels == nets["bif/javabayes_asia.bif"].labels


def test_labels_counts_and_clones(nets):
    assert nets["xdsl/Umbrella.xdsl"].labels["Weather"] == ("State of the Weather", "Will it Rain?", (303, 159.5))
    assert nets["dne/Cancer.dne"].labels["Smoker"] == ("", "This is a description.", (509, 100))
    assert nets["net/WasteIncinerator.net"].labels["F"] == ("Filter state", "The state of the filter.", (335, 35))
    assert nets["net/bn_with_xp.net"].node("Z0").counts[2].tolist() == [743, 593, 516, 384, 1623]
    loans = nets["net/CajamarDBN.net"]
    assert loans.parents("DEFAULT") == ("DEFAULT[t-1]",)
    assert loans.table("DEFAULT", 0) == pytest.approx([0.0590336, 0.940966], abs=1e-6)


def test_line_endings_a_byte_order_mark_and_latin_1_give_the_same_network(files, nets):
    for name, path in files.items():
        if path.stat().st_size < 30_000:
            text = path.read_text("latin-1").replace("\n", "\r\n")
            for encoding in ("utf-8-sig", "latin-1"):
                loaded = parse(text.encode(encoding), infer_format(path))
                assert (loaded, loaded.labels) == (nets[name], nets[name].labels), name


def test_every_file_survives_a_round_trip_through_json_and_hugin(nets):
    for name, net in nets.items():
        assert parse(serialise(net, "json"), "json") == net, name
        loaded = parse(serialise(net, "net"), "net")
        assert loaded == net, name
        assert loaded.description == net.description
        assert [label[:2] for label in loaded.labels.values()] == [label[:2] for label in net.labels.values()]


@pytest.mark.parametrize(("extension", "signature"), [("xdsl", r'app="[^"]*"'), ("uai", "#.*")])
def test_a_correct_file_resaved_by_pyagrum_is_not_reordered_without_repair(tmp_path, extension, signature):
    gum = pytest.importorskip("pyagrum")
    rows = [[[0.1, 0.9], [0.2, 0.8]], [[0.3, 0.7], [0.4, 0.6]]]
    prior = bw.prior({"x": 0.5, "y": 0.5})
    bw.save(
        bw.build({"a": prior, "b": prior, "c": bw.table(["x", "y"], ["a", "b"], rows)}), tmp_path / f"a.{extension}"
    )
    text = (path := tmp_path / f"a.{extension}").read_text()
    path.write_text(re.sub("# bayeswatch.*", "", text))
    gum.saveBN(gum.loadBN(str(path)), str(path))
    with pytest.raises(bw.InvalidNetwork, match=r"line \d+: pyAgrum seems to have written .* or delete"):
        bw.load(path)
    net = parse(re.sub(signature, "", path.read_text()).encode(), extension)
    np.testing.assert_allclose(net.table("2" if extension == "uai" else "c"), rows)


PGMPY_ROW = [0.1, 0.2, 0.3, 0.4, 0.55, 0.6]
PGMPY_WRITERS = {"uai": "UAI", "xdsl": "XDSL", "xml": "XMLBIF", "bif": "BIF", "net": "NET"}
PGMPY_SCRIPT = f"""
from pgmpy import readwrite
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

model = DiscreteBayesianNetwork([("a", "b"), ("c", "b")])
priors = TabularCPD("a", 2, [[0.3], [0.7]]), TabularCPD("c", 3, [[0.2], [0.3], [0.5]])
model.add_cpds(*priors, TabularCPD("b", 2, [{PGMPY_ROW}, [1 - p for p in {PGMPY_ROW}]], ["a", "c"], [2, 3]))
for extension, prefix in {PGMPY_WRITERS}.items():
    getattr(readwrite, prefix + "Writer")(model).write("a." + extension)
"""


@pytest.fixture(scope="module")
def pgmpy_directory(tmp_path_factory):
    """A directory with one network in each format that pgmpy writes."""
    if not (interpreter := os.environ.get("PGMPY_PYTHON")):
        pytest.skip("PGMPY_PYTHON does not name a Python interpreter that has pgmpy")
    directory = tmp_path_factory.mktemp("pgmpy")
    subprocess.run([interpreter, "-c", PGMPY_SCRIPT], cwd=directory, check=True)
    return directory


@pytest.mark.parametrize("extension", PGMPY_WRITERS)
def test_files_saved_by_pgmpy_give_its_marginals(pgmpy_directory, extension):
    net = bw.load(pgmpy_directory / f"a.{extension}", repair=extension == "uai")
    answer = bw.query(net)["1" if extension == "uai" else "b"]
    assert answer["0"] == pytest.approx(np.outer([0.3, 0.7], [0.2, 0.3, 0.5]).ravel() @ PGMPY_ROW)


@pytest.mark.parametrize("extension", ["net", "xdsl", "bifxml", "uai"])
def test_files_saved_by_pyagrum_give_its_marginals(tmp_path, extension):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    peer = gum.fastBN("a{x|y}->b{p|q|r}<-c{u|v};d{k|l|m|n}->b")
    gum.saveBN(peer, str(path := tmp_path / f"a.{extension}"))
    if extension in ("xdsl", "uai"):
        with pytest.raises(bw.InvalidNetwork, match="pyAgrum seems to have written"):
            bw.load(path)
    answer = bw.query(bw.load(path, repair=True))["1" if extension == "uai" else "b"]
    np.testing.assert_allclose(list(answer.values()), gum.getPosterior(peer, target="b").toarray(), atol=1e-5)
