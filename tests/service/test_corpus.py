"""Requests that a real client sent, and the corpus's exact answers, over the wire."""

import json
import signal

import numpy as np
import pytest
from service.legacy_client import LegacyClient, build_query_message, pb, read_gzip, to_probability_dict
from service.server_process import ServerProcess

import bayeswatch as bw
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.service.grpc_api.timevals import read_timevals


def read_recording(corpus, name):
    return read_gzip(corpus / "health/wire" / name)


def list_requests(corpus, network):
    return [entry for entry in json.loads((corpus / "health/wire/index.json").read_text()) if network in entry["name"]]


def load_heart_rate(corpus):
    times, values = np.loadtxt(corpus / "series/raw/1066528_heartrate.txt", delimiter=",").T
    return bw.Readings(values[1:], times[1:])  # The client took the first row for a header.


def assert_matches_library(corpus, net, query, answer):
    def get_names(entries):
        return [net.variables[entry.var_num] for entry in entries]

    assert not answer.error_msg
    evidence = {
        name: net.states(name)[e.response] for name, e in zip(get_names(query.evidence), query.evidence, strict=True)
    }
    series = {
        name: load_heart_rate(corpus) if len(entry.timevals) == 16_616 else [reading.val for reading in entry.timevals]
        for name, entry in zip(get_names(query.timeseries), query.timeseries, strict=True)
    }
    posteriors, effects = {}, {}
    if not query.switch.startswith("explain"):
        posteriors = bw.query(net, get_names(query.outvars), evidence, series=series)
    if query.explainvars and not query.switch.endswith("query"):
        options = {"include_list": get_names(query.include_list)}
        if "why" not in query.switch:
            options["reverse_explain_list"] = get_names(query.reverse_explainvars)
            options["reverse_evidence"] = get_names(query.reverse_evidence)
        effects = getattr(bw, query.switch or "explain")(net, get_names(query.explainvars), evidence, **options)
    assert (get_names(answer.varAnswers), get_names(answer.explanations)) == (list(posteriors), list(effects))
    for number, actual in to_probability_dict(answer.varAnswers).items():
        assert actual == pytest.approx(dict(enumerate(posteriors[net.variables[number]].values())), abs=1e-7)
    for number, actual in to_probability_dict(answer.explanations).items():
        by_name = {net.variables[moved]: effect for moved, effect in actual.items()}
        assert by_name == pytest.approx(dict(effects[net.variables[number]]), abs=1e-7)
    verdicts = bw.detect_anomalies(net, series).values()
    for verdict, flags, fit in zip(verdicts, answer.signal_anomalies, answer.anomalies, strict=True):
        assert [flag.is_anomaly for flag in flags.anomalies] == verdict.flags.tolist()
        assert {state.fitted: state.val for state in fit.fitStates} == pytest.approx(verdict.fitted)


def replay_requests(corpus, client, network_id, network):
    for entry in list_requests(corpus, network):
        content = read_recording(corpus, entry["request"])
        if entry["call"] == "StatelessNet":
            yield entry, pb.BayesianNetworkQuery.FromString(content).query, client.call_method("StatelessNet", content)
        else:
            query = pb.Query.FromString(content)
            yield entry, query, client.ask_net(network_id, query)


def test_every_covid_request_is_answered_and_still_is_after_a_restart(corpus, tmp_path):
    net = bw.load(corpus / "health/covid.pb.gz")
    with ServerProcess(tmp_path) as server, LegacyClient(server.address) as client:
        network_id = client.start_net(read_gzip(corpus / "health/covid.pb.gz"))
        answers = list(replay_requests(corpus, client, network_id, "covid"))
        server.stop(signal.SIGKILL)
    assert len(answers) == 13
    for entry, query, answer in answers:
        assert_matches_library(corpus, net, query, answer)
        if entry["recorded_response"]:
            recorded_answer = pb.Answer.FromString(read_recording(corpus, entry["recorded_response"]))
            assert [list(row) for row in to_probability_dict(answer.varAnswers).values()] == [
                list(row) for row in to_probability_dict(recorded_answer.varAnswers).values()
            ]
            assert (
                to_probability_dict(answer.explanations).keys()
                == to_probability_dict(recorded_answer.explanations).keys()
            )
            assert [[s.fitted for s in fit.fitStates] for fit in answer.anomalies] == [
                [s.fitted for s in fit.fitStates] for fit in recorded_answer.anomalies
            ]
    with ServerProcess(tmp_path) as server, LegacyClient(server.address) as client:
        assert list(replay_requests(corpus, client, network_id, "covid")) == answers


