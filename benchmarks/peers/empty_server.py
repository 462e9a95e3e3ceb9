"""The baseline of the `service` topic: the service's gRPC and HTTP libraries, with handlers that do nothing."""

import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import uvicorn
from fastapi import FastAPI, Response

from bayeswatch.formats.wire.messages import SERVICE_NAME


def main():
    handler = grpc.unary_unary_rpc_method_handler(lambda request, context: b"")
    handlers = [grpc.method_handlers_generic_handler(SERVICE_NAME, {"AskNet": handler})]
    server = grpc.server(ThreadPoolExecutor(16), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    app, listening_socket = FastAPI(), socket.create_server(("127.0.0.1", 0))

    @app.post("/")
    async def respond_empty():
        return Response(b"{}", media_type="application/json")

    print(f"127.0.0.1:{port} http://127.0.0.1:{listening_socket.getsockname()[1]}", flush=True)
    config = uvicorn.Config(app, log_level="error", access_log=False, timeout_keep_alive=600)
    uvicorn.Server(config).run([listening_socket])


if __name__ == "__main__":
    main()
