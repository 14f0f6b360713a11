"""Identifies the client of a request, and gives it a role."""

from dataclasses import dataclass
from enum import Enum, auto

from starlette.requests import Request
from starlette.responses import Response

from edgeclf_runtime.kiosk.options import is_loopback
from edgeclf_runtime.kiosk.services.phones import PhoneService
from edgeclf_runtime.kiosk.services.pin import PinService
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.web.access_token import COOKIE_SECONDS, AccessToken
from edgeclf_runtime.kiosk.web.permissions import Role
from edgeclf_runtime.kiosk.web.sessions import ManagerSessions
from edgeclf_runtime.kiosk.web.throttle import CheckResult


class Credential(Enum):
    BEARER_TOKEN = auto()
    """The only one that passes the PIN. A browser's cookie is a hash, which does not reveal the token."""
    TOKEN_COOKIE = auto()
    PHONE_COOKIE = auto()
    LOOPBACK = auto()
    """A connection from this computer, on a kiosk with no token."""


@dataclass(frozen=True)
class Client:
    credential: Credential | None = None
    role: Role = Role.ANONYMOUS
    is_throttled: bool = False


def is_loopback_connection(request: Request) -> bool:
    endpoints = (request.scope.get("client"), request.scope.get("server"))
    return all(endpoint and is_loopback(endpoint[0]) for endpoint in endpoints)


class AccessControl:
    def __init__(self, directory: DataDirectory, kiosk_id: str, secret: str | None) -> None:
        self.token = AccessToken(secret) if secret else None
        self.pin = PinService(directory)
        self.phones = PhoneService(directory)
        self.sessions = ManagerSessions()
        # Cookies are shared between ports, so each kiosk on a host has its own names.
        suffix = kiosk_id.encode().hex()
        self._phone_cookie_name = f"edgeclf_phone_{suffix}"
        self._session_cookie_name = f"edgeclf_manager_{suffix}"

    async def identify_client(self, request: Request) -> Client:
        credential, result = await self._check_credential(request)
        if result != CheckResult.ACCEPTED:
            return Client(is_throttled=result == CheckResult.THROTTLED)
        is_manager = (
            credential == Credential.BEARER_TOKEN
            or not self.pin.is_set
            or self.sessions.is_open(self.get_session_id(request))
        )
        return Client(credential, Role.MANAGER if is_manager else Role.VOLUNTEER)

    async def _check_credential(self, request: Request) -> tuple[Credential, CheckResult]:
        scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            if self.pin.matches_script_token(bearer_token):
                return Credential.BEARER_TOKEN, CheckResult.ACCEPTED
            if self.token:
                return Credential.BEARER_TOKEN, await self.token.check_secret(request, bearer_token)
        if self._is_paired_phone(request):
            return Credential.PHONE_COOKIE, CheckResult.ACCEPTED
        if self.token:
            return Credential.TOKEN_COOKIE, await self.token.check_cookie(request)
        result = CheckResult.ACCEPTED if is_loopback_connection(request) else CheckResult.REJECTED
        return Credential.LOOPBACK, result

    def _is_paired_phone(self, request: Request) -> bool:
        secret = request.cookies.get(self._phone_cookie_name)
        return secret is not None and self.phones.find_phone(secret) is not None

    def attach_phone_cookie(self, response: Response, secret: str) -> None:
        response.set_cookie(self._phone_cookie_name, secret, COOKIE_SECONDS, httponly=True, samesite="lax")

    def get_session_id(self, request: Request) -> str:
        return request.cookies.get(self._session_cookie_name, "")

    def attach_new_session(self, response: Response) -> None:
        session_id = self.sessions.open_session()
        response.set_cookie(self._session_cookie_name, session_id, httponly=True, samesite="lax")
