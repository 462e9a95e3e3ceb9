"""The routes that store, describe and delete networks, and the route of each operation."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json
from starlette.routing import Route

from bayeswatch.errors import FormatError
from bayeswatch.formats import storage
from bayeswatch.operations.operation import Operation
from bayeswatch.service.api import requests, responses
from bayeswatch.service.api.handlers import handle_request
from bayeswatch.service.api.request_decoding import parse_request
from bayeswatch.service.http.dispatch import dispatch_call
from bayeswatch.service.network_loader import LoadedNetwork
from bayeswatch.service.network_manager import NetworkManager

NETWORK_PATH = "/v1/networks/{id}"
ID_PARAMETER = {"parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]}
_BINARY_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

router = APIRouter()
_register_get = partial(router.get, openapi_extra=ID_PARAMETER)
_INLINE_OPERATIONS = ("query", "explain")
_MAX_INLINE_BYTES = 2**14
_MAX_INLINE_TARGETS = 8


def _build_json_response(content: bytes, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(content, status, headers, "application/json")


async def _respond_with_metadata(request: Request, name: str, body: requests.RequestModel) -> Response:
    def handle(manager: NetworkManager) -> bytes:
        return handle_request(manager.get_network(request.path_params["id"]), body)

    return _build_json_response(await dispatch_call(request, name, handle), headers={"Cache-Control": "no-store"})


@router.post(
    "/v1/networks",
    name="store",
    status_code=201,
    response_model=responses.CreatedResponse,
    summary="Store a network",
    openapi_extra={"requestBody": {"required": True, "content": _BINARY_CONTENT}},
)
async def store_network(
    request: Request, format: Annotated[str, Query(json_schema_extra={"enum": list(storage.FORMATS)})] = "json"
) -> Response:
    """The body is the content of a network file, compressed with gzip or not, and `format` is its extension."""
    content, extension = await request.body(), format.lower().removesuffix(".gz")
    try:
        network_id = await dispatch_call(request, "store", lambda manager: manager.store_serialised(content, extension))
    except FormatError as error:
        if "format" in request.query_params:
            raise
        hint = "It was parsed as the native JSON format; name any other format, as in ?format=bif"
        raise FormatError(f"{error}\n{hint}") from None
    return _build_json_response(to_json({"id": network_id}), 201, {"Location": NETWORK_PATH.format(id=network_id)})


@_register_get(NETWORK_PATH, name="describe", response_model=responses.NetworkOutline, summary="A network's variables")
async def describe_network(request: Request, rules: bool = False) -> Response:
    """With `rules`, also the whole network in English."""
    return await _respond_with_metadata(request, "describe", requests.OutlineRequest(rules=rules))


@_register_get(f"{NETWORK_PATH}/variable", response_model=responses.VariableDetail, summary="A variable's rule")
async def describe_variable(
    request: Request, name: str, start: Annotated[int, Query(ge=0)] = 0, rows: Annotated[int, Query(ge=0)] = 200
) -> Response:
    """With up to `rows` rows of its table, from row `start` on."""
    body = requests.DetailRequest(name=name, start=start, rows=rows)
    return await _respond_with_metadata(request, "describe_variable", body)


@router.delete(NETWORK_PATH, name="end", status_code=204, summary="Delete a network", openapi_extra=ID_PARAMETER)
async def delete_network(request: Request) -> Response:
    await dispatch_call(request, "end", lambda manager: manager.remove_network(request.path_params["id"]))
    return Response(status_code=204)


def _can_run_inline(loaded: LoadedNetwork, body: Any) -> bool:
    """Return whether a small query or explanation on a small network checks for cancellation often enough."""
    if body.ask == "query":
        is_inexpensive = body.method == "exact" and not body.do
    else:
        is_inexpensive = len(body.targets) <= _MAX_INLINE_TARGETS
    return is_inexpensive and loaded.inexpensive_monitors.issuperset(body.series or ())


def build_operation_route(operation: Operation) -> Route:
    """Return a Starlette route, which is faster than FastAPI's and lets a worker thread parse a large body."""
    name = operation.name

    async def respond(request: Request) -> Response:
        network_id, content = request.path_params["id"], await request.body()
        loaded = request.app.state.manager.get_cached_network(network_id) if name in _INLINE_OPERATIONS else None
        if loaded and loaded.is_small and len(content) <= _MAX_INLINE_BYTES:
            request.scope["call"] = name
            body = parse_request(requests.build_request_model(operation), content)
            try_inline = _can_run_inline(loaded, body)
            response = await dispatch_call(request, name, lambda _: handle_request(loaded, body), try_inline)
            return _build_json_response(response)

        def handle(manager: NetworkManager) -> bytes:
            loaded = manager.get_network(network_id)
            return handle_request(loaded, parse_request(requests.build_request_model(operation), content))

        return _build_json_response(await dispatch_call(request, name, handle))

    return Route(f"{NETWORK_PATH}/{name}", respond, methods=["POST"])
