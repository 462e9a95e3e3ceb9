"""The ASGI application: the JSON API, its OpenAPI schema, health checks, metrics and the web UI."""

from concurrent.futures import Executor
from http import HTTPMethod, HTTPStatus
from importlib.metadata import version
from itertools import product
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import Match

from bayeswatch.errors import InvalidEvidence
from bayeswatch.operations.table import OPERATIONS
from bayeswatch.service.api.responses import HealthResponse
from bayeswatch.service.auth import AccessPolicy
from bayeswatch.service.errors import SerialisedError
from bayeswatch.service.http import api_routes, web_ui_routes
from bayeswatch.service.http.error_responses import build_error_response, build_payload_response
from bayeswatch.service.http.middleware import RequestMiddleware
from bayeswatch.service.http.openapi import complete_openapi_schema
from bayeswatch.service.network_manager import NetworkManager


class HttpApplication(FastAPI):
    def __init__(self, manager: NetworkManager, access: AccessPolicy, executor: Executor) -> None:
        super().__init__(
            title="bayeswatch",
            summary="Store Bayesian networks, and query them by name.",
            version=version("bayeswatch"),
            # Swagger UI and ReDoc would load scripts from a third-party site.
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            # Traces would contain network ids, and error messages that quote evidence.
            telemetry={"tracing": False, "metrics": False, "logs": False},
            generate_unique_id_function=lambda route: route.name,
            exception_handlers={HTTPException: _handle_routing_error, RequestValidationError: _handle_validation_error},
        )
        self.state.manager, self.state.executor, self.state.serving = manager, executor, False
        self._needs_token = access.token is not None
        self.add_middleware(RequestMiddleware, manager, access)
        self.router.routes[:0] = map(api_routes.build_operation_route, OPERATIONS.values())
        self.include_router(api_routes.router)
        responses: dict[int | str, Any] = {status: {"model": HealthResponse} for status in (200, 503)}
        self.get("/health", name="health", responses=responses, summary="Check readiness")(_get_health)
        self.get("/metrics", include_in_schema=False)(_get_metrics)
        web_ui_routes.add_routes(self)

    def openapi(self) -> dict[str, Any]:
        if not self.openapi_schema:
            complete_openapi_schema(super().openapi(), self._needs_token)
        return super().openapi()


async def _get_health(request: Request) -> Response:
    serving = request.app.state.serving
    return JSONResponse({"status": "serving" if serving else "not serving"}, 200 if serving else 503)


async def _get_metrics(request: Request) -> Response:
    """Return the metrics, bypassing admission control, since they matter most while calls are being rejected."""
    text = await run_in_threadpool(request.app.state.manager.metrics.render_text)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


async def _handle_routing_error(request: Request, error: HTTPException) -> Response:
    payload = SerialisedError("ServiceError", f"{error.detail}; /openapi.json lists the routes", ())
    headers = dict(error.headers or {})
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        headers["Allow"] = ", ".join(_list_allowed_methods(request))
    return build_payload_response(payload, error.status_code, headers)


def _list_allowed_methods(request: Request) -> list[str]:
    """Return the methods of every route with the request's path. The router reports only those of the first."""
    scope = {key: request.scope[key] for key in ("type", "path", "root_path", "headers")}
    pairs = product(HTTPMethod, request.app.routes)
    methods = {method for method, route in pairs if route.matches(scope | {"method": method})[0] is Match.FULL}
    return sorted(methods | {HTTPMethod.HEAD} if HTTPMethod.GET in methods else methods)  # A GET route serves HEAD too.


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    detail = error.errors()[0]
    return build_error_response(InvalidEvidence(f"the parameter {detail['loc'][-1]} is not valid: {detail['msg']}"))
