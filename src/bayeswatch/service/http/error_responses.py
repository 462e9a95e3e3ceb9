"""The HTTP status, headers and JSON body for each class of error."""

from collections.abc import Mapping

from starlette.responses import JSONResponse

from bayeswatch.errors import BayeswatchError
from bayeswatch.service import errors
from bayeswatch.service.errors import SerialisedError

UNPROCESSABLE = 422
STATUS_BY_ERROR: dict[type[BayeswatchError], int] = {
    errors.NotJson: 400,
    errors.Unauthenticated: 401,
    errors.Foreign: 403,
    errors.UnknownNetwork: 404,
    errors.Stalled: 408,
    errors.TooLarge: 413,
    errors.Overloaded: 429,
    errors.ServerFault: 500,
    errors.StoreDown: 503,
    errors.ShuttingDown: 503,
    errors.Stopped: 504,
    errors.StoreFull: 507,
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def build_error_response(error: BayeswatchError) -> JSONResponse:
    status = STATUS_BY_ERROR.get(type(error), UNPROCESSABLE)
    return build_payload_response(SerialisedError.from_exception(error), status, _HEADERS_BY_STATUS.get(status))


def build_payload_response(payload: SerialisedError, status: int, headers: Mapping[str, str] | None) -> JSONResponse:
    return JSONResponse({"error": payload._asdict()}, status, headers)
