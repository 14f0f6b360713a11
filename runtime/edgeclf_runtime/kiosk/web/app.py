"""The FastAPI application: every route, behind the guard, with errors as JSON."""

import mimetypes
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.publishers.prometheus import Metrics
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.services.pin import GuessLimitError, WrongSecretError
from edgeclf_runtime.kiosk.storage.database import CorruptDatabaseError
from edgeclf_runtime.kiosk.storage.queries import ItemNotFoundError
from edgeclf_runtime.kiosk.web.access import AccessControl
from edgeclf_runtime.kiosk.web.context import ChangeWaiter, WebContext, get_kiosk
from edgeclf_runtime.kiosk.web.guard import STATIC_DIRECTORY, GuardMiddleware, create_error_response
from edgeclf_runtime.kiosk.web.network import NetworkServer
from edgeclf_runtime.kiosk.web.routes import (
    access,
    backups,
    cameras,
    classes,
    classify,
    daily_backup,
    guide,
    history,
    items,
    labels,
    learning,
    models,
    monitoring,
    pages,
    phones,
    screen,
    settings,
    undo,
)

# Routes are matched in this order, so the frequent ones come first.
ROUTE_MODULES = (
    classify,
    screen,
    items,
    labels,
    undo,
    classes,
    settings,
    history,
    models,
    learning,
    cameras,
    guide,
    backups,
    daily_backup,
    access,
    phones,
    monitoring,
    pages,
)
_HANDLED_ERRORS = (HTTPException, RequestValidationError, EdgeclfError, OSError, ClientDisconnect)


class ErrorResponse(BaseModel):
    error: str


def _describe_request_error(error: RequestValidationError) -> str:
    details = error.errors()[0]
    location = ".".join(str(part)[:40] for part in details["loc"])
    return f"{location}: {details['msg'].removeprefix('Value error, ')}"


async def _handle_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            response = create_error_response(error.status_code, error.detail)
            response.headers.update(error.headers or {})
            return response
        case RequestValidationError():
            return create_error_response(400, _describe_request_error(error))
        case CorruptDatabaseError():
            kiosk = await get_kiosk(request)
            await run_in_threadpool(kiosk.store.check_integrity)
            return create_error_response(503, "the records were damaged and have been set aside: try again")
        case ItemNotFoundError():
            return create_error_response(404, str(error))
        case WrongSecretError():
            return create_error_response(403, str(error))
        case GuessLimitError():
            response = create_error_response(429, str(error))
            response.headers["Retry-After"] = str(error.wait_seconds)
            return response
        case InputError() | ClientDisconnect():
            return create_error_response(400, str(error))
    return create_error_response(503, str(error))


@asynccontextmanager
async def _run_lifespan(app: FastAPI) -> AsyncIterator[None]:
    context: WebContext = app.state.context
    context.change_waiter.attach_to_running_loop()
    async with context.network.run_in_background(app):
        yield
    context.classify_executor.shutdown(wait=False)


def build_app(kiosk: Kiosk, metrics: Metrics, secret: str | None, listener: socket.socket) -> FastAPI:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers will not run.
    access_control = AccessControl(kiosk.directory, kiosk.settings.saved.kiosk_id, secret)
    network = NetworkServer(listener, access_control.phones)
    app = FastAPI(
        title="edgeclf kiosk",
        version="1",
        openapi_url=None,  # Also disables the docs pages, which load scripts from the network.
        # Explicit values, because environment variables could otherwise add an OpenTelemetry exporter.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        responses={"default": {"model": ErrorResponse}},  # Replaces FastAPI's 422.
        exception_handlers=dict.fromkeys(_HANDLED_ERRORS, _handle_error),
        lifespan=_run_lifespan,
    )
    app.add_middleware(GuardMiddleware, access=access_control)
    for module in ROUTE_MODULES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.state.context = WebContext(kiosk, metrics, access_control, network, ChangeWaiter(kiosk.changes))
    return app
