"""Access control: the bearer token, the Host and Origin checks, and the TLS configuration."""

import hmac
import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from bayeswatch.errors import ServiceError
from bayeswatch.service.errors import Foreign, Unauthenticated

type _OptionalPath = str | os.PathLike[str] | None

_TOKEN_PATTERN = re.compile(r"[!-~]{16,1024}")
_AUTHORITY_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")


@dataclass(frozen=True)
class TlsConfig:
    """A certificate chain and its key, in PEM files."""

    certificate: Path
    key: Path

    @classmethod
    def from_paths(cls, certificate: _OptionalPath, key: _OptionalPath) -> TlsConfig | None:
        """Return the validated configuration, or None if both paths are None."""
        if certificate is None and key is None:
            return None
        if certificate is None or key is None:
            raise ServiceError("TLS needs both --tls-cert and --tls-key")
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            pem_hint = "they must be PEM files that match, and the key must have no passphrase"
            reason = pem_hint if isinstance(error, ssl.SSLError) else error.strerror
            raise ServiceError(f"cannot use the certificate {certificate} with the key {key}: {reason}") from None
        return cls(Path(certificate), Path(key))


@dataclass(frozen=True)
class AccessPolicy:
    token: str | None = field(repr=False)
    allowed_hosts: frozenset[str]
    """The host names accepted in Host and Origin headers. `server_name`, the server's IP and loopback need no entry."""
    tls: TlsConfig | None
    server_name: str

    def check_token(self, authorization: str) -> None:
        """Raise `Unauthenticated` unless the Authorization header has the bearer token, or none is configured."""
        scheme, _, credentials = authorization.partition(" ")
        is_bearer = scheme.lower() == "bearer" and credentials.isascii()
        if self.token is not None and not (is_bearer and hmac.compare_digest(credentials.strip(), self.token)):
            raise Unauthenticated("the token is missing or wrong; send the header `Authorization: Bearer TOKEN`")

    def check_host_and_origin(self, host: str, origin: str | None, server_address: str) -> None:
        """Raise `Foreign` for another site's Host or Origin, which prevents DNS rebinding and cross-site requests."""
        name = parse_host_name(host)
        if not (name in (server_address, self.server_name) or name in self.allowed_hosts or is_loopback(name)):
            raise Foreign("the Host header does not name this server; `serve --allow-host NAME` admits another name")
        if origin is not None:
            origin_authority = origin.lower().partition("://")[2]
            if origin_authority != host.lower() and parse_host_name(origin_authority) not in self.allowed_hosts:
                raise Foreign("the request comes from a page of another site")


def validate_token(token: str | None) -> str | None:
    if token is not None and not (isinstance(token, str) and _TOKEN_PATTERN.fullmatch(token)):
        hint = "`openssl rand -hex 32` makes a good one"
        raise ServiceError(f"a token must have 16 to 1,024 ASCII characters and no spaces; {hint}")
    return token


def parse_host_name(authority: str) -> str:
    """Return the lower-case host of an `authority` of the form `host` or `host:port`, or "" if it is malformed."""
    match = _AUTHORITY_PATTERN.fullmatch(authority.lower())
    return match[1] or match[2] if match else ""


def is_loopback(host: str) -> bool:
    try:
        return host in ("localhost", "127.0.0.1") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
