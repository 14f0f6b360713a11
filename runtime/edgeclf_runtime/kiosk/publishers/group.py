"""The senders that a kiosk's options ask for."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from edgeclf_runtime.kiosk.options import KioskOptions
from edgeclf_runtime.kiosk.publishers.base import Publisher
from edgeclf_runtime.kiosk.publishers.senders import LiveSender, OutboxSender
from edgeclf_runtime.kiosk.sources.tls import read_certificates
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.supervisor import Supervisor

_FLUSH_SECONDS = 3


@dataclass(frozen=True)
class Publishers:
    durable: list[Publisher] = field(default_factory=list)
    live: list[Publisher] = field(default_factory=list)


def create_publishers(options: KioskOptions, kiosk_name: str) -> Publishers:
    """Validate the addresses, and connect to nothing. Each library is imported only if it is used."""
    publishers = Publishers()
    certificates = read_certificates(options.ca_file)
    if options.mqtt:
        from edgeclf_runtime.kiosk.publishers.mqtt import MqttPublisher
        from edgeclf_runtime.kiosk.publishers.mqtt_connection import BrokerAddress

        broker = BrokerAddress.parse(options.mqtt, certificates)
        publishers.durable.append(MqttPublisher(broker, kiosk_name, reports_availability=True))
        publishers.live.append(MqttPublisher(broker, kiosk_name, reports_availability=False))
    for flag, url, group in (
        ("--webhook", options.webhook, publishers.durable),
        ("--live-webhook", options.live_webhook, publishers.live),
    ):
        if url:
            from edgeclf_runtime.kiosk.publishers.webhook import WebhookPublisher, parse_webhook_url

            group.append(WebhookPublisher(parse_webhook_url(url, flag), certificates))
    return publishers


@contextmanager
def run_senders(
    publishers: Publishers, kiosk_name: str, store: Store, supervisor: Supervisor
) -> Iterator[list[LiveSender]]:
    """On exit, flush for up to `_FLUSH_SECONDS`. The rest stays in the outbox for the next start."""
    live_senders = [LiveSender(publisher, kiosk_name, supervisor) for publisher in publishers.live]
    outbox_senders = [
        OutboxSender(publisher, kiosk_name, store, supervisor) for publisher in publishers.durable
    ]
    senders = [*live_senders, *outbox_senders]
    for sender in senders:
        sender.thread.start()
    try:
        yield live_senders
    finally:
        for sender in senders:
            sender.request_stop()
        deadline = time.monotonic() + _FLUSH_SECONDS
        for sender in senders:
            sender.thread.join(max(0, deadline - time.monotonic()))
