"""The columns of `items` and `labels`, and their mapping to records. Backups use the same field names."""

import json
import sqlite3
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from annotated_types import Ge
from pydantic import Field, FiniteFloat

from edgeclf_runtime.kiosk.storage.records import (
    EventKind,
    Item,
    ItemAttribute,
    ItemPrediction,
    LabelEvent,
    LabelReason,
    LabelState,
    Question,
    Split,
)

type Row = sqlite3.Row | Mapping[str, Any]


class PredictionFields(TypedDict):
    model: str | None
    label: str | None
    confidence: float | None
    sure: bool
    bin: str
    asked: Question | None
    ask_chance: float
    attributes: NotRequired[dict[str, ItemAttribute]]


class LabelStateFields(TypedDict):
    sorted_into: str
    human_label: str | None
    reason: LabelReason | None
    answered: bool
    deleted: bool
    attribute_labels: NotRequired[dict[str, str]]


class ItemFields(TypedDict):
    id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    time: str
    day: str
    source_seconds: FiniteFloat
    split: Split
    test_chance: float
    picture_bytes: Annotated[int, Ge(0)]
    action: str | None
    source_key: str | None
    file: NotRequired[str | None]


class EventFields(TypedDict):
    action: str
    follows: str | None
    kind: EventKind
    time: str


def serialize_prediction(prediction: ItemPrediction) -> PredictionFields:
    return {
        "model": prediction.model,
        "label": prediction.label,
        "confidence": prediction.confidence,
        "sure": prediction.sure,
        "bin": prediction.bin,
        "asked": prediction.asked,
        "ask_chance": prediction.ask_probability,
        "attributes": dict(prediction.attributes),
    }


def serialize_label_state(state: LabelState) -> LabelStateFields:
    return {
        "sorted_into": state.sorted_into,
        "human_label": state.human_label,
        "reason": state.reason,
        "answered": state.answered,
        "deleted": state.deleted,
        "attribute_labels": dict(state.attribute_labels),
    }


def serialize_item(item: Item) -> ItemFields:
    return {
        "id": item.id,
        "time": item.time,
        "day": item.day,
        "source_seconds": item.source_seconds,
        "split": item.split,
        "test_chance": item.test_probability,
        "picture_bytes": item.image_bytes,
        "action": item.action,
        "source_key": item.source_key,
        "file": item.file,
    }


def serialize_event(event: LabelEvent) -> EventFields:
    return {"action": event.action, "follows": event.follows, "kind": event.kind, "time": event.time}


def _parse_object(row: Row, column: str) -> dict[str, Any]:
    """A backup holds the object itself, or nothing in format 1. The database holds its JSON."""
    value: dict[str, Any] = json.loads(row[column]) if isinstance(row, sqlite3.Row) else row.get(column, {})
    return value


def _encode_values(row: Mapping[str, object]) -> list[object]:
    return [json.dumps(value) if isinstance(value, dict) else value for value in row.values()]


def parse_label_state(row: Row) -> LabelState:
    return LabelState(
        sorted_into=row["sorted_into"],
        human_label=row["human_label"],
        reason=row["reason"] and LabelReason(row["reason"]),
        answered=bool(row["answered"]),
        deleted=bool(row["deleted"]),
        attribute_labels=_parse_object(row, "attribute_labels"),
    )


def parse_item(row: Row) -> Item:
    prediction = ItemPrediction(
        model=row["model"],
        label=row["label"],
        confidence=row["confidence"],
        sure=bool(row["sure"]),
        bin=row["bin"],
        asked=row["asked"] and Question(row["asked"]),
        ask_probability=row["ask_chance"],
        attributes=_parse_object(row, "attributes"),
    )
    return Item(
        id=row["id"],
        time=row["time"],
        day=row["day"],
        source_seconds=row["source_seconds"],
        prediction=prediction,
        split=row["split"],
        test_probability=row["test_chance"],
        image_bytes=row["picture_bytes"],
        label_state=parse_label_state(row),
        action=row["action"],
        source_key=row["source_key"],
        seq=row["seq"],
        file=row["file"] if isinstance(row, sqlite3.Row) else row.get("file"),
    )


def parse_event(row: Row) -> LabelEvent:
    return LabelEvent(
        row["action"], row["follows"], EventKind(row["kind"]), row["time"], parse_label_state(row)
    )


def insert_item(db: sqlite3.Connection, item: Item) -> int:
    """Return the item's `seq`."""
    row = {
        **serialize_item(item),
        **serialize_prediction(item.prediction),
        **serialize_label_state(item.label_state),
    }
    return _insert_row(db, "items", row)


def insert_event(db: sqlite3.Connection, item_seq: int | None, event: LabelEvent) -> None:
    row = {"item": item_seq, **serialize_event(event), **serialize_label_state(event.label_state)}
    _insert_row(db, "labels", row)


def update_label_state(db: sqlite3.Connection, item: Item) -> None:
    changes = {**serialize_label_state(item.label_state), "action": item.action}
    assignments = ", ".join(f"{column} = ?" for column in changes)
    db.execute(f"UPDATE items SET {assignments} WHERE seq = ?", (*_encode_values(changes), item.seq))


def _insert_row(db: sqlite3.Connection, table: str, row: Mapping[str, object]) -> int:
    placeholders = ", ".join("?" * len(row))
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})"
    cursor = db.execute(statement, _encode_values(row))
    assert cursor.lastrowid is not None
    return cursor.lastrowid
