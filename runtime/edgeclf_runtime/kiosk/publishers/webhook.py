"""Publishes events as HTTP POST requests."""

import asyncio
import logging
import ssl
import time
from contextlib import suppress
from contextvars import ContextVar

import httpx2

from edgeclf_runtime import __version__
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.publishers.base import Publisher, RefusedError, RejectedEventError
from edgeclf_runtime.kiosk.publishers.events import DurableEvent, LiveEvent
from edgeclf_runtime.kiosk.sources import tls
from edgeclf_runtime.kiosk.warning_kind import WarningKind

TIMEOUT_SECONDS = 5
_BODY_TIMEOUT_SECONDS = 0.1
_PORTS = {"http": 80, "https": 443}
# The statuses that concern one request's content. Any other may apply to all events.
_REJECTION_STATUSES = frozenset({400, 409, 413, 415, 422})

_is_sending = ContextVar("is_sending", default=False)


def _is_outside_webhook(_record: logging.LogRecord) -> bool:
    """httpx2 logs each request's URL, whose path or query may be a secret."""
    return not _is_sending.get()


def parse_webhook_url(text: str, flag: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(text)
        url.raw_host.decode().encode("idna")  # Raises ValueError for a name that no resolver accepts.
        # A / ? or # in a password ends the host early, and the password would be sent to the wrong one.
        is_ambiguous = b"@" in url.raw_path or "#" in text
        has_host = bool(url.host) and "%" not in url.host
        if (
            url.scheme in _PORTS
            and has_host
            and (url.port is None or 0 < url.port < 65536)
            and not is_ambiguous
        ):
            return url
    raise InputError(  # `text` is left out, as it may hold a secret.
        f"{flag} takes http://[USER:PASSWORD@]HOST[:PORT][/PATH], or https://. "
        "Write %40 for @ and %23 for #, and in a password %2F for / and %3F for ?"
    )


class WebhookPublisher(Publisher):
    """Uses no proxy and follows no redirect, so events go only to `url`.

    The client is asynchronous because only cancellation limits a whole request: httpx2's own timeouts
    restart with each byte.
    """

    name = WarningKind.WEBHOOK
    title = "webhook"

    def __init__(self, url: httpx2.URL, certificates: tls.Certificates) -> None:
        self._url = url
        self._server = url.host, url.port or _PORTS[url.scheme]
        self.address = "{}:{}".format(*self._server)
        self._certificates = certificates
        self._runner = asyncio.Runner()
        self._client: httpx2.AsyncClient | None = None
        logging.getLogger("httpx2").addFilter(_is_outside_webhook)

    def send_event(self, event: DurableEvent) -> None:
        self._send_before(event, time.monotonic() + TIMEOUT_SECONDS)

    def send_live_event(self, event: LiveEvent, deadline: float) -> None:
        self._send_before(event, deadline)

    def keep_alive(self) -> None:
        """The client's pool reconnects by itself."""

    def disconnect(self) -> None:
        if self._client:
            self._runner.run(self._client.aclose())
            self._client = None

    def close(self) -> None:
        self.disconnect()
        self._runner.close()

    def _send_before(self, event: DurableEvent | LiveEvent, deadline: float) -> None:
        try:
            status = self._runner.run(self._post_event(event, deadline))
        except httpx2.HTTPError as error:  # Its text may quote the reply, and so the URL.
            raise ConnectionError(type(error).__name__) from None
        if status in _REJECTION_STATUSES:
            raise RejectedEventError(f"answers with HTTP status {status}")
        if httpx2.codes.is_redirect(status):
            raise RefusedError(f"answers with a redirect (HTTP status {status}), which is not followed")
        if not httpx2.codes.is_success(status):
            raise RefusedError(f"answers with HTTP status {status}")

    async def _post_event(self, event: DurableEvent | LiveEvent, deadline: float) -> int:
        """Return the response's status."""
        _is_sending.set(True)
        async with asyncio.timeout(deadline - time.monotonic()):
            self._client = self._client or await asyncio.to_thread(self._create_client)
            headers = {"Idempotency-Key": event["id"]}
            request = self._client.build_request("POST", self._url, json=event, headers=headers)
            response = await self._client.send(request, stream=True)
        # The body is read only so that the connection can be reused.
        with suppress(TimeoutError, httpx2.HTTPError):
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                async for _ in response.aiter_raw():
                    pass
        await response.aclose()
        return response.status_code

    def _create_client(self) -> httpx2.AsyncClient:
        if self._url.scheme == "https":
            context = tls.verify_server(self._server, self._certificates, TIMEOUT_SECONDS).context
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused, so it loads no certificates.
        headers = {"User-Agent": f"edgeclf/{__version__}"}
        return httpx2.AsyncClient(verify=context, trust_env=False, timeout=None, headers=headers)
