"""The client of a running service."""

import os
import re
import reprlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Self

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_json

from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidEvidence, ServiceError
from bayeswatch.formats import storage
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network
from bayeswatch.operations.operation import Operation
from bayeswatch.operations.table import OPERATIONS
from bayeswatch.service.api.responses import NetworkOutline
from bayeswatch.service.client import response_parser
from bayeswatch.service.client.remote_call import RemoteCall
from bayeswatch.service.client.transport import ConnectionSettings, Transport
lazy from bayeswatch.service.client import table_requests
lazy from bayeswatch.service.client.grpc_transport import GrpcTransport
lazy from bayeswatch.service.client.http_transport import HttpTransport

if TYPE_CHECKING:
    from bayeswatch.analysis.explanation.explain import explain, explain_why_bad, explain_why_good
    from bayeswatch.decisions.decide import decide
    from bayeswatch.inference.predict import predict
    from bayeswatch.inference.query import query
    from bayeswatch.rules.describe import describe
    from bayeswatch.temporal.inference import track

    def _declare_method[**P, R](_: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Client, str, P], R]: ...


_OUTLINE_ADAPTER = TypeAdapter(NetworkOutline)
_NETWORK_ID_ENTRY = "    network_id: The id that `store` returned."


class Client:
    """A thread-safe client that stores, queries and deletes networks on a service.

    It has a method for each operation: `query`, `explain`, `joint`, `predict`, `sensitivity` and so on, and also
    `explain_why_bad` and `explain_why_good`. Each takes the arguments, returns the result and raises the errors of the
    library function of the same name, with the id of a stored network in place of the network. A call raises
    `ServiceError` if the service cannot be reached, rejects the call, does not know the id, or exceeds `timeout`.

    Args:
        address: "host:port" or "grpcs://host:port" for gRPC, or an http:// or https:// URL.
        token: The bearer token, if the service requires one.
        ca_file: A PEM file of the certificates to trust in place of the system's.
        timeout: The seconds after which a call is cancelled, or None for no limit.

    Raises:
        ServiceError: If `address`, `token` or `ca_file` is invalid.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:7003",
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float | None = 300,
    ) -> None:
        self.address = address
        self._settings = settings = ConnectionSettings(address, token, ca_file, timeout)
        self._last_outline: tuple[str, NetworkOutline] | None = None
        self._transport: Transport | None
        self._transport = HttpTransport(settings) if settings.scheme.startswith("http") else GrpcTransport(settings)

    def store(self, net: Network | DynamicNetwork) -> str:
        """Store a network on the service.

        Args:
            net: The network.

        Returns:
            Its id. Anyone who has the id can query and delete the network.

        Raises:
            TooComplex: If the network exceeds a limit of the service.
            ServiceError: If the service cannot be reached, or its store is full or unavailable.
        """
        return self._get_transport().store_network(storage.serialise(net, "json"))

    def end(self, network_id: str) -> None:
        """Delete a network from the service.

        Args:
            network_id: The id that `store` returned.

        Raises:
            ServiceError: If the service cannot be reached, or has no such network.
        """
        self._get_transport().delete_network(_validate_network_id(network_id))

    def close(self) -> None:
        """Close the connections. Later calls raise `ServiceError`."""
        if self._transport is not None:
            self._transport.close()
        self._transport = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.address}>"

    if TYPE_CHECKING:
        # For type checkers only. At run time, `_add_operation_methods` adds every method from the table.
        query = _declare_method(query)
        explain = _declare_method(explain)
        explain_why_bad = _declare_method(explain_why_bad)
        explain_why_good = _declare_method(explain_why_good)
        decide = _declare_method(decide)
        describe = _declare_method(describe)
        # mypy infers these two signatures, but objects that `**reading` could hold the name of the first parameter.
        predict = _declare_method(predict)  # type: ignore[arg-type]
        track = _declare_method(track)  # type: ignore[arg-type]

        def __getattr__(self, name: str) -> Callable[Concatenate[str, ...], Any]: ...

    def _create_call(self, operation: Operation, network_id: str) -> RemoteCall:
        return RemoteCall(operation, partial(self._send_request, network_id), partial(self._fetch_outline, network_id))

    def _fetch_outline(self, network_id: str) -> NetworkOutline:
        """Return the outline of a network. The last one is cached, since a stored network is immutable."""
        last = self._last_outline
        if last is None or last[0] != _validate_network_id(network_id):
            last = self._last_outline = network_id, self._send_request(network_id, "outline", {}, _OUTLINE_ADAPTER)
        return last[1]

    def _send_request(
        self, network_id: str, name: str, fields: dict[str, Any], adapter: TypeAdapter[Any], context: Any = None
    ) -> Any:
        try:
            body = to_json(fields | {"ask": name}, inf_nan_mode="null")
        except PydanticSerializationError, UnicodeEncodeError:
            raise InvalidEvidence("a name or state in the request is not valid Unicode text") from None
        content = self._get_transport().send_request(_validate_network_id(network_id), name, body)
        return self._settings.parse_response(adapter, content, context)

    def _get_transport(self) -> Transport:
        if self._transport is None:
            raise ServiceError("the client is closed")
        return self._transport


class _OperationMethod:
    """A method of `Client` with the signature of a library function, which is imported when the method is first read.

    It calls `operation` with `fixed_fields`, and takes the parameters of `source`, by default the operation itself.
    """

    def __init__(self, operation: Operation, source: Operation | None = None, **fixed_fields: Any) -> None:
        self._operation, self._source, self._fixed_fields = operation, source or operation, fixed_fields

    def __get__(self, client: Client | None, owner: type | None = None) -> Any:
        return self._function.__get__(client, owner)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        operation, signature = self._operation, self._source.signature
        network, *parameters = signature.parameters.values()
        leading = [network.replace(name="self", annotation=Client), network.replace(name="network_id", annotation=str)]
        signature, fetch_result = signature.replace(parameters=leading + parameters), _select_fetcher(operation)
        options_name = next((parameter.name for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD), "")

        def call_operation(*args: Any, **kwargs: Any) -> Any:
            arguments = signature.bind(*args, **kwargs).arguments
            call = arguments.pop("self")._create_call(operation, arguments.pop("network_id"))
            call.add_arguments(arguments.pop(options_name, {}) | arguments)
            call.fields |= self._fixed_fields
            return fetch_result(call)

        network_entry = re.compile(rf"^ {{4}}{network.name}: .*(\n {{5}}.*)*", re.MULTILINE)
        call_operation.__doc__ = network_entry.sub(_NETWORK_ID_ENTRY, self._source.function.__doc__ or "", count=1)
        call_operation.__name__ = self._source.name
        vars(call_operation)["__signature__"] = signature
        return call_operation


def _select_fetcher(operation: Operation) -> Callable[[RemoteCall], Any]:
    """Return the function that sends the operation's requests and builds its result."""
    if "data" in operation.parameters or operation.name == "sample":
        return table_requests.FETCHERS.get(operation.name, lambda call: table_requests.send_entire_table(call)[0])
    return response_parser.FETCHERS.get(operation.name, RemoteCall.fetch_response)


def _add_operation_methods() -> None:
    for name, operation in OPERATIONS.items():
        setattr(Client, name, _OperationMethod(operation))
    explain, reverse_all = OPERATIONS["explain"], {"reverse_explain_list": "all", "reverse_evidence": "all"}
    for name, fields in (("explain_why_bad", {}), ("explain_why_good", reverse_all)):
        setattr(Client, name, _OperationMethod(explain, replace(explain, name=name), **fields))


def _validate_network_id(network_id: object) -> str:
    if not (isinstance(network_id, str) and network_id.isascii() and network_id.isalnum()):
        description = reprlib.repr(network_id) if isinstance(network_id, str) else f"a {type(network_id).__name__}"
        raise ServiceError(f"expected the id that store() returned, got {description}")
    return network_id


_add_operation_methods()
