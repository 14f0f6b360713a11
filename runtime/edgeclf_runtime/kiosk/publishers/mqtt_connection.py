"""One blocking MQTT connection that reports the broker's refusals."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from paho.mqtt import MQTTException
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.publishers.base import RefusedError
from edgeclf_runtime.kiosk.sources import tls

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE_SECONDS = 15
_REPLY_TIMEOUT_SECONDS = 15
_TLS_TIMEOUT_SECONDS = 5


class _HandshakeError(ConnectionError):
    """The broker accepted the TCP connection, but not this version of the protocol."""


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    prefix: str
    uses_tls: bool
    username: str | None
    password: str | None = field(repr=False)
    certificates: tls.Certificates = field(default=(), repr=False)

    @classmethod
    def parse(cls, url: str, certificates: tls.Certificates = ()) -> Self:
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port or _PORTS[parts.scheme]
            prefix = unquote(parts.path).strip("/") or "edgeclf"
            if parts.scheme not in _PORTS or not parts.hostname or parts.query or {*"#+@"} & {*prefix}:
                raise ValueError
            parts.hostname.encode("idna")  # Raises ValueError for a name that no resolver accepts.
        except ValueError, KeyError:  # The text is left out of the message, as it may hold a password.
            raise InputError(
                "--mqtt takes mqtt://[USER:PASSWORD@]HOST[:PORT][/PREFIX], or mqtts://"
            ) from None
        return cls(
            host=parts.hostname,
            port=port,
            prefix=prefix,
            uses_tls=parts.scheme == "mqtts",
            username=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
            certificates=certificates,
        )


class Connection:
    """Never reconnects or resends, so the caller controls the order. Not thread-safe."""

    def __init__(
        self, address: BrokerAddress, availability_topic: str | None, protocol: MQTTProtocolVersion
    ) -> None:
        self.reports_refusals = protocol == MQTTProtocolVersion.MQTTv5
        self._availability_topic = availability_topic
        self._connect_reason: ReasonCode | None = None
        self._disconnect_reason: ReasonCode | None = None
        self._reason_by_message_id: dict[int, ReasonCode] = {}
        self._unsubscribe_id: int | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2, protocol=protocol)
        if address.username:
            client.username_pw_set(address.username, address.password)
        if address.uses_tls:
            server = tls.verify_server(
                (address.host, address.port), address.certificates, _TLS_TIMEOUT_SECONDS
            )
            client.tls_set_context(server.context)
        if availability_topic:
            client.will_set(availability_topic, "offline", qos=1, retain=True)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.on_unsubscribe = self._on_unsubscribe
        client.on_socket_open = _disable_nagle
        client.connect(address.host, address.port, _KEEPALIVE_SECONDS)
        with suppress(OSError):
            self._wait_until(lambda: self._connect_reason is not None)
        reason = self._connect_reason
        if reason is None or reason == "Unsupported protocol version":
            self.close()
            raise _HandshakeError
        if reason.is_failure:
            self.close()
            raise RefusedError(f"refuses the connection ({reason})")

    def publish(self, topic: str, payload: str, *, retain: bool = False) -> None:
        """Publish at QoS 1. Raise `RefusedError` unless the broker acknowledges with a success code."""
        message_id = self._client.publish(topic, payload, qos=1, retain=retain).mid
        try:
            self._wait_until(lambda: message_id in self._reason_by_message_id)
        except OSError as error:  # A broker may also refuse by disconnecting.
            raise RefusedError(f"did not accept a message on {topic} ({error})") from error
        reason = self._reason_by_message_id.pop(message_id)
        if reason.is_failure:
            raise RefusedError(f"refuses messages on {topic} ({reason})")

    def publish_expiring(self, topic: str, payload: str, expiry_seconds: int) -> None:
        """Publish at QoS 0, which a broker does not queue for an absent subscriber. 3.1.1 has no expiry."""
        properties = None
        if self._client.protocol == MQTTProtocolVersion.MQTTv5:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expiry_seconds
        self._client.publish(topic, payload, properties=properties)
        self.poll()

    def ping(self, deadline: float) -> None:
        """Complete a round trip. paho exposes no PINGREQ, and this UNSUBSCRIBE has no effect."""
        _, message_id = self._client.unsubscribe("edgeclf")
        self.poll()
        self._wait_until(lambda: self._unsubscribe_id == message_id, deadline - time.monotonic())

    def set_availability(self, availability: str) -> None:
        if self._availability_topic is None:
            return
        with suppress(RefusedError):  # An ACL may allow the items' topic only.
            self.publish(self._availability_topic, availability, retain=True)
        self.poll()

    def poll(self, timeout_seconds: float = 0) -> None:
        """Process network events and the keepalive. Raise `ConnectionError` if the connection is closed."""
        if self._client.socket() is None:
            raise ConnectionError(str(self._disconnect_reason or "connection lost"))
        try:
            result = self._client.loop(timeout_seconds)
        except (MQTTException, ValueError, KeyError) as error:
            # paho raises on a reason code that the standard does not list for the packet's type.
            raise ConnectionError(f"invalid reply: {error}") from error
        if result != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise ConnectionError(str(self._disconnect_reason or "connection lost"))

    def close(self) -> None:
        self._client.disconnect()

    def _wait_until(
        self, condition: Callable[[], bool], timeout_seconds: float = _REPLY_TIMEOUT_SECONDS
    ) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"no reply in {timeout_seconds:.0f} s")
            self.poll(1)

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, *_: Any) -> None:
        self._connect_reason = reason

    def _on_disconnect(self, _client: Client, _data: Any, flags: Any, reason: ReasonCode, *_: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self._disconnect_reason = reason

    def _on_publish(self, _client: Client, _data: Any, message_id: int, reason: ReasonCode, *_: Any) -> None:
        self._reason_by_message_id[message_id] = reason

    def _on_unsubscribe(self, _client: Client, _data: Any, message_id: int, *_: Any) -> None:
        self._unsubscribe_id = message_id


def _disable_nagle(_client: Client, _data: Any, connection: Any) -> None:
    """Otherwise a packet that follows a QoS 0 message waits for the broker's delayed ACK."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def open_connection(address: BrokerAddress, availability_topic: str | None) -> Connection:
    """Connect with MQTT 5, or with 3.1.1 if the broker is up and still rejects version 5."""
    with suppress(_HandshakeError):
        return Connection(address, availability_topic, MQTTProtocolVersion.MQTTv5)
    fallback = Connection(address, availability_topic, MQTTProtocolVersion.MQTTv311)
    try:
        # The first handshake may have failed only because the broker was restarting.
        connection = Connection(address, availability_topic, MQTTProtocolVersion.MQTTv5)
    except _HandshakeError:
        return fallback
    except OSError, RefusedError, tls.CertificateError:
        fallback.close()
        raise
    fallback.close()
    return connection
