"""Fuzzing of the HTTP API with Schemathesis, from the server's OpenAPI schema."""

import json
import random
from collections import Counter

import hypothesis
import schemathesis
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import CHECKS, load_all_checks

import bayeswatch as bw
from bayeswatch.formats import storage

from .server_process import TIMEOUT_SECONDS, fetch

_CHECKS = ["not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"]
_EXAMPLES = {"track": ["herd_monitoring"], "decide": ["oil_wildcatter"]}
_DEFAULT_EXAMPLES = ["covid", "waste", "oil_wildcatter"]


def fuzz_http_api(url, examples, derandomize=True):
    """Raise at the first failed check, and otherwise return the count of each status.

    Random ids and names would all be rejected by validation, so most are replaced by real ones.
    """
    load_all_checks()
    rng = random.Random(0 if derandomize else None)
    statuses, schema = Counter(), _load_schema(url)
    nets = {name: bw.example(name) for name in bw.example_names()}
    with bw.Client(url) as client:
        ids = {name: client.store(net) for name, net in nets.items()}

    @hypothesis.settings(
        max_examples=examples,
        derandomize=derandomize,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    @hypothesis.given(data=st.data())
    def run_operation(operation, mode, data):
        case = data.draw(operation.as_strategy(generation_mode=mode))
        name = rng.choice(_EXAMPLES.get(operation.path.split("/")[-1], _DEFAULT_EXAMPLES))
        if rng.random() < 0.9 and case.method != "DELETE":
            _substitute_valid_names(case, nets[name], ids[name], rng)
        statuses[case.call_and_validate(checks=CHECKS.get_by_names(_CHECKS), timeout=TIMEOUT_SECONDS).status_code] += 1

    for operation in (result.ok() for result in schema.get_all_operations()):
        has_parameters = "{id}/" in operation.path
        for mode in GenerationMode if has_parameters else [GenerationMode.POSITIVE]:
            run_operation(operation, mode)
    return statuses


def _load_schema(url):
    """Schemathesis 4.32 turns `prefixItems` in a response into an invalid schema, so those become `anyOf` here."""

    def relax_tuple(schema):
        return {"type": "array", "items": {"anyOf": schema["prefixItems"]}} if "prefixItems" in schema else schema

    document = fetch("GET", f"{url}/openapi.json").json()
    models = document["components"]["schemas"]
    for name in models.keys() - {"Likelihoods", "Range"}:
        models[name] = json.loads(json.dumps(models[name]), object_hook=relax_tuple)
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=url)
    return schema


def _substitute_valid_names(case, net, network_id, rng):
    def choose_variable():
        return rng.choice(net.variables)

    def choose_value(name, generated):
        return generated if rng.random() < 0.4 or not net.states(name) else rng.choice(net.states(name))

    if case.path == "/v1/networks":
        format = rng.choice(["json", "yaml", "bif", "net", "xdsl", "xmlbif", "pb", "uai"])
        content = storage.serialise(net if format in ("json", "yaml") else bw.example("asia"), format)
        offset = rng.randrange(len(content))
        noise = str(case.body).encode(errors="replace") * rng.randrange(2)
        case.query, case.body = {"format": format}, content[:offset] + noise + content[offset:]
    if case.path_parameters:
        case.path_parameters = {"id": network_id}
    if case.path.endswith("/variable"):
        case.query = {**(case.query or {}), "name": choose_variable()}
    for field, generated in list(case.body.items()) if isinstance(case.body, dict) else ():
        if field == "method":
            case.body[field] = rng.choice(["exact", "sampling", "loopy"])
        elif field in ("samples", "ahead", "n") and type(generated) is int and 1000 < generated < 10**10:
            case.body[field] = 1000  # More would be allowed, and slow.
        elif field in ("target", "cause", "variable"):
            case.body[field] = choose_variable()
        elif isinstance(generated, list):
            case.body[field] = [choose_variable() if isinstance(item, str) else item for item in generated]
        elif field == "series" and isinstance(generated, dict):
            case.body[field] = dict(zip(getattr(net, "monitors", ()), generated.values(), strict=False))
        elif (
            field == "data"
            and isinstance(generated, dict)
            and all(isinstance(item, list) for item in generated.values())
        ):
            rows, columns = (
                min(map(len, generated.values()), default=0),
                {choose_variable(): cells for cells in generated.values()},
            )
            case.body[field] = {
                name: [choose_value(name, cell) for cell in cells[:rows]] for name, cells in columns.items()
            }
        elif isinstance(generated, dict):
            case.body[field] = {(name := choose_variable()): choose_value(name, item) for item in generated.values()}
