"""The client of a remote kiosk's HTTP routes."""

import json
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import TypedDict
from urllib.parse import urlencode, urlsplit

from pydantic import BaseModel, TypeAdapter

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.deployment.actions import DeploymentResult
from edgeclf_runtime.kiosk.options import DEFAULT_PORT
from edgeclf_runtime.model.file import ModelFile

_CONNECT_TIMEOUT_SECONDS = 10
_RESPONSE_TIMEOUT_SECONDS = 1800  # A Pi may have 2,000 images to classify with two models.
_BACKUP_TIMEOUT_SECONDS = 120  # For each read, not for the whole backup.
_MAX_RESPONSE_BYTES = 1 << 20
_RESULT_SCHEMA = TypeAdapter(DeploymentResult)


class ImageSizeResponse(TypedDict):
    general_image_size: int | None


_IMAGE_SIZE_SCHEMA = TypeAdapter(ImageSizeResponse)


class RemoteVersion(BaseModel):
    id: str
    name: str
    description: str | None
    """None for a model as it was deployed."""


class _VersionList(BaseModel):
    versions: list[RemoteVersion]


class _ActiveModel(BaseModel):
    model: str | None


class RemoteKiosk:
    """Uses no proxy and follows no redirect, so the token goes only where the user said."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._port = parts.port or (None if "://" in url else DEFAULT_PORT)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
                raise ValueError
            if not parts.netloc.isprintable() or " " in url:
                raise ValueError
        except ValueError:
            raise InputError(
                f"a kiosk needs an address such as http://kiosk.local:{DEFAULT_PORT}, with no token in it"
            ) from None
        self.url = url
        self._host = parts.hostname
        self._prefix = parts.path.rstrip("/")
        self.address = self._host, self._port, self._prefix
        """Equal for two spellings of one URL."""
        self._connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def read_document[Document: BaseModel](self, route: str, schema: type[Document]) -> Document:
        try:
            return schema.model_validate_json(self._send_request("GET", route))
        except ValueError as error:
            raise EdgeclfError(f"its reply to {route} is not a kiosk's: check the address") from error

    def list_versions(self) -> list[RemoteVersion]:
        """The active version first."""
        return self.read_document("/api/learning", _VersionList).versions

    def deploy_model(self, model: ModelFile, name: str, force: bool) -> DeploymentResult:
        # Asking first also shows a refused token, for which a kiosk would hang up mid-upload.
        if self.read_document("/api/model", _ActiveModel).model == model.hash:
            return DeploymentResult(True, f"{name} is already in use", model.hash)
        return self._post_change(
            f"/api/deploy?{urlencode({'name': name, 'force': str(force).lower()})}", model.content
        )

    def select_image_size(self, read_large_model: Callable[[], bytes]) -> int:
        """The kiosk's size for `general`. One that has none yet is sent the larger model to time."""
        try:
            content = self._send_request("GET", "/api/model")
            image_size = _IMAGE_SIZE_SCHEMA.validate_json(content)["general_image_size"]
            if image_size is None:
                content = self._send_request("POST", "/api/model/image-size", read_large_model())
                image_size = _IMAGE_SIZE_SCHEMA.validate_json(content)["general_image_size"]
            return TypeAdapter(int).validate_python(image_size)
        except ValueError as error:
            raise EdgeclfError("it cannot run general: check the address, or upgrade its edgeclf") from error

    def roll_back_model(self, version_id: str | None = None) -> DeploymentResult:
        query = f"?{urlencode({'to': version_id})}" if version_id else ""
        return self._post_change(f"/api/rollback{query}", b"")

    def _post_change(self, route: str, body: bytes) -> DeploymentResult:
        try:
            return _RESULT_SCHEMA.validate_json(self._send_request("POST", route, body), strict=True)
        except ValueError as error:
            raise EdgeclfError("its reply is not a kiosk's: check the address") from error

    def stream_backup(self) -> Generator[bytes]:
        with self._open_response("GET", "/api/backup", None, _BACKUP_TIMEOUT_SECONDS) as response:
            while chunk := response.read(_MAX_RESPONSE_BYTES):
                yield chunk

    def _send_request(self, method: str, route: str, body: bytes | None = None) -> bytes:
        timeout_seconds = _RESPONSE_TIMEOUT_SECONDS if method == "POST" else _CONNECT_TIMEOUT_SECONDS
        with self._open_response(method, route, body, timeout_seconds) as response:
            return response.read(_MAX_RESPONSE_BYTES)

    @contextmanager
    def _open_response(
        self, method: str, route: str, body: bytes | None, timeout_seconds: float
    ) -> Iterator[HTTPResponse]:
        try:
            with closing(
                self._connection_class(self._host, self._port, timeout=_CONNECT_TIMEOUT_SECONDS)
            ) as connection:
                connection.connect()
                connection.sock.settimeout(timeout_seconds)
                connection.request(method, self._prefix + route, body, self._headers)
                response = connection.getresponse()
                _check_status(response, route)
                yield response
        except (OSError, HTTPException, UnicodeError) as error:
            raise EdgeclfError(f"no answer ({error}): is the kiosk running, with --host?") from error


def _check_status(response: HTTPResponse, route: str) -> None:
    if response.status in (200, 409) or (response.status == 503 and route == "/healthz"):
        return
    if response.status == 404:
        raise EdgeclfError(f"it has no route {route}: check the address, or upgrade its edgeclf")
    if response.status == 401:
        raise InputError("it needs its token: give the correct one with --token-file or EDGECLF_TOKEN")
    try:
        message = json.loads(response.read(_MAX_RESPONSE_BYTES))["error"]
    except ValueError, KeyError, TypeError:
        raise EdgeclfError(f"it answered {response.status}, not as a kiosk does: check the address") from None
    raise (InputError if response.status < 500 else EdgeclfError)(message)
