"""The socket and uvicorn options that the main server and the network server share."""

import socket

import uvicorn
from starlette.types import ASGIApp

MAX_CONNECTIONS = 400
"""For each of the two servers."""


def bind_listener(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Connections inherit this. Without it each reply waits 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_config(app: ASGIApp, *, has_lifespan: bool) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="on" if has_lifespan else "off",  # The default, "auto", ignores a failed startup.
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
    )
