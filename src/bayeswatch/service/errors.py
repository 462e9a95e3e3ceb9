"""The errors of the service, and the serialised form from which a client raises the same class.

The names of these classes are the values of the metrics' `outcome` label, and their docstrings are part of OpenAPI.
"""

import logging
import traceback
from collections.abc import Sequence
from typing import NamedTuple

from bayeswatch.errors import (
    BayeswatchError,
    FormatError,
    ImpossibleEvidence,
    InvalidData,
    InvalidEvidence,
    InvalidNetwork,
    ServiceError,
    TooComplex,
)

ERROR_KIND_TRAILER = "bayeswatch-error"
"""With a gRPC status other than OK, the trailer that names the class of the error."""

_logger = logging.getLogger(__package__)
_ERROR_KINDS = InvalidNetwork, InvalidEvidence, ImpossibleEvidence, InvalidData, FormatError, TooComplex, ServiceError
"""The public classes. An error is serialised as the one that it derives from."""
# gRPC clients reject a response above 4 MiB by default, and would then get no message.
_MAX_MESSAGE_LENGTH = 400_000


class NotJson(InvalidEvidence):
    """A request is not valid JSON."""


class TooLarge(TooComplex):
    """A request has too many bytes."""


class Unauthenticated(ServiceError):
    """The token is missing or wrong."""


class Foreign(ServiceError):
    """A request names another host, or comes from another site's page."""


class UnknownNetwork(ServiceError):
    """No network has the id."""


class Stalled(ServiceError):
    """The rest of a request did not arrive in time."""


class Overloaded(ServiceError):
    """The server has no capacity for the call."""


class Stopped(ServiceError):
    """The call was cancelled: it timed out, or its client disconnected."""


class ShuttingDown(ServiceError):
    """The server shut down before the call finished."""

    def __init__(self, message: str = "the server is shutting down and cancelled the call; retry it") -> None:
        super().__init__(message)


class StoreDown(ServiceError):
    """The store cannot be read or written."""


class StoreFull(ServiceError):
    """The store has no capacity for the network."""


class ServerFault(ServiceError):
    """An internal error."""


class SerialisedError(NamedTuple):
    kind: str
    message: str
    details: Sequence[str]
    """The errors in a network, or the variables whose evidence conflicts."""

    @classmethod
    def from_exception(cls, error: BayeswatchError) -> SerialisedError:
        kind = next((kind for kind in _ERROR_KINDS if isinstance(error, kind)), ServiceError)
        text = str(error)
        details = error.faults if isinstance(error, InvalidNetwork) else getattr(error, "conflict", ())
        if len(text) > _MAX_MESSAGE_LENGTH:
            text, details = f"{text[: _MAX_MESSAGE_LENGTH // 2]}\n…\n{text[-_MAX_MESSAGE_LENGTH // 2 :]}", ()
        return cls(kind.__name__, _escape_surrogates(text), [_escape_surrogates(detail) for detail in details])

    def to_exception(self) -> BayeswatchError:
        kind = next((kind for kind in _ERROR_KINDS if kind.__name__ == self.kind), ServiceError)
        if kind is InvalidNetwork and self.details:
            return InvalidNetwork(*self.details)
        if kind is ImpossibleEvidence:
            return ImpossibleEvidence(self.message, self.details)
        return kind(self.message)


def to_reportable_error(call_name: str, error: Exception) -> BayeswatchError:
    """Return `error` if it is a `BayeswatchError`. Log any other, and report only its class."""
    if isinstance(error, BayeswatchError):
        return error
    # The text of an exception may quote a person's evidence, so only its traceback is logged.
    frames = "".join(traceback.format_tb(error.__traceback__))
    _logger.error("%s failed with %s at\n%s", call_name, type(error).__name__, frames)
    return ServerFault(f"the server failed with {type(error).__name__}; its log says where")


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
