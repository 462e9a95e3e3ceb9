"""Execution of a request: check its limits, call the library, and serialise the result.

An operation without an entry in `_HANDLERS` responds with the serialised form of its result class.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import PydanticSerializationError, to_json

from bayeswatch.errors import InvalidEvidence
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.operations.operation import Operation
from bayeswatch.operations.table import OPERATIONS
from bayeswatch.progress import check_cancelled
from bayeswatch.service import request_limits
from bayeswatch.service.api.request_decoding import decode_arguments
from bayeswatch.service.api.requests import CHUNK_SIZE
from bayeswatch.service.api.responses import CauseResponse, build_response_adapter
from bayeswatch.service.network_loader import LoadedNetwork
lazy from bayeswatch.analysis.explanation.result import Explanation
lazy from bayeswatch.inference.mixed_joint import MixedJoint
lazy from bayeswatch.service.api.metadata_handlers import build_outline, build_variable_detail
lazy from bayeswatch.temporal.query import DEFAULT_SAMPLE_COUNT

_FIELDS_PER_PARAMETER = 10
"""The number of JSON fields per parameter in the summary of a sensitivity analysis."""
_FEWER_ROWS_HINT = "send fewer rows at a time"


class RequestContext(NamedTuple):
    operation: Operation
    net: Any
    arguments: dict[str, Any]
    request: Any

    def call_function(self, **overrides: Any) -> Any:
        return self.operation.function(self.net, **(self.arguments | overrides))


def handle_request(loaded: LoadedNetwork, request: Any) -> bytes:
    """Return the JSON response to a validated request."""
    if request.ask == "outline":
        return to_json(build_outline(loaded.net, request.rules))
    if request.ask == "detail":
        return to_json(build_variable_detail(loaded.net, request.name, request.start, request.rows))
    operation = OPERATIONS[request.ask]
    net = loaded.net if DynamicNetwork in operation.network_types else loaded.static_network
    if not isinstance(net, operation.network_types):
        raise InvalidEvidence(f"{operation.name} needs a dynamic network; use query or predict for this one")
    arguments = decode_arguments(operation, request)
    for name in arguments.get("data", ()):
        if name != arguments.get("sequence"):
            net.node(name)  # A request has no use for extra columns, so an unknown name is an error.
    if arguments.get("method", "sampling") == "sampling":
        request_limits.check_sampling_work((arguments.get("samples") or 0) * len(net.variables))
    return _HANDLERS.get(operation.name, _handle_default)(RequestContext(operation, net, arguments, request))


def _handle_default(context: RequestContext) -> bytes:
    return _serialise_result(context.operation, context.call_function())


def _serialise_result(operation: Operation, result: Any) -> bytes:
    hint = "request fewer variables or rows"
    # Arrays are counted first, because they take many times their size once they are lists.
    fields = getattr(result, "__dict__", {}).values()
    request_limits.check_response_size(sum(field.size for field in fields if isinstance(field, np.ndarray)), hint)
    try:
        content = build_response_adapter(operation).dump_json(result)
    except PydanticSerializationError as error:  # It wraps a cancellation, or the error of a deferred field.
        raise error.__cause__ or error from None
    request_limits.check_response_size(content.count(b","), hint)
    return content


def _handle_joint(context: RequestContext) -> bytes:
    state_counts = [len(context.net.states(name)) for name in dict.fromkeys(context.request.variables)]
    table_size, covariance_size = math.prod(filter(None, state_counts)), state_counts.count(0) ** 2
    request_limits.check_response_size(max(table_size, covariance_size), "request fewer variables")
    result = context.call_function()
    if not (context.request.summary and isinstance(result, MixedJoint)):
        return _serialise_result(context.operation, result)
    request_limits.check_response_size(result.table.size + result.covariance.size, "request fewer variables")
    return to_json(result.to_dict(), inf_nan_mode="null")


def _handle_sensitivity(context: RequestContext) -> bytes:
    result, reach, max_count = context.call_function(), context.request.reach, context.request.most
    if max_count is None:
        request_limits.check_response_size(3 * result.cell_values.size, "give `most` to get a summary")
    result = result if reach is None else result.reach(reach)
    if max_count is None:
        return _serialise_result(context.operation, result)
    request_limits.check_response_size(_FIELDS_PER_PARAMETER * min(max_count, len(result)), "give a smaller `most`")
    return to_json(result.to_dict(max_count))


def _handle_query(context: RequestContext) -> bytes:
    answer, request = context.call_function(), context.request
    response = _dump_posteriors(answer.items(), answer.anomalies, request.components)
    response["targets"] = list(answer)
    response["quantities"] = answer.quantities if context.net.quantities and request.quantities else {}
    response["log_evidence"] = answer.log_evidence if request.log_evidence else None
    response["diagnostics"] = answer.diagnostics
    return to_json(response, inf_nan_mode="null")


def _handle_explain(context: RequestContext) -> bytes:
    net, request = context.net, context.request
    request_limits.check_explanation_size(net, request.targets, request.include_list)
    reversals = ("reverse_explain_list", "reverse_evidence")
    all_names = {name: net.variables for name in reversals if context.arguments[name] == "all"}
    explanation = context.call_function(**all_names)
    before = [(target, explanation.before(target)) for target in explanation]
    mixture_targets = [target for target in explanation if request.components and not net.states(target)]
    fallback = explanation.fallback if request.fallback_moves else None
    response = _dump_posteriors(before, explanation.anomalies, request.moves)
    response["targets"] = {target: _dump_target(explanation, target, request.causes) for target in explanation}
    response["contradictory"] = explanation.contradictory
    response["moves"] = list(_dump_moves(explanation, mixture_targets)) if request.moves else []
    response["fallback_moves"] = [] if fallback is None else list(_dump_moves(fallback, []))
    response["variables"] = net.variables if request.moves else []
    return to_json(response, inf_nan_mode="null")


def _dump_posteriors(posteriors: Iterable[tuple[str, Any]], anomalies: Any, components: bool) -> dict[str, Any]:
    """Return the fields of a `PosteriorsResponse`. Validating a model would take longer than a small query."""
    discrete, continuous = {}, {}
    for name, posterior in posteriors:
        if isinstance(posterior, dict):
            discrete[name] = posterior
        else:
            continuous[name] = {"components": None, **posterior.to_dict(components=components)}
    verdicts = {name: anomalies[name].to_dict() for name in anomalies}
    return {"posteriors": discrete, "continuous": continuous, "anomalies": verdicts}


def _dump_target(explanation: Explanation, target: str, cause_count: int) -> dict[str, Any]:
    causes = explanation.causes(target, cause_count) if cause_count else []
    return {
        "state": explanation.state(target),
        "outcome": explanation.outcome(target),
        "effects": explanation[target],
        "causes": [{name: getattr(cause, name) for name in CauseResponse.model_fields} for cause in causes],
    }


def _dump_moves(explanation: Explanation, mixture_targets: list[str]) -> Iterator[dict[str, Any]]:
    for tried, after in explanation.list_moves():
        targets = [target for target in mixture_targets if target != tried.variable]
        mixtures = {target: explanation.compute_mixture(target, tried).to_dict(components=True) for target in targets}
        fields = {"observed": tried.observed, "after": after, "continuous": mixtures}
        yield {"variable": tried.variable, **tried.move._asdict(), **fields}


def _handle_predict(context: RequestContext) -> bytes:
    column_count = request_limits.count_output_columns(context.net, context.request.targets)
    request_limits.check_response_size(len(context.arguments["data"]) * column_count, _FEWER_ROWS_HINT)
    return _serialise_table(context.call_function())


def _handle_impute(context: RequestContext) -> bytes:
    cases = context.arguments["data"]
    value_count = len(cases) * request_limits.count_row_values(context.net, cases.columns)
    request_limits.check_response_size(value_count, _FEWER_ROWS_HINT)
    return _serialise_table(context.call_function())


def _handle_log_likelihood(context: RequestContext) -> bytes:
    request_limits.check_response_size(len(context.arguments["data"]), _FEWER_ROWS_HINT)
    return _serialise_table({"log_likelihood": context.call_function()})


def _handle_sample(context: RequestContext) -> bytes:
    net, row_count = context.net, context.request.n
    value_count = row_count * request_limits.count_row_values(net, net.variables)
    request_limits.check_response_size(value_count, "give a smaller n")
    request_limits.check_sampling_work(row_count * len(net.variables))
    return _serialise_table(context.call_function())


def _handle_track(context: RequestContext) -> bytes:
    net, request, steps = context.net, context.request, context.arguments["data"]
    sequence_count = steps[request.sequence].nunique() if request.sequence in request.data else 1
    row_count = len(steps) + sequence_count * max(0, request.ahead)
    column_count = request_limits.count_output_columns(net, request.targets or net.variables)
    request_limits.check_response_size(row_count * column_count, "request fewer targets or steps")
    if request.method == "sampling":
        request_limits.check_sampling_work((request.samples or DEFAULT_SAMPLE_COUNT) * row_count * len(net.variables))
    return _serialise_table(context.call_function(targets=request.targets or None))


def _serialise_table(table: Any) -> bytes:
    """Return a `TableResponse`. Pydantic would try each member of a union on every cell, with the GIL held."""
    columns = (b"%b:[%b]" % (to_json(str(name)), b",".join(_iter_chunks(cells))) for name, cells in table.items())
    return b'{"columns":{%b}}' % b",".join(columns)


def _iter_chunks(column: Any) -> Iterator[bytes]:
    cells = column.tolist()
    for start in range(0, len(cells), CHUNK_SIZE):
        check_cancelled()
        yield to_json(cells[start : start + CHUNK_SIZE], inf_nan_mode="null")[1:-1]


_HANDLERS: dict[str, Callable[[RequestContext], bytes]] = {
    "query": _handle_query,
    "explain": _handle_explain,
    "decide": lambda context: to_json(context.call_function().to_dict(), inf_nan_mode="null"),
    "joint": _handle_joint,
    "sensitivity": _handle_sensitivity,
    "predict": _handle_predict,
    "impute": _handle_impute,
    "log_likelihood": _handle_log_likelihood,
    "sample": _handle_sample,
    "track": _handle_track,
}
