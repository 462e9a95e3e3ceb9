"""Every gRPC method, HTTP route and `Client` method. The server runs in this process, so times include both ends."""

import itertools
import json
from functools import cache, partial

import grpc
import numpy as np
import pandas as pd
import urllib3

import bayeswatch as bw
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import SERVICE_NAME, Answer, BayesianNetwork, Id, QueryId, UndecodedNetworkQuery
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import (
    create_temporary_path,
    generate_evidence,
    generate_network,
    generate_rules,
    sample_rows,
)

MONITORED_NETWORK = bw.build(generate_rules(6, states=2), {"v0": bw.Monitor([bw.detectors.InterQuartileRange()])})


@cache
def get_server():
    return bw.Server(store=create_temporary_path("db"), http_port=0, warm=False).__enter__()


@cache
def get_client(endpoint="address"):
    return bw.Client(getattr(get_server(), endpoint))


@cache
def get_channel():
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(get_server().address, options)


def prepare_grpc_call(name, request, response_class=Answer):
    """Return a workload that calls gRPC method `name`, with `request` serialised in advance."""
    method, content = get_channel().unary_unary(f"/{SERVICE_NAME}/{name}"), request.SerializeToString()

    def call():
        response = response_class.FromString(method(content))
        assert not response.error_msg, response.error_msg
        return response

    return call


def prepare_http_call(method, path, body=None):
    content = json.dumps(body).encode() if isinstance(body, dict) else body

    def call():
        response = urllib3.request(method, get_server().url + path, body=content, timeout=300, retries=False)
        assert response.status < 300, response.data

    return call


def prepare_operation(net, operation, **request):
    return prepare_http_call("POST", f"/v1/networks/{get_server().add(net)}/{operation}", request)


def build_numbered_query(net, switch=""):
    findings = generate_evidence(net).items()
    return {
        "evidence": [
            {"var_num": net.variables.index(name), "response": net.states(name).index(state)}
            for name, state in findings
        ],
        "explainvars": [{"var_num": 0}],
        "switch": switch,
    }


def serialise_network(variable_count):
    """Return a protobuf message, and its network with the variables in the message's order."""
    content = storage.serialise(generate_network(variable_count), "pb")
    return content, storage.parse(content, "pb")


def generate_pulse(count):
    values = np.random.default_rng(0).normal(70, 5, count).round(1)
    return pd.Series(values, pd.date_range("2026-01-01", periods=count, freq="min", tz="UTC"))


