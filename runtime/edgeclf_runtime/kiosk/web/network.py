"""Serves the local network beside a loopback listener, while the manager has network access on.

Each private address is bound separately, on the main port. A wildcard would conflict with the loopback
listener, and would also expose a public address.
"""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import psutil
import uvicorn
from starlette.types import ASGIApp

from edgeclf_runtime.kiosk.services.phones import PhoneService
from edgeclf_runtime.kiosk.web.listeners import bind_listener, create_config

log = logging.getLogger(__name__)

_SCAN_INTERVAL_SECONDS = 5  # Wi-Fi can connect after the kiosk starts, and DHCP can change the address.
_VIRTUAL_INTERFACE_PREFIXES = ("docker", "br", "veth", "virbr", "vmnet", "vbox", "vmware", "utun", "tun")


def list_private_addresses() -> list[str]:
    """This computer's IPv4 addresses, with those that a phone is most likely to reach first."""
    statistics = psutil.net_if_stats()
    ranked_addresses = []
    for name, entries in psutil.net_if_addrs().items():
        if name in statistics and not statistics[name].isup:
            continue
        is_virtual = name.lower().startswith(_VIRTUAL_INTERFACE_PREFIXES)
        for entry in entries:
            if entry.family == socket.AF_INET:
                address = ipaddress.IPv4Address(entry.address)
                if not address.is_global and not address.is_loopback:
                    ranked_addresses.append((address.is_link_local, is_virtual, entry.address))
    return [address for *_, address in sorted(ranked_addresses)]


@dataclass(frozen=True)
class _RunningServer:
    server: uvicorn.Server
    task: asyncio.Task[None]

    async def stop(self) -> None:
        self.server.should_exit = True
        self.server.force_exit = True  # Does not wait for clients.
        await self.task
        for connection in list(self.server.server_state.connections):
            connection.transport.abort()


class NetworkServer:
    """Runs on the main server's event loop."""

    def __init__(self, main_listener: socket.socket, phones: PhoneService) -> None:
        host, self._port = main_listener.getsockname()[:2]
        self._main_address = ipaddress.ip_address(host)
        self._phones = phones
        self._lock = asyncio.Lock()
        self._server_by_address: dict[str, _RunningServer] = {}
        self.failure_reason: str | None = None

    @property
    def is_fixed(self) -> bool:
        """Whether `--host` has opened the kiosk to the network, so that the page cannot close it."""
        return not self._main_address.is_loopback

    def list_urls(self) -> list[str]:
        if not self.is_fixed:
            hosts = list(self._server_by_address)
        elif self._main_address.is_unspecified:
            hosts = list_private_addresses()
        else:
            hosts = [
                f"[{self._main_address}]" if self._main_address.version == 6 else str(self._main_address)
            ]
        return [f"http://{host}:{self._port}" for host in hosts]

    @asynccontextmanager
    async def run_in_background(self, app: ASGIApp) -> AsyncIterator[None]:
        async def update_periodically() -> None:
            while True:
                await asyncio.sleep(_SCAN_INTERVAL_SECONDS)
                await self.update_listeners(app)

        await self.update_listeners(app)
        task = asyncio.create_task(update_periodically())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.gather(*(server.stop() for server in self._server_by_address.values()))

    async def update_listeners(self, app: ASGIApp) -> None:
        async with self._lock:
            self.failure_reason = None
            addresses = []
            if self._phones.has_network_access and not self.is_fixed:
                try:
                    addresses = await asyncio.to_thread(list_private_addresses)
                except OSError as error:
                    self.failure_reason = f"Cannot list the network addresses: {error.strerror}."
            for address in self._server_by_address.keys() - addresses:
                await self._server_by_address.pop(address).stop()
            servers = {}
            for address in addresses:
                try:
                    servers[address] = self._server_by_address.get(address) or self._start_server(
                        app, address
                    )
                except OSError as error:
                    self.failure_reason = f"Cannot listen on {address} port {self._port}: {error.strerror}."
            self._server_by_address = servers

    def _start_server(self, app: ASGIApp, address: str) -> _RunningServer:
        listener = bind_listener(address, self._port)
        log.info("Network access is on at http://%s:%d/", address, self._port)
        server = uvicorn.Server(create_config(app, has_lifespan=False))
        return _RunningServer(server, asyncio.create_task(server.serve([listener])))
