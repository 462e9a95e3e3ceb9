"""Host resolution and listening sockets."""

import os
import socket

from bayeswatch.errors import ServiceError

_BACKLOG = 1024


def format_authority(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def resolve_host(host: str) -> str:
    """Return one IP address for `host`, preferring IPv4, so that the address that is validated is the one bound."""
    try:
        candidates = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise ServiceError(f"cannot listen on {host!r}: it is neither an address nor a name that resolves") from None
    return str(min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)[4][0])


def create_listening_socket(address: str, port: int, reuse_port: bool = False) -> socket.socket:
    """Bind `port` exclusively, or with SO_REUSEPORT if `reuse_port`, so that the kernel distributes connections."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server(
            (address, port), family=family, backlog=_BACKLOG, reuse_port=reuse_port, dualstack_ipv6=address == "::"
        )
    except (OSError, OverflowError, ValueError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        raise ServiceError(f"cannot listen on {format_authority(address, port)}: {reason}") from None
