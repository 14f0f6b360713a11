"""The undo history, inside the caller's transaction. The screen and the manager each have their own."""

import sqlite3
from dataclasses import dataclass
from enum import StrEnum
from typing import TypedDict

from pydantic import TypeAdapter

from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.storage.rows import parse_item

MAX_STEPS = 50
"""In each history."""


class StepKind(StrEnum):
    TAP = "tap"
    """The only kind in the screen's history."""
    REVIEW = "review"
    DELETE = "delete"
    UNDELETE = "undelete"
    CLASS = "class"


class InverseClassChange(TypedDict):
    description: str
    """Of the original change."""
    change: str
    name: str
    to: str | None


@dataclass(frozen=True)
class UndoStep:
    action: str
    kind: StepKind
    class_change: InverseClassChange | None = None


_CLASS_CHANGE_SCHEMA = TypeAdapter[InverseClassChange | None](InverseClassChange | None)
_CURRENT_ITEMS = "labels JOIN items ON items.seq = labels.item WHERE labels.action = ?1 AND items.action = ?1"


def add_step(db: sqlite3.Connection, step: UndoStep) -> None:
    """Idempotent. The oldest steps beyond `MAX_STEPS` are dropped."""
    db.execute(
        "INSERT OR IGNORE INTO undo_steps (action, kind, class_change) VALUES (?, ?, ?)",
        (
            step.action,
            step.kind,
            step.class_change and _CLASS_CHANGE_SCHEMA.dump_json(step.class_change).decode(),
        ),
    )
    for old_step in list_steps(db, is_screen=step.kind == StepKind.TAP)[MAX_STEPS:]:
        remove_step(db, old_step.action)


def remove_step(db: sqlite3.Connection, action: str) -> None:
    db.execute("DELETE FROM undo_steps WHERE action = ?", (action,))


def list_steps(db: sqlite3.Connection, *, is_screen: bool) -> list[UndoStep]:
    """Newest first."""
    rows = db.execute("SELECT * FROM undo_steps WHERE (kind = 'tap') = ? ORDER BY seq DESC", (is_screen,))
    return [_parse_step(row) for row in rows]


def find_step(db: sqlite3.Connection, action: str) -> UndoStep | None:
    row = db.execute("SELECT * FROM undo_steps WHERE action = ?", (action,)).fetchone()
    return _parse_step(row) if row else None


def _parse_step(row: sqlite3.Row) -> UndoStep:
    class_change = _CLASS_CHANGE_SCHEMA.validate_json(row["class_change"] or "null")
    return UndoStep(row["action"], StepKind(row["kind"]), class_change)


def count_current_items(db: sqlite3.Connection, action: str) -> int:
    """Count the items of `action` that have not been changed since."""
    return int(db.execute(f"SELECT count(*) FROM {_CURRENT_ITEMS}", (action,)).fetchone()[0])


def find_current_item(db: sqlite3.Connection, action: str) -> Item | None:
    row = db.execute(f"SELECT items.* FROM {_CURRENT_ITEMS} LIMIT 1", (action,)).fetchone()
    return parse_item(row) if row else None
