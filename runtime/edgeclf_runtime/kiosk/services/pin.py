"""The manager's PIN and its recovery code: salted hashes, with a persistent limit on guesses."""

import hashlib
import hmac
import logging
import math
import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Literal, TypedDict

from pydantic import Field, TypeAdapter

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.files import write_atomic, write_json
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FREE_GUESS_COUNT = 5
FIRST_DELAY_SECONDS = 30
MAX_DELAY_SECONDS = 3600
# PBKDF2, because scrypt's 16 MB would take the daemon over its memory limit.
_PBKDF2_ITERATIONS = 600_000
_RECOVERY_CODE_DIGITS = 12

type _SecretKey = Literal["pin", "recovery_code"]

_NAME_BY_KEY: dict[_SecretKey, str] = {"pin": "PIN", "recovery_code": "recovery code"}


class GuessOrigin(StrEnum):
    """Each has its own limit, so that a phone cannot lock the manager out of the kiosk's own screen."""

    LOCAL = "local"
    NETWORK = "network"


class WrongSecretError(InputError):
    pass


class GuessLimitError(InputError):
    def __init__(self, secret_name: str, wait_seconds: int) -> None:
        duration = (
            f"{wait_seconds} seconds" if wait_seconds <= 90 else f"{math.ceil(wait_seconds / 60)} minutes"
        )
        super().__init__(f"Too many wrong {secret_name}s. Try again in {duration}.")
        self.wait_seconds = wait_seconds


class _Failures(TypedDict):
    count: Annotated[int, Field(ge=0)]
    last_unix_time: float


class _HashedSecret(TypedDict):
    salt: str
    iterations: Annotated[int, Field(ge=1, le=10**8)]
    pbkdf2_sha256: str
    failures: dict[GuessOrigin, _Failures]


class _PinFile(VersionedDocument):
    pin: _HashedSecret
    recovery_code: _HashedSecret


_FILE_SCHEMA = TypeAdapter(_PinFile)


def generate_digits(digit_count: int) -> str:
    return f"{secrets.randbelow(10**digit_count):0{digit_count}}"


def validate_pin(pin: str) -> None:
    if not re.fullmatch(r"[0-9]{4,12}", pin):
        raise InputError("A PIN has 4 to 12 digits.")


def _compute_hash(text: str, salt: str, iterations: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), iterations).hex()


def _hash_secret(text: str) -> _HashedSecret:
    salt = secrets.token_hex(16)
    digest = _compute_hash(text, salt, _PBKDF2_ITERATIONS)
    return _HashedSecret(salt=salt, iterations=_PBKDF2_ITERATIONS, pbkdf2_sha256=digest, failures={})


def _get_delay_seconds(failure_count: int) -> int:
    if failure_count < FREE_GUESS_COUNT:
        return 0
    doubling_count = min(failure_count - FREE_GUESS_COUNT, MAX_DELAY_SECONDS.bit_length())
    return min(FIRST_DELAY_SECONDS << doubling_count, MAX_DELAY_SECONDS)


class PinService:
    """The file is read at each use, so that removing it takes effect without a restart."""

    def __init__(self, directory: DataDirectory, get_time: Callable[[], float] = time.time) -> None:
        self._directory = directory
        self._get_time = get_time
        self._lock = threading.Lock()
        self._content: bytes | None = None
        self._document: _PinFile | None = None

    @property
    def is_set(self) -> bool:
        """Also true for a damaged file, so that damage unlocks nothing."""
        try:
            self._directory.pin.lstat()
        except FileNotFoundError:
            return False
        return True

    def set_pin(self, pin: str) -> str:
        """Return a new recovery code, of which only the hash is stored."""
        validate_pin(pin)
        recovery_code = generate_digits(_RECOVERY_CODE_DIGITS)
        document = _PinFile(
            format_version=FORMAT_VERSION, pin=_hash_secret(pin), recovery_code=_hash_secret(recovery_code)
        )
        with self._lock:
            if not self._directory.script_token.exists():
                write_atomic(self._directory.script_token, secrets.token_urlsafe() + "\n")
            write_json(self._directory.pin, document)
        return recovery_code

    def remove_pin(self) -> None:
        with self._lock:
            self._directory.pin.unlink(missing_ok=True)

    def verify_pin(self, pin: str, origin: GuessOrigin) -> None:
        self._verify_secret("pin", pin, origin)

    def verify_recovery_code(self, code: str, origin: GuessOrigin) -> None:
        self._verify_secret("recovery_code", code, origin)

    def matches_script_token(self, text: str) -> bool:
        """Whether `text` is the token that lets scripts past the PIN on a kiosk started without one."""
        try:
            token = self._directory.script_token.read_bytes().strip()
        except OSError:
            return False
        return bool(token) and hmac.compare_digest(text.strip().encode(errors="replace"), token)

    def _verify_secret(self, key: _SecretKey, text: str, origin: GuessOrigin) -> None:
        name = _NAME_BY_KEY[key]
        with self._lock:
            document = self._read_document()
            secret = document[key]
            failures = secret["failures"].setdefault(origin, _Failures(count=0, last_unix_time=0))
            now = self._get_time()
            # A Pi has no battery clock, and can start at an earlier time than it stopped.
            failures["last_unix_time"] = min(failures["last_unix_time"], now)
            wait_seconds = failures["last_unix_time"] + _get_delay_seconds(failures["count"]) - now
            if wait_seconds > 0:
                raise GuessLimitError(name, math.ceil(wait_seconds))
            # Counted before the check, so that cutting the power does not erase a guess.
            failures["count"] += 1
            failures["last_unix_time"] = now
            self._save_failures(document)
            digest = _compute_hash(text, secret["salt"], secret["iterations"])
            if not hmac.compare_digest(digest.encode(), secret["pbkdf2_sha256"].encode()):
                log.warning("Wrong %s (%s, %d in a row)", name, origin, failures["count"])
                raise WrongSecretError(f"Wrong {name}.")
            del secret["failures"][origin]
            self._save_failures(document)

    def _read_document(self) -> _PinFile:
        path = self._directory.pin
        try:
            content = path.read_bytes()
            # Parsed only after a change, which keeps failures that could not be saved.
            if self._document is None or content != self._content:
                self._document = parse_versioned_json(content, _FILE_SCHEMA, FORMAT_VERSION, path.name)
                self._content = content
        except FileNotFoundError:
            raise InputError("No PIN is set.") from None
        except ValueError as error:
            raise EdgeclfError(
                f"{path.name} in the data directory is damaged ({error}): remove it, then set the PIN again"
            ) from error
        return self._document

    def _save_failures(self, document: _PinFile) -> None:
        with suppress(EdgeclfError):  # The manager must be able to unlock a kiosk whose disk is full.
            write_json(self._directory.pin, document)
            self._content = self._directory.pin.read_bytes()
