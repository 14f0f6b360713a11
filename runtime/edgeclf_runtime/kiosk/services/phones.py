"""Whether the kiosk accepts connections from the local network, and the phones that have joined it."""

import hashlib
import hmac
import logging
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

from pydantic import TypeAdapter

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.services.pin import WrongSecretError, generate_digits
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.records import get_utc_time
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CODE_LIFETIME_SECONDS = 300
MAX_CODE_GUESSES = 5
MAX_PHONES = 50
_CODE_DIGITS = 6


class Phone(TypedDict):
    id: str
    name: str
    joined: str
    secret_sha256: str


class _PhonesFile(VersionedDocument):
    network_access: bool
    phones: list[Phone]


_FILE_SCHEMA = TypeAdapter(_PhonesFile)


@dataclass
class _PairingCode:
    digits: str
    expiry_time: float
    failure_count: int = 0


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class PhoneService:
    def __init__(self, directory: DataDirectory, get_time: Callable[[], float] = time.monotonic) -> None:
        self._path = directory.phones
        self._get_time = get_time
        self._lock = threading.Lock()
        self._code: _PairingCode | None = None
        self.has_network_access = False
        self.phones: list[Phone] = []
        try:
            document = parse_versioned_json(self._path.read_bytes(), _FILE_SCHEMA, FORMAT_VERSION, self._path)
        except FileNotFoundError:
            return
        except ValueError as error:
            log.warning(
                "%s is damaged (%s): network access is off, and phones must rejoin", self._path, error
            )
            return
        self.has_network_access = document["network_access"]
        self.phones = document["phones"]

    def set_network_access(self, is_enabled: bool) -> None:
        with self._lock:
            self._code = None
            self._save(is_enabled, self.phones)

    def create_code(self) -> str:
        """Replace the current code, if there is one."""
        with self._lock:
            if len(self.phones) >= MAX_PHONES:
                raise InputError(f"{MAX_PHONES} phones have joined, which is the limit. Sign one out first.")
            self._code = _PairingCode(generate_digits(_CODE_DIGITS), self._get_time() + CODE_LIFETIME_SECONDS)
            return self._code.digits

    def cancel_code(self) -> None:
        with self._lock:
            self._code = None

    def get_code(self) -> str | None:
        code = self._code
        return code.digits if code and self._get_time() < code.expiry_time else None

    def add_phone(self, code: str, name: str) -> str:
        """Consume the pairing code, and return the secret that the phone keeps."""
        with self._lock:
            self._consume_code(code)
            secret = secrets.token_urlsafe()
            phone = Phone(
                id=secrets.token_hex(8), name=name, joined=get_utc_time(), secret_sha256=_hash_secret(secret)
            )
            self._save(self.has_network_access, [*self.phones, phone])
        return secret

    def remove_phone(self, phone_id: str) -> None:
        with self._lock:
            # Assigned first, so that the phone is refused even if the disk is full.
            self.phones = [phone for phone in self.phones if phone["id"] != phone_id]
            self._save(self.has_network_access, self.phones)

    def find_phone(self, secret: str) -> Phone | None:
        digest = _hash_secret(secret)
        return next((phone for phone in self.phones if phone["secret_sha256"] == digest), None)

    def _consume_code(self, text: str) -> None:
        if self._code and self.get_code():
            if hmac.compare_digest("".join(text.split()).encode(), self._code.digits.encode()):
                self._code = None
                return
            self._code.failure_count += 1
            if self._code.failure_count >= MAX_CODE_GUESSES:
                log.warning("The pairing code was cancelled after %d wrong guesses", MAX_CODE_GUESSES)
                self._code = None
        raise WrongSecretError("This code is wrong, used or expired. Check it on the kiosk.")

    def _save(self, has_network_access: bool, phones: list[Phone]) -> None:
        document = _PhonesFile(
            format_version=FORMAT_VERSION, network_access=has_network_access, phones=phones
        )
        write_json(self._path, document)
        self.has_network_access = has_network_access
        self.phones = phones
