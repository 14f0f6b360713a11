"""Labelling, deleting and undoing. Each call is one action, inside the caller's transaction."""

import sqlite3
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.queries import get_item
from edgeclf_runtime.kiosk.storage.records import (
    EventKind,
    Item,
    LabelEvent,
    LabelReason,
    LabelState,
    get_initial_label_state,
    get_utc_time,
)
from edgeclf_runtime.kiosk.storage.rows import insert_event, parse_item, parse_label_state, update_label_state

MAX_ITEMS_PER_ACTION = 500
NOTHING_TO_UNDO = "there is nothing to undo: it was undone already, or changed since"

type AttributesById = Mapping[str, Mapping[str, str]]
type ExpectedLabels = Mapping[str, str | None]
"""By item id, the `human_label` that a client last read. None means unlabelled."""


@dataclass(frozen=True)
class BulkResult:
    action: str | None
    """None if every item was skipped."""
    skipped: list[str]
    """The ids of the items that were left unchanged because they were stale."""


def create_action_id() -> str:
    return uuid.uuid4().hex


def find_deleted_ids(db: sqlite3.Connection, item_ids: Sequence[str]) -> set[str]:
    return {item.id for item in _get_items(db, item_ids) if item.label_state.deleted}


def find_stale_ids(
    db: sqlite3.Connection, item_ids: Sequence[str], expected: ExpectedLabels | None, registry: ClassRegistry
) -> list[str]:
    """Return the ids of the items that are deleted, or whose `human_label` differs from `expected`."""
    items = _get_items(db, item_ids)
    if expected is None:
        return []

    def resolve_label(label: str | None) -> str | None:
        return label and registry.resolve(label)

    stale_ids = []
    for item in items:
        if item.id not in expected:
            raise InputError(f'expected has no entry for item "{item.id}": give its human_label, or null')
        is_relabelled = resolve_label(item.label_state.human_label) != resolve_label(expected[item.id])
        if is_relabelled or item.label_state.deleted:
            stale_ids.append(item.id)
    return stale_ids


def find_applied_ids(db: sqlite3.Connection, action: str, item_ids: Sequence[str]) -> set[str]:
    """Return those of `item_ids` that `action` has already been applied to."""
    query = "SELECT 1 FROM labels WHERE action = ? AND item = ?"
    return {item.id for item in _get_items(db, item_ids) if db.execute(query, (action, item.seq)).fetchone()}


def count_action_items(db: sqlite3.Connection, action: str) -> int:
    return int(db.execute("SELECT count(*) FROM labels WHERE action = ?", (action,)).fetchone()[0])


def count_item_events(db: sqlite3.Connection, item: Item) -> int:
    return int(db.execute("SELECT count(*) FROM labels WHERE item = ?", (item.seq,)).fetchone()[0])


def list_revertible_ids(db: sqlite3.Connection, action: str, max_count: int) -> list[str]:
    """The ids of the items that `undo_action` would revert."""
    return [row["id"] for row in _select_revertible_rows(db, action, max_count)]


def _select_revertible_rows(db: sqlite3.Connection, action: str, max_count: int) -> list[sqlite3.Row]:
    return db.execute(
        "SELECT items.*, labels.follows FROM labels JOIN items ON items.seq = labels.item "
        "WHERE labels.action = ?1 AND items.action = ?1 ORDER BY labels.item LIMIT ?2",
        (action, max_count),
    ).fetchall()


def list_deleted_items(db: sqlite3.Connection, limit: int, before: int) -> list[Item]:
    """Newest first, with a `seq` below `before`."""
    query = "SELECT * FROM items INDEXED BY deleted_items WHERE deleted AND seq < ? ORDER BY seq DESC LIMIT ?"
    return [parse_item(row) for row in db.execute(query, (before, limit))]


def record_tap(db: sqlite3.Connection, item_id: str, label: str, bin_name: str) -> str:
    """Store a label from the screen: the answer to the kiosk's question, or else a correction."""
    item = get_item(db, item_id)
    asked = item.prediction.asked
    reason = LabelReason(asked) if asked else LabelReason.CORRECTION
    label_state = replace(
        item.label_state, sorted_into=bin_name, human_label=label, reason=reason, answered=asked is not None
    )
    return _apply_tap(db, item, label_state)


