"""Refuses cross-site requests, and those whose client lacks the role that the route needs."""

from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgeclf_runtime.kiosk.options import is_loopback
from edgeclf_runtime.kiosk.web.access import AccessControl, Client, is_loopback_connection
from edgeclf_runtime.kiosk.web.permissions import Role, get_required_role
from edgeclf_runtime.kiosk.web.throttle import CheckResult

STATIC_DIRECTORY = Path(__file__).parent / "static"
PAGE_BY_PATH = {
    "/": "screen",
    "/history": "history",
    "/review": "review",
    "/learning": "learning",
    "/setup": "setup",
    "/guide": "guide",
    "/login": "login",
}
_PIN_MESSAGE = (
    "the manager's PIN is needed. A script sends the kiosk's token, "
    'or the one in kiosk.token.txt in its data directory, as "Authorization: Bearer TOKEN"'
)
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob: data:; "
        b"frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def create_error_response(status_code: int, message: str) -> Response:
    return JSONResponse({"error": message}, status_code)


def create_throttled_response() -> Response:
    response = create_error_response(
        429, "too many wrong tokens from this address: wait, and check the token"
    )
    response.headers["Retry-After"] = "1"
    return response


def _create_unauthorized_response() -> Response:
    response = create_error_response(401, 'the kiosk needs its token, as "Authorization: Bearer TOKEN"')
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _opens_page(request: Request) -> bool:
    return request.method == "GET" and request.scope["path"] in PAGE_BY_PATH


def _create_refusal(request: Request, client: Client) -> Response:
    expects_html = _opens_page(request) and "text/html" in request.headers.get("accept", "")
    if client.role == Role.VOLUNTEER:
        if expects_html:
            return FileResponse(STATIC_DIRECTORY / "unlock.html", 403)
        return JSONResponse({"error": _PIN_MESSAGE, "pin_required": True}, 403)
    if expects_html:
        return RedirectResponse("/login", 303)
    return create_throttled_response() if client.is_throttled else _create_unauthorized_response()


class GuardMiddleware:
    def __init__(self, app: ASGIApp, access: AccessControl) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
            await send(message)

        if scope["method"] == "HEAD":  # FastAPI routes only GET, and uvicorn drops the body.
            scope = {**scope, "method": "GET"}
        request = Request(scope)
        handler = self._check_origin(request) or await self._authorize(request) or self._app
        await handler(scope, receive, send_with_headers)

    def _check_origin(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        try:
            host_name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return create_error_response(400, "the Host header is malformed")
        # Another site can point a name of its own at 127.0.0.1. Where a cookie is needed, it lacks that.
        if self._access.token is None and is_loopback_connection(request) and not is_loopback(host_name):
            return create_error_response(
                403, "without a token the kiosk answers only as localhost or 127.0.0.1"
            )
        origin = headers.get("origin")
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") or (
            origin is not None and origin.partition("://")[2].lower() != host.lower()
        )
        if is_cross_site and not (_opens_page(request) and headers.get("sec-fetch-dest") == "document"):
            return create_error_response(403, "a page on another site may not use the kiosk")
        return None

    async def _authorize(self, request: Request) -> Response | None:
        """Return a refusal or a redirect, or else store the client in `request.state.client`."""
        path = request.scope["path"]
        required_role = get_required_role(request.method, path)
        if path == "/healthz" and self._access.token is None and not is_loopback_connection(request):
            required_role = Role.VOLUNTEER  # Network access from the page opens only the sign-in page.
        if required_role == Role.ANONYMOUS:
            request.state.client = Client()
            return None
        token = self._access.token
        link_result = None
        if token and _opens_page(request) and (link_token := request.query_params.get("token")):
            link_result = await token.check_secret(request, link_token)
            if link_result == CheckResult.ACCEPTED:
                return token.attach_cookie(RedirectResponse(path, 303))
        client = await self._access.identify_client(request)
        if client.credential is None and link_result == CheckResult.THROTTLED:
            client = Client(is_throttled=True)
        if client.role < required_role:
            return _create_refusal(request, client)
        request.state.client = client
        return None
