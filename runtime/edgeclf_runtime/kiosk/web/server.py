"""The web server, on a thread beside the sorting loop."""

import ipaddress
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.publishers.prometheus import Metrics
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.web.app import build_app
from edgeclf_runtime.kiosk.web.listeners import bind_listener, create_config

_STOP_TIMEOUT_SECONDS = 2  # A stalled client is not waited for.


def create_listener(host: str, port: int) -> socket.socket:
    try:
        return bind_listener(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address here"
        raise InputError(
            f"cannot listen on {host} port {port}: {cause}. Try another --port or --host"
        ) from error


def get_page_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else "127.0.0.1"
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


@contextmanager
def run_server(kiosk: Kiosk, metrics: Metrics, listener: socket.socket, token: str | None) -> Iterator[None]:
    config = create_config(build_app(kiosk, metrics, token, listener), has_lifespan=True)
    config.load()
    server = uvicorn.Server(config)

    def serve_until_stopped() -> None:
        # uvicorn logs a failed startup and exits. That is raised below.
        with kiosk.supervisor.catch_failure("web"), suppress(SystemExit):
            server.run([listener])
        if not kiosk.supervisor.stop_event.is_set():
            kiosk.supervisor.abort("the web server stopped unexpectedly: see the log above")

    thread = threading.Thread(target=serve_until_stopped, name="web", daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise EdgeclfError("the web server failed to start: see the log above")
        thread.join(0.005)
    try:
        yield
    finally:
        kiosk.supervisor.stop_event.set()
        server.should_exit = True
        kiosk.changes.notify()  # Ends the long polls.
        thread.join(_STOP_TIMEOUT_SECONDS)
