"""The client's HTTP transport."""

import urllib3
from pydantic import TypeAdapter, ValidationError
from urllib3.exceptions import HTTPError, LocationValueError, NewConnectionError, TimeoutError

from bayeswatch.errors import ServiceError
from bayeswatch.service.api.responses import CreatedResponse, ErrorResponse
from bayeswatch.service.client.transport import ConnectionSettings, Transport
from bayeswatch.service.errors import SerialisedError

_POOL_SIZE = 64
_NO_RETRIES = urllib3.Retry(False, redirect=False)


class HttpTransport(Transport):
    """Follows no redirect and uses no proxy, so that the evidence and the token go only to the given address."""

    def __init__(self, settings: ConnectionSettings) -> None:
        self._settings = settings
        tls_options = {"ca_cert_data": settings.ca_certificates} if settings.ca_certificates else {}
        try:
            self._networks_path = f"{(urllib3.util.parse_url(settings.address).path or '').rstrip('/')}/v1/networks"
            self._pool = urllib3.connection_from_url(
                settings.address, maxsize=_POOL_SIZE, timeout=settings.timeout, retries=_NO_RETRIES, **tls_options
            )
        except LocationValueError:
            raise ServiceError(f"{settings.address!r} is not an address like http://127.0.0.1:8000") from None

    def store_network(self, document: bytes) -> str:
        content = self._call_route("POST", self._networks_path, document, "application/octet-stream")
        return self._settings.parse_response(TypeAdapter(CreatedResponse), content).id

    def delete_network(self, network_id: str) -> None:
        self._call_route("DELETE", f"{self._networks_path}/{network_id}")

    def send_request(self, network_id: str, name: str, body: bytes) -> bytes:
        path = f"{self._networks_path}/{network_id}"
        if name == "outline":
            return self._call_route("GET", path)
        return self._call_route("POST", f"{path}/{name}", body, "application/json")

    def close(self) -> None:
        self._pool.close()

    def _call_route(self, method: str, path: str, body: bytes | None = None, content_type: str = "") -> bytes:
        headers = self._settings.headers | ({"content-type": content_type} if content_type else {})
        body = body and self._settings.validate_size(body)
        try:
            response = self._pool.urlopen(method, path, body, headers, redirect=False, assert_same_host=False)
        except HTTPError as error:
            if isinstance(error, TimeoutError) and not isinstance(error, NewConnectionError):
                raise self._settings.build_timeout_error() from None
            raise self._settings.build_unreachable_error(error) from None
        if response.status < 300:
            return response.data
        try:
            body_error = ErrorResponse.model_validate_json(response.data).error
        except ValidationError:
            raise self._settings.build_error(f"rejected the call with HTTP status {response.status}") from None
        raise SerialisedError(body_error.kind, body_error.message, body_error.details).to_exception()
