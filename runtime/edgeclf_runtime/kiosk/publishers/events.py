"""The JSON that publishers send."""

import uuid
from datetime import datetime, timedelta
from typing import Literal, TypedDict

from edgeclf_runtime.kiosk.storage.outbox import OutboxEntry
from edgeclf_runtime.kiosk.storage.records import Correction, Item, ItemEvent

LIVE_SECONDS = 2
"""The lifetime of a live event, and the age past which a durable one is marked as replayed."""


class _Envelope(TypedDict):
    kiosk: str
    item_id: str


class DurableItemEvent(ItemEvent, _Envelope):
    type: Literal["item"]
    replayed: bool


class CorrectionEvent(Correction, _Envelope):
    type: Literal["correction"]
    file: str | None
    replayed: bool


class LiveEvent(ItemEvent, _Envelope):
    type: Literal["live"]
    expires: str


type DurableEvent = DurableItemEvent | CorrectionEvent


def create_durable_event(entry: OutboxEntry, kiosk_name: str, outage_time: datetime) -> DurableEvent:
    """An event from before `outage_time`, the latest start or failure, counts as replayed."""
    item = entry.item
    event_time = datetime.fromisoformat(entry.correction["time"] if entry.correction else item.time)
    age = datetime.now(event_time.tzinfo) - event_time
    # A negative age means that the clock was set back, so that the true age is unknown.
    is_replayed = event_time < outage_time or not 0 <= age.total_seconds() <= LIVE_SECONDS
    envelope = _Envelope(kiosk=kiosk_name, item_id=item.id)
    if entry.correction is None:
        return {"type": "item", **item.to_event(), **envelope, "replayed": is_replayed}
    return {"type": "correction", **entry.correction, **envelope, "file": item.file, "replayed": is_replayed}


def create_live_event(item: Item, kiosk_name: str) -> LiveEvent:
    expiry_time = datetime.fromisoformat(item.time) + timedelta(seconds=LIVE_SECONDS)
    return {
        "type": "live",
        **item.to_event(),
        "id": uuid.uuid4().hex,
        "kiosk": kiosk_name,
        "item_id": item.id,
        "expires": expiry_time.isoformat(timespec="milliseconds"),
    }
