"""The client's gRPC transport."""

from typing import Any

import grpc

from bayeswatch.errors import TooComplex
from bayeswatch.formats.wire import messages
from bayeswatch.formats.wire.messages import SERVICE_NAME, Message
from bayeswatch.service.client.transport import ConnectionSettings, Transport
from bayeswatch.service.errors import ERROR_KIND_TRAILER, SerialisedError

_RESPONSE_TYPES = {"StartNet": messages.Id, "AskNet": messages.Answer, "EndNet": messages.Id}
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # The evidence must not go to a proxy that the environment names.
    ("grpc.enable_http_proxy", 0),
    # gRPC would wait up to two minutes before it tried a restarted server again.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Nor should a new client inherit that wait from an earlier one.
    ("grpc.use_local_subchannel_pool", 1),
]


class GrpcTransport(Transport):
    def __init__(self, settings: ConnectionSettings) -> None:
        self._settings = settings
        self._metadata = tuple(settings.headers.items())
        if settings.is_secure:
            credentials = grpc.ssl_channel_credentials(settings.ca_certificates.encode() or None)
            self._channel = grpc.secure_channel(settings.location, credentials, _CHANNEL_OPTIONS)
        else:
            self._channel = grpc.insecure_channel(settings.location, _CHANNEL_OPTIONS)
        self._stubs: dict[str, Any] = {
            name: self._channel.unary_unary(f"/{SERVICE_NAME}/{name}", response_deserializer=response.FromString)
            for name, response in _RESPONSE_TYPES.items()
        }

    def store_network(self, document: bytes) -> str:
        return str(self._call_method("StartNet", messages.BayesianNetwork(document=document)).id)

    def delete_network(self, network_id: str) -> None:
        self._call_method("EndNet", messages.Id(id=network_id))

    def send_request(self, network_id: str, name: str, body: bytes) -> bytes:
        request = messages.QueryId(id=network_id, query={"by_name": body})
        if not (content := self._call_method("AskNet", request).by_name):
            raise self._settings.build_error("does not support requests by name")
        return bytes(content)

    def close(self) -> None:
        self._channel.close()

    def _call_method(self, name: str, request: Message) -> Message:
        content = self._settings.validate_size(request.SerializeToString())
        try:
            response = self._stubs[name](content, timeout=self._settings.timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            raise self._convert_rpc_error(error) from None
        if response.error_msg:
            raise SerialisedError(response.error.kind, response.error_msg, response.error.details).to_exception()
        return response

    def _convert_rpc_error(self, error: Any) -> Exception:
        code, details = error.code(), error.details() or ""
        if kind := dict(error.trailing_metadata() or ()).get(ERROR_KIND_TRAILER):
            return SerialisedError(kind, details, ()).to_exception()
        if code == grpc.StatusCode.UNAVAILABLE:
            return self._settings.build_unreachable_error(details)
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return self._settings.build_timeout_error()
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            return TooComplex(f"the request is too large for the service: {details}")
        return self._settings.build_error(f"rejected the call: {details}")