def record_attribute_tap(
    db: sqlite3.Connection, item_id: str, attribute_labels: Mapping[str, str], bin_name: str
) -> str:
    """Store attribute labels from the screen. The class stays as it was, since nobody confirmed it."""
    item = get_item(db, item_id)
    return _apply_tap(
        db, item, replace(_merge_attribute_labels(item, attribute_labels), sorted_into=bin_name)
    )


def _apply_tap(db: sqlite3.Connection, item: Item, label_state: LabelState) -> str:
    """A tap that changes nothing returns the action in force, so that a repeated tap needs one undo."""
    if item.action is not None and label_state == item.label_state:
        return item.action
    action = create_action_id()
    _apply_change(db, item, action, EventKind.LABEL, label_state)
    return action


def _merge_attribute_labels(item: Item, attribute_labels: Mapping[str, str]) -> LabelState:
    state = item.label_state
    return replace(state, attribute_labels={**state.attribute_labels, **attribute_labels})


def review_items(
    db: sqlite3.Connection,
    labels: Mapping[str, str],
    attributes: AttributesById | None = None,
    action: str | None = None,
) -> str:
    """Store labels by item id. `sorted_into` does not change, since the garment was already sorted."""
    action = action or create_action_id()
    attributes = attributes or {}
    for item in _get_items(db, list({**labels, **attributes})):
        label_state = _merge_attribute_labels(item, attributes.get(item.id, {}))
        if item.id in labels:
            label_state = replace(label_state, human_label=labels[item.id], reason=LabelReason.REVIEW)
        _apply_change(db, item, action, EventKind.LABEL, label_state)
    return action


def delete_items(db: sqlite3.Connection, item_ids: Sequence[str], action: str | None = None) -> str:
    action = action or create_action_id()
    for item in _get_items(db, item_ids):
        _apply_change(db, item, action, EventKind.DELETE, replace(item.label_state, deleted=True))
    return action


def undelete_items(db: sqlite3.Connection, item_ids: Sequence[str], action: str) -> None:
    for item in _get_items(db, item_ids):
        _apply_change(db, item, action, EventKind.UNDO, replace(item.label_state, deleted=False))


def undo_action(db: sqlite3.Connection, action: str, max_count: int = -1) -> int:
    """Revert `action` on up to `max_count` items where it is the latest, and return their count."""
    rows = _select_revertible_rows(db, action, max_count)
    if not rows:
        raise InputError(NOTHING_TO_UNDO)
    undo_id = create_action_id()
    for row in rows:
        item = parse_item(row)
        label_state = get_previous_state(db, item)
        # Erasure timers and restores look for the latest event of the kind "delete".
        is_deletion = label_state.deleted and not item.label_state.deleted
        kind = EventKind.DELETE if is_deletion else EventKind.UNDO
        _append_event(
            db, item, LabelEvent(undo_id, action, kind, get_utc_time(), label_state), row["follows"]
        )
    return len(rows)


def get_previous_state(db: sqlite3.Connection, item: Item) -> LabelState:
    """The state of `item` before the action in force."""
    row = db.execute(
        "SELECT * FROM labels WHERE item = ?1 "
        "AND action = (SELECT follows FROM labels WHERE action = ?2 AND item = ?1)",
        (item.seq, item.action),
    ).fetchone()
    return parse_label_state(row) if row else get_initial_label_state(item.prediction)


def _get_items(db: sqlite3.Connection, item_ids: Sequence[str]) -> list[Item]:
    if not 0 < len(item_ids) <= MAX_ITEMS_PER_ACTION:
        raise InputError(f"choose 1 to {MAX_ITEMS_PER_ACTION} items at a time, not {len(item_ids)}")
    return [get_item(db, item_id) for item_id in dict.fromkeys(item_ids)]


def _apply_change(
    db: sqlite3.Connection, item: Item, action: str, kind: EventKind, label_state: LabelState
) -> None:
    _append_event(db, item, LabelEvent(action, item.action, kind, get_utc_time(), label_state), action)


def _append_event(
    db: sqlite3.Connection, item: Item, event: LabelEvent, effective_action: str | None
) -> None:
    insert_event(db, item.seq, event)
    update_label_state(db, replace(item, label_state=event.label_state, action=effective_action))