def test_a_recording_that_was_sent_three_times_counts_once(corpus):
    query = pb.Query.FromString(read_recording(corpus, "12-covid-heart-rate-series.request.pb.gz"))
    decoded, exact = TimeSeries(read_timevals(query.timeseries[0])), TimeSeries(load_heart_rate(corpus))
    assert exact.count < 6000
    np.testing.assert_array_equal(decoded.values, exact.values)


def test_the_longevity_requests(corpus, legacy):
    net, network_id = (
        bw.load(corpus / "health/longevity.pb.gz"),
        legacy.start_net(read_gzip(corpus / "health/longevity.pb.gz")),
    )
    posteriors, default, why_bad, why_good, with_baseline = (
        exchange[1:] for exchange in replay_requests(corpus, legacy, network_id, "longevity")
    )
    for query, answer in (posteriors, default, why_good):
        assert_matches_library(corpus, net, query, answer)
    assert why_bad[1].explanations == with_baseline[1].explanations == default[1].explanations


class Numbering:
    """The variable and state numbers, derived from the message as a client derives them."""

    def __init__(self, content):
        message = pb.BayesianNetwork.FromString(content)
        self.states = {node.name: [state.name for state in node.variables] for node in message.discreteDistributions}
        self.states |= {node.name: [s.name for s in node.outvars] for node in message.conditionalProbabilityTables}
        self.var_nums = {name: number for number, name in enumerate(self.states)}

    def encode_evidence(self, by_name):
        return [(self.var_nums[name], self.states[name].index(state)) for name, state in by_name.items()]


def test_covids_posteriors_and_explanations(corpus, legacy):
    content = read_gzip(corpus / "health/covid.pb.gz")
    network_id, numbering = legacy.start_net(content), Numbering(content)
    for case in json.loads((corpus / "health/covid.posteriors.json").read_text()):
        outvars = [numbering.var_nums[name] for name in case["posteriors"]]
        actual = to_probability_dict(
            legacy.ask_net(
                network_id, build_query_message(numbering.encode_evidence(case["evidence"]), outvars=outvars)
            ).varAnswers
        )
        for name, expected in case["posteriors"].items():
            assert actual[numbering.var_nums[name]] == pytest.approx(dict(enumerate(expected)), abs=1e-6)
    for case in json.loads((corpus / "health/covid.explanations.json").read_text()):
        targets, ties = ([numbering.var_nums[name] for name in case[key]] for key in ("targets", "near_ties"))
        for direction in ("why_bad", "why_good"):
            query = build_query_message(
                numbering.encode_evidence(case["evidence"]), switch=f"explain_{direction}", explainvars=targets
            )
            actual = to_probability_dict(legacy.ask_net(network_id, query).explanations)
            for target, effects in case[direction].items():
                expected = {numbering.var_nums[name]: effect for name, effect in effects.items()}
                actual_effects = actual[numbering.var_nums[target]]
                assert actual_effects.keys() - ties <= expected.keys()
                # The corpus gives a zero to some moves that the other evidence rules out, and we leave those out.
                for moved in expected.keys() - ties:
                    assert actual_effects.get(moved, 0) == pytest.approx(expected[moved], abs=1e-6)


def test_longevity_as_written_needs_repair_and_keeps_its_numbers(corpus, legacy, tmp_path):
    content = read_gzip(corpus / "health/longevity-as-written.pb.gz")
    with pytest.raises(bw.InvalidNetwork) as raised:
        bw.load(corpus / "health/longevity-as-written.pb.gz")
    error = legacy.call_method("StartNet", content).error_msg
    assert all(
        message.replace("repair=True", "`bayeswatch serve --repair`") in error for message in raised.value.faults
    )
    assert "serve --repair" in error

    with ServerProcess(tmp_path, "--repair") as server, LegacyClient(server.address) as client:
        network_id = client.start_net(content)
        assert server.read_log().count("repaired: ") >= len(raised.value.faults)
    numbering, clean = Numbering(content), bw.load(corpus / "health/longevity.pb.gz")
    chromium, labs = numbering.var_nums["chromium"], numbering.var_nums["mineral_labs"]
    with ServerProcess(tmp_path) as server, LegacyClient(server.address) as client:
        prior = to_probability_dict(client.ask_net(network_id, build_query_message(outvars=[chromium])).varAnswers)[
            chromium
        ]
        assert prior == pytest.approx({0: 1 / 11, 1: 0, 2: 0, 3: 5 / 11, 4: 5 / 11})
        for number, state in enumerate(numbering.states["chromium"]):
            actual = to_probability_dict(
                client.ask_net(network_id, build_query_message([(chromium, number)], outvars=[labs])).varAnswers
            )
            expected = bw.query(clean, "mineral_labs", {"chromium": state})["mineral_labs"]
            assert list(actual[labs].values()) == pytest.approx(list(expected.values()), abs=1e-6)