def to_columns(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def build_hmm():
    step = {
        "state": bw.table(list("abc"), ["state[t-1]"], np.eye(3) * 0.7 + 0.1),
        "sign": bw.table(["on", "off"], ["state"], [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]),
    }
    return bw.dynamic({"state": bw.prior({"a": 0.5, "b": 0.3, "c": 0.2})}, step)


def generate_observations(steps):
    return pd.DataFrame({"sign": np.random.default_rng(0).choice(["on", "off"], steps)})


def build_decision(state_count):
    """Return an influence diagram with one decision, which observes a variable of `state_count` states."""
    utilities = np.random.default_rng(0).normal(size=(state_count, 2))
    prior = bw.prior({f"s{index}": 1 / state_count for index in range(state_count)})
    return bw.build({"x": prior, "act": bw.decision(["go", "stay"], "x"), "gain": bw.utility(["x", "act"], utilities)})


@register_case("StartNet", "variables", 20, 300)
def _(size):
    return prepare_grpc_call("StartNet", BayesianNetwork.FromString(serialise_network(size)[0]), Id)


@register_case("StartNet, and EndNet", "stored", 10, 100)
def _(size):
    start = prepare_grpc_call("StartNet", BayesianNetwork.FromString(serialise_network(5)[0]), Id)
    for _ in range(size):
        start()
    return lambda: prepare_grpc_call("EndNet", start(), Id)()


for switch in ("", "internal_query"):

    @register_case(f"AskNet, {switch or 'explanation'}", "variables", 20, 300)
    def _(size, switch=switch):
        return prepare_grpc_call(
            "AskNet",
            QueryId(
                id=get_server().add(generate_network(size)), query=build_numbered_query(generate_network(size), switch)
            ),
        )


@register_case("AskNet, a series", "readings", 500, 100_000)
def _(size):
    series = [{"var_num": 0, "timevals": [{"val": value, "interval": 60} for value in generate_pulse(size).tolist()]}]
    return prepare_grpc_call(
        "AskNet",
        QueryId(id=get_server().add(MONITORED_NETWORK), query={"timeseries": series, "outvars": [{"var_num": 5}]}),
    )


@register_case("AskNet, each network in turn", "stored", 5, 100)
def _(size):
    calls = itertools.cycle(
        [prepare_grpc_call("AskNet", QueryId(id=get_server().add(MONITORED_NETWORK))) for _ in range(size)]
    )
    return lambda: next(calls)()


@register_case("StatelessNet", "variables", 20, 300)
def _(size):
    content, net = serialise_network(size)
    return prepare_grpc_call(
        "StatelessNet", UndecodedNetworkQuery(bayesianNetwork=[content], query=build_numbered_query(net))
    )


@register_case("POST networks, JSON", "variables", 20, 300)
def _(size):
    return prepare_http_call("POST", "/v1/networks", storage.serialise(generate_network(size), "json"))


@register_case("POST networks, large tables", "cells", 2_000, 50_000)
def _(size):
    return prepare_http_call(
        "POST", "/v1/networks", storage.serialise(generate_network(6, states=round((size / 4) ** (1 / 3))), "json")
    )


@register_case("DELETE network", "variables", 20)
def _(size):
    return lambda: prepare_http_call("DELETE", f"/v1/networks/{get_server().add(generate_network(size))}")()


@register_case("GET network", "variables", 20, 300)
def _(size):
    return prepare_http_call("GET", f"/v1/networks/{get_server().add(generate_network(size))}")


@register_case("GET variable", "rows", 20, 2_000)
def _(size):
    return prepare_http_call(
        "GET", f"/v1/networks/{get_server().add(build_decision(size // 2))}/variable?name=gain&rows={size}"
    )


for path in ("/health", "/metrics", "/openapi.json", "/"):
    register_case(f"GET {path}", "calls", 5)(
        lambda size, path=path: lambda: [prepare_http_call("GET", path)() for _ in range(size)]
    )


@register_case("POST query, all variables", "variables", 20, 300)
def _(size):
    return prepare_operation(generate_network(size), "query", evidence=generate_evidence(generate_network(size)))


@register_case("POST query, mixed", "variables", 20, 100)
def _(size):
    return prepare_operation(
        generate_network(size, 0.5), "query", evidence=generate_evidence(generate_network(size, 0.5))
    )


@register_case("POST query, dated readings", "readings", 500, 30_000)
def _(size):
    series = generate_pulse(size)
    return prepare_operation(
        MONITORED_NETWORK, "query", series={"v0": {"values": series.tolist(), "times": list(map(str, series.index))}}
    )


@register_case("POST explain", "variables", 20, 300)
def _(size):
    return prepare_operation(
        generate_network(size),
        "explain",
        targets=["v0", "v2"],
        evidence=generate_evidence(generate_network(size)),
        causes=5,
    )


@register_case("POST predict", "rows", 100, 10_000)
def _(size):
    return prepare_operation(
        generate_network(20), "predict", targets=["v0"], data=to_columns(sample_rows(generate_network(20), size, 0.2))
    )


@register_case("POST track", "steps", 100, 30_000)
def _(size):
    return prepare_operation(build_hmm(), "track", targets=["state"], data=to_columns(generate_observations(size)))


@register_case("POST decide", "policy rows", 20, 2_000)
def _(size):
    return prepare_operation(build_decision(size), "decide")


for view in ("outline", "beliefs", "causes", "variable"):

    @register_case(f"POST view/{view}", "variables", 20, 200)
    def _(size, view=view):
        net = generate_network(size)
        return prepare_operation(
            net, f"view/{view}", names=net.variables, name="v9", target="v0", evidence=generate_evidence(net)
        )


@register_case("POST view/beliefs, dynamic", "steps", 3, 10)
def _(size):
    return prepare_operation(
        build_hmm(), "view/beliefs", steps=size, names=[f"state[{index}]" for index in range(size)]
    )


@register_case("POST view/drawing, laid out before", "variables", 20, 100)
def _(size):
    run = prepare_operation(generate_network(size), "view/drawing")
    run()
    return run


@register_case("POST view/series", "readings", 500, 50_000)
def _(size):
    content = generate_pulse(size).rename_axis("time").rename("pulse").to_csv().encode()
    return prepare_http_call(
        "POST", f"/v1/networks/{get_server().add(MONITORED_NETWORK)}/view/series?name=v0&file=pulse.csv", content
    )


@register_case("Client.store, and end", "variables", 20, 300)
def _(size):
    return lambda: get_client().end(get_client().store(generate_network(size)))


for endpoint, protocol in (("address", "gRPC"), ("url", "HTTP")):

    @register_case(f"Client.query, {protocol}", "variables", 20, 300)
    def _(size, endpoint=endpoint):
        return partial(
            get_client(endpoint).query,
            get_server().add(generate_network(size)),
            None,
            generate_evidence(generate_network(size)),
        )


@register_case("Client.query, mixed", "variables", 20, 100)
def _(size):
    return partial(
        get_client().query,
        get_server().add(generate_network(size, 0.5)),
        None,
        generate_evidence(generate_network(size, 0.5)),
    )


@register_case("Client.query, dated readings", "readings", 500, 30_000)
def _(size):
    return partial(get_client().query, get_server().add(MONITORED_NETWORK), "v5", series={"v0": generate_pulse(size)})


for method in ("explain", "explain_why_bad", "explain_why_good"):

    @register_case(f"Client.{method}", "variables", 20, 300)
    def _(size, method=method):
        return partial(
            getattr(get_client(), method),
            get_server().add(generate_network(size)),
            "v0",
            generate_evidence(generate_network(size)),
        )


@register_case("Client.predict", "rows", 100, 10_000)
def _(size):
    return partial(
        get_client().predict, get_server().add(generate_network(20)), sample_rows(generate_network(20), size, 0.2), "v0"
    )


@register_case("Client.track", "steps", 100, 30_000)
def _(size):
    return partial(get_client().track, get_server().add(build_hmm()), generate_observations(size), "state")


@register_case("Client.decide", "policy rows", 20, 2_000)
def _(size):
    return partial(get_client().decide, get_server().add(build_decision(size)))


@register_case("Client.describe", "variables", 20, 300)
def _(size):
    return partial(get_client().describe, get_server().add(generate_network(size)))


@register_case("POST describe", "variables", 20, 300)
def _(size):
    return prepare_operation(generate_network(size), "describe")


def generate_query(size, **arguments):
    """Return a network of `size` variables, and `arguments` with evidence on it."""
    net = generate_network(size)
    return net, {"evidence": generate_evidence(net), **arguments}


def generate_table_request(row_count, **arguments):
    net = generate_network(20)
    return net, {"data": sample_rows(net, row_count, 0.2), **arguments}


def generate_audit_request(size):
    prior = {"yes": 0.2, "no": 0.8}
    rules = {
        f"v{index}": bw.dependency([({f"v{index - 1}": "yes"}, {"relative_risk": 1.3})], prior)
        for index in range(1, size)
    }
    return bw.build({"v0": bw.prior(prior)} | rules), {}


def generate_series_request(size):
    return MONITORED_NETWORK, {"series": {"v0": generate_pulse(size).tolist()}}


def prepare_http_request(operation, generate_request, size):
    net, request = generate_request(size)
    if "data" in request:
        request["data"] = to_columns(request["data"])
    if "series" in request:
        request["series"] = {name: {"values": values} for name, values in request["series"].items()}
    return prepare_operation(net, operation, **request)


def prepare_client_call(operation, generate_request, size):
    net, arguments = generate_request(size)
    return partial(getattr(get_client(), operation), get_server().add(net), **arguments)


def register_operation(operation, generate_request, dimension="variables", sizes=(20, 100)):
    """Register an HTTP case and a `Client` case. `generate_request(size)` returns a network and keyword arguments."""
    for name, prepare in ((f"POST {operation}", prepare_http_request), (f"Client.{operation}", prepare_client_call)):
        register_case(name, dimension, *sizes)(partial(prepare, operation, generate_request))


for operation in ("plan", "most_probable", "conflict"):
    register_operation(operation, generate_query)
for operation in ("value_of_information", "sensitivity", "distinguishing_states"):
    register_operation(operation, partial(generate_query, target="v0"))
for operation in ("impute", "log_likelihood"):
    register_operation(operation, generate_table_request, "rows", (100, 10_000))
register_operation("outliers", partial(generate_table_request, seed=0), "rows", (100, 1_000))
register_operation("joint", partial(generate_query, variables=["v0", "v2"]))
register_operation("counterfactual", partial(generate_query, targets=["v8"], do={"v0": "s0"}))
register_operation("causal_effect", partial(generate_query, cause="v0", target="v8", evidence={}))
register_operation("arc_influence", lambda size: (generate_network(size), {}))
register_operation("sample", lambda size: generate_query(20, n=size, seed=0), "rows", (100, 10_000))
register_operation("audit", generate_audit_request, sizes=(10, 30))
register_operation("detect_anomalies", generate_series_request, "readings", (500, 30_000))
