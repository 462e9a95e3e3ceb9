"""The four gRPC methods, as functions from request bytes to response bytes."""

import time
from collections.abc import Callable
from typing import Any

import grpc

from bayeswatch.errors import BayeswatchError, InvalidEvidence
from bayeswatch.formats.wire import messages
from bayeswatch.formats.wire.messages import SERVICE_NAME, Answer, Id, Message, decode_message
from bayeswatch.service import errors
from bayeswatch.service.admission_control import AdmittedCall
from bayeswatch.service.api.handlers import handle_request
from bayeswatch.service.api.request_decoding import parse_tagged_request
from bayeswatch.service.grpc_api.numbered_query import handle_numbered_query
from bayeswatch.service.network_loader import LoadedNetwork
from bayeswatch.service.network_manager import NetworkManager

_STATUS_CODES: dict[type[BayeswatchError], grpc.StatusCode] = {
    errors.Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.TooLarge: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.ShuttingDown: grpc.StatusCode.UNAVAILABLE,
    errors.Stopped: grpc.StatusCode.DEADLINE_EXCEEDED,
}
"""Clients read every other error from the response, with status OK."""


def build_handler(manager: NetworkManager) -> grpc.GenericRpcHandler:
    def start_net(content: bytes) -> Message:
        return Id(id=manager.store_serialised(content))

    def ask_net(content: bytes) -> Message:
        request = decode_message(messages.QueryId, content)
        return _handle_query(manager.get_network(request.id), request.query)

    def end_net(content: bytes) -> Message:
        network_id = decode_message(Id, content).id
        manager.remove_network(network_id)
        return Id(id=network_id)

    def ask_stateless_net(content: bytes) -> Message:
        request = decode_message(messages.UndecodedNetworkQuery, content)
        return _handle_query(manager.load_unstored(b"".join(request.bayesianNetwork)), request.query)

    methods = {
        "StartNet": (start_net, Id),
        "AskNet": (ask_net, Answer),
        "EndNet": (end_net, Id),
        "StatelessNet": (ask_stateless_net, Answer),
    }
    handlers = {name: _wrap_method(manager, name, *method) for name, method in methods.items()}
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)


def _handle_query(loaded: LoadedNetwork, query: Message) -> Message:
    if not (by_name := query.by_name):
        return handle_numbered_query(loaded, query)
    if len(query.ListFields()) > 1:
        raise InvalidEvidence("a query is either by name or by number, not both")
    return Answer(by_name=handle_request(loaded, parse_tagged_request(by_name)))


def _wrap_method(manager: NetworkManager, name: str, handle: Callable[[bytes], Message], response_type: Any) -> Any:
    """Return a gRPC method that runs `handle` under admission control, records metrics and reports errors."""
    admission = manager.admission

    def run_admitted(content: bytes, context: grpc.ServicerContext) -> Any:
        admission.byte_quota.acquire(len(content))
        try:
            call = AdmittedCall(admission, context.is_active, len(content))
            return call.run(lambda: handle(content)).SerializeToString()
        finally:
            admission.byte_quota.release(len(content))

    def respond(content: bytes, context: grpc.ServicerContext) -> Any:
        started = time.perf_counter()
        try:
            response = run_admitted(content, context)
        except Exception as raised:
            error = errors.to_reportable_error(name, raised)
            manager.metrics.record_call("grpc", name, type(error), time.perf_counter() - started)
            kind, message, details = errors.SerialisedError.from_exception(error)
            if status := _STATUS_CODES.get(type(error)):
                context.set_code(status)
                context.set_details(message)
                context.set_trailing_metadata(((errors.ERROR_KIND_TRAILER, kind),))
            del error  # Its traceback would form a reference cycle, and keep the request's arrays alive.
            return response_type(error_msg=message, error={"kind": kind, "details": details}).SerializeToString()
        manager.metrics.record_call("grpc", name, None, time.perf_counter() - started)
        return response

    return grpc.unary_unary_rpc_method_handler(respond)
