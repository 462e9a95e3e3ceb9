"""The HTTP transport: the ASGI application, its routes and middleware, and the Uvicorn server."""
