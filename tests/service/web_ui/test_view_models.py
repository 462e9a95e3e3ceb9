"""The web UI's views, without a browser."""

import gzip
import json
import tempfile
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import bayeswatch as bw
from bayeswatch.service.web_ui.view_models import render_view

SERIES = b"pulse\n" + b"60\n61\n62\n" * 10 + b"150\n"


@pytest.fixture(scope="module")
def server():
    with bw.Server(port=None, http_port=0, warm=False) as server:
        yield server


@pytest.fixture(scope="module")
def request_view(server):
    causes = {f"c{index}": bw.prior({"yes": 0.5, "no": 0.5}) for index in range(40)}
    rules = {f"of{count}": bw.any_of(dict.fromkeys(list(causes)[:count], "yes"), ["yes", "no"]) for count in (10, 40)}
    net = bw.build(causes | rules, monitors={"c0": bw.Monitor([bw.detectors.InterQuartileRange(c=3)])})
    base_url = f"{server.url}/v1/networks/{server.add(net)}/view"

    def post_view(view, body, **options):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return send_request(Request(f"{base_url}/{view}?{urlencode(options)}", content))

    return post_view


def send_request(request):
    try:
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        return error.code, json.load(error)["error"]["message"]


def render_json(net, view, **request):
    return json.loads(render_view(net, view, json.dumps(request).encode(), {}))


@pytest.mark.parametrize("evidence", [{}, {"dysp": "yes"}, {"xray": "yes", "asia": "no"}])
@pytest.mark.parametrize("target", ["tub", "bronc", "either"])
def test_the_causes_match_explanations_in_both_directions(target, evidence):
    asia = bw.example("asia")
    explanations = [bw.explain(asia, target, evidence, reverse_evidence=reverse) for reverse in ((), asia.variables)]
    expected = {cause.variable: cause.benefit for explanation in explanations for cause in explanation.causes(target)}
    if not expected:  # The page then shows what finding each hidden cause absent would do.
        risks = {
            name: bw.query(asia, target, evidence | {name: "no"})[target]["yes"]
            for name in asia.graph.ancestors(target)
        }
        expected = {name: bw.query(asia, target, evidence)[target]["yes"] - risk for name, risk in risks.items()}
    actual = render_json(asia, "causes", target=target, evidence=evidence)["causes"]
    assert {cause["variable"]: cause["size"] for cause in actual} == pytest.approx(expected)


@pytest.mark.parametrize(("seismic", "test", "utility"), [("closed", "yes", 77.5), ("untested", "no", 20)])
def test_a_finding_after_an_unset_decision_implies_the_best_consistent_option(seismic, test, utility):
    oil, evidence = bw.example("oil_wildcatter"), {"seismic": seismic}
    actual = render_json(oil, "beliefs", names=["oil"], evidence=evidence)
    assert f"after test, so that is taken to be {test}," in actual["results"][0]
    assert f"drill is yes, with an expected utility of {utility}" in actual["results"][1]
    for view, request in {"beliefs": {"names": ["oil"]}, "causes": {"target": "profit"}}.items():
        implied, explicit = (
            render_json(oil, view, evidence=evidence | choice, **request) for choice in ({}, {"test": test})
        )
        assert implied[view] == explicit[view]


def test_only_the_decisions_before_a_finding_are_implied():
    rules = {"gain": bw.utility(["d0", "d1", "d2"], [[[0, 1], [2, 3]], [[4, 5], [6, 7]]])}
    rules |= {f"d{index}": bw.decision(["a", "b"], sees=[f"d{index - 1}"][:index]) for index in range(3)}
    net = bw.build(rules | {"sign": bw.table(["on", "off"], ["d1"], [[0.5, 0.5], [0, 1]])})
    first, second, third, _ = render_json(net, "beliefs", evidence={"sign": "on"})["results"]
    assert ("d0, so that is taken to be b" in first, "d1, so that is taken to be a" in second) == (True, True)
    assert third == "The best choice for d2 is b, with an expected utility of 5 (a gives 4)."


def test_causes_do_not_depend_on_the_order_of_states():
    ill = bw.table(["yes", "no"], ["smokes"], [[0.1, 0.9], [0.4, 0.6]])
    net = bw.build({"smokes": bw.prior({"no": 0.5, "yes": 0.5}), "ill": ill})
    for smokes, raising, change in (("yes", False, "fall from 40% to 10%"), ("no", True, "rise from 10% to 40%")):
        request = {"target": "ill", "evidence": {"smokes": smokes}}
        (cause,) = render_json(net, "causes", raising=raising, **request)["causes"]
        assert change in cause["sentence"]
        assert render_json(net, "causes", raising=not raising, **request)["causes"] == []


def test_only_static_files_are_served(server):
    assert {send_request(f"{server.url}/page/{name}")[0] for name in ("causes.py", "..%2Fcauses.py", "missing.js")} == {
        404
    }


def test_a_long_cpt_is_truncated_and_a_factorised_cpd_has_no_table(request_view):
    assert request_view("variable", {"name": "of10"})[1]["note"] == "The first 500 of 1,024 rows."
    factorised = request_view("variable", {"name": "of40"})[1]
    assert (factorised["rows"], "c39" in factorised["rule"]) == ([], True)


def test_a_series_upload_accepts_csv_options(request_view):
    rows = [f"Eve~25/03/{day:02}~{150 if day == 30 else 60 + day % 3}" for day in range(30, 0, -1)]
    content = "\n".join(["кто~день~пульс", "Max~25/03/31~61", *rows]).encode("cp1251")
    options = {"encoding": "cp1251", "separator": "~", "header": "true", "time_format": "%y/%m/%d", "where": "кто=Eve"}
    assert request_view("series", content, name="c0", file="pulse.csv", **options)[1]["state"] == "yes"


def test_a_series_leaves_no_file_whatever_its_name(request_view, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert request_view("series", SERIES, name="c0", file="../kept.csv")[1]["state"] == "yes"
    assert request_view("series", b"60\n61\n", name="c0", file="short")[1]["state"] is None
    status, message = request_view("series", b"", name="c0", file="empty.csv")
    assert (status, "empty.csv" in message, str(tmp_path) in message) == (422, True, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("view", "body", "options", "message"),
    [
        ("series", gzip.compress(SERIES), {"name": "c0", "file": "pulse.CSV.GZ"}, "is compressed"),
        ("series", SERIES, {"name": "c1"}, "no monitor"),
        ("series", SERIES, {"name": "c0", "day_first": "perhaps"}, "day_first"),
        ("drawing", {"focus": "of41"}, {}, "did you mean"),
        ("drawing", {"focus": "c0", "depth": -1}, {}, "depth"),
        ("beliefs", {"evidence": {"c0": "maybe"}}, {}, "no state 'maybe'"),
        ("causes", {}, {}, "no variable"),
        ("other", {}, {}, "view"),
    ],
)
def test_an_invalid_request_gets_an_error_message(request_view, view, body, options, message):
    status, actual = request_view(view, body, **options)
    assert (status, message in actual) == (422, True)
