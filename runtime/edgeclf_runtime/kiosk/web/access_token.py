"""The token that the kiosk was started with, and the cookie that a browser gets for it."""

import hashlib
import hmac
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from edgeclf_runtime.kiosk.web.throttle import CheckResult, TokenThrottle

COOKIE_SECONDS = 400 * 24 * 3600
_COOKIE_PREFIX = "edgeclf-"
_MAX_KIOSK_COOKIES = 16  # One for each kiosk on the host. Each is also a guess at the token.


class AccessToken:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        # The browser holds a value made from the token, under a name that no other kiosk on the host uses.
        self._cookie_value = hmac.new(self._secret, b"cookie", hashlib.sha256).hexdigest()
        self._cookie_name = _COOKIE_PREFIX + hashlib.sha256(self._cookie_value.encode()).hexdigest()[:8]
        self._throttle = TokenThrottle()

    def _matches_secret(self, text: str) -> bool:
        return hmac.compare_digest(text.strip().encode(errors="replace"), self._secret)

    async def check_secret(self, request: Request, text: str) -> CheckResult:
        return await self._run_check(request, lambda: self._matches_secret(text))

    async def check_cookie(self, request: Request) -> CheckResult:
        """A request with no kiosk's cookie is no guess, and is not counted."""
        names = [name for name in request.cookies if name.startswith(_COOKIE_PREFIX)]
        if not names:
            return CheckResult.REJECTED
        value = request.cookies[self._cookie_name] if self._cookie_name in names[-_MAX_KIOSK_COOKIES:] else ""
        return await self._run_check(
            request, lambda: hmac.compare_digest(value.encode(), self._cookie_value.encode())
        )

    async def _run_check(self, request: Request, is_correct: Callable[[], bool]) -> CheckResult:
        return await self._throttle.run_check(request.client or ("unknown", 0), is_correct)

    def attach_cookie(self, response: Response) -> Response:
        response.set_cookie(
            self._cookie_name, self._cookie_value, COOKIE_SECONDS, httponly=True, samesite="lax"
        )
        return response
