"""What the routes share, as FastAPI dependencies."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from edgeclf_runtime.kiosk.publishers.prometheus import Metrics
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.web.access import AccessControl, Client
from edgeclf_runtime.kiosk.web.network import NetworkServer


class ChangeWaiter:
    """Lets coroutines wait for a `ChangeNotifier`, which any thread may trigger."""

    def __init__(self, changes: ChangeNotifier) -> None:
        self._changes = changes
        self._event = asyncio.Event()

    def attach_to_running_loop(self) -> None:
        loop = asyncio.get_running_loop()

        def schedule_wakeup() -> None:
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(self._wake_waiters)

        self._changes.add_listener(schedule_wakeup)

    async def wait_for_change(self, version: int | None, timeout_seconds: float) -> None:
        """Return at once unless `version` is the current one."""
        if version == self._changes.version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._event.wait(), timeout_seconds)

    def _wake_waiters(self) -> None:
        self._event.set()
        self._event = asyncio.Event()


@dataclass
class WebContext:
    """Only the event loop's thread changes it."""

    kiosk: Kiosk
    metrics: Metrics
    access: AccessControl
    network: NetworkServer
    change_waiter: ChangeWaiter
    setup_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Serializes deployments and restores, so that one trial process runs at a time."""
    classify_executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "classify"))
    queued_image_bytes: int = 0


# These are async, because FastAPI would run a plain function in its thread pool.
async def get_context(request: Request) -> WebContext:
    context: WebContext = request.app.state.context
    return context


async def get_kiosk(request: Request) -> Kiosk:
    return (await get_context(request)).kiosk


async def get_client(request: Request) -> Client:
    """As `GuardMiddleware` identified it. On a route that needs no role, every client is anonymous."""
    client: Client = request.state.client
    return client


ClientDependency = Annotated[Client, Depends(get_client)]
ContextDependency = Annotated[WebContext, Depends(get_context)]
KioskDependency = Annotated[Kiosk, Depends(get_kiosk)]
