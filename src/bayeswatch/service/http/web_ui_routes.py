"""The routes of the web UI: its static files, and its views, which are not part of the public API."""

from typing import Literal

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from bayeswatch.service.http.dispatch import dispatch_call
from bayeswatch.service.network_manager import NetworkManager
from bayeswatch.service.web_ui import STATIC_DIRECTORY
lazy from bayeswatch.service.web_ui.view_models import render_view  # It imports the plotting libraries.

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATIC_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

ViewName = Literal["outline", "drawing", "beliefs", "causes", "variable", "series"]


def add_routes(app: FastAPI) -> None:
    paths = [path for path in STATIC_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES]
    files = {path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix]) for path in paths}

    @app.get("/page/{name}", include_in_schema=False)
    async def get_static_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name][0], headers=_STATIC_HEADERS, media_type=files[name][1])

    @app.get("/", include_in_schema=False)
    async def get_index_page() -> Response:
        return await get_static_file("index.html")

    @app.post("/v1/networks/{id}/view/{view}", include_in_schema=False)
    async def get_view(id: str, view: ViewName, request: Request) -> Response:
        content, options = await request.body(), dict(request.query_params)

        def render(manager: NetworkManager) -> bytes:
            return render_view(manager.get_network(id).net, view, content, options)

        return Response(await dispatch_call(request, "view", render), media_type="application/json")
