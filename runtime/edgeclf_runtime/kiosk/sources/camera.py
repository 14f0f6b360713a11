"""A live camera of any kind, reconnected indefinitely with exponential backoff."""

import logging
import ssl
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from edgeclf_runtime.errors import EdgeclfError, PictureError
from edgeclf_runtime.kiosk.sources.frames import create_frame
from edgeclf_runtime.kiosk.sources.latest_frame import LatestFrameSource
from edgeclf_runtime.kiosk.sources.tls import CertificateError

if TYPE_CHECKING:
    from av import VideoFrame

log = logging.getLogger(__name__)

#: One connection's images. It yields None whenever it has waited without one, and never blocks for
#: longer than `STALL_TIMEOUT_SECONDS`.
type Feed = "Generator[bytes | VideoFrame | None]"

THREAD_NAME = "camera"
STALL_TIMEOUT_SECONDS = 5.0
_FIRST_FRAME_TIMEOUT_FACTOR = 3
_MIN_RETRY_SECONDS = 0.2
_MAX_RETRY_SECONDS = 2.0
_CLOSE_TIMEOUT_SECONDS = 0.5
# Cameras lock an account after about 7 failed logins.
_MIN_LOGIN_RETRY_SECONDS = 900.0
_MIN_KNOWN_LOGIN_RETRY_SECONDS = 60.0  # The password has worked, so the camera may only be restarting.
_MAX_LOGIN_RETRY_SECONDS = 24 * 3600.0
_LOGIN_RETRY_FACTOR = 4


class FeedError(EdgeclfError):
    """A connection failed. The message is shown and logged, so it must hold no part of the address."""


class LoginError(FeedError):
    """The camera refused the credentials."""

    def __init__(self, status_code: int) -> None:
        super().__init__(
            f"the camera refused the login (status {status_code}): "
            "correct the user name and password on Setup, or in --source"
        )


def describe_network_error(error: BaseException) -> str:
    """The operating system's fixed text for the cause of `error`, since a library's may quote the address."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, TimeoutError):
            return "it does not answer"
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({cause.reason}): check the scheme and the port"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return "the stream broke off"


class CameraSource(LatestFrameSource):
    def __init__(self, name: str, connect: Callable[[], Feed]) -> None:
        super().__init__(
            name, initial_message="connecting to the camera", silence_message="the camera has stopped sending"
        )
        self._connect = connect
        self._connection_id = 0
        self._logged_failure: str | None = None
        self._login_retry_seconds = _MIN_LOGIN_RETRY_SECONDS
        self._thread = threading.Thread(target=self._receive_with_retries, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def close(self) -> None:
        super().close()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _receive_with_retries(self) -> None:
        retry_seconds = _MIN_RETRY_SECONDS
        while not self.has_ended:
            start_time = time.monotonic()
            try:
                self._receive_frames()
                failure_reason = "the camera ended its stream"
            except LoginError as error:
                self._wait_after_refusal(error)
                continue
            except (FeedError, CertificateError) as error:
                failure_reason = str(error)
            except Exception as error:  # A library's own message may quote the address.
                failure_reason = f"the camera could not be read ({type(error).__name__})"
            if self.has_ended:
                return
            self._record_failure(failure_reason)
            if failure_reason != self._logged_failure:
                log.warning("%s: %s; trying again", self.name, failure_reason)
            self._logged_failure = failure_reason
            self._connection_id += 1
            was_stable = time.monotonic() - start_time > _MAX_RETRY_SECONDS
            retry_seconds = _MIN_RETRY_SECONDS if was_stable else min(2 * retry_seconds, _MAX_RETRY_SECONDS)
            self._sleep_unless_closed(retry_seconds)

    def _wait_after_refusal(self, error: LoginError) -> None:
        if self.has_ended:
            return
        seconds = self._login_retry_seconds
        self._login_retry_seconds = min(_LOGIN_RETRY_FACTOR * seconds, _MAX_LOGIN_RETRY_SECONDS)
        self._connection_id += 1
        self._logged_failure = str(error)
        log.warning("%s: %s. To avoid a lockout, the next try is in %.0f min", self.name, error, seconds / 60)
        self._record_failure(str(error))
        self._sleep_unless_closed(seconds)

    def _receive_frames(self) -> None:
        deadline = time.monotonic() + _FIRST_FRAME_TIMEOUT_FACTOR * STALL_TIMEOUT_SECONDS
        with closing(self._connect()) as feed:
            for image in feed:
                if self.has_ended:
                    return
                if image is not None:
                    with suppress(PictureError):
                        self._publish_frame(
                            create_frame(image, self._get_elapsed_seconds(), self._connection_id)
                        )
                        deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
                        self._login_retry_seconds = _MIN_KNOWN_LOGIN_RETRY_SECONDS
                        if self._logged_failure is not None:
                            log.info("%s: connected", self.name)
                            self._logged_failure = None
                if time.monotonic() > deadline:
                    raise FeedError("the camera sends no pictures")
