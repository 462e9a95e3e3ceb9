"""The base class and the settings of the client's gRPC and HTTP transports."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bayeswatch import limits
from bayeswatch.errors import ServiceError, TooComplex
from bayeswatch.service.auth import validate_token

_SCHEMES = ("grpc", "grpcs", "http", "https")


class ConnectionSettings:
    """The validated settings of a client, and the errors that name its address."""

    def __init__(
        self, address: str, token: str | None, ca_file: str | os.PathLike[str] | None, timeout: float | None
    ) -> None:
        if not isinstance(address, str):
            raise ServiceError(f"the address must be a string like '127.0.0.1:7003', got a {type(address).__name__}")
        scheme, _, self.location = address.rpartition("://")
        self.address, self.scheme, self.timeout = address, scheme.lower() or "grpc", timeout
        if self.scheme not in _SCHEMES:
            raise ServiceError("the address must be host:port, or start with grpcs://, http:// or https://")
        self.is_secure = self.scheme.endswith("s")
        self.headers = {} if token is None else {"authorization": f"Bearer {validate_token(token)}"}
        if ca_file is not None and not self.is_secure:
            raise ServiceError("ca_file is for TLS, so the address must start with grpcs:// or https://")
        try:
            self.ca_certificates = "" if ca_file is None else Path(ca_file).read_text("ascii", "ignore")
        except OSError as error:
            raise ServiceError(f"cannot read {ca_file}: {error.strerror}") from None
        if ca_file is not None and "BEGIN CERTIFICATE" not in self.ca_certificates:
            raise ServiceError(f"{ca_file} contains no certificate in PEM form")

    def validate_size(self, content: bytes) -> bytes:
        if len(content) > limits.MAX_MESSAGE_BYTES:
            raise TooComplex(f"the request has {len(content):,} bytes, and the limit is {limits.MAX_MESSAGE_BYTES:,}")
        return content

    def parse_response[Result](self, adapter: TypeAdapter[Result], content: bytes, context: Any = None) -> Result:
        try:
            return adapter.validate_json(content, context=context)
        except ValidationError:
            raise self.build_error("sent a response that this release of bayeswatch cannot read") from None

    def build_error(self, problem: str) -> ServiceError:
        return ServiceError(f"the service at {self.address} {problem}")

    def build_unreachable_error(self, reason: object) -> ServiceError:
        return self.build_error(f"cannot be reached; is `bayeswatch serve` running? ({reason})")

    def build_timeout_error(self) -> ServiceError:
        return self.build_error(f"did not answer within {self.timeout} seconds")


class Transport(ABC):
    """A thread-safe connection. Its methods raise the errors that the service reports."""

    @abstractmethod
    def store_network(self, document: bytes) -> str:
        """Store a network that is given in the native JSON format, and return its id."""

    @abstractmethod
    def delete_network(self, network_id: str) -> None: ...

    @abstractmethod
    def send_request(self, network_id: str, name: str, body: bytes) -> bytes:
        """Send the JSON request of the operation `name`, or of "outline", and return the JSON response."""

    @abstractmethod
    def close(self) -> None: ...
