"""Months of readings and large tables, through a server with default settings."""

import json
from functools import partial

import grpc
import numpy as np
import pandas as pd
import pytest
from service.legacy_client import build_clinic_message, build_query_message, to_probability_dict
from service.server_process import fetch

import bayeswatch as bw
from bayeswatch.formats.wire.messages import Answer, QueryId

COVID = bw.example("covid")
EVIDENCE = {"age": 68, "cough": "yes"}
TARGETS = ["covid", "severe_covid"]


@pytest.fixture(scope="module")
def network_id(server):
    with bw.Client(server.address) as client:
        return client.store(COVID)


@pytest.fixture(params=["address", "url"])
def client(request, server):
    with bw.Client(getattr(server, request.param)) as connected:
        yield connected


def post_request(server, network_id, route, **fields):
    response = fetch("POST", f"{server.url}/v1/networks/{network_id}/{route}", json=fields)
    assert response.status == 200, response.data
    return response.json()


def generate_series(reading_count, baseline, final_day_shift=0):
    """A reading per minute, with a daily cycle."""
    minutes = np.arange(reading_count)
    values = baseline + 3 * np.sin(2 * np.pi * minutes / 1440) + np.random.default_rng(0).normal(0, 2, reading_count)
    values[-1440:] += final_day_shift
    return pd.Series(values.round(1), pd.date_range("2021-03-01", periods=reading_count, freq="min", tz="UTC"))


def assert_service_matches_library(server, network_id, series):
    """Compare `query` and `explain` on every interface, and return the library's answer."""
    as_of = max(readings.index.max() for readings in series.values())
    options = {"series": series, "as_of": as_of}
    answer, explanation = (function(COVID, TARGETS, EVIDENCE, **options) for function in (bw.query, bw.explain))
    posteriors = {target: pytest.approx(dict(answer[target])) for target in TARGETS}
    effects = {target: pytest.approx(dict(explanation[target])) for target in TARGETS}
    for address in (server.address, server.url):
        with bw.Client(address) as client:
            remote_answer = client.query(network_id, TARGETS, EVIDENCE, **options)
            remote_explanation = client.explain(network_id, TARGETS, EVIDENCE, **options)
        assert {target: dict(remote_answer[target]) for target in TARGETS} == posteriors
        assert {target: dict(remote_explanation[target]) for target in TARGETS} == effects
        for name in series:
            np.testing.assert_array_equal(remote_answer.anomalies[name].flags, answer.anomalies[name].flags)
    encoded_series = {
        name: {"values": readings.tolist(), "times": [time.isoformat() for time in readings.index]}
        for name, readings in series.items()
    }
    fields = {"targets": TARGETS, "evidence": EVIDENCE, "series": encoded_series, "as_of": as_of.isoformat()}
    post = partial(post_request, server, network_id, **fields)
    assert post("query")["posteriors"] == posteriors
    assert {target: result["effects"] for target, result in post("explain")["targets"].items()} == effects
    return answer


def test_144_000_timed_readings(server, network_id):
    answer = assert_service_matches_library(server, network_id, {"heart_rate": generate_series(144_000, 70, 30)})
    expected = bw.query(COVID, "covid", EVIDENCE | {"heart_rate": "unusual"})
    assert dict(answer["covid"]) == pytest.approx(dict(expected["covid"]))


def test_a_year_of_readings_per_minute(client, network_id):
    series = generate_series(525_600, 70, 30)
    answer = client.query(network_id, "heart_rate", series={"heart_rate": series}, as_of=series.index[-1])
    assert answer["heart_rate"]["unusual"] == 1


def test_each_person_of_a_real_study(corpus, server, network_id):
    readings = pd.read_csv(corpus / "wearables/heart_rate.csv.gz", parse_dates=["datetime"], index_col="datetime")
    people = readings.groupby("user_code")["heart_rate"]
    assert people.size().max() > 140_000
    for _, series in people:
        assert_service_matches_library(server, network_id, {"heart_rate": series})


def test_144_000_readings_by_number(legacy):
    readings = [(value, 60) for value in generate_series(144_000, 70, 90)]
    answer = legacy.ask_net(
        legacy.start_net(build_clinic_message()), build_query_message(series=[(0, readings)], outvars=[2])
    )
    assert len(answer.signal_anomalies[0].anomalies) == 144_000
    assert to_probability_dict(answer.varAnswers)[2][0] == pytest.approx(0.7)


@pytest.fixture(scope="module")
def table():
    """100,000 rows with every variable but the targets, which is about 25 MB of JSON."""
    return bw.sample(COVID, 100_000, seed=0).drop(columns=TARGETS)


def test_a_table_of_100_000_rows_by_client(client, network_id, table):
    pd.testing.assert_frame_equal(client.predict(network_id, table, TARGETS), bw.predict(COVID, table, TARGETS))


def test_a_table_of_100_000_rows_in_one_request(server, network_id, table):
    fields, expected = {"targets": TARGETS, "data": table.to_dict("list")}, bw.predict(COVID, table, TARGETS)
    request = QueryId(id=network_id, query={"by_name": json.dumps(fields | {"ask": "predict"}).encode()})
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.address, options) as channel:
        answer = Answer.FromString(channel.unary_unary("/sn_bayes.BayesNet/AskNet")(request.SerializeToString()))
    for response in (json.loads(answer.by_name), post_request(server, network_id, "predict", **fields)):
        pd.testing.assert_frame_equal(pd.DataFrame(response["columns"]), expected)
