"""The parts of the OpenAPI schema that FastAPI cannot derive: the operations, the errors and the token."""

from typing import Any

from pydantic import TypeAdapter

from bayeswatch.operations.table import OPERATIONS
from bayeswatch.service.api.requests import build_request_model
from bayeswatch.service.api.responses import ErrorResponse, build_response_adapter
from bayeswatch.service.http.api_routes import ID_PARAMETER, NETWORK_PATH
from bayeswatch.service.http.error_responses import STATUS_BY_ERROR, UNPROCESSABLE

_RESULT_DESCRIPTION = 'The result. A non-finite number is null, or the string "Infinity", "-Infinity" or "NaN".'


def complete_openapi_schema(schema: dict[str, Any], needs_token: bool) -> None:
    adapters: list[Any] = [("error", "serialization", TypeAdapter(ErrorResponse))]
    for name, operation in OPERATIONS.items():
        adapters.append((name, "validation", TypeAdapter(build_request_model(operation))))
        adapters.append((name, "serialization", build_response_adapter(operation)))
    references, definitions = TypeAdapter.json_schemas(adapters, ref_template="#/components/schemas/{model}")
    contents = {key: {"application/json": {"schema": reference}} for key, reference in references.items()}
    route_ids = {route["operationId"] for routes in schema["paths"].values() for route in routes.values()}
    for name, operation in OPERATIONS.items():
        route = {
            "operationId": f"post_{name}" if name in route_ids else name,
            "summary": operation.summary,
            "requestBody": {"required": True, "content": contents[name, "validation"]},
            "responses": {"200": {"description": _RESULT_DESCRIPTION, "content": contents[name, "serialization"]}},
        }
        schema["paths"][f"{NETWORK_PATH}/{name}"] = {"post": route | ID_PARAMETER}
    components = schema["components"]
    models = {name: model for name, model in components["schemas"].items() if "ValidationError" not in name}
    components["schemas"] = models | definitions["$defs"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    errors = _describe_errors(contents["error", "serialization"])
    for path, routes in schema["paths"].items():
        for route in routes.values() if path.startswith("/v1/") else ():
            route["responses"] |= errors
            route["security"] = [{"token": []}] if needs_token else []


def _describe_errors(content: dict[str, Any]) -> dict[str, Any]:
    texts = {UNPROCESSABLE: "The network or the request is invalid, impossible or too complex."}
    for error_class, status in STATUS_BY_ERROR.items():
        texts[status] = f"{texts.get(status, '')} {error_class.__doc__}".lstrip()
    return {str(status): {"description": text, "content": content} for status, text in sorted(texts.items())}
