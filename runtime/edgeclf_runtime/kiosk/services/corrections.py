"""Publishes each change of an item's class, attributes or bin, and each deletion."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from edgeclf_runtime.kiosk.settings.layout import Layout
from edgeclf_runtime.kiosk.storage import label_history, queries
from edgeclf_runtime.kiosk.storage.database import Connection
from edgeclf_runtime.kiosk.storage.outbox import Outbox
from edgeclf_runtime.kiosk.storage.records import (
    ASK_BIN,
    Correction,
    Item,
    ItemOutcome,
    get_utc_time,
)


@contextmanager
def queue_corrections(
    db: Connection, outbox: Outbox, layout: Layout, item_ids: Iterable[str], cause: str
) -> Iterator[None]:
    """Add a correction to `outbox` for each of `item_ids` whose outcome the block changes."""
    previous_items = [queries.get_item(db, item_id) for item_id in dict.fromkeys(item_ids) if outbox.wakeups]
    yield
    for previous_item in previous_items:
        item = queries.get_item(db, previous_item.id)
        previous_outcome = _get_outcome(previous_item, layout)
        outcome = _get_outcome(item, layout)
        if outcome != previous_outcome:
            correction: Correction = {
                "id": uuid.uuid4().hex,
                "time": get_utc_time(),
                "cause": cause,
                "revision": label_history.count_item_events(db, item),
                **outcome,
                "previous": previous_outcome,
            }
            outbox.add_event(db, item, correction)


def _get_outcome(item: Item, layout: Layout) -> ItemOutcome:
    """Names are resolved, so that a tap that confirms a renamed class is not a change."""
    state = item.label_state
    prediction = item.prediction
    label = prediction.label if state.human_label is None else state.human_label
    # A spot check hides its bin from the screen, but the item's event had it.
    is_unanswered = state.sorted_into == ASK_BIN and prediction.asked and not state.answered
    predicted_attributes = {name: attribute["label"] for name, attribute in prediction.attributes.items()}
    return {
        "label": label and layout.registry.resolve(label),
        "bin": layout.resolve_bin(prediction.bin if is_unanswered else state.sorted_into),
        "attribute_labels": predicted_attributes | dict(state.attribute_labels),
        "deleted": state.deleted,
    }
