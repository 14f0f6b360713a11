"""The contract between the senders and a broker or a webhook."""

from abc import ABC, abstractmethod

from edgeclf_runtime.kiosk.publishers.events import DurableEvent, LiveEvent
from edgeclf_runtime.kiosk.warning_kind import WarningKind


class RefusedError(Exception):
    """The receiver refuses events for now. The text completes "The MQTT broker ..." or "The webhook ..."."""


class RejectedEventError(RefusedError):
    """The receiver rejects this event, and may accept the following ones."""


class Publisher(ABC):
    """Connects on demand, and never retries. Only one thread uses an instance.

    A failure is `RefusedError`, `CertificateError`, or `OSError` for a receiver that is unreachable or too
    slow. No message holds a secret.
    """

    name: WarningKind
    """Also the name of its queue, its task and its label in the metrics."""
    title: str
    address: str
    """The receiver's host and port."""

    @abstractmethod
    def send_event(self, event: DurableEvent) -> None:
        """Return only if the receiver has accepted `event`."""

    @abstractmethod
    def send_live_event(self, event: LiveEvent, deadline: float) -> None:
        """Send nothing after `deadline`, a `time.monotonic()` timestamp."""

    @abstractmethod
    def keep_alive(self) -> None:
        """Called about once a second."""

    @abstractmethod
    def disconnect(self) -> None:
        """Drop the connection after a failure."""

    def close(self) -> None:
        self.disconnect()
