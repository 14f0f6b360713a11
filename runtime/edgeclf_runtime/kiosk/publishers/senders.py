"""The threads that feed a publisher: from the outbox with retries, or live with none."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import closing, suppress
from datetime import UTC, datetime

from edgeclf_runtime.kiosk.publishers.base import Publisher, RefusedError, RejectedEventError
from edgeclf_runtime.kiosk.publishers.events import (
    LIVE_SECONDS,
    LiveEvent,
    create_durable_event,
    create_live_event,
)
from edgeclf_runtime.kiosk.sources.tls import CertificateError
from edgeclf_runtime.kiosk.storage import outbox
from edgeclf_runtime.kiosk.storage.outbox import OutboxEntry
from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.storage.store import StorageError, Store
from edgeclf_runtime.kiosk.supervisor import Supervisor

log = logging.getLogger(__name__)

REQUEUE_INTERVAL_SECONDS = 600
_BATCH_SIZE = 100
_BATCH_SECONDS = 0.5  # Limits what a crash sends twice.
_POLL_SECONDS = 1
_MIN_RETRY_SECONDS = 1
_MAX_RETRY_SECONDS = 10


class Sender(ABC):
    """One thread, so that a slow receiver delays neither the sorting nor another receiver."""

    def __init__(
        self, publisher: Publisher, task_name: str, supervisor: Supervisor, wakeup: threading.Event
    ) -> None:
        self.publisher = publisher
        self.thread = threading.Thread(target=self._send_until_stopped, name=task_name, daemon=True)
        self._supervisor = supervisor
        self._wakeup = wakeup
        self._stopping = threading.Event()
        self._logged_status: str | None = None

    def request_stop(self) -> None:
        """The thread makes one more attempt, and ends."""
        self._stopping.set()
        self._wakeup.set()

    @abstractmethod
    def _send_pending(self) -> None: ...

    def _send_until_stopped(self) -> None:
        with closing(self.publisher):
            is_last_attempt = False
            while not is_last_attempt:
                is_last_attempt = self._stopping.is_set()
                self._wakeup.clear()
                with self._supervisor.catch_failure(self.thread.name):
                    self._send_pending()
                    self._supervisor.clear_failure(self.thread.name)
                if not self._stopping.is_set():
                    self._wakeup.wait(_POLL_SECONDS)

    def _log_status(self, level: int, status: str, detail: str = "") -> None:
        if status != self._logged_status:
            self._logged_status = status
            log.log(level, "The %s %s %s%s", self.publisher.title, self.publisher.address, status, detail)


class OutboxSender(Sender):
    """Sends in order and at least once: an event leaves the outbox only when the receiver accepts it.

    A rejected event is skipped, and queued again at each start and every `REQUEUE_INTERVAL_SECONDS`.
    """

    def __init__(self, publisher: Publisher, kiosk_name: str, store: Store, supervisor: Supervisor) -> None:
        super().__init__(publisher, publisher.name.value, supervisor, store.outbox.wakeups[publisher.name])
        self._kiosk_name = kiosk_name
        self._store = store
        self._retry_seconds = _MIN_RETRY_SECONDS
        self._requeue_time = time.monotonic()
        self._has_outage = False
        self._outage_time = datetime.now(UTC)

    def _send_pending(self) -> None:
        try:
            self.publisher.keep_alive()
            with suppress(StorageError):  # The store reports its own failures, and the next poll retries.
                while self._send_batch():
                    pass
        except (RefusedError, CertificateError, OSError) as error:
            self._report_failure(error)
            self._stopping.wait(self._retry_seconds)  # While connected, so that a last will still applies.
            self._retry_seconds = min(2 * self._retry_seconds, _MAX_RETRY_SECONDS)
            self._outage_time = datetime.now(UTC)
            if not self._stopping.is_set():
                self.publisher.disconnect()  # Some brokers read their ACL only when a client connects.
                self._wakeup.set()

    def _send_batch(self) -> bool:
        """Send the oldest events. Return False if there were none."""
        name = self.publisher.name
        start_time = time.monotonic()
        with self._store.open_transaction() as db:
            if start_time >= self._requeue_time:
                self._requeue_time = start_time + REQUEUE_INTERVAL_SECONDS
                outbox.requeue_rejected(db, name)
            entries = outbox.list_oldest_entries(db, name, _BATCH_SIZE)
        accepted_entries: list[OutboxEntry] = []
        rejected_entries: list[OutboxEntry] = []
        try:
            for entry in entries:
                (accepted_entries if self._send_entry(entry) else rejected_entries).append(entry)
                if time.monotonic() - start_time > _BATCH_SECONDS:
                    break
        finally:
            if accepted_entries or rejected_entries:
                with self._store.open_transaction() as db:
                    outbox.remove_entries(db, name, accepted_entries)
                    outbox.mark_rejected(db, name, rejected_entries)
        if not entries and self._has_outage:  # A refused connection has been accepted, with nothing to send.
            self._report_success()
        return bool(entries)

    def _send_entry(self, entry: OutboxEntry) -> bool:
        """Return False if the receiver rejects the event."""
        event = create_durable_event(entry, self._kiosk_name, self._outage_time)
        try:
            self.publisher.send_event(event)
        except RejectedEventError as error:
            self._has_outage = False
            detail = f": {event['type']} {event['id']} is rejected. It stays in the outbox, and is skipped"
            self._log_status(logging.WARNING, str(error), detail)
            self._set_warning(f"The {self.publisher.title} {error}. That event is kept for later.")
            return False
        self._report_success()
        return True

    def _report_success(self) -> None:
        self._has_outage = False
        self._retry_seconds = _MIN_RETRY_SECONDS
        self._store.warnings.pop(self.publisher.name, None)
        self._store.outbox.overflowed_names.discard(self.publisher.name)
        if self._logged_status is not None:
            self._log_status(logging.INFO, "accepts events again")

    def _report_failure(self, error: Exception) -> None:
        self._has_outage = True
        title = self.publisher.title
        if isinstance(error, RefusedError):
            self._log_status(logging.WARNING, f"{error}: events stay in the outbox until it accepts them")
            self._set_warning(f"The {title} {error}. Items are kept until it accepts them.")
        elif isinstance(error, CertificateError):
            self._log_status(logging.WARNING, f"gets no items, because {error}")
            self._set_warning(f"The {title}'s certificate is not trusted. Items are kept until it is.")
        else:
            self._log_status(logging.INFO, "is out of reach or too slow: events stay in the outbox")
        if self.publisher.name in self._store.outbox.overflowed_names:
            self._set_warning(f"The {title} has missed too many events, so the oldest are being dropped.")

    def _set_warning(self, message: str) -> None:
        self._store.warnings[self.publisher.name] = message


class LiveSender(Sender):
    """Makes one attempt at each event, within `LIVE_SECONDS`. Nothing is stored."""

    def __init__(self, publisher: Publisher, kiosk_name: str, supervisor: Supervisor) -> None:
        super().__init__(publisher, f"live {publisher.name}", supervisor, threading.Event())
        self.missed_count = 0
        self._kiosk_name = kiosk_name
        self._pending: deque[tuple[LiveEvent, float]] = deque()

    def submit_item(self, item: Item) -> None:
        self._pending.append((create_live_event(item, self._kiosk_name), time.monotonic() + LIVE_SECONDS))
        self._wakeup.set()

    def _send_pending(self) -> None:
        while self._pending:
            event, deadline = self._pending.popleft()
            if time.monotonic() < deadline:
                self._send_event(event, deadline)
            else:
                self.missed_count += 1
                self._log_status(logging.WARNING, "misses live events (it is too slow)")
        try:
            self.publisher.keep_alive()
        except OSError:
            self.publisher.disconnect()

    def _send_event(self, event: LiveEvent, deadline: float) -> None:
        try:
            self.publisher.send_live_event(event, deadline)
        except (RefusedError, CertificateError, OSError) as error:
            self.missed_count += 1
            cause = "it is unreachable or too slow" if isinstance(error, OSError) else error
            self._log_status(logging.WARNING, f"misses live events ({cause})")
            self.publisher.disconnect()
        else:
            if self._logged_status is not None:
                self._log_status(logging.INFO, "gets live events again")
