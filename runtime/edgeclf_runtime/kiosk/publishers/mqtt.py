"""Publishes events to an MQTT broker."""

import json
import logging
import math
import time
from contextlib import suppress

from edgeclf_runtime.kiosk.publishers.base import Publisher, RefusedError, RejectedEventError
from edgeclf_runtime.kiosk.publishers.events import DurableEvent, LiveEvent
from edgeclf_runtime.kiosk.publishers.mqtt_connection import BrokerAddress, Connection, open_connection
from edgeclf_runtime.kiosk.warning_kind import WarningKind

log = logging.getLogger(__name__)


class MqttPublisher(Publisher):
    name = WarningKind.MQTT
    title = "MQTT broker"

    def __init__(self, broker: BrokerAddress, kiosk_name: str, *, reports_availability: bool) -> None:
        self.address = f"{broker.host}:{broker.port}"
        self._broker = broker
        self._topic_prefix = f"{broker.prefix}/{kiosk_name}"
        self._availability_topic = f"{self._topic_prefix}/availability" if reports_availability else None
        self._connection: Connection | None = None
        self._logged_reports_refusals: bool | None = None
        self._refused_correction_id: str | None = None

    def send_event(self, event: DurableEvent) -> None:
        connection = self._connect()
        if event["type"] == "item":
            connection.publish(f"{self._topic_prefix}/items", json.dumps(event))
            return
        try:
            connection.publish(f"{self._topic_prefix}/corrections", json.dumps(event))
        except RefusedError as error:
            # An ACL that allows only the items' topic must not block the items. A broker may refuse by
            # disconnecting, which only a second failure tells from an outage.
            if isinstance(error.__cause__, OSError):
                if self._refused_correction_id != event["id"]:
                    self._refused_correction_id = event["id"]
                    raise
                self.disconnect()
            raise RejectedEventError(str(error)) from error

    def send_live_event(self, event: LiveEvent, deadline: float) -> None:
        # Without a round trip, a stalled broker would read the event from its socket after the outage.
        try:
            self._connect().ping(deadline)
        except ConnectionError:  # The broker may have restarted since the last poll.
            self.disconnect()
            self._connect().ping(deadline)
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0:
            raise TimeoutError("the event expired")
        topic = f"{self._topic_prefix}/live"
        self._connect().publish_expiring(topic, json.dumps(event), math.ceil(remaining_seconds))

    def keep_alive(self) -> None:
        if self._connection or self._availability_topic:
            self._connect().poll()

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.set_availability("offline")
        self.disconnect()

    def _connect(self) -> Connection:
        if self._connection is None:
            self._connection = open_connection(self._broker, self._availability_topic)
            self._connection.set_availability("online")
            if self._availability_topic:
                self._log_protocol(self._connection.reports_refusals)
        return self._connection

    def _log_protocol(self, reports_refusals: bool) -> None:
        if reports_refusals == self._logged_reports_refusals:
            return
        self._logged_reports_refusals = reports_refusals
        log.info(
            "The MQTT broker %s is connected, and items go to %s/items", self.address, self._topic_prefix
        )
        if not reports_refusals:
            log.warning("It does not support MQTT 5, so it cannot report an event that its ACL denies")
